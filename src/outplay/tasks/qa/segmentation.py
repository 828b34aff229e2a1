"""Search terms for the text that a tokenizer for English drops or leaves in one piece."""

import re
import unicodedata
from typing import NamedTuple

MAX_WORD_BYTES = 40  # the index drops words of this UTF-8 length or more
# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words. Hangul attaches particles.
UNSPACED_CHARACTERS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7a3\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
UNSPACED_RUN = re.compile(f"[{UNSPACED_CHARACTERS}]+")
WORD = re.compile(rf"(?:[^\W_]|[{UNSPACED_CHARACTERS}])+")
IDEOGRAPHIC_SENTENCE_END = re.compile(r"(?<=[\u3002\uff01\uff1f])\s*(?=\w)")
# Latin script and punctuation are excluded, so that most English text skips segmentation.
OTHER_SCRIPT = re.compile("[\u0370-\u1fff\u2c00-\U000323af]")


class Segments(NamedTuple):
    words: list[str]  # the prefixes of long words, and words that adjoin unspaced text
    ngrams: list[str]  # the characters and character pairs of unspaced text


def segment_text(text: str) -> Segments:
    segments = Segments([], [])
    if text.isascii() or not OTHER_SCRIPT.search(text):
        return segments
    for word in WORD.findall(text):
        if runs := UNSPACED_RUN.findall(word):
            other_parts = unicodedata.normalize("NFKC", UNSPACED_RUN.sub(" ", word)).split()
            segments.words.extend(map(_truncate_word, other_parts))
            for run in (unicodedata.normalize("NFKC", run) for run in runs):
                segments.ngrams.extend([*run, *(run[i : i + 2] for i in range(len(run) - 1))])
        elif not word.isascii() and len(word.encode()) >= MAX_WORD_BYTES:
            segments.words.append(_truncate_word(word))
    return segments


def _truncate_word(word: str) -> str:
    return word.encode()[: MAX_WORD_BYTES - 1].decode(errors="ignore")
