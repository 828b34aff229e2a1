"""The vocabulary that agents, engines and trainers share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import NamedTuple, Protocol

from outplay.llm.completions import Reply, cut_at_stop

Tokens = tuple[int, ...]


class Message(NamedTuple):
    role: str
    content: str


Conversation = tuple[Message, ...]
Question = tuple[Conversation, tuple[str, ...]]  # and the replies that are allowed


@dataclass(frozen=True)
class Sampling:
    """Plain sampling at a temperature, so that the sampled and the scored distribution agree."""

    temperature: float  # 0 is greedy
    max_tokens: int
    seed: int
    stop: tuple[str, ...] = ()
    grammar: str | None = None  # GBNF; a server that cannot keep to one writes freely
    with_perplexity: bool = False

    def cut(self, text: str) -> str:
        """The text before its first stop string."""
        return cut_at_stop(text, self.stop)


@dataclass(frozen=True)
class Completion:
    """A reply of a local model. Training reads the ids; the text is for parsing and display."""

    prompt: Tokens
    tokens: Tokens  # with the stop token, if the model wrote one
    logprobs: tuple[float, ...]
    text: str
    finished: bool
    values: tuple[float, ...]  # the value head's estimate before each token; 0 with no head
    perplexity: float | None = None  # at temperature 1, and with no grammar


@dataclass(frozen=True)
class Call:
    """The record of one call. Its tokens are those that an API would bill, cached or not."""

    messages: Conversation
    prompt_tokens: int
    reply_tokens: int
    replies: tuple[str, ...] = ()  # without their reasoning
    odds: dict[str, float] = field(default_factory=dict)
    odds_from_samples: bool = False  # the engine gave no log-probabilities
    completions: tuple[Completion, ...] = ()
    purpose: str = ""
    perplexities: tuple[float, ...] = ()  # of the replies, if asked for and known
    reasonings: tuple[str, ...] = ()  # one for each reply, or none
    finish_reasons: tuple[str | None, ...] = ()  # one for each sampled reply, or none
    temperature_ignored: bool = False  # the server accepts only its default temperature

    def with_replies(self, replies: Sequence[Reply]) -> "Call":
        texts, reasonings, finish_reasons = zip(*replies, strict=True)
        return replace(self, replies=texts, reasonings=reasonings, finish_reasons=finish_reasons)

    def list_replies(self) -> list[Reply]:
        columns = zip_longest(self.replies, self.reasonings, self.finish_reasons)
        return [Reply(text, reasoning or "", reason) for text, reasoning, reason in columns]


class Chat(Protocol):
    """An engine. Agents reach it through an `Asker`."""

    async def write(self, messages: Conversation, sampling: Sampling, count: int = 1) -> Call:
        """`count` replies, whose seeds count up from `sampling.seed`."""
        ...

    async def choose(
        self, messages: Conversation, options: tuple[str, ...], temperature: float
    ) -> Call:
        """The odds of each option, when the reply must be one of them."""
        ...

    async def pick(
        self, messages: Conversation, options: tuple[str, ...], temperature: float, seed: int
    ) -> Call:
        """One reply that is one of the options."""
        ...


def supports_grammar(chat: Chat) -> bool:
    """Return whether the engine enforces `Sampling.grammar`. Only some servers do not."""
    return getattr(chat, "enforces_grammar", True)
