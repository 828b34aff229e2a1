import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from outplay.errors import OutplayError, Stopped
from outplay.storage import files
from outplay.storage.stopping import received, watching
from outplay.training.dqn import pool
from outplay.training.dqn.config import DqnConfig
from outplay.training.dqn.stage import train_teachers

SETTINGS = {"games": ["nim", "kuhn_poker"], "steps": 40, "recorded_games": 100, "rival": False}
# It has no `__main__` guard, and it is killed at its first logged step.
KILLED_SCRIPT = f"""
import os, signal, torch
from outplay.storage import files
from outplay.training.dqn.config import DqnConfig
from outplay.training.dqn.stage import train_teachers

print("started", flush=True)
torch.set_num_threads(2)
files.append_lines = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
train_teachers(DqnConfig(run_dir="run", **{SETTINGS} | {{"steps": 2000}}))
"""


@pytest.fixture
def workers(monkeypatch):
    """Give the process two cores, and list the worker processes that it starts."""
    processes, start_process = [], subprocess.Popen

    def record_process(command, **options):
        process = start_process(command, **options)
        processes.extend([process] if pool.worker.__name__ in command else [])
        return process

    monkeypatch.setattr(subprocess, "Popen", record_process)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield processes
    torch.set_num_threads(thread_count)


def read_outputs(run_directory):
    paths = sorted(Path(run_directory).glob("teachers/*/network.safetensors"))
    lines = Path(run_directory, "metrics.jsonl").read_text().splitlines()
    return [path.read_bytes() for path in paths], sorted(lines)


def test_parallel_teachers_stop_and_resume_to_the_serial_weights(tmp_path, monkeypatch, workers):
    serial = DqnConfig(run_dir=str(tmp_path / "serial"), **SETTINGS | {"rival": True})
    parallel = replace(serial, run_dir=str(tmp_path / "parallel"))
    train_teachers(serial)
    assert workers == []
    append_lines = files.append_lines

    def signal_all_processes(path, records):
        append_lines(path, records)
        if (records[0]["task"], records[0]["step"]) == ("kuhn_poker", 20):
            for process_id in (os.getpid(), *(worker.pid for worker in workers)):
                os.kill(process_id, signal.SIGTERM)
            while not received():  # the main thread runs the handler
                time.sleep(0.01)

    with monkeypatch.context() as patch:
        patch.setattr(pool, "MIN_STEPS_PER_WORKER", 1)
        patch.setattr(files, "append_lines", signal_all_processes)
        with pytest.raises(Stopped), watching():
            train_teachers(parallel)
    assert [worker.poll() is None for worker in workers] == [False, False]
    assert list((tmp_path / "parallel/learners").glob("kuhn_poker-*"))
    train_teachers(parallel)
    assert read_outputs(parallel.run_dir) == read_outputs(serial.run_dir)


def test_a_killed_worker_raises_an_error(tmp_path, monkeypatch, workers):
    start_workers = pool.WorkerPool.start_workers

    def start_and_kill_workers(self, count):
        start_workers(self, count)
        for worker in workers:
            worker.kill()

    monkeypatch.setattr(pool.WorkerPool, "start_workers", start_and_kill_workers)
    with pytest.raises(OutplayError, match="exited with status -9"):
        train_teachers(DqnConfig(run_dir=str(tmp_path), **SETTINGS | {"steps": 2000}))


def test_workers_exit_with_a_killed_unguarded_script(tmp_path):
    (tmp_path / "script.py").write_text(KILLED_SCRIPT)
    # The workers inherit stderr, so this returns only when they have exited too.
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=240
    )
    assert (result.returncode, result.stdout) == (-signal.SIGKILL, "started\n")
    assert "Traceback" not in result.stderr
