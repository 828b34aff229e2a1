"""One match between two players, on OpenSpiel's engine."""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import pyspiel

from outplay.llm.types import Call, Completion
from outplay.seeds import derive_seed
from outplay.tasks.games.game import Game, Turn

Memory = tuple[str, ...]


@dataclass(frozen=True)
class Move:
    action: int | None  # None when the reply named no move
    calls: tuple[Call, ...] = ()
    notes: dict[str, Any] = field(default_factory=dict)  # for the transcript, such as a search tree

    @property
    def completion(self) -> Completion | None:
        """What a local model wrote first."""
        return next((done for call in self.calls for done in call.completions), None)


@dataclass(frozen=True)
class Ending:
    """What a player is told when a match is over."""

    game: Game
    told: tuple[int, ...]  # the opponent's moves since this player's last turn
    payoff: float
    opponents_payoff: float
    forfeited: bool
    opponent_forfeited: bool


class Player(ABC):
    """A player with a memory plays one match at a time; any other may play many at once."""

    # A simulator draws all that is hidden afresh; the state holds the truth.
    access: Literal["view", "simulator", "state"] = "view"
    memory: Memory | None = None

    @abstractmethod
    async def move(self, turn: Turn, seed: int) -> Move: ...

    async def review(self, ending: Ending, seed: int) -> Sequence[Call]:
        """A chance to change `memory`."""
        return ()


@dataclass(frozen=True)
class Step:
    seat: int
    turn: Turn
    move: Move
    board: str


@dataclass(frozen=True)
class Match:
    steps: list[Step]
    history: list[int]  # every action, chance and forced moves included
    returns: tuple[float, float]
    forfeited_by: int | None
    board: str
    reviews: list[Sequence[Call]]  # for each seat


async def play_match(game: Game, players: Sequence[Player], deal_seed: int, seed: int) -> Match:
    """A move that is not legal forfeits, at the game's worst payoff so that it never pays."""
    # Each seat has its own dice, so a seat's luck is the same whoever sits there.
    luck = {seat: random.Random(derive_seed(deal_seed, seat)) for seat in (-1, 0, 1)}
    state = game.start(deal_seed)
    steps: list[Step] = []
    untold: list[list[int]] = [[], []]
    seat, forfeited_by = -1, None
    while not state.is_terminal():
        if state.is_chance_node():
            roll(state, luck[seat])
            continue
        seat, legal = state.current_player(), tuple(state.legal_actions())
        action = legal[0]
        if len(legal) > 1:
            known = len(untold[seat]) - (game.simultaneous and seat == 1)
            told, untold[seat] = tuple(untold[seat][:known]), untold[seat][known:]
            turn = Turn(game, game.view(state), legal, told)
            move = await _ask(players[seat], turn, state, derive_seed(seed, len(steps)))
            steps.append(Step(seat, turn, move, game.draw(state)))
            if move.action is None or move.action not in legal:
                forfeited_by = seat
                break
            action = move.action
        state.apply_action(action)
        if game.reveals_actions:
            untold[1 - seat].append(action)

    first, second = state.returns() if forfeited_by is None else game.forfeit(state, forfeited_by)
    reviews = []
    for seat, payoffs in enumerate(((first, second), (second, first))):
        forfeits = (forfeited_by == seat, forfeited_by == 1 - seat)
        ending = Ending(game, tuple(untold[seat]), *payoffs, *forfeits)
        reviews.append(await players[seat].review(ending, derive_seed(seed, "review", seat)))
    return Match(steps, state.history(), (first, second), forfeited_by, game.draw(state), reviews)


def roll(state: pyspiel.State, luck: random.Random) -> None:
    outcomes, chances = zip(*state.chance_outcomes(), strict=True)
    state.apply_action(luck.choices(outcomes, chances)[0])


async def _ask(player: Player, turn: Turn, state: pyspiel.State, seed: int) -> Move:
    if player.access == "simulator":
        turn = replace(turn, simulator=partial(turn.game.imagine, state))
    elif player.access == "state":
        turn = replace(turn, simulator=lambda _: state.clone())
    return await player.move(turn, seed)
