"""Settings of `outplay submit`. docs/clusters.md explains each."""

import re
from dataclasses import dataclass, field

from outplay.errors import require, require_at_most, require_positive

MAX_SHARDS = 1000  # SLURM's default limit on an array
# Minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S, as sbatch reads them.
TIME = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})")
# SLURM may send its warning up to a minute early.
WARNING_SLACK = 60


@dataclass
class SiteConfig:
    partition: str | None = None  # null is the cluster's default
    cpu_partition: str | None = None  # for jobs with no GPU; null is `partition`
    account: str | None = None
    qos: str | None = None
    gpus: int | None = None  # on each node of a training job; null is 1 if the partition has any
    gpu_type: str | None = None
    nodes: int = 1  # of a training job
    ranks_per_node: int | None = None  # null is one for each GPU
    cpus: int = 4  # for each process
    memory: str | None = None  # for each node, such as 64G
    time: str = "4:00:00"
    warning_seconds: int = 180
    max_requeues: int = 50
    array_limit: int | None = None  # tasks of an array that run at once
    offline: bool = False  # the nodes have no internet
    python: str | None = None  # null is the one that submits
    setup: list[str] = field(default_factory=list)  # shell lines that begin every job
    options: list[str] = field(default_factory=list)  # further sbatch options, for every job

    @property
    def seconds(self) -> int:
        given = TIME.fullmatch(self.time)
        require(given, f"site.time must be like 4:00:00 or 2-00:00:00, not '{self.time}'")
        assert given is not None
        parts = [int(part) for part in given[2].split(":")]
        units = (3600, 60, 1) if given[1] or len(parts) == 3 else (60, 1)
        return int(given[1] or 0) * 86_400 + sum(map(int.__mul__, parts, units))

    def validate(self) -> None:
        positive = ("nodes", "ranks_per_node", "cpus", "warning_seconds", "array_limit")
        require_positive(self, *positive, prefix="site.")
        require_positive(self, "gpus", "max_requeues", prefix="site.", or_zero=True)
        require_at_most(self, 100_000, "nodes", prefix="site.")
        require_at_most(self, 4096, "gpus", "ranks_per_node", "cpus", prefix="site.")
        require(
            self.seconds > self.warning_seconds + WARNING_SLACK,
            f"site.time must be over {WARNING_SLACK} seconds longer than site.warning_seconds",
        )
        # YAML reads a bare 4:00:00 as the number 14400, which sbatch would take for minutes.
        require(":" in self.time or "-" in self.time, "write site.time in quotes, as '4:00:00'")
        for key in ("partition", "cpu_partition", "account", "qos", "gpu_type", "memory"):
            value = getattr(self, key)
            require(value is None or re.fullmatch(r"\S+", value), f"site.{key} must be one word")
        for option in self.options:
            require(
                re.fullmatch(r"-.+", option),
                f"site.options takes sbatch options such as --constraint=a100, not '{option}'",
            )
        require(
            not self.gpus or self.ranks_per_node in (None, self.gpus),
            "each rank takes one GPU, so leave out site.ranks_per_node",
        )


@dataclass
class SubmitConfig:
    site: SiteConfig = field(default_factory=SiteConfig)
    dry_run: bool = False  # print the scripts, and submit nothing
    shards: int = 4  # of each evaluation
    # What to run, word by word. The command line fills it with every word that is not a key above.
    command: list[str] = field(default_factory=list)

    def validate(self) -> None:
        self.site.validate()
        require(1 <= self.shards <= MAX_SHARDS, f"shards must be from 1 to {MAX_SHARDS}")
