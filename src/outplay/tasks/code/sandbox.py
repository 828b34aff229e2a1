"""Runs Python that a model wrote inside bubblewrap, and in no other way."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

from outplay.errors import OutplayError, require
from outplay.tasks.code.config import SandboxConfig

INSTALL = (
    "install bubblewrap 0.8 or newer (`apt install bubblewrap`, `dnf install bubblewrap` or "
    "`conda install -c conda-forge bubblewrap`) on a Linux machine that allows user namespaces"
)
APPARMOR_SETTING = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--clearenv", "--hostname", "sandbox"),
    *("--setenv", "PYTHONHASHSEED", "0", "--setenv", "PYTHONUTF8", "1"),
    *("--setenv", "OPENBLAS_NUM_THREADS", "1"),
)
SYSTEM = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64")
SCRATCH_BYTES = 16 * 2**20
OPEN_FILES = 64
NOBODY = 65534
# A program that waits uses no CPU time, and one on a busy machine gets little of it.
WALL_CLOCK_FACTOR = 3
# Hard limits, which a process with no capabilities cannot raise again.
BOOTSTRAP = """\
import resource, sys
for name, cap in {limits}.items():
    resource.setrlimit(getattr(resource, "RLIMIT_" + name), (cap, cap))
exec(compile(sys.argv.pop(1), "<script>", "exec"), {{"__name__": "__main__"}})
"""


class Finished(NamedTuple):
    output: str  # stdout and stderr
    report: str  # what the script wrote to the descriptor that `sys.argv[1]` names
    status: int | None  # None if the wall clock ran out

    @property
    def out_of_time(self) -> bool:
        return self.status in (None, 128 + 9)  # at the CPU limit, the kernel sends SIGKILL


class Sandbox:
    """Making one proves that it works on this machine."""

    def __init__(self, config: SandboxConfig) -> None:
        config.validate()
        self.config = config
        bwrap = shutil.which("bwrap") if sys.platform == "linux" else None
        require(
            bwrap, f"model-written code runs only in a sandbox, and there is no bwrap: {INSTALL}"
        )
        python = Path(config.python).expanduser().resolve()
        require(python.is_file(), f"sandbox.python '{config.python}' does not exist")
        # Any other Python brings its own libraries, and nothing that is beside them.
        own = () if python.parent == Path("/usr/bin") else (python, python.parents[1] / "lib")
        limits = {
            "AS": config.memory_mb * 2**20,
            "CPU": config.seconds,
            "NPROC": config.processes + 1,  # bubblewrap's own
            "FSIZE": config.output_kb * 2**10,
            "NOFILE": OPEN_FILES,
            "CORE": 0,
        }
        self._command = [
            *(str(bwrap), *ISOLATION, "--dev", "/dev", "--remount-ro", "/dev"),
            *("--size", str(SCRATCH_BYTES), "--tmpfs", "/tmp", "--chdir", "/tmp"),
            *(word for p in (*SYSTEM, *own) for word in ("--ro-bind-try", str(p), str(p))),
            *("--remount-ro", "/", str(python), "-B", "-s", "-c", BOOTSTRAP.format(limits=limits)),
        ]
        self._probe()

    def run(self, script: str, given: str = "", pass_fds: Sequence[int] = ()) -> Finished:
        """`given` is the script's standard input, and `pass_fds` the descriptors it inherits."""
        # The limit on processes does not bind root.
        user = NOBODY if os.geteuid() == 0 else None
        # Output goes to files, which the limit on file size caps.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as report:
            try:
                status = subprocess.run(
                    [*self._command, script, str(report.fileno())],
                    input=given.encode(),
                    stdout=output,
                    stderr=output,
                    pass_fds=[report.fileno(), *pass_fds],
                    timeout=WALL_CLOCK_FACTOR * self.config.seconds,
                    env={},
                    cwd="/",
                    user=user,
                    group=user,
                    extra_groups=[] if user else None,
                ).returncode
            except subprocess.TimeoutExpired:
                status = None
            return Finished(_written(output), _written(report), status)

    def _probe(self) -> None:
        try:
            finished = self.run("import json, sys; assert sys.version_info >= (3, 8), 'old Python'")
        except OSError as error:
            raise OutplayError(f"the sandbox cannot start ({error}): {INSTALL}") from None
        reason = (finished.output.strip().splitlines() or [f"status {finished.status}"])[-1]
        if finished.status == 0:
            return
        if reason.startswith("bwrap:") and _is_restricted_by_apparmor(reason):
            advice = (
                "AppArmor restricts user namespaces here, as it does on Ubuntu 24.04 and later; "
                f"an administrator must give {self._command[0]} a profile with the `userns` "
                "permission (see docs/sandbox.md)"
            )
        else:
            advice = f"check the sandbox.* settings, or {INSTALL}"
        raise OutplayError(f"the sandbox cannot start ({reason}): {advice}")


def _is_restricted_by_apparmor(reason: str) -> bool:
    is_denied = "permission" in reason.lower() or "not permitted" in reason
    return is_denied and APPARMOR_SETTING.is_file() and APPARMOR_SETTING.read_text().strip() == "1"


def _written(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
