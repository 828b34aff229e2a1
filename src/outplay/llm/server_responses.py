"""Reads the choices of a chat completion response."""

from itertools import accumulate
from typing import Any, NamedTuple

from outplay.llm.completions import LENGTH, STOP, RefusalError, split_reasoning

Json = dict[str, Any]
FILTERED = ("content_filter", "refusal")
ABORTED = ("abort", "error", "insufficient_system_resource")
TRUNCATED = ("length", "model_length", "max_tokens")


class Token(NamedTuple):
    text: str
    logprobs: dict[str, float]  # its own, and those of the most likely tokens at its position


class ServerChoice(NamedTuple):
    content: str
    reasoning: str  # what the server returned apart from `content`
    finish_reason: str | None
    tokens: list[Token]  # without those of the reasoning


def is_aborted(choice: Json) -> bool:
    return choice.get("finish_reason") in ABORTED


def parse_choice(choice: Json) -> ServerChoice:
    """Raise `RefusalError` for a refused or filtered choice, whatever text it holds."""
    message, reason = choice["message"], choice.get("finish_reason")
    content = message.get("content")
    if refusal := message.get("refusal") or _join_chunks(content, "refusal"):
        raise RefusalError(f"the model refused: {' '.join(str(refusal).split())[:200]}")
    if reason in FILTERED:
        raise RefusalError(f"the completion ended with finish_reason {reason}")
    text = content if isinstance(content, str) else _join_chunks(content, "text")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    reasoning = reasoning if isinstance(reasoning, str) else _join_chunks(content, "thinking")
    tokens = [
        Token(
            step["token"],
            {top["token"]: top["logprob"] for top in (*(step.get("top_logprobs") or ()), step)},
        )
        for step in (choice.get("logprobs") or {}).get("content") or ()
    ]
    finish_reason = LENGTH if reason in TRUNCATED else reason and STOP
    answer_tokens = _drop_reasoning_tokens(tokens, text if reasoning else "")
    return ServerChoice(text, reasoning, finish_reason, answer_tokens)


def _join_chunks(content: Any, kind: str) -> str:
    """Join the chunks of one type in a list. Mistral nests text chunks in a thinking chunk."""
    chunks = content if isinstance(content, list) else ()
    parts = (chunk[kind] for chunk in chunks if chunk.get("type") == kind)
    return "".join(part if isinstance(part, str) else _join_chunks(part, "text") for part in parts)


def _drop_reasoning_tokens(tokens: list[Token], answer: str) -> list[Token]:
    """Keep the tokens after the last closing tag, or else from `answer` on."""
    text = "".join(token.text for token in tokens)
    reasoning, inline_answer = split_reasoning(text)
    if reasoning is not None:
        start = text.rfind(inline_answer)
    elif answer.strip():
        start = text.rfind(answer.strip())
    else:
        return tokens
    ends = accumulate(len(token.text) for token in tokens)
    return [token for token, end in zip(tokens, ends, strict=True) if end > start]
