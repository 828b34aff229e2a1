"""Players that sample several answers and vote: self-consistent CoT and the tree of thoughts."""

import asyncio
import re
from collections import Counter

from outplay.agents.config import ScCotConfig, TotConfig
from outplay.agents.language import LanguagePlayer, Voice
from outplay.agents.tree_search import commonest
from outplay.llm.asker import Asker
from outplay.tasks.games.game import Turn
from outplay.tasks.games.match import Move
from outplay.tasks.games.prompt import briefing, move_prompt

PLAN = "Write a short plan for this turn. Do not give a move yet."
VOTE = "Judge which choice is best for you. Think briefly, then end with it, as in <choice 1>."
BALLOT = re.compile(r"<\s{0,3}choice\s{0,3}(\d{1,4})\s{0,3}>", re.IGNORECASE)


class SelfConsistent(LanguagePlayer):
    """Plays the legal move that most chains of thought name; of several, the first named."""

    def __init__(self, voice: Voice, config: ScCotConfig) -> None:
        super().__init__(voice)
        self._config = config

    async def decide(self, turn: Turn, ask: Asker) -> Move:
        messages = move_prompt(turn, chain_of_thought=True)
        replies = await ask.write_many(messages, self._config.samples)
        votes = [a for a in map(turn.parse, replies) if a is not None and a in turn.legal]
        if not votes:
            return Move(await self.settle(turn, ask, messages, replies[0]))
        tally = {turn.game.move_text(action): count for action, count in Counter(votes).items()}
        return Move(commonest(votes)[0], notes={"votes": tally})


class TreeOfThoughts(LanguagePlayer):
    """Two levels, a plan and then a move. At each it writes candidates, votes, and keeps one."""

    def __init__(self, voice: Voice, config: TotConfig) -> None:
        super().__init__(voice)
        self._config = config

    async def decide(self, turn: Turn, ask: Asker) -> Move:
        game, count = turn.game, self._config.candidates
        position = game.describe(turn.view)
        replies = await ask.at("plans").generate_replies(briefing(game, PLAN, position), count)
        plans = [reply.text for reply in replies]
        plan = plans[await self._vote(turn, ask.at("plan vote"), position, plans)]

        preface = f"Your plan: {plan.strip()}\n\n"
        messages = move_prompt(turn, preface=preface)
        named = await asyncio.gather(
            *(self.answer(turn, ask.at("move", index + 1), messages) for index in range(count))
        )
        moves = [action for action in named if action is not None and action in turn.legal]
        if not moves:
            return Move(named[0])
        texts = list(map(game.move_text, moves))
        return Move(moves[await self._vote(turn, ask.at("move vote"), preface + position, texts)])

    async def _vote(self, turn: Turn, ask: Asker, situation: str, candidates: list[str]) -> int:
        """A ballot that names no choice is void, and the first choice wins if all are."""
        choices = list(dict.fromkeys(candidates))
        if len(choices) == 1:
            return 0
        listed = "\n".join(f"Choice {n}: {text.strip()}" for n, text in enumerate(choices, 1))
        messages = briefing(turn.game, VOTE, f"{situation}\n\n{listed}")
        ballots = map(BALLOT.findall, await ask.write_many(messages, self._config.votes))
        votes = [int(found[-1]) - 1 for found in ballots if found]
        votes = [vote for vote in votes if 0 <= vote < len(choices)]
        if not votes and self.voice.legal_only:
            options = [f"<choice {n + 1}>" for n in range(len(choices))]
            votes = [await ask.at("choose").pick(messages, options)]
        return candidates.index(choices[commonest(votes)[0]]) if votes else 0
