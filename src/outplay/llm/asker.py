"""An agent's handle on a model: it seeds each call by its path, and keeps the records."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from outplay.llm.completions import Reply
from outplay.llm.types import Call, Chat, Conversation, Sampling
from outplay.seeds import derive_seed


@dataclass(frozen=True)
class Asker:
    chat: Chat
    seed: int
    temperature: float
    max_tokens: int
    purpose: str = ""
    calls: list[Call] = field(default_factory=list)  # shared with every child

    def at(self, *path: int | str) -> "Asker":
        """A child with its own seed. Two calls of one asker share their luck."""
        purpose = " ".join(map(str, (self.purpose, *path))).strip()
        return replace(self, seed=derive_seed(self.seed, *path), purpose=purpose)

    async def write(
        self,
        messages: Conversation,
        max_tokens: int | None = None,
        temperature: float | None = None,
        stop: Sequence[str] = (),
    ) -> str:
        """Return text to parse an answer from. It is empty if the completion was truncated."""
        return (await self.write_many(messages, 1, max_tokens, temperature, stop))[0]

    async def write_many(
        self,
        messages: Conversation,
        count: int,
        max_tokens: int | None = None,
        temperature: float | None = None,
        stop: Sequence[str] = (),
    ) -> list[str]:
        replies = await self.generate_replies(messages, count, max_tokens, temperature, stop)
        return [reply.final_text for reply in replies]

    async def generate_reply(self, messages: Conversation) -> Reply:
        return (await self.generate_replies(messages, 1))[0]

    async def generate_replies(
        self,
        messages: Conversation,
        count: int,
        max_tokens: int | None = None,
        temperature: float | None = None,
        stop: Sequence[str] = (),
    ) -> list[Reply]:
        """Return whole records, for a caller that can use truncated text, such as a note."""
        temperature = self.temperature if temperature is None else temperature
        sampling = Sampling(temperature, max_tokens or self.max_tokens, self.seed, tuple(stop))
        return self._keep(await self.chat.write(messages, sampling, count)).list_replies()

    async def propose(
        self, messages: Conversation, count: int, max_tokens: int, grammar: str | None = None
    ) -> Call:
        """Replies with their perplexities, to choose among."""
        sampling = Sampling(self.temperature, max_tokens, self.seed, (), grammar, count > 1)
        return self._keep(await self.chat.write(messages, sampling, count))

    async def odds(self, messages: Conversation, options: Sequence[str]) -> list[float]:
        """The model's own belief, at temperature 1, that its reply is each of the options."""
        call = self._keep(await self.chat.choose(messages, tuple(dict.fromkeys(options)), 1.0))
        return [call.odds[option] for option in options]

    async def pick(self, messages: Conversation, options: Sequence[str]) -> int:
        distinct = tuple(dict.fromkeys(options))
        call = await self.chat.pick(messages, distinct, self.temperature, self.seed)
        return options.index(self._keep(call).replies[0])

    def _keep(self, call: Call) -> Call:
        self.calls.append(replace(call, purpose=self.purpose))
        return call
