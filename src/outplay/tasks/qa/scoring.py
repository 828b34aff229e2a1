"""Exact match and F1, by the rules of HotpotQA's evaluation script."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator

from outplay.tasks.entries import normalize_number

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
ARTICLES = re.compile(r"\b(a|an|the)\b")
# These earn no partial credit.
ALL_OR_NOTHING = {"yes", "no", "noanswer"}


def normalise(text: str) -> str:
    return " ".join(ARTICLES.sub(" ", text.lower().translate(NO_PUNCTUATION)).split())


def _normalize_numeric_text(text: str) -> str:
    """Spell a number as the readers do. `normalise` alone would turn 20.0 into 200."""
    return normalise(normalize_number(text.strip().removesuffix(".")))


def _list_normalized_pairs(answer: str, golds: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield HotpotQA's form of each pair, then the forms with numbers respelled."""
    for gold in golds:
        yield normalise(answer), normalise(gold)
        numeric_gold = _normalize_numeric_text(gold)
        yield _normalize_numeric_text(answer), numeric_gold
        if numeric_gold.isdecimal():  # a reader may have respelled it
            yield " ".join(filter(None, map(_normalize_numeric_text, answer.split()))), numeric_gold


def exact_match(answer: str, golds: Iterable[str]) -> bool:
    return any(actual == expected for actual, expected in _list_normalized_pairs(answer, golds))


def f1(answer: str, golds: Iterable[str]) -> float:
    return max(_f1(*pair) for pair in _list_normalized_pairs(answer, golds))


def _f1(answer: str, gold: str) -> float:
    if answer != gold and ALL_OR_NOTHING & {answer, gold}:
        return 0.0
    actual, expected = Counter(answer.split()), Counter(gold.split())
    shared = (actual & expected).total()
    return 2 * shared / (actual.total() + expected.total()) if shared else 0.0
