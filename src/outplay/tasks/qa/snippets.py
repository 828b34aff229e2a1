"""The part of a passage that an agent is shown."""

import re

from outplay.tasks.qa.scoring import normalise
from outplay.tasks.qa.segmentation import IDEOGRAPHIC_SENTENCE_END, segment_text

# A full stop after a short capitalised word, as in "J. Smith" or "St. Louis", ends nothing.
SENTENCE_END = re.compile(r"(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)(?<=[.!?])\s+(?=[^a-z])")
CHARACTERS_A_WORD = 12  # bounds text that has no spaces


def sentences(text: str) -> list[str]:
    parts = SENTENCE_END.split(text)
    return [each for part in parts for each in IDEOGRAPHIC_SENTENCE_END.split(part) if each]


def _collect_terms(text: str) -> set[str]:
    return {*normalise(text).split(), *segment_text(text).ngrams}


def snippet(text: str, question: str, words: int) -> str:
    """Up to so many words: the opening, and the sentences that share most with the question."""
    parts = sentences(" ".join(text.split()))
    question_terms = _collect_terms(question)
    overlap = [len(question_terms & _collect_terms(part)) for part in parts]
    kept: dict[int, str] = {}
    room = words
    for index in sorted(range(len(parts)), key=lambda i: (i > 0, -overlap[i])):
        split = parts[index].split()
        # Unspaced text has about two characters, and so four n-grams, to a word.
        word_count = max(len(split), len(segment_text(parts[index]).ngrams) // 4)
        if word_count <= room or not kept:
            kept[index] = " ".join(split[:room])
            room -= word_count
    return " ".join(kept[index] for index in sorted(kept))[: words * CHARACTERS_A_WORD].strip()
