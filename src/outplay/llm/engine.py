"""The engine for local weights."""

import asyncio
import hashlib
import random
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from outplay.llm.batcher import Batcher
from outplay.llm.cache import PrefixCache
from outplay.llm.completions import Reply
from outplay.llm.config import ModelConfig
from outplay.llm.model import LanguageModel
from outplay.llm.scoring import encode_choices, score_each
from outplay.llm.thinking import Thought, generate_answers, generate_thoughts
from outplay.llm.types import Call, Completion, Conversation, Question, Sampling, Tokens
from outplay.seeds import derive_seed

REMEMBERED_CHOICES = 20_000
NEARLY_GREEDY = 1e-3
# A question, a temperature, and the prompt's tokens if they include a reasoning block.
ScoringRequest = tuple[Question, float, Tokens | None]


class Scored(NamedTuple):
    odds: tuple[float, ...]
    prompt_tokens: int


class LocalEngine:
    """A `Chat` over local weights, which must not change while it is in use.

    With `base_only` it serves the model beneath the adapter, from the same copy of the weights.
    With no `config` it allows no tokens for reasoning beyond each request's limit.
    """

    def __init__(
        self, model: LanguageModel, base_only: bool = False, config: ModelConfig | None = None
    ) -> None:
        self.model, self._base_only = model, base_only
        self._thinking = config is not None and config.thinking
        self._thinking_tokens = config.thinking_tokens if config else 0
        if self._thinking:
            model.chat.find_opening_tag()  # fails before any work if the model has none
        self._chosen: OrderedDict[bytes, Scored] = OrderedDict()
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def cache_tokens(self) -> int:
        """So many of the tokens used last are sure to be kept."""
        return self.model.cache_tokens

    @property
    def context_window(self) -> int | None:
        return self.model.context_window

    @property
    def parameter_count(self) -> int:
        return self.model.parameter_count

    async def write(self, messages: Conversation, sampling: Sampling, count: int = 1) -> Call:
        self._join_loop()
        samplings = [replace(sampling, seed=sampling.seed + sample) for sample in range(count)]
        if self._thinking:
            return await self._write_after_thinking(messages, samplings)
        answers = await asyncio.gather(*(self._writer.submit((messages, s)) for s in samplings))
        completions, replies = zip(*answers, strict=True)
        return _build_call(messages, completions, completions, replies)

    async def choose(
        self, messages: Conversation, options: tuple[str, ...], temperature: float
    ) -> Call:
        seed = derive_seed(*(m.content for m in messages), *options) if self._thinking else 0
        return await self._score_options(messages, options, temperature, seed)

    async def pick(
        self, messages: Conversation, options: tuple[str, ...], temperature: float, seed: int
    ) -> Call:
        call = await self._score_options(messages, options, temperature, seed)
        reply = max(options, key=call.odds.__getitem__)
        if temperature:
            reply = random.Random(seed).choices(options, list(call.odds.values()))[0]
        reply_tokens = call.reply_tokens + len(self.model.chat.reply(reply))
        return replace(call, replies=(reply,), reply_tokens=reply_tokens)

    async def _write_after_thinking(
        self, messages: Conversation, samplings: list[Sampling]
    ) -> Call:
        async def answer(thought: Thought, sampling: Sampling) -> tuple[Completion, Reply]:
            if thought.answer_prompt is None:
                return replace(thought.completion, text=""), thought.reply
            completion, reply = await self._answerer.submit((thought.answer_prompt, sampling))
            return completion, reply._replace(reasoning=thought.reply.reasoning)

        thoughts = await asyncio.gather(*(self._think(messages, each) for each in samplings))
        completions, replies = zip(
            *await asyncio.gather(*map(answer, thoughts, samplings)), strict=True
        )
        finished = [thought.completion for thought in thoughts if thought.answer_prompt]
        return _build_call(messages, [*finished, *completions], completions, replies)

    async def _think(self, messages: Conversation, sampling: Sampling) -> Thought:
        """The reasoning has its own seed, so that it shares no random numbers with the answer."""
        sampling = replace(sampling, seed=derive_seed(sampling.seed, "thinking"))
        thought: Thought = await self._thinker.submit((messages, sampling))
        return thought

    async def _score_options(
        self, messages: Conversation, options: tuple[str, ...], temperature: float, seed: int
    ) -> Call:
        """A truncated reasoning block is discarded, and the options are scored without it."""
        self._join_loop()
        thought = None
        if self._thinking:
            answer_tokens = max(len(self.model.chat.reply(option)) for option in options)
            thought = await self._think(messages, Sampling(temperature, answer_tokens, seed))
        prompt = thought.answer_prompt if thought else None
        request = ((messages, options), temperature or NEARLY_GREEDY, prompt)
        key = hashlib.blake2b(ascii(request).encode(), digest_size=16).digest()
        scored = self._chosen.pop(key, None) or await self._chooser.submit(request)
        self._chosen[key] = scored
        if len(self._chosen) > REMEMBERED_CHOICES:
            self._chosen.popitem(last=False)
        odds = dict(zip(options, scored.odds, strict=True))
        if thought is None:
            return Call(messages, scored.prompt_tokens, 0, odds=odds)
        return replace(_build_call(messages, [thought.completion], (), [thought.reply]), odds=odds)

    def _join_loop(self) -> None:
        """A block of episodes has a loop of its own, and starts afresh whatever ran before it."""
        if asyncio.get_running_loop() is not self._loop:
            self._loop, self._cache = asyncio.get_running_loop(), PrefixCache(self.model)
            self._chosen.clear()
            self._writer, self._chooser = Batcher(self._write_all), Batcher(self._choose_all)
            self._thinker, self._answerer = Batcher(self._think_all), Batcher(self._answer_all)

    @contextmanager
    def _computing(self) -> Iterator[PrefixCache]:
        try:
            with self.model.without_adapter() if self._base_only else nullcontext():
                yield self._cache
        except Exception:
            self._cache = PrefixCache(self.model)  # it may hold text that was never computed
            raise

    def _write_all(
        self, calls: list[tuple[Conversation, Sampling]]
    ) -> list[tuple[Completion, Reply]]:
        distinct = list(dict.fromkeys(messages for messages, _ in calls))
        prompts = dict(zip(distinct, self.model.chat.prompts(distinct), strict=True))
        return self._answer_all([(prompts[messages], sampling) for messages, sampling in calls])

    def _think_all(self, calls: list[tuple[Conversation, Sampling]]) -> list[Thought]:
        with self._computing() as cache:
            return generate_thoughts(self.model, calls, self._thinking_tokens, cache)

    def _answer_all(self, calls: list[tuple[Tokens, Sampling]]) -> list[tuple[Completion, Reply]]:
        with self._computing() as cache:
            return generate_answers(self.model, calls, self._thinking_tokens, cache)

    def _choose_all(self, calls: list[ScoringRequest]) -> list[Scored]:
        by_temperature: dict[float, list[ScoringRequest]] = defaultdict(list)
        for call in dict.fromkeys(calls):
            by_temperature[call[1]].append(call)
        answers = {}
        for temperature, requests in by_temperature.items():
            encoded = encode_choices(self.model.chat, [question for question, _, _ in requests])
            choices = [
                replace(choice, prompt=prompt) if prompt else choice
                for choice, (_, _, prompt) in zip(encoded, requests, strict=True)
            ]
            with self._computing() as cache:
                for index, scores in score_each(self.model, choices, temperature, cache):
                    odds = tuple(scores.logprobs.exp().tolist())
                    answers[requests[index]] = Scored(odds, len(choices[index].prompt))
        return [answers[call] for call in calls]


def _build_call(
    messages: Conversation,
    generated: Sequence[Completion],
    answers: Sequence[Completion],
    replies: Sequence[Reply],
) -> Call:
    """`generated` has every completion to count, and starts with one of the original prompt."""
    perplexities = tuple(answer.perplexity for answer in answers if answer.perplexity)
    return Call(
        messages,
        len(generated[0].prompt),
        sum(len(completion.tokens) for completion in generated),
        completions=tuple(answers),
        perplexities=perplexities if len(perplexities) == len(answers) else (),
    ).with_replies(replies)
