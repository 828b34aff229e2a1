"""Identify a model or a teacher by its content, so that its path may change."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from outplay.errors import reading

# A smaller file is hashed every time, which takes less than a tenth of a second.
MIN_CACHED_BYTES = 32 * 2**20
SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Identity:
    """An input of a run. A resume compares `fingerprint`; results show `label`."""

    label: str  # a path, a hub id or server:NAME
    fingerprint: str
    # The value that Outplay 0.1.0 recorded, if it was a digest of something else.
    former_label: str | None = field(default=None, compare=False)
    # What the null and auto settings of a loaded model stand for, by dotted key.
    settings: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def short_hash(self) -> str:
        """Eight hexadecimal digits of the fingerprint, for use in a file name."""
        return hash_strings([self.fingerprint])[:8]


def identify_data(digest: str, former_digest: str) -> Identity:
    """Return the identity of a data set whose digest Outplay 0.1.0 computed differently."""
    return Identity(digest, digest, former_digest)


def hash_strings(parts: Iterable[str]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()[:16]


def hash_files(paths: Iterable[Path]) -> str:
    """Return a fingerprint of the files' bytes, in order. Their names are not part of it."""
    with ThreadPoolExecutor() as pool:
        return hash_strings(pool.map(_hash_file, paths))


def _hash_file(path: Path) -> str:
    """Return the SHA-256 of a file. A large file is read again only after it changes."""
    path = path.resolve()
    with reading(str(path)):
        status = path.stat()
        # The hub's cache names a weight file after its SHA-256.
        if path.parent.name == "blobs" and SHA256.fullmatch(path.name):
            return path.name
        if status.st_size < MIN_CACHED_BYTES:
            return _compute_sha256(path)
        version = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        cache_root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        entry = cache_root / "outplay" / "sha256" / hash_strings(map(str, version))
        with suppress(OSError):
            if SHA256.fullmatch(cached := entry.read_text()):  # a partial write does not match
                return cached
        digest = _compute_sha256(path)
    with suppress(OSError):  # a read-only home directory only costs time
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_text(digest)
    return digest


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
