"""Find the runs under the given folders, and read their results and settings."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from outplay import display
from outplay.errors import reading, require
from outplay.storage.files import read_versioned
from outplay.storage.results import Row
from outplay.storage.run import FORMAT_VERSION, MANIFEST

RESULTS = "results.json"
# A run's own folders, which hold no further runs.
BULK = ("checkpoints", "teachers", "transcripts", "wandb")
ROW_KEYS = [key.name for key in fields(Row)]
NUMBERS = ("value", "low", "high", "n", "temperature")


@dataclass(eq=False)
class Source:
    """A run folder, or a recipe's results, which has no stage and no settings."""

    name: str
    path: Path
    stage: str | None
    settings: dict[str, Any]
    rows: list[Row]
    finished: bool
    opponent_fingerprint: str | None = None  # a hash of the opponent model's content

    @property
    def suite(self) -> str | None:
        return self.settings.get("suite")

    @property
    def opponent(self) -> str | None:
        """Null in the settings is random, or else the model that they name."""
        if self.suite != "gtbench":
            return None
        unnamed = self.rows[0].opponent if self.rows else "prompt"
        return self.settings.get("opponent") or (
            unnamed if self.settings.get("rival") else "random"
        )

    def has_same_opponent_model(self, other: "Source") -> bool:
        """Compare by content, or by label where either run recorded no fingerprint."""
        if self.opponent_fingerprint and other.opponent_fingerprint:
            return self.opponent_fingerprint == other.opponent_fingerprint
        return self.settings.get("rival") == other.settings.get("rival")

    def transcripts(self) -> list[Path]:
        """The agent's own come before its baselines'."""
        own = f"-{self.settings.get('agent')}"
        paths = sorted(self.path.glob("transcripts/*.jsonl"), key=_natural)
        return sorted(paths, key=lambda path: not path.stem.endswith(own))


def find_sources(locations: Sequence[str]) -> list[Source]:
    """In the order given. A run that is reached twice counts once."""
    depths: dict[Path, int] = {}
    seen: set[Path] = set()
    for location in locations:
        root = Path(location).expanduser().resolve()
        found = [root] if root.is_file() else list(_walk(root, set()))
        require(found, f"'{location}' holds no Outplay run and no {RESULTS}")
        for path in found:
            path = path.parent if path.name == RESULTS else path
            if path.resolve() not in seen:
                seen.add(path.resolve())
                depths[path] = max(len(path.parts) - len(root.parts), 0) + 1
    sources = [_read(name, path) for path, name in _names(depths).items()]
    # `outplay run` repeats the rows of the evaluations inside it.
    for outer in sources:
        inner = {row for s in sources if outer.path in s.path.parents for row in s.rows}
        outer.rows = [row for row in outer.rows if row not in inner]
    return sources


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    is_run = (folder / MANIFEST).is_file()
    if is_run or _has_result_rows(folder / RESULTS):
        yield folder
    elif (folder / RESULTS).is_file():
        display.say(f"Skipping {folder / RESULTS}: it is not a list of result rows.")
    for child in sorted(filter(Path.is_dir, folder.iterdir()), key=_natural):
        if not child.name.startswith(".") and not (is_run and child.name in BULK):
            yield from _walk(child, seen)


def _has_result_rows(path: Path) -> bool:
    """Other programs write a results.json too. `_read_rows` validates one that passes."""
    if not path.is_file():
        return False
    with reading(str(path)):
        records = json.loads(path.read_bytes())
    return isinstance(records, list) and any(
        isinstance(record, dict) and {"suite", "metric"} <= record.keys() for record in records
    )


def _natural(path: Path) -> list[str]:
    """Job 2 of a sweep comes before job 10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", path.stem)]


def _names(depths: dict[Path, int]) -> dict[Path, str]:
    """Each path from its given folder on, and from further up where two would look alike."""
    while True:
        names = {path: Path(*path.parts[-depth:]).as_posix() for path, depth in depths.items()}
        counts = Counter(names.values())
        if len(counts) == len(names):
            return names
        depths = {path: depth + (counts[names[path]] > 1) for path, depth in depths.items()}


def _read(name: str, path: Path) -> Source:
    results = path if path.is_file() else path / RESULTS
    stage, settings, fingerprint = None, {}, None
    if (path / MANIFEST).is_file():
        manifest = read_versioned(path / MANIFEST, FORMAT_VERSION)
        with reading(str(path / MANIFEST)):
            stage, settings = manifest["stage"], dict(manifest["settings"])
            fingerprint = manifest.get("fingerprints", {}).get("rival")
    finished = results.exists()
    rows = _read_rows(results) if finished else []
    return Source(name, path, stage, settings, rows, finished, fingerprint)


def _read_rows(path: Path) -> list[Row]:
    with reading(str(path)):
        records = json.loads(path.read_bytes())
    require(isinstance(records, list), f"{path} is not a list of result rows")
    return [_row(record, f"{path}, row {number}") for number, record in enumerate(records, 1)]


def _row(record: Any, where: str) -> Row:
    require(isinstance(record, dict), f"{where} is not a result row")
    known = {key: record[key] for key in ROW_KEYS if record.get(key) is not None}
    for key in ("suite", "task", "agent", "metric", "value"):
        require(key in known, f"{where} has no '{key}'")
    for key, value in known.items():
        if key in NUMBERS:
            is_number = isinstance(value, int | float) and math.isfinite(value)
            require(is_number, f"{where}: '{key}' must be a number, not {value!r:.40}")
        else:
            require(isinstance(value, str), f"{where}: '{key}' must be text, not {value!r:.40}")
    require(("low" in known) == ("high" in known), f"{where} needs both 'low' and 'high'")
    return Row(**known)


def differences(sources: Sequence[Source]) -> dict[Source, list[str]]:
    """Each run's settings, as key=value, in which these runs are known to disagree."""
    values: dict[str, set[str]] = {}
    for source in sources:
        for key, value in source.settings.items():
            values.setdefault(key, set()).add(repr(value))
    return {
        source: [f"{key}={value}" for key, value in source.settings.items() if len(values[key]) > 1]
        for source in sources
    }
