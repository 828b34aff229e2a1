"""RAP in a game: tree search in which the model proposes, judges and predicts both sides' moves."""

import asyncio
import random
from dataclasses import dataclass, replace

import pyspiel

from outplay.agents import tree_search
from outplay.agents.config import RAP_REWARDS, RapConfig
from outplay.agents.language import LanguagePlayer, Voice
from outplay.agents.tree_search import Path, Prediction, Proposal
from outplay.llm.asker import Asker
from outplay.llm.token_limits import get_default_token_limit
from outplay.tasks.games.game import Turn
from outplay.tasks.games.match import Move, roll
from outplay.tasks.games.prompt import ANSWER_ONLY, briefing

DEPTH, ACTIONS, SAMPLES = 3, 3, 2
# The three rewards that are the model's opinions weigh this much each, and a win weighs 1.
OPINION_WEIGHT = 0.1
JUDGE = "Say whether the move is a good one for the player who is to make it. Reply Yes or No."
FORESEE = (
    "Write the position after the move in the same form, as the player who moves next sees it, "
    "and nothing else."
)
REFEREE = "Say how the game stands after the move, for the player who made it."
# What follows a move: its maker's result, and whether the other player is to move.
STANDINGS: dict[str, tuple[float | None, bool]] = {
    "Next player's turn": (None, True),
    "Same player's turn": (None, False),
    "Won": (1.0, False),
    "Lost": (-1.0, False),
    "Drawn": (0.0, False),
}


@dataclass(frozen=True)
class Position:
    text: str  # as the player to move sees it
    sign: int  # 1 where the searcher moves, and -1 where the opponent does
    legal: tuple[int, ...] | None = None  # None where only the model can say
    state: pyspiel.State | None = None


class Rap(LanguagePlayer):
    def __init__(self, voice: Voice, config: RapConfig) -> None:
        super().__init__(voice)
        self._config = config
        self.access = "simulator" if config.simulator else "view"

    async def decide(self, turn: Turn, ask: Asker) -> Move:
        config, text = self._config, turn.game.describe(turn.view)
        state = turn.simulator and turn.simulator(random.Random(ask.at("deal").seed))
        offered = turn.legal if self.voice.legal_only or state is not None else None
        root = await tree_search.search(
            GameWorld(turn, ask, config),
            Prediction(Position(text, 1, offered, state), text),
            config.iterations,
            config.depth or DEPTH,
            config.exploration,
            config.backup or "mean",
            revisit=True,
        )
        best = max(root.visited, key=lambda child: child.value, default=root).proposal
        return Move(best.action if best else None, notes={"tree": tree_search.tree_record(root)})


class GameWorld:
    def __init__(self, turn: Turn, ask: Asker, config: RapConfig) -> None:
        self._game, self._ask, self._config = turn.game, ask, config
        self._legal = turn.legal
        self._answer_tokens = get_default_token_limit(ask.chat, reasons=False)
        self._rewards = RAP_REWARDS if config.rewards is None else config.rewards

    async def propose(self, position: Position, path: Path) -> list[Proposal[int]]:
        game, ask, count = self._game, self._ask.at("node", *path), self._config.actions or ACTIONS
        question, actions = briefing(game, ANSWER_ONLY, position.text), position.legal
        if actions is None:
            replies = await ask.at("moves").generate_replies(question, count, self._answer_tokens)
            legal = () if path else self._legal
            named = (game.parse_move(reply.direct_answer, legal) for reply in replies)
            actions = tuple(a for a in dict.fromkeys(named) if a is not None)
            actions = tuple(action for action in actions if path or action in self._legal)
        odds = [1.0] * len(actions)
        if len(actions) > 1:
            odds = await ask.at("likelihood").odds(question, list(map(game.move_text, actions)))
        likeliest = sorted(zip(actions, odds, strict=True), key=lambda pair: -pair[1])[:count]
        return await asyncio.gather(*(self._judge(position, *pair, ask) for pair in likeliest))

    async def predict(
        self, position: Position, proposal: Proposal[int], path: Path
    ) -> Prediction[Position]:
        ask = self._ask.at("node", *path)
        if position.state is None:
            after, result, confidence = await self._foresee(position, proposal.text, ask)
        else:
            (after, result), confidence = self._simulate(position, proposal.action, ask), 1.0
        details = {"confidence": confidence, "task": result or 0.0}
        counted = {name: value * (name in self._rewards) for name, value in details.items()}
        reward = proposal.prior + OPINION_WEIGHT * counted["confidence"] + counted["task"]
        return Prediction(
            after, after.text, position.sign * reward, result is not None, after.sign < 0, details
        )

    async def _judge(
        self, position: Position, action: int, odds: float, ask: Asker
    ) -> Proposal[int]:
        text, details = self._game.move_text(action), {"likelihood": odds}
        if "self_evaluation" in self._rewards:
            question = briefing(self._game, JUDGE, f"{position.text}\nMove: {text}")
            details["self_evaluation"] = await tree_search.self_evaluation(
                ask.at("judge", text), question
            )
        prior = OPINION_WEIGHT * sum(details[name] for name in details if name in self._rewards)
        return Proposal(action, text, prior, details)

    async def _foresee(
        self, position: Position, move: str, ask: Asker
    ) -> tuple[Position, float | None, float]:
        """The next position, the mover's result if the game is over, and the model's confidence."""
        game, step = self._game, f"{position.text}\nMove: {move}"
        referee = f"{REFEREE} Reply with one of: {', '.join(STANDINGS)}."
        odds = await ask.at("standing").odds(briefing(game, referee, step), list(STANDINGS))
        confidence, standing = max(zip(odds, STANDINGS, strict=True), key=lambda pair: pair[0])
        result, passes = STANDINGS[standing]
        if result is not None:
            return replace(position, text=standing), result, confidence
        # The next position is about as long as this one, and a token is at least a character.
        room = min(len(step) + self._answer_tokens, ask.max_tokens)
        samples = await ask.at("position").generate_replies(
            briefing(game, FORESEE, step), self._config.samples or SAMPLES, room
        )
        text, confidence = tree_search.commonest([sample.text.strip() for sample in samples])
        return Position(text, -position.sign if passes else position.sign), None, confidence

    def _simulate(
        self, position: Position, action: int, ask: Asker
    ) -> tuple[Position, float | None]:
        """Chance is drawn once for each node."""
        assert position.state is not None
        state, luck = position.state.clone(), random.Random(ask.seed)
        mover = state.current_player()
        state.apply_action(action)
        while state.is_chance_node():
            roll(state, luck)
        if state.is_terminal():
            own, other = state.returns()[:: -1 if mover else 1]
            low, high = self._game.payoff_range
            scale = high - low if self._game.zero_sum else max(own + other - 2 * min(low, 0), 1)
            return replace(position, text=f"Over: {own:g} to {other:g}"), (own - other) / scale
        sign = position.sign if state.current_player() == mover else -position.sign
        text = self._game.describe(self._game.view(state))
        return Position(text, sign, tuple(state.legal_actions()), state), None
