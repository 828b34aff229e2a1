"""Harmless programs, against a listener and files that each test sets up."""

import socket
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from outplay.errors import OutplayError
from outplay.tasks.code.config import SandboxConfig
from outplay.tasks.code.sandbox import Sandbox


def test_there_is_no_network(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = f"import socket; socket.create_connection({listener.getsockname()}, 1)"
        assert "ConnectionRefusedError" in sandbox.run(script).output
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        exec(script + ".close()")  # the same line does connect from outside


def test_the_users_files_and_environment_are_absent(sandbox, monkeypatch):
    monkeypatch.setenv("OUTPLAY_CANARY", "tweet")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).chmod(0o666)  # so that only the sandbox can be what hides it
        assert "FileNotFoundError" in sandbox.run(f"open({file.name!r})").output
        sandbox.run(f"open({file.name!r}, 'w').write('changed')")
        assert file.read() == b""
    finished = sandbox.run("import os; print(dict(os.environ), os.listdir('/'))")
    assert finished.status == 0
    assert not any(word in finished.output for word in ("tweet", "home", "etc", "proc"))


def test_only_a_private_scratch_folder_can_be_written(sandbox):
    assert "Read-only" in sandbox.run("open('/note', 'w')").output
    assert sandbox.run("open('note', 'w').write('x')").status == 0
    assert "FileNotFoundError" in sandbox.run("open('note')").output
    filling = "for n in range(400): open(str(n), 'w', 1).write('x' * 60_000 + '\\n')"
    assert "No space left" in sandbox.run(filling).output


def test_output_is_capped(sandbox):
    finished = sandbox.run("print('x' * 10**6)")
    assert finished.status != 0 and len(finished.output) == 64 * 1024


def test_processes_are_capped(sandbox):
    script = """
import os, time
for started in range(1, 12):
    if not os.fork():
        time.sleep(2)
        os._exit(0)
    print(started, flush=True)
"""
    output = sandbox.run(script).output
    assert output.startswith("1\n2\n3\nTraceback") and "BlockingIOError" in output


def test_a_sleeper_and_its_child_are_ended_by_the_clock(sandbox, monkeypatch):
    monkeypatch.setattr("outplay.tasks.code.sandbox.WALL_CLOCK_FACTOR", 1)
    script = f"import os, time; os.fork() or os.setsid(); time.sleep(20)  # {time.time()}"
    assert sandbox.run(script).status is None
    left = [p for p in psutil.process_iter(["cmdline"]) if script in (p.info["cmdline"] or ())]
    psutil.wait_procs(left, timeout=5)
    assert not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in left)


@pytest.mark.parametrize("key", ["seconds", "memory_mb", "processes", "output_kb"])
def test_sandbox_config_rejects_excessive_value(key):
    with pytest.raises(OutplayError, match=f"sandbox.{key} must be at most"):
        Sandbox(SandboxConfig(**{key: 10**9}))


def test_without_bubblewrap_the_suite_refuses(run_suite, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OutplayError, match=r"no bwrap: .*apt install bubblewrap"):
        run_suite(None, suite="code", run_dir="run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("setting", "advice"), [("0", "bubblewrap"), ("1", "AppArmor.*userns")])
def test_sandbox_startup_error_names_cause(sandbox, monkeypatch, write, setting, advice):
    monkeypatch.setattr("outplay.tasks.code.sandbox.APPARMOR_SETTING", Path(write("flag", setting)))
    with tempfile.TemporaryDirectory() as folder:
        fake = Path(folder) / "bwrap"
        fake.write_text("#!/bin/sh\necho 'bwrap: No permissions to make a namespace' >&2; exit 1")
        for path in (fake, fake.parent):
            path.chmod(0o755)
        monkeypatch.setenv("PATH", folder)
        with pytest.raises(OutplayError, match=f"No permissions to make a namespace.*{advice}"):
            Sandbox(SandboxConfig())
