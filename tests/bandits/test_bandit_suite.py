import json
import subprocess
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from outplay.errors import OutplayError
from outplay.evaluation.bandit.suite import BanditSuite
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.report.bandit import figures
from outplay.evaluation.stage import evaluate
from outplay.llm.completions import RefusalError
from outplay.llm.serving import Engines, Served
from outplay.storage.files import read_lines
from outplay.storage.run import open_run


@pytest.fixture
def config(tmp_path):
    def make(folder="run", **changes):
        usual = {"suite": "bandit", "decoding": "free", "run_dir": str(tmp_path / folder)}
        return EvalConfig(**usual | changes)

    return make


@pytest.fixture
def serve(monkeypatch, scripted):
    def serve(reply):
        chat = scripted(reply)
        monkeypatch.setattr(Engines, "agent", lambda _: Served(chat, "script", is_local=False))
        return chat

    return serve


def records(run_dir, name):
    lines = read_lines(run_dir / f"transcripts/{name}.jsonl")
    return sorted(lines, key=lambda line: line["episode"])


def ucb_from_the_prompt(messages):
    lines = [line.split() for line in messages[1].content.splitlines()[1:]]
    index = {name: 9 if n == "0" else float(mean) + int(n) ** -0.5 for n, mean, name in lines}
    return f"<Answer>{max(index, key=index.get)}</Answer>"


def test_a_model_that_plays_ucb_from_its_prompt_matches_ucb_on_shared_draws(config, serve, pick):
    serve(ucb_from_the_prompt)
    run_dir, rows = evaluate(config(replicates=40, probe=30, probe_histories=20))
    assert abs(pick(rows, metric="reward_gain", variant="over ucb").value) < 0.05
    assert pick(rows, metric="unparsable_rate").value == 0
    assert pick(rows, metric="calls_per_move").value == 1
    asked = {"metric": "probe_least_frac", "agent": "prompt BSSN0"}
    uniform, ucb = (
        pick(rows, variant=f"after 30 rounds of {s}", **asked) for s in ("uniform", "ucb")
    )
    assert uniform.value > ucb.value
    assert len({replace(row, value=0, low=0, high=0, n=0) for row in rows}) == len(rows)
    pairs = zip(*(records(run_dir, f"hard-100-{n}") for n in ("BSSN0-free", "greedy")), strict=True)
    for pair in pairs:
        assert pair[0]["means"] == pair[1]["means"]
        for arm in range(5):
            one, other = (np.array(r["rewards"])[np.array(r["arms"]) == arm] for r in pair)
            assert (one[: len(other)] == other[: len(one)]).all()


def test_an_unparsable_reply_plays_at_random_or_is_asked_again(config, serve, pick):
    serve(lambda messages: "<Answer>red</Answer>" if len(messages) > 2 else "<Answer>tan</Answer>")
    run_dir, rows = evaluate(config(design="BSSC~0", decoding="both", replicates=10))
    assert pick(rows, metric="unparsable_rate", decoding="free").value == 1
    free, legal = (
        [r["arms"] for r in records(run_dir, f"hard-100-BSSE0-{d}")] for d in ("free", "legal")
    )
    assert np.bincount(np.ravel(free)) == pytest.approx([200] * 5, abs=45)
    assert set(np.ravel(legal)) == {2}


def test_bandit_default_decoding_measures_the_model(outplay, serve):
    serve(lambda _: "I would press blue.")
    status, output = outplay("eval", "suite=bandit", "horizon=20", "baselines=false", "run_dir=run")
    assert status == 0, output.err
    values = {
        row["metric"]: row["value"] for row in json.loads(Path("run/results.json").read_text())
    }
    assert (values["unparsable_rate"], values["k_min_frac"]) == (0, 0)
    assert values["suff_fail_freq"] > 0.6


@pytest.mark.parametrize(
    ("period", "dropped"),
    [
        (100, set()),
        (10, {"suff_fail_freq", "k_min_frac"}),
        (1, {"suff_fail_freq", "k_min_frac", "median_reward", "regret", "reward_gain"}),
    ],
)
def test_bandit_drops_metrics_that_measure_the_random_fallback(config, serve, period, dropped):
    calls = count(1)
    serve(lambda _: "<Answer>red</Answer>" if next(calls) % period else "?")
    run_dir, rows = evaluate(config(replicates=4, horizon=25))
    metrics = {row.metric for row in rows if row.model}
    scores = {"suff_fail_freq", "k_min_frac", "median_reward", "regret", "reward_gain"}
    assert scores - metrics == dropped and "unparsable_rate" in metrics
    assert any("model" in point for point in read_lines(run_dir / "curves.jsonl")) == (not dropped)


def test_bandit_probe_drops_metrics_that_measure_the_random_fallback(config, serve):
    serve(lambda _: "?")
    rows = evaluate(config(replicates=0, probe=5, probe_histories=4, baselines=False)).rows
    assert "unparsable_rate" in {row.metric for row in rows}
    assert not any(row.metric.startswith("probe") for row in rows)


def test_bandit_leaves_refused_replicates_unscored(config, serve, pick):
    calls = count()

    def reply(_):
        if next(calls) == 0:
            raise RefusalError("content_filter")
        return "<Answer>red</Answer>"

    serve(reply)
    rows = evaluate(config(replicates=4, horizon=5)).rows
    assert pick(rows, metric="refusal_rate").value == 0.25
    assert (
        pick(rows, metric="regret").n == pick(rows, metric="reward_gain", variant="over ucb").n == 3
    )


def test_an_arm_is_drawn_from_the_distribution_after_rescaling(config, serve):
    serve(lambda _: "<Answer>A:3,C:1</Answer>")
    run_dir, _ = evaluate(config(design="ANRND", replicates=10, means=[0.1, 0.5, 0.9]))
    arms = [record["arms"] for record in records(run_dir, "custom-100-ANRND-free")]
    assert np.bincount(np.ravel(arms)) == pytest.approx([750, 0, 250], abs=45)


def test_a_rerun_pays_only_for_new_replicates_and_designs(config, serve):
    chat = serve(lambda _: "?")
    evaluate(config(replicates=2, horizon=5))
    more = evaluate(config(replicates=3, horizon=5, design=["BSSN0", "BSSN1"]))
    assert len(chat.asked) == 2 * 3 * 5
    assert more.rows == evaluate(config("new", replicates=3, horizon=5, design="BSSN[01]")).rows
    with pytest.raises(OutplayError, match="horizon"):
        evaluate(config(replicates=3, horizon=6))


def test_a_sweep_of_all_designs_is_drawn_whole(config, serve):
    serve(lambda _: "<Answer>blue</Answer>")
    sweep = evaluate(config(design="all", decoding="legal", replicates=2, horizon=4)).run_dir
    ucb = evaluate(config("ucb", agent="ucb", replicates=30, horizon=4)).run_dir
    (_, scatter), *others = figures([sweep, ucb])
    assert sum(len(line.get_xdata()) for line in scatter.axes[0].lines) == 72 + 3
    assert "ucb (n = 30)" in [text.get_text() for text in scatter.legends[0].texts]
    assert len(others) == 3 and all("12 of 75" in title for title, _ in others)


def test_raw_history_costs_linear_tokens_even_when_the_cache_is_small(config, model_config):
    def tokens(horizon):
        settings = {"design": "BNRN1", "decoding": "legal", "replicates": 4, "baselines": False}
        model = model_config(cache_gb=0.0005)
        chosen = config(f"T{horizon}", horizon=horizon, model=model, **settings)
        suite = BanditSuite(chosen)
        with open_run("eval", chosen) as run:
            list(suite.rows(run))
        return suite.players[0].block, suite.players[0].served.chat.model.tokens_computed

    (_, short), (block, long) = tokens(10), tokens(40)
    assert block < 4 and long < 4.4 * short
    with pytest.raises(OutplayError, match="context window"):
        tokens(200)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arms": 1}, "2 to 1000 arms"),
        ({"means": [0.5]}, "2 to 1000 arms"),
        ({"means": [0.5, 0.5]}, "no arm is best"),
        ({"means": [0.5, float("nan")]}, "from 0 to 1"),
        ({"means": [0.1, 0.2], "gap": 0.1}, "not both"),
        ({"gap": 0.0}, "gap must be"),
        ({"instance": "custom"}, "needs arms and gap"),
        ({"instance": "medium"}, "unknown instance"),
        ({"arms": 27}, "at most 26"),
        ({"design": "BSSN7"}, "impossible design"),
        ({"horizon": 0}, "horizon"),
        ({"replicates": 0}, "replicates"),
        ({"replicates": 10**9}, "too many"),
        ({"probe": 100}, "no round to play"),
        ({"epsilon": 2.0}, "epsilon"),
        ({"temperature": 0.5}, "last letter"),
        ({"agent": "mcts"}, "unknown agent"),
        ({"agent": "ucb", "checkpoint": "x"}, "uses no model"),
    ],
)
def test_bad_settings_are_refused_before_a_folder_is_made(config, tmp_path, changes, message):
    with pytest.raises(OutplayError, match=message):
        evaluate(config(**changes))
    assert not (tmp_path / "run").exists()


def test_an_algorithm_runs_from_the_command_line_without_torch(tmp_path):
    code = "import sys, outplay.cli; outplay.cli.main(); assert 'torch' not in sys.modules"
    overrides = ["suite=bandit", "agent=thompson", "arms=3", "gap=0.3", f"run_dir={tmp_path}"]
    printed = subprocess.check_output([sys.executable, "-c", code, "eval", *overrides], text=True)
    assert "means=0.65,0.35,0.35" in printed and "suff fail freq" in printed
