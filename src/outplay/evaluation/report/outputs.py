"""The report's output files. Only a file that an earlier report wrote is replaced or deleted."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

from outplay.errors import reading, require
from outplay.storage.files import atomic, read_versioned, write_json

FORMAT_VERSION = 1
MARKDOWN = "tables.md"
CSV_TABLES = ("leaderboard", "overview", "trials", "comparison")
PAGE_SIGNATURE = b"\n<title>Outplay report: "
EXPORT_SIGNATURES = (b"# Outplay report\n", '\ufeff"run",'.encode())
SIGNATURE_BYTES = 1024


def get_export_path(page: Path, suffix: str) -> Path:
    return page.with_name(f"{page.stem}-{suffix}")


def require_writable_report(page: Path) -> None:
    """Check the files that every report writes. Call it before work that ends in a report."""
    OutputFiles(page).require_writable([page, get_export_path(page, MARKDOWN)])


class OutputFiles:
    """A page and its exports. A hidden manifest holds the SHA-256 digests of those written."""

    def __init__(self, page: Path) -> None:
        self._page = page
        self._manifest = page.with_name(f".{page.stem}.outplay.json")
        self._digests: dict[str, list[str]] = {}
        if self._manifest.exists():
            with reading(str(self._manifest)):
                self._digests = dict(read_versioned(self._manifest, FORMAT_VERSION)["sha256"])

    def require_writable(self, paths: Collection[Path]) -> None:
        for path in paths:
            require(
                not path.exists(follow_symlinks=False) or self._is_owned(path),
                f"refusing to overwrite '{path}': `outplay report` did not write it, or it was "
                "edited since; move it, or set output= to another name",
            )

    @contextmanager
    def replace_files(self, exports: Mapping[Path, bytes]) -> Iterator[Path]:
        """Yield a temporary path for the page, then install it and `exports`.

        An earlier report's table that is not in `exports` is deleted, since it is out of date.
        """
        paths = [self._page, *exports]
        self.require_writable(paths)
        tables = (get_export_path(self._page, f"{name}.csv") for name in CSV_TABLES)
        stale_paths = [path for path in tables if path not in exports and self._is_owned(path)]
        with ExitStack() as stack:
            temporary_paths = {path: stack.enter_context(atomic(path)) for path in paths}
            for path, content in exports.items():
                temporary_paths[path].write_bytes(content)
            yield temporary_paths[self._page]
            # The manifest accepts both versions, so a kill between two renames is recoverable.
            for path in (*paths, *stale_paths):
                versions = filter(Path.is_file, (path, temporary_paths.get(path, path)))
                self._digests[path.name] = sorted(set(map(_compute_digest, versions)))
            write_json(self._manifest, {"format_version": FORMAT_VERSION, "sha256": self._digests})
        for path in stale_paths:
            path.unlink()

    def _is_owned(self, path: Path) -> bool:
        if path.is_symlink() or not path.is_file():
            return False
        if path.name in self._digests:
            return _compute_digest(path) in self._digests[path.name]
        # With no manifest (release 0.1, or a copy without hidden files), the page's footer
        # lists its exports. A renamed page lists those of another name.
        if path == self._page:
            return self._has_footer_link(get_export_path(path, MARKDOWN))
        return _read_head(path).startswith(EXPORT_SIGNATURES) and self._has_footer_link(path)

    def _has_footer_link(self, export: Path) -> bool:
        if not self._page.is_file() or PAGE_SIGNATURE not in _read_head(self._page):
            return False
        link = f'<a href="./{quote(export.name)}">'.encode()
        with self._page.open("rb") as file:
            return any(link in line for line in file)


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(SIGNATURE_BYTES)


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
