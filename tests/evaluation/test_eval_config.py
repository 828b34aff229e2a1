"""Defaults, unread keys and limits of `outplay eval`."""

from dataclasses import asdict
from pathlib import Path

import pytest

from outplay.agents.search.config import SearchConfig
from outplay.evaluation.config import SUITES, EvalConfig
from outplay.evaluation.reasoning.figures import format_task_name
from outplay.tasks.games import PigConfig


@pytest.mark.parametrize(
    "settings",
    [
        *({"suite": suite} for suite in SUITES if suite != "round_robin"),
        {"suite": "round_robin", "players": ["random", "mcts"]},
        {"suite": "qa", "agent": "search"},
        {"suite": "gsm8k", "agent": "prompt", "temperature": 1.0},
        {"protocol": "original"},
        {"protocol": "original", "decoding": "both"},
    ],
    ids=str,
)
def test_eval_config_from_python_equals_the_command_line(outplay, monkeypatch, settings):
    configs = []
    monkeypatch.setattr("outplay.evaluation.stage.evaluate", configs.append)
    status, output = outplay("eval", *(f"{key}={value}" for key, value in settings.items()))
    assert status == 0, output.err
    assert asdict(EvalConfig(**settings)) == asdict(configs[0])


def test_eval_config_prefers_an_argument_to_the_preset():
    assert EvalConfig(suite="exact").pig.target == 50
    assert EvalConfig(suite="exact", pig=PigConfig(20)).pig.target == 20
    search = SearchConfig(temperature=0.5)
    assert EvalConfig(suite="qa", agent="search", search=search).temperature == 0.5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("suite=gsm8k matches=10", "matches is not a setting of suite=gsm8k"),
        ("suite=gsm8k decoding=free", "decoding is not a setting of suite=gsm8k"),
        ("suite=exact chains=2", "chains is not a setting of suite=exact"),
        ("suite=bandit pig.target=50", "pig is not a setting of suite=bandit"),
        ("suite=code rap.depth=2", "rap is not a setting of suite=code"),
        ("reflexion.trials=2", "reflexion.trials is not a setting of suite=gtbench"),
        ("max_new_tokens=100000000", "max_new_tokens must be at most 1,000,000"),
        ("matches=2000000", "matches must be at most 1,000,000"),
        ("chains=2000000", "chains must be at most 1,000,000"),
    ],
)
def test_eval_refuses_unread_and_excessive_settings(outplay, overrides, message):
    status, output = outplay("eval", *overrides.split(), "run_dir=run")
    assert status == 1 and message in output.err
    assert not Path("run").exists()


def test_format_task_name_qualifies_only_a_bare_split_name():
    names = [format_task_name("gsm8k", name) for name in ("test", "gsm8k", "sums")]
    assert names == ["gsm8k_test", "gsm8k", "sums"]
