"""Players that ask a language model: what they all share, and those that ask once."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from outplay.agents.reasoning.prompting import follow_up
from outplay.llm.asker import Asker
from outplay.llm.types import Chat, Conversation
from outplay.tasks.games.game import Turn
from outplay.tasks.games.match import Move, Player
from outplay.tasks.games.prompt import ANSWER_ONLY, move_options, move_prompt, move_question


@dataclass(frozen=True)
class Voice:
    """A model, and how it is sampled."""

    chat: Chat
    temperature: float
    max_tokens: int
    legal_only: bool  # if a reply names no legal move, the model is made to choose one

    def asker(self, seed: int) -> Asker:
        return Asker(self.chat, seed, self.temperature, self.max_tokens)


class LanguagePlayer(Player):
    def __init__(self, voice: Voice) -> None:
        self.voice = voice

    @abstractmethod
    async def decide(self, turn: Turn, ask: Asker) -> Move: ...

    async def move(self, turn: Turn, seed: int) -> Move:
        ask = self.voice.asker(seed)
        return replace(await self.decide(turn, ask), calls=tuple(ask.calls))

    async def answer(self, turn: Turn, ask: Asker, messages: Conversation) -> int | None:
        """For a prompt that asks for nothing but the move."""
        if self.voice.legal_only:
            return turn.legal[await ask.pick(messages, move_options(turn))]
        return turn.parse((await ask.generate_reply(messages)).direct_answer)

    async def settle(
        self, turn: Turn, ask: Asker, messages: Conversation, reply: str
    ) -> int | None:
        """The move that a free reply stands for."""
        action = turn.parse(reply)
        if action in turn.legal or not self.voice.legal_only:
            return action
        return await self.answer(turn, ask.at("choose"), follow_up(messages, reply, ANSWER_ONLY))

    async def think(self, turn: Turn, ask: Asker, preface: str = "") -> int | None:
        messages = move_prompt(turn, chain_of_thought=True, preface=preface)
        return await self.settle(turn, ask, messages, await ask.write(messages))


class Writer(LanguagePlayer):
    """Answers at once, or after a chain of thought. The last move in the reply counts."""

    def __init__(self, voice: Voice, chain_of_thought: bool) -> None:
        super().__init__(voice)
        self.chain_of_thought = chain_of_thought

    async def decide(self, turn: Turn, ask: Asker) -> Move:
        if self.chain_of_thought:
            return Move(await self.think(turn, ask))
        return Move(await self.answer(turn, ask, move_prompt(turn)))

    async def distribution(self, turn: Turn) -> Sequence[float]:
        """Of its moves when it answers at once among the legal ones."""
        call = await self.voice.chat.choose(*move_question(turn), self.voice.temperature)
        return list(call.odds.values())
