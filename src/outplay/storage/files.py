"""Writes that are whole or absent, whenever the process dies."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from outplay.errors import OutplayError, reading, require

VERSION_KEY = "outplay_version"


@cache
def get_outplay_version() -> str:
    return metadata.version("outplay")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a hidden name to write a file or a folder at, and renames it once it is on disk.

    A directory that is replaced keeps every file that the new one lacks, since a user may have put
    it there.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.outplay.partial")
    remove(draft)
    try:
        yield draft
        for written in filter(Path.is_file, (draft, *draft.rglob("*"))):
            with written.open("ab") as file:
                os.fsync(file.fileno())
        if path.is_dir():  # a folder cannot be renamed over another
            _copy_missing_entries(path, draft)
            remove(old := path.with_name(f".{path.name}.outplay.old"))
            path.replace(old)
            draft.replace(path)
            remove(old)
        else:
            draft.replace(path)
    except SafetensorError as error:  # how that library reports a full disk
        raise OutplayError(f"cannot write {path}: {error}") from error
    finally:
        remove(draft)


def _copy_missing_entries(source: Path, target: Path) -> None:
    for entry in source.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            (target / entry.name).mkdir(exist_ok=True)
            _copy_missing_entries(entry, target / entry.name)
        elif not (target / entry.name).exists():
            shutil.copy2(entry, target, follow_symlinks=False)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def write_versioned(path: Path, version: int, content: dict[str, Any]) -> None:
    """Write JSON with its format's `version` and the version of the Outplay that wrote it last."""
    write_json(path, content | {"format_version": version, VERSION_KEY: get_outplay_version()})


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    with reading(str(path)):
        content: dict[str, Any] = json.loads(path.read_bytes())
        found = content.pop("format_version")
    require(found == version, f"{path} has format version {found}; this Outplay reads {version}")
    return content


def as_lines(records: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(record, allow_nan=False) + "\n" for record in records)


def append_lines(path: Path, records: Iterable[dict[str, Any]]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(as_lines(records))


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """A last line with no newline was cut short by a kill, and is left out."""
    if path.exists():
        with reading(str(path)), path.open(encoding="utf-8") as file:
            yield from (json.loads(line) for line in file if line.endswith("\n") and line.strip())
