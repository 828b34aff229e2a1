"""Runs compare their inputs by content, may be moved, and leave other files alone."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from outplay.errors import OutplayError
from outplay.llm.config import LoraConfig, ModelConfig, ServerConfig
from outplay.llm.loading import find_model, load_model
from outplay.llm.serving import Served
from outplay.storage import identity
from outplay.storage.files import get_outplay_version
from outplay.storage.run import open_run
from outplay.training.ppo.config import PpoConfig

LEARNER = ("hidden=[8]", "batch_size=16", "parallel_games=8", "replay_size=64")
DQN = ("dqn", "games=[kuhn_poker]", "recorded_games=200", "rival=false", *LEARNER)
PPO = ("games=[kuhn_poker]", "steps=1", "batch_size=2", "learning_rate=0.05", "warmup_steps=0")
MATCHES = ("eval", "games=[kuhn_poker]", "matches=2", "decoding=legal", "max_new_tokens=2")


def read_json(path):
    return json.loads(Path(path).read_text())


def change_one_weight(directory):
    weights = load_file(directory / "model.safetensors")
    weights["model.norm.weight"][0] += 1
    save_file(weights, directory / "model.safetensors", {"format": "pt"})


@pytest.fixture
def run_cli(outplay, monkeypatch, model_folder, teacher, tmp_path):
    """Run a command that must succeed, or fail with `error`. old/ has a model and a teacher."""
    monkeypatch.setattr("outplay.training.ppo.stage.draw_curves", lambda *_: None)
    shutil.copytree(model_folder(), tmp_path / "old/base")
    shutil.copytree(teacher, tmp_path / "old/T")

    def run_command(*arguments, error=None):
        status, output = outplay(*arguments)
        assert status == (error is not None), output.err
        assert error is None or error in output.err

    return run_command


def test_resume_refuses_a_retrained_teacher_and_follows_a_copy(run_cli):
    evaluation = ("eval", "agent=dqn", "games=[kuhn_poker]", "matches=2", "run_dir=e")
    tournament = (*MATCHES, "suite=round_robin", "run_dir=t")
    training = ("ppo", *PPO, "model.name=old/base", "run_dir=p")
    run_cli(*DQN, "steps=2", "run_dir=T")
    for location in ("T", shutil.copytree("T", "copy")):
        run_cli(*evaluation, f"checkpoint={location}")
        run_cli(*training, f"teacher={location}")
        run_cli(*tournament, f"players=[random,dqn@{location}]")
    assert {row["model"] for row in read_json("e/results.json")} == {str(Path("copy").resolve())}
    assert len(list(Path("t/transcripts").iterdir())) == 1

    run_cli(*DQN, "steps=4", "run_dir=T")
    run_cli(*evaluation, "checkpoint=T", error="evaluated (was")
    run_cli(*training, "teacher=T", error="teacher (was")
    run_cli(*tournament, "players=[random,dqn@T]")
    assert len(list(Path("t/transcripts").iterdir())) == 2


def test_resume_refuses_a_model_that_changed_in_place(run_cli):
    command = (*MATCHES, "model.name=old/base", "run_dir=e")
    run_cli(*command)
    change_one_weight(Path("old/base"))
    run_cli(*command, error="with other content")


def test_chained_checkpoint_finds_its_trained_base_after_a_move(run_cli):
    training = ("ppo", *PPO, "teacher=old/T")
    run_cli(*training, "model.name=old/base", "lora.enabled=false", "run_dir=old/full")
    run_cli(*training, "checkpoint=old/full", "run_dir=old/lora")
    run_cli("export", "checkpoint=old/lora", "output=expected")
    Path("old").rename("new")
    run_cli("export", "checkpoint=new/lora", "model.name=new/base", "output=moved")
    expected, moved = (Path(each, "model.safetensors") for each in ("expected", "moved"))
    assert moved.read_bytes() == expected.read_bytes()

    Path("new/full").rename("apart")
    export = ("export", "checkpoint=new/lora", "output=found")
    run_cli(*export, "model.name=new/base", error="has moved")
    run_cli(*export, "model.name=apart/checkpoints/step_000001")
    change_one_weight(Path(shutil.copytree("apart", "new/full"), "checkpoints/step_000001"))
    run_cli(*MATCHES, "checkpoint=new/lora", error="other weights")
    shutil.rmtree("new/base")  # full weights need no base
    run_cli(*MATCHES, "checkpoint=apart")


def test_pipeline_repeats_after_a_move_and_keeps_its_match_rows(run_cli):
    def make_command(root):
        inputs = (f"model.name={root}/base", "teacher=exact", f"run_dir={root}/run")
        return ("run", *PPO, *inputs, "eval.decoding=legal", "eval.matches=2")

    run_cli(*make_command("old"))
    results = Path("old/run/results.json").read_text()
    assert "gtbench" in results
    Path("old").rename("new")
    run_cli(*make_command("new"), "seed=1", error="seed (was 0)")
    (manifest,) = Path("new/run/eval").glob("*/run.json")
    content = manifest.read_text()
    manifest.write_text("damaged")
    run_cli(*make_command("new"), error="run.json")
    assert Path("new/run/results.json").read_text() == results
    manifest.write_text(content)
    run_cli(*make_command("new"))
    assert Path("new/run/results.json").read_text() == results.replace("/old/", "/new/")


def test_chain_of_thought_outlasts_training_and_export(run_cli):
    sampled = ("mode=sampled", "sampled.max_new_tokens=2", "sampled.samples_per_state=2")
    training = ("ppo", *PPO, *sampled, "teacher=old/T")
    run_cli(*training, "model.name=old/base", "sampled.chain_of_thought=true", "run_dir=first")
    run_cli(*training, "checkpoint=first", "run_dir=second")
    run_cli("export", "checkpoint=second", "output=exported")
    run_cli(*MATCHES, "model.name=exported", "opponent_checkpoint=first", "run_dir=e")
    run_cli(*MATCHES, "checkpoint=second", "agent=prompt", "run_dir=direct")
    for directory, agent in {"second": "cot", "e": "cot", "direct": "prompt"}.items():
        assert {row["agent"] for row in read_json(f"{directory}/results.json")} == {agent}
    assert {row["opponent"] for row in read_json("e/results.json")} == {"cot"}


def test_dumps_hold_resolved_values_and_the_version(run_cli):
    command = ("ppo", *PPO[:3], "teacher=old/T", "model.name=old/base", "run_dir=p")
    run_cli(*command)
    dump, checkpoint = (
        yaml.safe_load(Path("p/config.yaml").read_text()),
        "p/checkpoints/step_000001",
    )
    assert dump["learning_rate"] == 5e-4
    assert "auto" not in dump["model"].values()
    for content in (dump, read_json("p/run.json"), read_json(f"{checkpoint}/outplay.json")):
        assert content["outplay_version"] == get_outplay_version()
    assert AutoTokenizer.from_pretrained(checkpoint).chat_template
    run_cli(*command, "learning_rate=5e-4")
    run_cli("export", "checkpoint=p", "output=exported")
    assert "| learning_rate | 0.0005 |" in Path("exported/README.md").read_text()


@pytest.mark.parametrize("module", ["lm_head", "embed_tokens"])
def test_merge_of_an_adapter_on_tied_weights_keeps_the_logits(run_cli, model_folder, module):
    base = model_folder(tie_word_embeddings=True)
    settings = (f"model.name={base}", "model.dtype=float32", f"lora.modules=[{module}]")
    run_cli("ppo", *PPO, *settings, "teacher=old/T", "run_dir=p")
    run_cli("export", "checkpoint=p", "output=exported")
    source, config = find_model(None, "p"), ModelConfig(dtype="float32", prefix_tree=False)
    networks = [
        load_model(source, config).network,
        AutoModelForCausalLM.from_pretrained("exported"),
        load_model(source, config, LoraConfig(enabled=False)).network,
        AutoModelForCausalLM.from_pretrained(base),
    ]
    expected, *merged, untrained = (each(torch.arange(40)[None]).logits for each in networks)
    assert (untrained - expected).abs().max() > 0.01
    for logits in merged:
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


def test_writers_keep_files_that_a_user_added(run_cli):
    run_cli(*DQN, "steps=2", "run_dir=T")
    training = ("ppo", *PPO, "model.name=old/base", "teacher=old/T", "save_every=1", "run_dir=p")
    run_cli(*training)
    backup = Path(shutil.copytree("p/checkpoints/step_000001", "p/checkpoints/step_000001_best"))
    notes = [Path("T/teachers/kuhn_poker/states/notes.txt"), Path(".exported.partial")]
    for path in notes:
        path.write_text("mine")
    run_cli(*DQN, "steps=4", "run_dir=T")
    run_cli(*training, "steps=4")
    run_cli("export", "checkpoint=p", "output=exported")
    assert [path.read_text() for path in notes] == ["mine", "mine"]
    assert (backup / "optimizer.safetensors").exists()
    assert not Path("p/checkpoints/step_000001/optimizer.safetensors").exists()


@pytest.mark.parametrize(
    ("change", "is_refused"),
    [
        ({"url": "http://127.0.0.1:2/v1"}, True),
        ({"thinking_tokens": 100}, True),
        ({"odds_samples": 2}, True),
        ({"concurrency": 2, "timeout": 1.0}, False),
    ],
)
def test_server_identity_covers_its_url_and_sampling(change, is_refused):
    settings = {"url": "http://127.0.0.1:1/v1"}
    first, second = (
        Served(None, "server:m", server=ServerConfig(**each)).identity
        for each in (settings, settings | change)
    )
    assert (first != second) == is_refused


def test_resume_notices_a_removed_or_added_dictionary_key(tmp_path):
    for name, mixes in {"removed": ({"nim": 1.0}, {}), "added": ({}, {"nim": 1.0})}.items():
        first, second = (PpoConfig(run_dir=str(tmp_path / name), mix=mix) for mix in mixes)
        with open_run("ppo", first):
            pass
        with pytest.raises(OutplayError, match=r"mix\.nim \(was"), open_run("ppo", second):
            pass


def test_large_file_is_hashed_again_only_after_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(identity, "MIN_CACHED_BYTES", 1)
    reads, compute = [], identity._compute_sha256
    monkeypatch.setattr(identity, "_compute_sha256", lambda p: reads.append(p) or compute(p))
    path = tmp_path / "model.safetensors"
    path.write_text("first")
    assert (first := identity.hash_files([path])) == identity.hash_files([path])
    assert len(reads) == 1
    path.write_text("second")
    assert identity.hash_files([path]) != first
