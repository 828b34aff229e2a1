"""Rows of JSON, JSON Lines, CSV, TSV and Parquet files, each with its location in the file."""

import csv
import gzip
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from outplay.errors import OutplayError, reading, require

JSON_FORMATS, TABLE_FORMATS = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
FORMATS = (*JSON_FORMATS, *TABLE_FORMATS, ".parquet")
MAX_HEADER_LINE = 20
MAX_CELL_CHARACTERS = 2**24


class Entry(NamedTuple):
    """An unvalidated row: a dictionary or a list, unless the file is malformed."""

    content: Any
    get_location: Callable[[], str]  # returns text such as "questions.csv, line 7"
    delimiter: str | None = None  # set for a row of a CSV or TSV file


class Columns(NamedTuple):
    """The column names that identify a table's header line."""

    key_names: Sequence[str]  # the header has one of these
    other_names: Sequence[str] = ()


def get_format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def normalize_key(name: object) -> str:
    return "_".join(str(name).lower().split())


def read_lines(path: Path) -> Iterator[str]:
    """Stream the lines of a UTF-8 file, which may be gzipped."""
    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    line_count = 0
    with reading(str(path)), open_file(path, "rt", encoding="utf-8-sig") as file:
        try:
            for line in file:
                line_count += 1
                yield line
        except UnicodeDecodeError as error:
            line_number = line_count + error.object.count(b"\n", 0, error.start) + 1
            raise OutplayError(
                f"{path} is not UTF-8 text (line {line_number}); save it as UTF-8"
            ) from None


def read_text(path: Path) -> str:
    return "".join(read_lines(path))


def read_file(path: Path, columns: Columns) -> Iterator[Entry]:
    """Stream the rows of `path`. Only a JSON array is held in memory."""
    file_format = get_format(path)
    require(
        file_format in FORMATS and not path.is_dir(),
        f"cannot load {path}: expected a file that ends in {', '.join(FORMATS)}",
    )
    with reading(str(path)):
        if file_format in TABLE_FORMATS:
            yield from _read_table(path, columns)
        elif file_format in JSON_FORMATS:
            yield from _read_json(path)
        else:
            yield from _read_parquet(path)


def _read_parquet(path: Path) -> Iterator[Entry]:
    from pyarrow import parquet

    batches = parquet.ParquetFile(path).iter_batches(1024)
    for row_number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        yield Entry(row, partial("{}, row {}".format, path, row_number))


def _read_json(path: Path) -> Iterator[Entry]:
    """Read JSON Lines if the first line is a complete value, and otherwise one JSON document."""
    lines = ((number, line) for number, line in enumerate(read_lines(path), 1) if line.strip())
    for index, (line_number, line) in enumerate(lines):
        try:
            value = json.loads(line)
        except json.JSONDecodeError as error:
            if index == 0:
                yield from _read_json_document(path)
                return
            raise OutplayError(
                f"{path}, line {line_number}: expected one JSON object a line ({error.msg})"
            ) from None
        yield from _split_json_rows(value, path, line, line_number)


def _read_json_document(path: Path) -> Iterator[Entry]:
    text = read_text(path)
    try:
        return _split_json_rows(json.loads(text), path, text, 1)
    except json.JSONDecodeError as error:
        raise OutplayError(
            f"{path}, line {error.lineno}: expected a JSON array, or one JSON object a line "
            f"({error.msg}, column {error.colno})"
        ) from None


def _split_json_rows(value: Any, path: Path, text: str, first_line: int) -> Iterator[Entry]:
    """An array of objects or arrays holds rows. Any other value is a single row."""

    def locate_item(index: int) -> str:
        remainder = text.lstrip()[1:].lstrip()
        decoder, offset = json.JSONDecoder(), len(text) - len(remainder)
        for _ in range(index):
            offset = text.index(",", decoder.raw_decode(text, offset)[1]) + 1
            while text[offset].isspace():
                offset += 1
        item = "" if "\n" in text.strip() else f"item {index + 1}, "
        return f"{path}, {item}line {first_line + text.count('\n', 0, offset)}"

    if isinstance(value, list) and (not value or isinstance(value[0], dict | list)):
        yield from (Entry(row, partial(locate_item, index)) for index, row in enumerate(value))
    else:
        yield Entry(value, partial("{}, line {}".format, path, first_line))


def _read_table(path: Path, columns: Columns) -> Iterator[Entry]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    header_line, delimiter, names = _find_header(path, columns)

    def create_reader(quoting: Any = csv.QUOTE_MINIMAL) -> Any:
        lines = islice(read_lines(path), header_line, None)
        return csv.reader(
            lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
        )

    # Spreadsheets quote the cells of a TSV file, but the format itself has no quoting.
    is_unquoted = delimiter == "\t" and not _is_parsable(create_reader())
    reader = create_reader(csv.QUOTE_NONE) if is_unquoted else create_reader()
    # Not data: blank rows, a repeated header, and the code fence around a pasted table.
    ignored_cells = {"", "```", *names, *columns.key_names}
    line_number = header_line + 1
    try:
        for cells in reader:
            require(
                not "".join(cells[len(names) :]).strip(),
                f"{path}, line {line_number}: {len(cells)} cells under {len(names)} columns; "
                f"put quotes around text that has {delimiter!r} in it",
            )
            if any(normalize_key(cell) not in ignored_cells for cell in cells):
                row = dict(zip(names, cells, strict=False))
                yield Entry(row, partial("{}, line {}".format, path, line_number), delimiter)
            line_number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise OutplayError(f"{path}, line {line_number}: broken quotes ({error})") from None


def _is_parsable(reader: Iterator[list[str]]) -> bool:
    try:
        for _ in reader:
            pass
    except csv.Error:
        return False
    return True


def _rank_header(cells: list[str], known_names: set[str]) -> tuple[int, bool, bool, int]:
    """A title has fewer cells than the header. A data row with more usually has a numeric one."""
    width = max(index for index, cell in enumerate(cells, 1) if cell)
    return len(known_names & set(cells)), width > 1, not any(map(str.isdigit, cells)), width


def _find_header(path: Path, columns: Columns) -> tuple[int, str, list[str]]:
    """Return the number, delimiter and cells of the header: the first line of the highest rank."""
    known_names = {*columns.key_names, *columns.other_names}
    delimiters = "\t,;|" if get_format(path) == ".tsv" else ",;\t|"
    lines = list(islice(read_lines(path), MAX_HEADER_LINE))
    require(any(map(str.strip, lines)), f"{path} has no rows")
    headers = [
        (line_number, delimiter, [normalize_key(cell) for cell in cells])
        for line_number, line in enumerate(lines, 1)
        for delimiter in delimiters
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    ]
    candidates = [header for header in headers if set(columns.key_names) & set(header[2])]
    require(candidates, f"{path}, line 1: no header with a column '{columns.key_names[0]}'")
    line_number, delimiter, names = max(candidates, key=lambda h: _rank_header(h[2], known_names))
    for name in filter(None, names):
        require(
            names.count(name) == 1, f"{path}, line {line_number}: two columns are called '{name}'"
        )
    return line_number, delimiter, names
