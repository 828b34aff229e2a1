"""A user's passages, streamed from a file or from a directory of files."""

import hashlib
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from outplay import display
from outplay.errors import reading, require
from outplay.tasks.data_files import FORMATS, Columns, Entry, get_format, read_file, read_lines
from outplay.tasks.entries import convert_entries, digest, get_fields, is_blank, tidy
from outplay.tasks.qa.questions import PASSAGE_TEXT, Passage, PassageRow

PROSE_FORMATS = (".txt", ".md")
CORPUS_FORMATS = (*PROSE_FORMATS, *FORMATS)
IGNORED_PATH = re.compile(r"(^|/)(\.|v\d+-[0-9a-f]{16}/)")  # hidden files, and search indexes
MAX_LISTED_FILES = 5


class Corpus:
    def __init__(self, source: str) -> None:
        self.path = Path(source).expanduser()
        require(self.path.exists(), f"corpus '{source}' does not exist")
        self.files = _list_files(self.path) if self.path.is_dir() else [self.path]
        hashes = {file: _hash_file(file) for file in self.files}
        # A prose file's name is content, because it is the title of the file's passages.
        self.digest = digest((_get_prose_title(file), hashes[file]) for file in self.files)
        # What Outplay 0.1 stored in run manifests and in the names of indexes.
        self.legacy_digest = digest((file.name, hashes[file]) for file in self.files)

    def __iter__(self) -> Iterator[Passage]:
        for file in self.files:
            if (title := _get_prose_title(file)) is not None:
                yield from _read_paragraphs(file, title)
            else:
                entries = read_file(file, Columns(PASSAGE_TEXT, ("title",)))
                yield from filter(None, convert_entries(entries, _parse_passage))


def _list_files(directory: Path) -> list[Path]:
    """Return the files in a supported format, and report the others."""
    names = [
        file.relative_to(directory).as_posix()
        for file in sorted(directory.rglob("*"))
        if file.is_file()
    ]
    names = [name for name in names if not IGNORED_PATH.search(name)]
    unsupported_names = [name for name in names if get_format(Path(name)) not in CORPUS_FORMATS]
    if unsupported_names:
        listed_names = ", ".join(unsupported_names[:MAX_LISTED_FILES])
        if (unlisted_count := len(unsupported_names) - MAX_LISTED_FILES) > 0:
            listed_names += f" and {unlisted_count:,} more"
        display.say(f"Not indexed, in {directory}: {tidy(listed_names)}. Convert to .txt or .md.")
    files = [directory / name for name in names if get_format(Path(name)) in CORPUS_FORMATS]
    require(files, f"corpus '{directory}' has no {', '.join(CORPUS_FORMATS)} file")
    return files


def _hash_file(path: Path) -> str:
    with reading(str(path)), path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()


def _get_prose_title(path: Path) -> str | None:
    if get_format(path) not in PROSE_FORMATS:
        return None
    return tidy(Path(path.name.removesuffix(".gz")).stem.replace("_", " "))


def _read_paragraphs(path: Path, title: str) -> Iterator[Passage]:
    """A blank line ends a passage."""
    for is_text, lines in groupby(map(tidy, read_lines(path)), bool):
        if is_text:
            yield Passage(title, " ".join(lines))


def _parse_passage(entry: Entry) -> Passage | None:
    """Return None for a row whose text is blank, as some are in dumps of Wikipedia."""
    fields = get_fields(entry)
    texts = [fields[key] for key in PASSAGE_TEXT if key in fields]
    if texts and all(map(is_blank, texts)):
        return None
    row = PassageRow.parse_fields(fields)
    return Passage(row.title, row.text)
