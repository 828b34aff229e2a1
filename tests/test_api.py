import ast
import asyncio
import contextvars
import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import is_dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args, get_type_hints

import datasets
import pytest
import torch
import yaml
from hydra import initialize_config_dir
from safetensors.torch import load_file
from transformers.utils.logging import set_tqdm_hook

import outplay
from outplay import cli
from outplay.event_loop import run_coroutine
from outplay.llm.batcher import Batcher
from outplay.storage import files

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/train_and_evaluate.py"
STAGE_COMMANDS = {name: command for name, command in cli.COMMANDS.items() if name != "submit"}


def call_in_event_loop(function, *arguments):
    async def call_function():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        handler = signal.getsignal(signal.SIGINT)
        try:
            return function(*arguments)
        finally:
            await asyncio.sleep(0)
            assert (asyncio.get_running_loop(), asyncio.current_task()) == (loop, task)
            assert signal.getsignal(signal.SIGINT) is handler

    return asyncio.run(call_function())


def call_in_thread(function, *arguments):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(call_in_event_loop, function, *arguments).result()


@pytest.fixture(autouse=True)
def isolate_process(monkeypatch, tmp_path):
    """Undo the variables that an in-process CLI call sets, and a runner's ignored SIGINT."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HF_DATASETS_DISABLE_PROGRESS_BARS", raising=False)
    monkeypatch.delenv("HF_HUB_VERBOSITY", raising=False)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def test_import_loads_no_submodule():
    code = "import sys, outplay; print([m for m in sys.modules if m.startswith('outplay.')])"
    source_directory = str(Path(outplay.__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": source_directory}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"[]\n"


def test_exports_match_the_imports_for_type_checkers():
    tree = ast.parse(Path(outplay.__file__).read_text())
    (branch,) = [node for node in tree.body if isinstance(node, ast.If)]
    modules = {alias.asname: node.module for node in branch.body for alias in node.names}
    assert modules == {name: getattr(outplay, name).__module__ for name in outplay.__all__}
    assert set(outplay.__all__) <= set(dir(outplay))
    assert not hasattr(outplay, "evaluat")


def test_exports_cover_every_stage_and_nested_config():
    pending = [resolve_name(name) for c in STAGE_COMMANDS.values() for name in (c.config, c.stage)]
    while pending:
        exported = pending.pop()
        assert getattr(outplay, exported.__name__) is exported
        if is_dataclass(exported):
            hints = get_type_hints(exported).values()
            pending += [t for hint in hints for t in (hint, *get_args(hint)) if is_dataclass(t)]
        else:
            assert hasattr(exported, "__wrapped__")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in cli.COMMANDS),
        *(
            (name, {group: path.stem})
            for name, group in (("eval", "suite"), ("eval", "protocol"), ("ppo", "mode"))
            for path in sorted((cli.CONF / group).glob("*.yaml"))
        ),
        ("eval", {"suite": "qa", "agent": "search"}),
    ],
)
def test_config_defaults_equal_the_composed_config(name, settings):
    with initialize_config_dir(str(cli.CONF)):
        composed = cli._configure(name, [f"{key}={value}" for key, value in settings.items()])
    assert composed == resolve_name(cli.COMMANDS[name].config)(**settings)


def test_train_ppo_merges_a_partial_dictionary_like_the_cli(ppo_config):
    with initialize_config_dir(str(cli.CONF)):
        expected = cli._configure("ppo", ["mix.nim=3"]).mix
    run_dir, _ = outplay.train_ppo(ppo_config(steps=1, mix={"nim": 3.0}))
    assert yaml.safe_load((run_dir / "config.yaml").read_text())["mix"] == expected


@pytest.mark.parametrize("call", [call_in_event_loop, call_in_thread])
def test_evaluate_gives_the_same_rows_in_any_calling_context(call, model_config):
    config = outplay.EvalConfig(
        model=model_config(), games=["kuhn_poker"], matches=4, max_new_tokens=4
    )
    expected, actual = outplay.evaluate(config), call(outplay.evaluate, config)
    assert expected.rows
    assert actual.run_dir != expected.run_dir
    assert [row for row in actual.rows if "second" not in row.metric] == [
        row for row in expected.rows if "second" not in row.metric
    ]


def test_train_ppo_gives_the_same_weights_in_an_event_loop_without_gradients(ppo_config):
    sampled = outplay.SampledConfig(max_new_tokens=3)
    config = ppo_config(
        games=["kuhn_poker"], mode="sampled", reward="outcome", steps=1, sampled=sampled
    )
    config.teacher = "dqn"
    outcomes = [outplay.train_ppo(config)]
    with torch.inference_mode():
        outcomes.append(call_in_event_loop(outplay.train_ppo, config))
        assert torch.is_inference_mode_enabled()
    expected, actual = (
        load_file(next(outcome.run_dir.glob("checkpoints/*/adapter_model.safetensors")))
        for outcome in outcomes
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_run_coroutine_keeps_thread_local_state():
    variable = contextvars.ContextVar("variable")
    variable.set("caller")

    async def read_state():
        return variable.get(), torch.is_grad_enabled(), threading.current_thread()

    with torch.no_grad():
        state = call_in_event_loop(run_coroutine, read_state())
    assert state == ("caller", False, threading.current_thread())


def test_run_coroutine_interrupt_aborts_the_running_batch():
    finished_batches = []

    def process_batch(items):
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.1)
        finished_batches.append(items)
        return items

    async def submit_item():
        await Batcher(process_batch).submit(1)

    with pytest.raises(KeyboardInterrupt):
        call_in_event_loop(run_coroutine, submit_item())
    assert not finished_batches


def test_evaluate_resumes_after_an_interrupt_in_an_event_loop(monkeypatch):
    settings = {"agent": "random", "games": ["nim"], "matches": 20}
    expected = outplay.evaluate(outplay.EvalConfig(**settings))
    config = outplay.EvalConfig(**settings, run_dir=Path("interrupted"))
    append_lines, threads = files.append_lines, set(threading.enumerate())

    def append_and_interrupt(path, records):
        append_lines(path, records)
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(files, "append_lines", append_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            call_in_event_loop(outplay.evaluate, config)
    (transcript,) = config.run_dir.glob("transcripts/*.jsonl")
    assert 0 < len(transcript.read_text().splitlines()) < 20
    for thread in set(threading.enumerate()) - threads:
        thread.join(timeout=5)  # rich signals its refresh thread to exit, and does not wait
    assert set(threading.enumerate()) <= threads
    assert call_in_event_loop(outplay.evaluate, config).rows == expected.rows


def test_stages_take_paths_and_leave_the_config_unchanged(model_folder):
    def call_stage(stage, config):
        original = deepcopy(config)
        result = call_in_event_loop(lambda: stage(config=config))
        assert config == original
        return result

    model = outplay.ModelConfig(name=Path(model_folder()), device="cpu")
    shared = {"games": ("kuhn_poker",), "run_dir": Path("dqn")}
    call_stage(outplay.train_teachers, outplay.DqnConfig(teacher="exact", **shared))
    shared |= {"run_dir": Path("run"), "model": model, "teacher": Path("dqn"), "steps": 1}
    matches = outplay.MatchesConfig(matches=2, decoding="legal")
    run_dir, _ = call_stage(outplay.run_pipeline, outplay.PipelineConfig(eval=matches, **shared))
    assert not (run_dir / "teacher").exists()  # as teacher="dqn" would have trained
    report = outplay.ReportConfig(runs=[Path("dqn"), run_dir], output=Path("page.html"))
    assert call_stage(outplay.write_report, report).is_file()
    export = outplay.ExportConfig(checkpoint=run_dir, output=Path("merged"))
    assert call_stage(outplay.export_model, export) == Path("merged").resolve()


def test_stages_hide_library_progress_bars_temporarily(ppo_config, capsys):
    def create_bar(factory, args, kwargs):
        return factory(*args, **kwargs)

    lora = outplay.LoraConfig(enabled=False)
    config = ppo_config(games=["kuhn_poker"], teacher="exact", steps=1, lora=lora)
    hub_level = logging.getLogger("huggingface_hub").level
    datasets.enable_progress_bars()
    previous_hook = set_tqdm_hook(create_bar)
    capsys.readouterr()
    try:
        outplay.export_model(outplay.ExportConfig(outplay.train_ppo(config).run_dir))
    finally:
        restored_hook = set_tqdm_hook(previous_hook)
    assert not re.search(r"shards|examples/s|it/s", "".join(capsys.readouterr()))
    assert restored_hook is create_bar
    assert not datasets.are_progress_bars_disabled()
    assert logging.getLogger("huggingface_hub").level == hub_level


def test_example_runs_in_an_event_loop(model_folder, capsys):
    source = EXAMPLE.read_text()
    assert len(source.splitlines()) < 60
    for name, value in {"MODEL_NAME": model_folder(), "STEP_COUNT": 2}.items():
        source, count = re.subn(rf"(?m)^{name} = .*", f"{name} = {value!r}", source)
        assert count == 1
    call_in_event_loop(exec, source, {})
    printed = re.findall(r"Exploitability (\w+) training: 0\.\d+", capsys.readouterr().out)
    assert printed == ["before", "after"]
    assert Path("checkpoints/example/report.html").is_file()
