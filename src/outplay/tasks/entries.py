"""Data sets from a file or the hub, and the typed validation of their rows."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from outplay.errors import OutplayError, reading, require
from outplay.tasks.data_files import Columns, Entry, normalize_key, read_file

MAX_QUESTION_CHARACTERS = 100_000
# An unpaired surrogate is half of an emoji, left by truncation. No tokenizer accepts one.
SURROGATE = re.compile("[\ud800-\udfff]")
TOTALS_LABEL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
# How pandas saves an integer in a column with gaps, and how spreadsheets save large numbers.
EXPORTED_NUMBER = re.compile(r"-?\d+\.0|-?\d(\.\d+)?[eE][-+]\d\d")
SPACE_GROUPED_NUMBER = re.compile(r"-?[1-9]\d{0,2}( \d{3})+([.,]\d+)?")


class HubSet(NamedTuple):
    repository: str
    subset: str | None
    split: str
    file: str | None = None  # the URL of a data set that is not on the hub


def tidy(text: object) -> str:
    encodable = SURROGATE.sub("\N{REPLACEMENT CHARACTER}", str(text))
    return unicodedata.normalize("NFC", encodable).replace("\N{NO-BREAK SPACE}", " ").strip()


def is_blank(value: object) -> bool:
    """Return whether a value is missing. pandas writes a missing value as NaN."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


def convert_to_text(value: object) -> str:
    if isinstance(value, dict | list | bytes):
        raise ValueError(f"must be text, got {value!r:.40}")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"must be text or a finite number, got {value}")
    return str(value)


def normalize_number(text: str) -> str:
    """Undo the formatting of an exported number: "1989.0", "1.989E+03" and "1 989" become "1989".

    Text that is not a number is returned unchanged.
    """
    number = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    if SPACE_GROUPED_NUMBER.fullmatch(number):
        return number.replace(" ", "")
    if not re.fullmatch(r"[-\N{MINUS SIGN}]?\d[\d.,eE+-]*", text):
        return text
    return format(Decimal(number).normalize(), "f") if EXPORTED_NUMBER.fullmatch(number) else number


def _validate_question(text: str) -> str:
    if TOTALS_LABEL.fullmatch(text):
        raise ValueError(f"is {text!r}, which labels a totals row; delete the row")
    if len(text) > MAX_QUESTION_CHARACTERS:
        raise ValueError(f"has {len(text):,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}")
    return text


VerbatimText = Annotated[str, BeforeValidator(convert_to_text)]
Text = Annotated[str, BeforeValidator(lambda value: tidy(convert_to_text(value)))]
QuestionText = Annotated[Text, AfterValidator(_validate_question)]


def define_column(*names: str, **options: Any) -> Any:
    """Return a field that is read from the first of `names` that is not blank."""
    return Field(validation_alias=AliasChoices(*names), **options)


def get_fields(entry: Entry) -> dict[str, Any]:
    """Return a row's values by lower-case key. A row that is a list has the keys "0", "1", ..."""
    row = entry.content
    if not isinstance(row, dict | list):
        raise OutplayError(f"expected an object with named fields, got {row!r:.40}")
    pairs = row.items() if isinstance(row, dict) else enumerate(row)
    return {normalize_key(key): value for key, value in pairs}


class RowModel(BaseModel):
    """The base class of row schemas. Blank values count as absent, and unknown keys are ignored."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def parse_fields(cls, fields: Mapping[str, Any]) -> Self:
        filled_fields = {key: value for key, value in fields.items() if not is_blank(value)}
        try:
            return cls.model_validate(filled_fields)
        except ValidationError as validation_error:
            error = validation_error.errors()[0]
            key, *path = error["loc"]
            if error["type"] == "missing" and not path:
                message = f"no '{key}' (it has: {', '.join(filled_fields) or 'nothing'})"
            elif error["type"] == "value_error":
                message = f"'{key}' {error['ctx']['error']}"
            else:
                message = f"'{key}' is invalid{f' at {path}' if path else ''}: {error['msg']}"
            raise OutplayError(message) from None


def convert_entries[T](entries: Iterable[Entry], convert: Callable[[Entry], T]) -> Iterator[T]:
    """Apply `convert` to each row, and prefix its error with the row's file and line."""
    for entry in entries:
        try:
            yield convert(entry)
        except OutplayError as error:
            raise OutplayError(f"{entry.get_location()}: {error}") from None


def source_name(source: str) -> str:
    """What results call a data set: its name on the hub, or its file's without the endings."""
    path = Path(source).expanduser().resolve()
    return re.sub(r"(\.[A-Za-z-]+)?(\.gz)?$", "", path.name, count=1) or path.name


def read_source(source: str, hub: Mapping[str, HubSet], columns: Columns) -> list[Entry]:
    """`source` is a key of `hub` or a path."""
    path = Path(source).expanduser()
    if source in hub and not path.is_file():
        entries = list(_read_hub(hub[source]))
    else:
        require(path.exists(), f"'{source}' is not a file, nor one of: {', '.join(hub)}")
        entries = list(read_file(path, columns))
    require(entries, f"{source} has no rows")
    return entries


def digest(parts: Iterable[object]) -> str:
    """Stands for the content of a data set, so that a resume or a cache notices an edit."""
    hashed = hashlib.blake2b(digest_size=8)
    for part in parts:
        hashed.update(ascii(part).encode())
    return hashed.hexdigest()


def _read_hub(hub_set: HubSet) -> Iterator[Entry]:
    import datasets

    repository, subset, split, file = hub_set
    options = {"data_files": file} if file else {}
    name = file or f"{repository} from the Hugging Face hub"
    with reading(f"{name} (a local file can take its place)"):
        rows = datasets.load_dataset(repository, subset, split=split, **options)
        for row_number, row in enumerate(rows, 1):
            yield Entry(row, partial("{}, row {}".format, file or repository, row_number))
