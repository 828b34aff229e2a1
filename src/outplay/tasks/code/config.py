"""The sandbox's settings. docs/sandbox.md explains each."""

from dataclasses import dataclass

from outplay.errors import require_at_most, require_positive


@dataclass
class SandboxConfig:
    seconds: int = 15  # of CPU time, for a program and all its tests
    memory_mb: int = 1024  # for each process
    processes: int = 8
    output_kb: int = 1024  # for what a program prints, and for each file that it writes
    python: str = "/usr/bin/python3"

    def validate(self) -> None:
        require_positive(self, "seconds", "memory_mb", "processes", "output_kb", prefix="sandbox.")
        require_at_most(self, 3600, "seconds", prefix="sandbox.")
        require_at_most(self, 2**20, "memory_mb", "output_kb", prefix="sandbox.")
        require_at_most(self, 1024, "processes", prefix="sandbox.")
