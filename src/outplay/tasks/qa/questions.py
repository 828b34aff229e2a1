"""Questions in the layouts of HotpotQA, ELI5 and Bamboogle, or in a user's own table."""

import re
import unicodedata
from collections.abc import Container
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from outplay.errors import require
from outplay.tasks.data_files import Columns, Entry
from outplay.tasks.entries import (
    HubSet,
    QuestionText,
    RowModel,
    Text,
    convert_entries,
    convert_to_text,
    define_column,
    digest,
    get_fields,
    is_blank,
    normalize_number,
    read_source,
    tidy,
)
from outplay.tasks.qa.scoring import normalise

BAMTWOOGLE = (
    "https://raw.githubusercontent.com/google-research-datasets/BamTwoogle/"
    "df4b5d5d0462a536e23ced4735aecc861fbcf4de/bamtwoogle.csv"
)
HUB = {
    "hotpotqa": HubSet("hotpotqa/hotpot_qa", "distractor", "validation"),
    "bamboogle": HubSet("chiayewken/bamboogle", None, "test"),
    "bamtwoogle": HubSet("csv", None, "train", BAMTWOOGLE),
}
# ELI5's publisher no longer hosts it. This is a later collection from the same three forums.
FORUMS = {"eli5": "explainlikeimfive", "askh": "askhistorians", "asks": "askscience"}
HUB |= dict.fromkeys(FORUMS, HubSet("vblagoje/lfqa", None, "validation"))
TRAINING_HUB = HUB | {name: HUB[name]._replace(split="train") for name in ("hotpotqa", *FORUMS)}
ENCYCLOPEDIA = "encyclopedia"
QUESTION = ("question", "questions", "query")
ANSWER = ("answer", "answers", "golden_answers")
PASSAGE_TEXT = ("text", "contents", "content", "passage", "body")
COLUMNS = Columns((*QUESTION, "selftext"), (*ANSWER, "context"))
# As pandas writes a list or a dictionary to a CSV file.
SAVED_LIST = re.compile(r"""(\[\[?|\[?\{)['"].*[\]}]""", re.DOTALL)
# In JSON such text is a literal answer, as the interval "[0, 1]" is.
SAVED_NUMBER_LIST = re.compile(r"""\[[-\d.,\s\[\]]*(?:(?<=[, ])['"].*)?\]""", re.DOTALL)
# What spreadsheets and databases export in place of a value.
ERROR_VALUE = re.compile(r"#(N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)|NaN|nan|N/A|n/a|NULL")
# Punctuation that changes a question's meaning, as in "C#", "12-3", "1.5", "5!" and "(1+2)*3".
SIGNIFICANT_PUNCTUATION = re.compile(
    r"[#%&*/@\\]|(?<![a-z])-(?=\s*\d)|(?<=\d)[.:](?=\d)|(?<=\d)!|\((?=\s*\d+\s*[-+*/])"
)
# BamTwoogle's way to allow a second answer.
ALTERNATIVE = re.compile(r"(.+) \(or (.+)\)")


class Passage(NamedTuple):
    title: str
    text: str


@dataclass(frozen=True)
class Question:
    text: str
    answers: tuple[str, ...]  # any one of them is right
    paragraphs: tuple[Passage, ...] = ()
    supporting: tuple[Passage, ...] = ()  # those of the paragraphs that the answer rests on


def _parse_answers(value: Any) -> tuple[str, ...]:
    """Flatten lists, and objects such as SQuAD's and KILT's. Blank items are not answers."""
    if isinstance(value, dict):
        key = next((key for key in ("text", "answer") if key in value), None)
        if key is None:
            raise ValueError(f"has an object with no 'text' or 'answer': {value!r:.60}")
        return _parse_answers(value[key])
    if isinstance(value, list):
        return tuple(answer for item in value for answer in _parse_answers(item))
    if is_blank(value):
        return ()
    text = tidy(convert_to_text(value))
    return (normalize_number(text) if isinstance(value, float) else text,)


def _list_titled_items(value: Any) -> list[Any]:
    """Convert Hugging Face's dictionary of columns, or a single item, to a list of items."""
    if isinstance(value, dict) and isinstance(value.get("title"), list):
        keys = [k for k in ("title", "sentences", *PASSAGE_TEXT) if isinstance(value.get(k), list)]
        columns = [value[key] for key in keys]
        if len(set(map(len, columns))) != 1:
            raise ValueError("must have one list of the same length under each key")
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
    return value if isinstance(value, list) else [value]


def _parse_paragraphs(value: Any) -> list[dict[str, Any]]:
    """Accept text, `[title, sentences]` pairs, and objects with a title and a text."""
    paragraphs = []
    title: Any
    text: Any
    for item in _list_titled_items(value):
        match item:
            case str():
                title, text = "", item
            case [title, str() | list() as text]:
                pass
            case dict() if keys := [k for k in (*PASSAGE_TEXT, "sentences") if k in item]:
                title, text = item.get("title"), item[keys[0]]
            case _:
                raise ValueError(
                    "must hold texts, [title, sentences] pairs or objects with 'title' and "
                    f"'text', got {item!r:.60}"
                )
        sentences = text if isinstance(text, list) else [text]
        if not all(isinstance(sentence, str) for sentence in sentences):
            raise ValueError(f"has a paragraph that is not text: {text!r:.60}")
        paragraphs.append({"title": "" if is_blank(title) else title, "text": "".join(sentences)})
    return paragraphs


def _parse_supporting_titles(value: Any) -> list[Any]:
    titles = []
    for item in _list_titled_items(value):
        match item:
            case [title, _] | {"title": title}:
                titles.append(title)
            case _:
                raise ValueError(f"must hold [title, sentence index] pairs, got {item!r:.60}")
    return titles


class PassageRow(RowModel):
    title: Text = ""
    text: Text = define_column(*PASSAGE_TEXT)


class QuestionRow(RowModel):
    question: QuestionText = define_column(*QUESTION)
    answers: Annotated[tuple[str, ...], BeforeValidator(_parse_answers)] = define_column(
        *ANSWER, default=()
    )
    context: Annotated[tuple[PassageRow, ...], BeforeValidator(_parse_paragraphs)] = ()
    supporting_facts: Annotated[tuple[Text, ...], BeforeValidator(_parse_supporting_titles)] = ()


def read_questions(
    source: str, need_answers: bool = True, training: bool = False
) -> list[Question]:
    """`training` picks the split, where `source` is a data set's name."""
    if source == ENCYCLOPEDIA:
        from outplay.tasks.qa.encyclopedia import encyclopedia

        return list(encyclopedia(training))
    entries = read_source(source, TRAINING_HUB if training else HUB, COLUMNS)
    if source in FORUMS:
        forum = FORUMS[source]
        entries = [e for e in entries if str(get_fields(e).get("subreddit")).lower() == forum]
    return list(convert_entries(entries, lambda entry: _parse_question(entry, need_answers)))


def fingerprint(question: str) -> str:
    """Return a digest of the words alone, ignoring case, spacing, articles and all symbols."""
    return digest(re.findall(r"\w+", normalise(question)))


def compute_question_key(question: str) -> str:
    """Return a key that only duplicates share: unlike `fingerprint`, it tells C from C++."""

    def spell_symbol(match: re.Match[str]) -> str:
        character = match[0]
        # S is the Unicode category of symbols, and M that of combining vowels and accents.
        is_symbol = character != "`" and unicodedata.category(character)[0] in "SM"
        if is_symbol or SIGNIFICANT_PUNCTUATION.match(match.string, match.start()):
            return f" u{ord(character)} "
        return character

    spelled_question = re.sub(r"[^\w\s]", spell_symbol, question.lower())
    return f"{fingerprint(question)}:{fingerprint(spelled_question)}"


def is_known_question(question: str, keys: Container[str]) -> bool:
    """`keys` holds question keys, or the bare fingerprints that Outplay 0.1 stored."""
    return compute_question_key(question) in keys or fingerprint(question) in keys


def _convert_forum_layout(fields: dict[str, Any]) -> dict[str, Any]:
    """Rename the fields of ELI5's layout and of KILT's. Other rows are returned unchanged."""
    if "selftext" in fields:
        return {"question": fields.get("title"), "answers": fields.get("answers")}
    if "input" in fields and all(is_blank(fields.get(key)) for key in QUESTION):
        outputs = fields.get("output")
        if isinstance(outputs, list):  # some of KILT's outputs hold only a provenance
            outputs = [o for o in outputs if not isinstance(o, dict) or "answer" in o]
        return {"question": fields["input"], "answers": outputs}
    return fields


def _parse_question(entry: Entry, need_answers: bool) -> Question:
    fields = _convert_forum_layout(get_fields(entry))
    is_table_row = entry.delimiter is not None
    require(
        not (is_table_row and SAVED_LIST.fullmatch(fields.get("context", ""))),
        "'context' is a list saved as text; save the file as JSON Lines",
    )
    row = QuestionRow.parse_fields(fields)
    answers = row.answers
    require(answers or not need_answers, f"no 'answer' (its fields are: {', '.join(fields)})")
    if len(answers) == 1 and not any(isinstance(fields.get(key), list | dict) for key in ANSWER):
        answers = _parse_answer_text(answers[0], is_table_row)
    paragraphs = tuple(Passage(passage.title, passage.text) for passage in row.context)
    supporting = tuple(passage for passage in paragraphs if passage.title in row.supporting_facts)
    return Question(row.question, answers, paragraphs, supporting)


def _parse_answer_text(answer: str, is_table_cell: bool) -> tuple[str, ...]:
    is_list = SAVED_LIST.fullmatch(answer) and (is_table_cell or answer.startswith("["))
    require(
        not (is_list or (is_table_cell and SAVED_NUMBER_LIST.fullmatch(answer))),
        "the answer is a list saved as text; keep one, or save the file as JSON Lines",
    )
    if is_table_cell:
        require(
            not ERROR_VALUE.fullmatch(answer),
            f"the answer is the error value {answer}; to keep it, save the file as JSON Lines",
        )
        answer = normalize_number(answer)
    alternatives = ALTERNATIVE.fullmatch(answer)
    return alternatives.groups() if alternatives else (answer,)
