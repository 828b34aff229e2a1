"""Signals, shards, a full disk, and what wandb is left with."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import wandb

from outplay.errors import OutplayError, Stopped
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.stage import evaluate
from outplay.pipeline import MatchesConfig, PipelineConfig, run_pipeline
from outplay.storage import files
from outplay.storage.checkpoints import find_checkpoint
from outplay.storage.config import StageConfig, WandbConfig
from outplay.storage.run import open_run
from outplay.storage.stopping import watching
from outplay.training.dqn.config import DqnConfig, LearnerConfig
from outplay.training.dqn.stage import train_teachers
from outplay.training.ppo.policy import Policy
from outplay.training.ppo.stage import train_ppo

SMALL_DQN = {
    **{"games": ["nim", "kuhn_poker"], "steps": 20, "recorded_games": 100, "rival": False},
    **{"parallel_games": 32, "batch_size": 32, "replay_size": 500, "hidden": [16]},
}


@pytest.fixture
def signal_at(monkeypatch):
    """Sends this process a signal when so many lines have been written, and lists them all."""

    def arrange(count, number=signal.SIGTERM):
        lines, append = [], files.append_lines

        def counting(path, records):
            append(path, records)
            lines.extend(records)
            if len(lines) == count:
                os.kill(os.getpid(), number)

        monkeypatch.setattr(files, "append_lines", counting)
        return lines

    return arrange


def stopped(stage, config):
    with pytest.raises(Stopped) as stop, watching():
        stage(config)
    return str(stop.value)


def test_dqn_saves_on_a_signal_and_makes_each_step_once(tmp_path, signal_at, contents):
    whole, broken = (DqnConfig(run_dir=str(tmp_path / name), **SMALL_DQN) for name in "ab")
    train_teachers(whole)
    lines = signal_at(27)
    assert stopped(train_teachers, broken) == "at step 7 of dqn kuhn_poker"
    train_teachers(broken)
    assert [line["step"] for line in lines] == [*range(1, 21)] * 2
    assert contents(broken.run_dir) == contents(whole.run_dir)

    train_teachers(replace(broken, steps=25))
    assert [line["step"] for line in lines[40:]] == [*range(21, 26)] * 2
    with pytest.raises(OutplayError, match="past steps=20"):
        train_teachers(broken)
    with pytest.raises(OutplayError, match=r"batch_size \(was 32\), epsilon \(was 0.4\)"):
        train_teachers(replace(broken, steps=25, epsilon=0.1, batch_size=8))


def test_sharded_teachers_equal_unsharded(tmp_path, contents, monkeypatch):
    whole, split = (DqnConfig(run_dir=str(tmp_path / name), **SMALL_DQN) for name in "ab")
    train_teachers(whole)
    for shard in ("3/3", "2/3", "1/3"):
        train_teachers(replace(split, shard=shard))
    monkeypatch.setattr("outplay.training.dqn.stage._make_teacher", None)
    train_teachers(split)
    assert contents(split.run_dir) == contents(whole.run_dir)


@pytest.mark.parametrize(
    "settings",
    [
        {"games": ["kuhn_poker"], "matches": 600, "decoding": "legal"},
        {"games": ["kuhn_poker"], "agent": "ic_mcts", "matches": 4, "chains": 1},
        {"games": ["kuhn_poker"], "protocol": "original", "matches": 4, "decoding": "both"},
        {"suite": "exact", "games": ["nim", "kuhn_poker"], "limit": 12},
        {
            "suite": "round_robin",
            "games": ["kuhn_poker"],
            "players": ["prompt", "random", "optimal"],
        },
        {"suite": "gsm8k", "agent": "cot", "problems": "sums.jsonl"},
    ],
)
def test_sharded_evaluation_equals_unsharded(
    tmp_path, monkeypatch, model_config, contents, signal_at, settings
):
    monkeypatch.chdir(tmp_path)
    sums = [{"question": f"What is {n} + 1?", "answer": f"#### {n + 1}"} for n in range(70)]
    Path("sums.jsonl").write_text(files.as_lines(sums))
    model = model_config(shape={"max_position_embeddings": 4096}, dtype="bfloat16")
    sizes = {"max_new_tokens": 2} | ({"matches": 4} if "players" in settings else {})
    whole, split = (EvalConfig(run_dir=name, model=model, **sizes | settings) for name in "ab")
    evaluate(whole)
    played = signal_at(None)
    counts = []
    for shard in ("2/2", "1/2"):
        assert evaluate(replace(split, shard=shard)).rows == []
        counts.append(len(played) - sum(counts))
    monkeypatch.setattr("outplay.llm.engine.LocalEngine._join_loop", None)  # no call is left
    evaluate(split)
    assert contents("b") == contents("a")
    episodes = [line for path in Path("a").glob("transcripts/*") for line in files.read_lines(path)]
    assert all(counts) and sum(counts) == len(episodes)


def test_shards_of_other_settings_or_still_running_are_refused(tmp_path):
    config = EvalConfig(run_dir=str(tmp_path), agent="random", games=["nim"], matches=2)
    evaluate(replace(config, shard="1/2"))
    with pytest.raises(OutplayError, match=r"seed \(was 0\)"):
        evaluate(replace(config, seed=1))
    running = open_run("eval", replace(config, shard="2/2"))
    with running, pytest.raises(OutplayError, match="another process"):
        evaluate(config)


@pytest.mark.parametrize(("dtype", "replayed"), [("bfloat16", 4), ("float32", 0)])
def test_a_stopped_block_is_played_again_only_where_batches_change_results(
    tmp_path, model_config, signal_at, dtype, replayed
):
    settings = {"games": ["nim"], "matches": 10, "decoding": "legal"}
    config = EvalConfig(run_dir=str(tmp_path), model=model_config(dtype=dtype), **settings)
    lines = signal_at(4, signal.SIGUSR2)
    assert stopped(evaluate, config) == "in nim-legal"
    evaluate(config)
    assert sum("episode" in line for line in lines) == 10 + replayed
    assert len(list(files.read_lines(tmp_path / "transcripts/nim-legal.jsonl"))) == 10


def test_a_run_in_parts_equals_a_run_in_one(ppo_config, tmp_path, contents, monkeypatch):
    monkeypatch.setattr("outplay.evaluation.report.stage.write_report", lambda _: None)
    small = {key: SMALL_DQN[key] for key in SMALL_DQN if key not in ("games", "rival")}
    settings = {
        "games": ["kuhn_poker"],
        "steps": 1,
        "teacher": "dqn",
        "dqn": LearnerConfig(**small),
    }
    ppo = ppo_config(tmp_path / "run", **settings)
    config = PipelineConfig(**vars(ppo), eval=MatchesConfig(matches=2))
    expected = contents(run_pipeline(config).run_dir)
    (tmp_path / "run").rename(tmp_path / "whole")
    parts = [("teachers", "1/1"), ("training", None), ("matches", "2/2"), ("matches", "1/2")]
    for part, shard in parts:
        run_pipeline(replace(config, part=part, shard=shard))
    monkeypatch.setattr("outplay.llm.engine.LocalEngine._join_loop", None)  # no match is left
    assert contents(run_pipeline(config).run_dir) == expected


def test_a_save_cut_short_after_any_file_is_never_resumed_from(ppo_config, tmp_path, contents):
    config = ppo_config(tmp_path / "run", mode="sampled", games=["kuhn_poker"], steps=2)
    config.save_every, draft = 1, tmp_path / "run/checkpoints/.step_000002.outplay.partial"
    remains = {}

    def copy_what_a_kill_would_leave(frame, event, _):
        if event == "return" and "save" in frame.f_code.co_name and draft.exists():
            count = len(list(draft.iterdir()))
            if count not in remains:
                remains[count] = shutil.copytree(config.run_dir, tmp_path / str(count))

    sys.setprofile(copy_what_a_kill_would_leave)
    try:
        train_ppo(config)
    finally:
        sys.setprofile(None)
    assert len(remains) >= 4
    expected = contents(find_checkpoint(config.run_dir).path)
    for folder in map(str, remains.values()):
        assert find_checkpoint(folder).step == 1
        train_ppo(replace(config, run_dir=folder))
        assert contents(find_checkpoint(folder).path) == expected


def test_a_full_disk_leaves_the_last_checkpoint_whole(ppo_config, tmp_path, monkeypatch, contents):
    whole, full = (ppo_config(tmp_path / name, games=["kuhn_poker"], save_every=1) for name in "ab")
    train_ppo(whole)
    limits, save = resource.getrlimit(resource.RLIMIT_FSIZE), Policy.save

    def cramped(self, run_dir, step, *rest):
        """The system refuses to write past this size, as it does on a full disk."""
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]) if step == 3 else limits)
        try:
            return save(self, run_dir, step, *rest)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch:
        patch.setattr(Policy, "save", cramped)
        with pytest.raises(OutplayError, match=r"cannot write .*last good checkpoint is .*000002"):
            train_ppo(full)
    folders = tmp_path / "b/checkpoints"
    assert sorted(path.name for path in folders.iterdir()) == ["step_000001", "step_000002"]
    train_ppo(full)
    found, expected = (find_checkpoint(config.run_dir).path for config in (full, whole))
    assert contents(found) == contents(expected)
    kept = sorted(path.parent.name for path in folders.glob("*/optimizer.safetensors"))
    assert kept == ["step_000003", "step_000004"]


@pytest.fixture
def offline(monkeypatch, tmp_path):
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.delenv("WANDB_RUN_GROUP", raising=False)
    wandb.teardown()
    yield WandbConfig(mode="offline")
    wandb.teardown()


def history(attempt, key):
    """As wandb itself reads an offline run back."""
    command = [sys.executable, "-m", "wandb", "leet", "history", "--keys", key, attempt]
    return json.loads(subprocess.check_output(command))["rows"]


def test_wandb_has_one_run_with_no_gap_across_a_requeue_and_one_group_for_a_pipeline(
    ppo_config, tmp_path, offline, signal_at, monkeypatch
):
    started, init = [], wandb.init
    monkeypatch.setattr(wandb, "init", lambda **given: started.append(given) or init(**given))
    settings = vars(ppo_config(tmp_path / "run", games=["kuhn_poker"], steps=5, wandb=offline))
    config = PipelineConfig(**settings, eval=MatchesConfig(matches=2, decoding="legal"))
    signal_at(3)
    assert stopped(run_pipeline, config) == "at step 2"
    run_pipeline(config)

    first, second, matches = started
    assert first["id"] == second["id"] != matches["id"] and second["resume"] == "allow"
    assert first["group"] == second["group"] == matches["group"]
    assert first["config"]["steps"] == 5
    attempts = sorted(tmp_path.glob("run/wandb/offline-run-*"))
    rows = [row for attempt in attempts for row in history(attempt, "train/kuhn_poker/loss")]
    assert [row["_step"] for row in rows] == [1, 2, 3, 4, 5]
    tables = {path.name.split("_")[0]: path for path in tmp_path.rglob("media/table/*.json")}
    assert tables.keys() == {"replies", "results", "transcripts"}
    assert "Kuhn" in tables["transcripts"].read_text()


class FakeRun:
    """Stands for wandb's server: it keeps rows until it is made to fail."""

    def __init__(self, rows, fails_after=None):
        self.rows, self.fails_after, self.step = rows, fails_after, len(rows)

    def log(self, row, step, commit):
        if len(self.rows) == self.fails_after:
            raise ConnectionError("down")
        self.rows.append((step, row["step"]))

    def define_metric(self, *_, **__): ...

    def finish(self, exit_code): ...


def test_a_wandb_failure_stops_nothing_and_its_gap_is_filled_later(tmp_path, monkeypatch, caplog):
    rows, modes = [], []

    def attempt(steps, fails_after=None, unreachable=False):
        def init(settings, **_):
            modes.append(settings.mode)
            if unreachable:
                raise TimeoutError("no route")
            return FakeRun(rows, fails_after)

        monkeypatch.setattr(wandb, "init", init)
        with open_run("ppo", StageConfig(str(tmp_path), wandb=WandbConfig("online"))) as run:
            for step in steps:
                run.log({"phase": "train", "step": step})
        return run

    attempt([1, 2])
    attempt([3, 4], fails_after=2)
    attempt([5], unreachable=True)
    assert modes[2:] == ["online", "offline"] and "wandb failed" in caplog.text
    assert len(attempt([6]).metrics()) == 6
    assert rows == list(enumerate(range(1, 7)))
