"""When a stopped stage requeues its job, against stand-ins for squeue and scontrol."""

import os
import signal
import subprocess
import time

import pytest

from outplay import ranks
from outplay.cluster.requeue import preemptible
from outplay.errors import Stopped
from outplay.storage.stopping import stop_if_requested

TASK = {"SLURM_TASK_PID": str(os.getpid())}
ARRAY = {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2"}


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Puts this process in job 7, and returns the file that lists scontrol's calls."""
    calls = tmp_path / "calls"
    calls.touch()
    programs = {"squeue": 'echo "${STATE:-RUNNING}"', "scontrol": f'echo "$@" >> "{calls}"'}
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def enter(variables):
        for name, value in ({"PATH": str(tmp_path), "SLURM_JOB_ID": "7"} | variables).items():
            monkeypatch.setenv(name, value)
        return calls

    return enter


@pytest.mark.parametrize(
    ("number", "variables", "expected"),
    [
        (signal.SIGUSR1, {}, "requeue 7\n"),
        (signal.SIGUSR2, ARRAY, "requeue 5_2\n"),
        (signal.SIGTERM, TASK, "requeue 7\n"),
        (signal.SIGTERM, {}, ""),  # one command of a job was killed
        (signal.SIGTERM, TASK | {"STATE": "COMPLETING"}, ""),
        (signal.SIGUSR1, {"SLURM_RESTART_COUNT": "2", "OUTPLAY_MAX_REQUEUES": "2"}, ""),
    ],
)
def test_a_stopped_stage_requeues_only_a_job_that_wants_it(job, number, variables, expected):
    calls = job(variables)
    with pytest.raises(SystemExit, match="143"), preemptible():
        signal.raise_signal(number)
        stop_if_requested("at step 1")
    assert calls.read_text() == expected


def test_a_signal_after_the_last_step_stops_only_what_would_follow(job):
    calls = job(TASK)
    with preemptible():
        signal.raise_signal(signal.SIGUSR1)
    assert not calls.read_text()
    with pytest.raises(SystemExit), preemptible(in_a_sweep=True):
        signal.raise_signal(signal.SIGUSR1)
    assert calls.read_text() == "requeue 7\n"


def test_a_step_that_outlasts_the_warning_is_requeued_anyway(job):
    calls = job(TASK | {"OUTPLAY_SAVE_SECONDS": "0.01"})
    deadline = time.monotonic() + 300
    with preemptible():
        signal.raise_signal(signal.SIGUSR1)
        while not calls.read_text() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert calls.read_text() == "requeue 7\n"


def test_an_interactive_shell_is_not_a_rank(job):
    job({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"})
    assert ranks.launched() == (0, 4)
    job({"SLURM_PTY_PORT": "1"})
    assert ranks.launched() == (0, 1)


@pytest.mark.parametrize(
    ("rank", "task_input", "expected"),
    [
        (0, subprocess.PIPE, (0, 4)),
        (2, subprocess.DEVNULL, (2, 4)),
        (0, subprocess.DEVNULL, (0, 1)),
    ],
    ids=["first task", "later task", "batch script"],
)
def test_job_submitted_from_an_interactive_shell_has_its_ranks(job, rank, task_input, expected):
    with subprocess.Popen(["sleep", "60"], stdin=task_input) as task:
        inherited = {"SLURM_PTY_PORT": "1", "SLURM_STEP_NUM_TASKS": "4"}
        job(inherited | {"SLURM_PROCID": str(rank), "SLURM_TASK_PID": str(task.pid)})
        launched = ranks.launched()
        task.kill()
    assert launched == expected


@pytest.mark.parametrize(("error", "is_destroyed"), [(MemoryError, False), (Stopped, True)])
def test_process_group_is_not_destroyed_after_an_error(job, monkeypatch, error, is_destroyed):
    job({"RANK": "0", "WORLD_SIZE": "2"})
    exit_handlers = {ranks._disconnect}  # from an earlier stage of this process
    monkeypatch.setattr(ranks, "_connect", lambda _: None)
    monkeypatch.setattr("atexit.register", exit_handlers.add)
    monkeypatch.setattr("atexit.unregister", exit_handlers.discard)
    with pytest.raises(error), ranks.together("cpu"):
        raise error
    assert bool(exit_handlers) == is_destroyed
