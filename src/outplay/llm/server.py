"""The engine for an OpenAI-compatible endpoint: OpenAI itself, vLLM, llama.cpp and others."""

import asyncio
import json
import math
import re
from contextlib import suppress
from dataclasses import replace

from outplay.errors import CallError
from outplay.llm.completions import RefusalError, Reply
from outplay.llm.config import ModelConfig, ServerConfig
from outplay.llm.endpoint import Endpoint, Response
from outplay.llm.server_odds import (
    find_named_options,
    odds_from_logprobs,
    odds_from_samples,
    starts_with_option,
)
from outplay.llm.server_responses import Json, Token
from outplay.llm.token_limits import DEFAULT_TOKEN_LIMIT
from outplay.llm.types import Call, Conversation, Sampling
from outplay.seeds import derive_seed

SEED_RANGE = 2**31 - 2**16
MARKUP_TOKENS = 4  # around an option, as in **True**
INVALID_IN_ENUM = re.compile(r'["\\\x00-\x1f]')  # in OpenAI's strict JSON schemas


class ServerEngine:
    """A `Chat` that makes up for a server which ignores `n` or gives no log-probabilities."""

    def __init__(
        self, name: str | None, config: ServerConfig, model_config: ModelConfig | None = None
    ) -> None:
        self._config = config
        self._endpoint = Endpoint(name, config, model_config or ModelConfig())
        self.name, self._kind = self._endpoint.name, self._endpoint.kind
        # llama.cpp applies a grammar from the first token, which leaves no room for reasoning.
        self.enforces_grammar = self._kind in ("vllm", "sglang") or (
            self._kind == "llamacpp" and not self._endpoint.thinking
        )

    async def write(self, messages: Conversation, sampling: Sampling, count: int = 1) -> Call:
        if sampling.grammar and not self.enforces_grammar:
            self._endpoint.notice("grammar", "takes no grammar, so its replies are free")
        extra = self._build_grammar_settings(sampling.grammar)
        call, tokens = await self._sample(
            messages, sampling, count, extra, sampling.with_perplexity
        )
        surprises = ([-tops[token] for token, tops in reply] for reply in tokens)
        # A token that the server calls impossible has a log-probability of -9999.
        means = (min(sum(each) / max(len(each), 1), 100) for each in surprises)
        return replace(call, perplexities=tuple(map(math.exp, means))) if any(tokens) else call

    async def choose(
        self, messages: Conversation, options: tuple[str, ...], temperature: float
    ) -> Call:
        """An estimate: a server tells only of the likeliest tokens, along replies that it wrote."""
        token_limit = _count_max_tokens(options) + MARKUP_TOKENS * (not self.enforces_grammar)
        sampling = Sampling(1.0, token_limit, derive_seed(*(m.content for m in messages), *options))
        # Where the first token tells the options apart, one reply shows all their odds.
        alike = len({option[:1] for option in options}) < len(options)
        count = self._config.odds_samples if alike or "logprobs" in self._endpoint.lacks else 1
        extra = self._build_grammar_settings(_build_choice_grammar(options))
        call, tokens = await self._sample(messages, sampling, count, extra, logprobs=True)
        if (
            not all(tokens)
            and count < self._config.odds_samples
            and "logprobs" in self._endpoint.lacks
        ):
            return await self.choose(messages, options, temperature)
        odds, is_sampled = self._estimate_odds(options, call.list_replies(), tokens)
        call = replace(call, finish_reasons=())  # only the start of each reply was requested
        if odds is None:
            call = await self._sample_options(call, options, sampling.seed)
            odds, is_sampled = odds_from_samples(options, call.replies), True
        weights = [(odd / max(odds)) ** (1 / max(temperature, 1e-3)) for odd in odds]
        shares = {option: w / sum(weights) for option, w in zip(options, weights, strict=True)}
        return replace(call, odds=shares, odds_from_samples=is_sampled)

    def _estimate_odds(
        self, options: tuple[str, ...], replies: list[Reply], tokens: list[list[Token]]
    ) -> tuple[list[float] | None, bool]:
        """Return the probabilities, and whether they are counts. None means no evidence."""
        if all(reply.text for reply in replies) and all(tokens):
            odds = odds_from_logprobs(options, tokens, self.enforces_grammar)
            if len(set(odds)) > 1 or any(starts_with_option(options, r.text) for r in replies):
                return odds, False
        texts = [r.text if starts_with_option(options, r.text) else r.final_text for r in replies]
        is_named = any(find_named_options(options, text) for text in texts)
        return (odds_from_samples(options, texts) if is_named else None), True

    async def _sample_options(self, first: Call, options: tuple[str, ...], seed: int) -> Call:
        """Ask again with the options listed, after the call `first` named none of them."""
        seeds = range(seed, seed + self._config.odds_samples)
        calls = await asyncio.gather(*(self.pick(first.messages, options, 1.0, s) for s in seeds))
        return Call(
            calls[0].messages,
            sum(call.prompt_tokens for call in (first, *calls)),
            sum(call.reply_tokens for call in (first, *calls)),
        ).with_replies([reply for call in calls for reply in call.list_replies()])

    async def pick(
        self, messages: Conversation, options: tuple[str, ...], temperature: float, seed: int
    ) -> Call:
        labels, extra = options, self._build_grammar_settings(_build_choice_grammar(options))
        if not extra:
            labels, instruction = _label_options(options)
            extra, last = _build_json_choice(labels), messages[-1]
            messages = (*messages[:-1], last._replace(content=f"{last.content}\n{instruction}"))
        token_limit = _count_max_tokens(labels) + DEFAULT_TOKEN_LIMIT * (not self.enforces_grammar)
        call, _ = await self._sample(messages, Sampling(temperature, token_limit, seed), 1, extra)
        (reply,) = call.list_replies()
        # A schema allows any whitespace after its object, so a truncated object may be complete.
        # Untagged truncated content is in `reasoning` if the model is known to reason.
        text = _parse_json_choice(reply.text or reply.reasoning * reply.is_truncated)
        if text is None and reply.is_truncated and not reply.text:
            raise RefusalError("the model reached the token limit before it chose an option")
        label = _read_label(labels, reply.final_text if text is None else text)
        if label is None:
            raise CallError(
                f"{self.name} did not keep to the allowed replies; if its server cannot constrain "
                "a reply, use decoding=free"
            )
        return replace(call, replies=(options[labels.index(label)],))

    def _build_grammar_settings(self, grammar: str | None) -> Json:
        if not (grammar and self.enforces_grammar):
            return {}
        if self._kind == "vllm":
            return {"structured_outputs": {"grammar": grammar}}
        return {"ebnf" if self._kind == "sglang" else "grammar": grammar}

    async def _sample(
        self,
        messages: Conversation,
        sampling: Sampling,
        count: int,
        extra: Json,
        logprobs: bool = False,
    ) -> tuple[Call, list[list[Token]]]:
        async def request(first: int, n: int) -> Response:
            own = replace(sampling, seed=sampling.seed % SEED_RANGE + first)
            return await self._endpoint.request(messages, own, n, extra, logprobs)

        responses = [await request(0, count)] if "n" not in self._endpoint.lacks else []
        given = sum(len(response.replies) for response in responses)
        if responses and given < count:
            self._endpoint.notice(
                "n", "gives one reply a request, so each sample is a request of its own"
            )
        responses += await asyncio.gather(*(request(first, 1) for first in range(given, count)))
        replies = [reply for response in responses for reply in response.replies][:count]
        tokens = [each for response in responses for each in response.tokens][:count]
        if logprobs and any(reply.text for reply in replies) and not any(tokens):
            self._endpoint.notice(
                "logprobs", "gives no log-probabilities, so odds are counted in samples"
            )
        usages = [response.usage for response in responses if response.usage]
        if not usages:
            self._endpoint.notice("usage", "does not report its tokens, so they count as 0")
        call = Call(
            messages,
            sum(usage.get("prompt_tokens") or 0 for usage in usages),
            sum(usage.get("completion_tokens") or 0 for usage in usages),
            temperature_ignored=any(response.temperature_ignored for response in responses),
        )
        return call.with_replies(replies), tokens


def _count_max_tokens(options: tuple[str, ...]) -> int:
    """A token is at least a byte, and one more ends the reply."""
    return max(len(option.encode()) for option in options) + 1


def _build_choice_grammar(options: tuple[str, ...]) -> str:
    """vLLM's own `choice` setting builds the same grammar, but does not escape newlines."""
    return "root ::= " + " | ".join(json.dumps(option, ensure_ascii=False) for option in options)


def _label_options(options: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """Return an enum value for each option, and an instruction for a server that ignores schemas.

    Lines that all options start with are dropped. If an option is still invalid, all are numbered.
    """
    prefix = options[0][: options[0].rfind("\n") + 1]
    is_shared = all(option.startswith(prefix) for option in options)
    labels = tuple(option.removeprefix(prefix) for option in options) if is_shared else options
    if not any(map(INVALID_IN_ENUM.search, labels)):
        return labels, f"Reply with one of: {' '.join(labels)}"
    numbers = tuple(str(index + 1) for index in range(len(labels)))
    lines = (f"{number}: {label}" for number, label in zip(numbers, labels, strict=True))
    return numbers, "\n".join(["Reply with the number of one of:", *lines])


def _build_json_choice(labels: tuple[str, ...]) -> Json:
    schema = {
        "type": "object",
        "properties": {"reply": {"type": "string", "enum": labels}},
        "required": ["reply"],
        "additionalProperties": False,
    }
    described = {"name": "choice", "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def _parse_json_choice(text: str) -> str | None:
    with suppress(KeyError, TypeError, ValueError):
        return str(json.loads(text)["reply"])
    return None


def _read_label(labels: tuple[str, ...], text: str) -> str | None:
    """In free text the last label counts, as the last move does."""
    return text if text in labels else next(reversed(find_named_options(labels, text)), None)
