"""Checkpoint folders: ordinary PEFT or transformers files beside a versioned manifest."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from outplay.errors import OutplayError, reading, require
from outplay.storage import migration
from outplay.storage.files import atomic, read_versioned, remove, write_versioned

FORMAT_VERSION = 1
MANIFEST = "outplay.json"
WEIGHT_FILES = {"lora": "adapter_model.safetensors", "full": "model*.safetensors"}
OPTIMIZER = "optimizer.safetensors"
# Only a resume reads it. The one before the newest stays, for whoever deletes the newest.
OPTIMIZERS_KEPT = 2
STEP_NAME = re.compile(r"step_\d+")
# Keys of a checkpoint's `trainer`.
NOT_HELD_OUT = "not_held_out"
BASE_FINGERPRINT = "base_fingerprint"
START, START_FINGERPRINT = "start", "start_fingerprint"  # of the model that a ReST run began from


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    base_model: str
    weights: Literal["lora", "full"]
    step: int
    # What the trainer needs to go on, beyond tensors.
    trainer: dict[str, Any] = field(compare=False)
    quantization: str | None = None  # of the base that an adapter was trained on
    # For each local model that it names, the path from this checkpoint when it was written.
    relative_paths: dict[str, str] = field(default_factory=dict, compare=False)
    # Null if Outplay 0.1.0 wrote it.
    outplay_version: str | None = field(default=None, compare=False)

    @property
    def not_held_out(self) -> list[str]:
        """The games whose held-out states it, or one that it came from, was trained on."""
        return list(self.trainer.get(NOT_HELD_OUT, ()))

    def locate_model(self, recorded: str) -> list[str]:
        """Return where a model that this checkpoint names may be now.

        That is its recorded location, or the same relative position if both were moved together.
        """
        if not Path(recorded).is_absolute():  # a hub id
            return [recorded]
        relative = self.relative_paths.get(recorded)
        if relative is None:
            relative = os.path.relpath(
                recorded, migration.find_original_path(self.path) or self.path
            )
        candidates = dict.fromkeys((os.path.normpath(self.path / relative), recorded))
        found = [path for path in candidates if Path(path).is_dir()]
        if self.outplay_version is not None:
            return found
        # With no fingerprint to check, the recorded location is the more likely one.
        return [path for path in reversed(found) if not migration.is_rewritten(Path(path))]


def checkpoint_path(run_dir: Path, step: int) -> Path:
    return run_dir / "checkpoints" / f"step_{step:06d}"


def newest_checkpoint(run_dir: Path) -> Checkpoint | None:
    found = [_read(path) for path in _list_steps(run_dir / "checkpoints")]
    return max(found, key=lambda checkpoint: checkpoint.step, default=None)


def holds_checkpoint(location: str) -> bool:
    path = Path(location).expanduser()
    return (path / MANIFEST).exists() or newest_checkpoint(path) is not None


def find_checkpoint(location: str) -> Checkpoint:
    """A checkpoint folder, or the newest checkpoint of a run folder."""
    path = Path(location).expanduser().resolve()
    require(path.exists(), f"checkpoint path '{location}' does not exist")
    checkpoint = _read(path) if (path / MANIFEST).exists() else newest_checkpoint(path)
    if checkpoint is None:
        raise OutplayError(f"'{location}' is neither a checkpoint nor a run folder that has one")
    # Without this, the loaders would fall back on a pickle or ask the hub.
    pattern = WEIGHT_FILES[checkpoint.weights]
    require(any(checkpoint.path.glob(pattern)), f"checkpoint {checkpoint.path} has no {pattern}")
    return checkpoint


@contextmanager
def writing(checkpoint: Checkpoint) -> Iterator[Path]:
    """Yields the folder to put the weights in. It takes its name only when it is complete."""
    with atomic(checkpoint.path) as folder:
        folder.mkdir()
        yield folder
        models = (checkpoint.base_model, checkpoint.trainer.get(START, ""))
        relative_paths = {
            model: os.path.relpath(model, checkpoint.path)
            for model in models
            if Path(model).is_absolute()
        }
        located = replace(checkpoint, relative_paths=relative_paths)
        fields = {key: value for key, value in vars(located).items() if key != "path"}
        if checkpoint.quantization is None:
            del fields["quantization"]
        write_versioned(folder / MANIFEST, FORMAT_VERSION, fields)
    _tidy(checkpoint.path.parent)


def _tidy(folder: Path) -> None:
    """Drops old optimiser states, which are twice the weights' size, and what kills left behind."""
    written = [path / OPTIMIZER for path in _list_steps(folder) if not path.is_symlink()]
    states = list(filter(Path.exists, written))
    for stale in (*states[:-OPTIMIZERS_KEPT], *folder.glob(".step_*.partial")):
        remove(stale)


def _list_steps(directory: Path) -> list[Path]:
    """Return the checkpoints in order of step. A user's copy, such as step_45_best, is not one."""
    found = (manifest.parent for manifest in directory.glob(f"step_*/{MANIFEST}"))
    steps = [path for path in found if STEP_NAME.fullmatch(path.name)]
    return sorted(steps, key=lambda path: int(path.name.removeprefix("step_")))


def _read(path: Path) -> Checkpoint:
    with reading(f"checkpoint {path}"):
        return Checkpoint(path, **read_versioned(path / MANIFEST, FORMAT_VERSION))
