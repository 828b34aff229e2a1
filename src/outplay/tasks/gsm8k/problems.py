"""Word problems in GSM8K's layout."""

import re
from dataclasses import dataclass

from outplay.errors import require
from outplay.tasks.data_files import Columns, Entry
from outplay.tasks.entries import (
    HubSet,
    QuestionText,
    RowModel,
    Text,
    convert_entries,
    define_column,
    get_fields,
    normalize_number,
    read_source,
)
from outplay.tasks.gsm8k.answers import NUMBER, parse_number

HUB = {"gsm8k": HubSet("openai/gsm8k", "main", "test")}
COLUMNS = Columns(("question", "problem"), ("answer", "solution"))
# Locales that write a decimal comma separate their columns with something other than a comma.
AMBIGUOUS_NUMBER = re.compile(r"[-\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}")
DECIMAL_POINT_NUMBER = re.compile(r"-?[\d,]+\.(\d\d?|\d{4,})|-?0\.\d+")


@dataclass(frozen=True)
class WordProblem:
    question: str
    answer: str  # as `parse_number` spells it


class WordProblemRow(RowModel):
    question: QuestionText = define_column(*COLUMNS.key_names)
    answer: Text = define_column(*COLUMNS.other_names)


def read_word_problems(source: str) -> list[WordProblem]:
    entries = read_source(source, HUB, COLUMNS)
    rows = list(convert_entries(entries, _parse_row))
    has_decimal_point = entries[0].delimiter in (None, ",") or any(
        DECIMAL_POINT_NUMBER.fullmatch(row.answer) for row in rows
    )
    return list(convert_entries(entries, lambda entry: _parse_problem(entry, has_decimal_point)))


def _parse_row(entry: Entry) -> WordProblemRow:
    return WordProblemRow.parse_fields(get_fields(entry))


def _parse_problem(entry: Entry, has_decimal_point: bool) -> WordProblem:
    """`has_decimal_point` says that the file is known to write 1.5, and not 1,5."""
    row = _parse_row(entry)
    stated_answer = normalize_number(row.answer.rpartition("####")[2].strip())
    stated_answer = stated_answer.replace("\N{MINUS SIGN}", "-")
    if not has_decimal_point:
        require(
            not AMBIGUOUS_NUMBER.fullmatch(row.answer),
            f"the answer {row.answer!r} is ambiguous in a file separated by {entry.delimiter!r}; "
            f"write {re.sub('[.,]', '', row.answer)} for thousands, or "
            f"{row.answer.replace(',', '.')}0 for a decimal",
        )
    number = NUMBER.fullmatch(stated_answer.lstrip("$").rstrip("%."))
    answer = parse_number(number[0]) if number else None
    require(
        answer is not None,
        "the answer must be a number such as 12.5, or end in '#### 12.5', "
        f"not {stated_answer[-40:]!r}",
    )
    return WordProblem(row.question, str(answer))
