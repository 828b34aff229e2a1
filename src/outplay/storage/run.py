"""A run folder: locked while in use, and resumed only with the config that made it."""

import os
import sys
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from outplay import ranks
from outplay.errors import OutplayError, Stopped, require
from outplay.seeds import derive_seed
from outplay.storage import files, migration, shards
from outplay.storage.config import StageConfig, WandbConfig, replace_settings
from outplay.storage.identity import Identity
from outplay.storage.manifest import FORMAT_VERSION as FORMAT_VERSION
from outplay.storage.manifest import MANIFEST as MANIFEST
from outplay.storage.manifest import RunSettings
from outplay.storage.tracking import Tracker

METRICS = "metrics.jsonl"
LOCK = ".lock"
# Jobs of `outplay submit` and `part=teachers` fill these before the run itself begins.
FORERUNNERS = ("slurm", "teacher")
# The settings of a server that have no effect on its completions.
SERVER_CONNECTION_KEYS = ("key_variable", "concurrency", "retries", "timeout")
MODEL_EXECUTION_KEYS = (
    *("device", "tokens_per_pass", "prefix_tree", "cache_gb", "compile"),
    *(f"server.{key}" for key in SERVER_CONNECTION_KEYS),
)
# These say where and how a run happens, not what it computes.
ALWAYS_CHANGEABLE = (
    *("run_dir", "wandb", "shard", "part", "whole_blocks"),
    *(f"{model}.{key}" for model in ("model", "judge") for key in MODEL_EXECUTION_KEYS),
)

_wandb_group: ContextVar[str | None] = ContextVar("wandb_group", default=None)


@dataclass
class Run:
    path: Path
    tracker: Tracker
    writes: bool = True  # false on every rank but the first
    # A block of episodes that was cut short is played again whole, in the same batches.
    whole_blocks: bool = False
    share: shards.Share | None = None  # set in a shard
    # Folders whose finished work counts as this run's: its shards, or a shard's parent.
    helpers: Sequence[Path] = ()

    def log(self, record: dict[str, Any]) -> None:
        """Numbers are metrics. `phase` and `task` say whose, and become the prefix in wandb."""
        if self.writes:
            files.append_lines(self.path / METRICS, [record])
            self.tracker.log(record)

    def metrics(self) -> list[dict[str, Any]]:
        return ranks.on_first(lambda: list(files.read_lines(self.path / METRICS)))

    def rewind(self, name: str, keep: Callable[[dict[str, Any]], bool]) -> None:
        """Drop the lines of work that was never saved, and is about to be done again."""
        if not self.writes:
            return
        path, kept = self.path / name, 0
        with files.atomic(path) as draft, draft.open("w", encoding="utf-8") as file:
            for line in filter(keep, files.read_lines(path)):
                file.write(files.as_lines([line]))
                kept += 1
        if name == METRICS:
            self.tracker.rewind(kept)


@contextmanager
def open_run(
    stage: str,
    config: StageConfig,
    changeable: Collection[str] = (),
    resolved: Mapping[str, Any] | None = None,
    **inputs: Any,
) -> Iterator[Run]:
    """Lock and create the run directory, or check that `config` and `inputs` can resume it.

    `inputs` are what the config's names stand for. An `Identity` is compared by its fingerprint.
    A list of them is not compared: each names its own transcripts. `resolved` has the values of
    null and auto settings, by dotted key.
    """
    require(len(set(ranks.gather(repr(config)))) == 1, "the ranks were given different settings")
    resolved = resolved or {}
    listed = {key: value for key, value in inputs.items() if _is_identity_list(value)}
    inputs = {key: value for key, value in inputs.items() if key not in listed}
    expected = RunSettings(stage, config, (*ALWAYS_CHANGEABLE, *changeable), resolved, inputs)
    share = config.share() if isinstance(config, shards.ShardSettings) else None
    with ExitStack() as stack:

        def claim() -> tuple[Path, str, list[Path]]:
            whole = usable_folder(config.run_dir or _fresh_name(stage, config))
            path = share.folder(whole) if share else whole
            found = [whole] if share else sorted(whole.glob(f"{shards.FOLDER}/*"))
            helpers = [folder for folder in found if (folder / MANIFEST).exists()]
            for folder in helpers:
                expected.read_matching_manifest(folder)
            for folder in [path] if share else [path, *helpers]:
                stack.enter_context(_locked(folder))
            run_id = expected.write_manifest(path)["id"]
            for folder in (path, *helpers):
                migration.rename_transcripts(folder, chain(*listed.values()))
            return path, run_id, helpers

        path, run_id, helpers = ranks.on_first(claim)
        writes = ranks.index() == 0
        settings = asdict(replace_settings(config, resolved)) | {
            "run_dir": str(path),
            "inputs": {
                key: {"label": each.label, "fingerprint": each.fingerprint}
                for key, each in expected.identities.items()
            },
            files.VERSION_KEY: files.get_outplay_version(),
        }
        if writes:
            files.write_text(path / "config.yaml", yaml.safe_dump(settings, sort_keys=False))
            print(f"Run folder: {path}", file=sys.stderr)
        group = config.wandb.group or os.environ.get("WANDB_RUN_GROUP") or _wandb_group.get()
        group = group or f"{path.name[:100]}-{run_id[:4]}"
        stack.callback(_wandb_group.reset, _wandb_group.set(group))
        # What a shard logs reaches wandb when the shards are gathered.
        wandb = config.wandb if writes and not share else WandbConfig(mode="disabled")
        names = {"id": run_id, "name": path.name, "group": group, "job_type": stage}
        tracker, ending = Tracker(wandb, path, config=settings, **names), "failed"
        try:
            yield Run(path, tracker, writes, share=share, helpers=helpers)
            ending = "finished"
        except Stopped:
            ending = "stopped"
            raise
        finally:
            tracker.finish(ending)


def usable_folder(run_dir: str) -> Path:
    path = Path(run_dir).expanduser().resolve()
    require(not path.is_file(), f"run_dir '{path}' is a file")
    # Locking truncates the lock file, so one with content belongs to another program.
    has_foreign_lock = (path / LOCK).is_file() and (path / LOCK).stat().st_size > 0
    is_vacant = not has_foreign_lock and all(p.name in FORERUNNERS for p in path.glob("[!.]*"))
    require(
        (path / MANIFEST).exists() or is_vacant,
        f"run_dir '{path}' holds files that are not an Outplay run; choose an empty folder",
    )
    return path


def new_folder(stage: str) -> str:
    return f"checkpoints/{stage}-{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"


def _fresh_name(stage: str, config: StageConfig) -> str:
    """A batch job that is requeued must find its folder again."""
    job = os.environ.get("SLURM_JOB_ID")
    if job is None or os.environ.get("ENVIRONMENT") != "BATCH":
        return new_folder(stage)
    return f"checkpoints/{stage}-job{job}-{derive_seed(repr(config)) % 16**8:08x}"


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / LOCK).acquire(timeout=0)
    except Timeout:
        raise OutplayError(f"another process is running in '{path}'") from None
    with lock:
        yield


def _is_identity_list(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(each, Identity) for each in value)
