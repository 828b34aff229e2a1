"""Reasoning blocks of a local model: generated apart from the answer, within the context window."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from outplay.llm.cache import PrefixCache
from outplay.llm.completions import (
    LENGTH,
    REASONING_TAGS,
    STOP,
    Reply,
    normalize_completion,
    split_reasoning,
)
from outplay.llm.model import LanguageModel
from outplay.llm.sampling import clamp_to_context_window, generate
from outplay.llm.types import Completion, Conversation, Sampling, Tokens


class Thought(NamedTuple):
    """A generated reasoning block."""

    completion: Completion
    answer_prompt: Tokens | None  # the prompt and the closed block; None if it was truncated

    @property
    def reply(self) -> Reply:
        finish_reason = LENGTH if self.answer_prompt is None else STOP
        return Reply("", self.completion.text.strip(), finish_reason)


def generate_thoughts(
    model: LanguageModel,
    requests: Sequence[tuple[Conversation, Sampling]],
    thinking_tokens: int,
    cache: PrefixCache,
) -> list[Thought]:
    """Generate each reasoning block with no grammar, and no stop string but its closing tag."""
    chat, bounded = model.chat, []
    closing_tag = REASONING_TAGS[chat.find_opening_tag()]
    closing, separator = chat.encode_text(closing_tag), chat.encode_text("\n\n")
    prompts = chat.encode_thinking_prompts([messages for messages, _ in requests])
    for prompt, (_, sampling) in zip(prompts, requests, strict=True):
        both = replace(sampling, max_tokens=thinking_tokens + sampling.max_tokens)
        available = clamp_to_context_window(model, prompt + closing + separator, both).max_tokens
        token_limit = min(thinking_tokens, available - min(sampling.max_tokens, available // 2))
        thinking = Sampling(sampling.temperature, token_limit, sampling.seed, (closing_tag,))
        bounded.append((prompt, thinking))
    thoughts = []
    for completion in generate(model, bounded, cache):
        tokens = completion.tokens
        if tokens[-1] in chat.stops:  # the model ended its turn inside the block
            tokens = tokens[:-1] + closing
        answer_prompt = completion.prompt + tokens + separator if completion.finished else None
        thoughts.append(Thought(completion, answer_prompt))
    return thoughts


def generate_answers(
    model: LanguageModel,
    requests: Sequence[tuple[Tokens, Sampling]],
    thinking_tokens: int,
    cache: PrefixCache,
) -> list[tuple[Completion, Reply]]:
    """Return each completion, with only its answer as `text`, and its normalized reply.

    A model may open a reasoning block unprompted. If its answer is then incomplete, the request
    is generated again from the same seed, with no stop strings and `thinking_tokens` more tokens.
    """
    completions = generate(model, requests, cache)
    repeated = {}
    for index, (prompt, sampling) in enumerate(requests):
        completion = completions[index]
        reasoning, answer = split_reasoning(model.chat.text(completion.tokens))
        is_complete = completion.tokens[-1] in model.chat.stops or sampling.cut(answer) != answer
        if reasoning is not None and not is_complete:
            extended = replace(sampling, stop=(), max_tokens=sampling.max_tokens + thinking_tokens)
            repeated[index] = (prompt, extended)
    if repeated:
        for index, completion in zip(
            repeated, generate(model, list(repeated.values()), cache), strict=True
        ):
            completions[index] = completion
    results = []
    for completion, (_, sampling) in zip(completions, requests, strict=True):
        finish_reason = STOP if completion.finished else LENGTH
        reply = normalize_completion(
            model.chat.text(completion.tokens), finish_reason, sampling.stop
        )
        results.append((replace(completion, text=reply.text), reply))
    return results
