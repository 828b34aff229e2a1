"""Normalizes a completion of any engine: its answer, its reasoning and its finish reason."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from outplay.errors import CallError

STOP, LENGTH = "stop", "length"  # the finish reasons of a completion that is scored
REASONING_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
}
OPENING_TAG = re.compile("|".join(map(re.escape, REASONING_TAGS)))
CLOSING_TAG = re.compile("|".join(map(re.escape, REASONING_TAGS.values())))
# The group `tag` matches a closing tag that is neither in a fenced code block nor in quotes.
CLOSING_TAG_OR_LITERAL = re.compile(
    rf"```[^\n`]*\n(?:(?!```).)*```(?![\w`])|(['\"`])(?:{CLOSING_TAG.pattern})\1"
    rf"|(?P<tag>{CLOSING_TAG.pattern})",
    re.DOTALL,
)
# A first line that is wholly in angle brackets, such as <Bet> or <Answer>blue</Answer>.
BRACKETED_LINE = re.compile(r"\s*(<[^\n]*>)[ \t\r]*\n")


class RefusalError(CallError):
    """A server declined to answer this prompt, so repeating the request would not help."""


class Reply(NamedTuple):
    text: str  # without the reasoning, and up to the first stop string
    reasoning: str = ""
    finish_reason: str | None = None  # None if the engine reports none

    @property
    def is_truncated(self) -> bool:
        return self.finish_reason == LENGTH

    @property
    def final_text(self) -> str:
        """The text to parse. It is empty if truncated: the answers in it may all be drafts."""
        return "" if self.is_truncated else self.text

    @property
    def direct_answer(self) -> str:
        """`final_text` for a prompt that asked for only a bracketed answer.

        An answer that fills the first line is complete, even if later text was truncated.
        """
        line = BRACKETED_LINE.match(self.text) if self.is_truncated else None
        return line[1] if line else self.final_text


def split_reasoning(text: str) -> tuple[str | None, str]:
    """Return the inline reasoning, or None if there are no tags, and the answer.

    The opening tag may be absent, because some chat templates put it in the prompt. A block that
    is never closed leaves no answer. A tag in the answer's code or in quotes is part of the answer.
    """
    blocks: list[str] = []
    answer = text
    while True:
        if opening := OPENING_TAG.match(answer.lstrip()):
            block, _, answer = opening.string[opening.end() :].partition(REASONING_TAGS[opening[0]])
        elif closing := next(
            (m for m in CLOSING_TAG_OR_LITERAL.finditer(answer) if m["tag"]), None
        ):
            block, answer = answer[: closing.start()], answer[closing.end() :]
            if not answer.strip() and (opening := OPENING_TAG.search(block)):
                block, answer = block[opening.end() :], block[: opening.start()].rstrip()
        else:
            return ("\n".join(blocks), answer.lstrip()) if blocks else (None, text)
        blocks.append(OPENING_TAG.sub("", block).strip())


def cut_at_stop(text: str, stop_strings: Sequence[str]) -> str:
    return text[: min((text.find(s) for s in stop_strings if s in text), default=len(text))]


def normalize_completion(
    content: str,
    finish_reason: str | None,
    stop_strings: Sequence[str] = (),
    reasoning: str = "",
    expects_reasoning: bool = False,
) -> Reply:
    """Separate the answer from the reasoning, then apply `stop_strings` to the answer alone.

    `reasoning` is what the engine returned apart from `content`. With `expects_reasoning`,
    truncated `content` that has no tags is reasoning whose closing tag was never reached.
    """
    inline, answer = split_reasoning(content)
    if expects_reasoning and finish_reason == LENGTH and inline is None and not reasoning:
        inline, answer = content, ""
    answer = answer.lstrip("\n") if reasoning else answer
    text = cut_at_stop(answer, stop_strings)
    reasoning = "\n".join(filter(None, (reasoning.strip(), inline)))
    return Reply(text, reasoning, STOP if text != answer else finish_reason)
