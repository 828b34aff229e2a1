import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import pyspiel

from outplay.seeds import derive_seed
from outplay.tasks.games.game import Game, View

AGREE, FIRST_UTTERANCE = 216, 217
PROPOSALS = list(product(range(6), repeat=3))
UTTERANCES = list(product(range(5), repeat=3))
UTTERANCE_ACTIONS = list(range(FIRST_UTTERANCE, FIRST_UTTERANCE + len(UTTERANCES)))
MAX_VALUE = 10
OFFER, UTTERANCE = r"proposal:\[\d+,\d+,\d+\]|agree", r"utterance:\[\d+,\d+,\d+\]"


def _worth(items: Sequence[int], values: Sequence[int]) -> float:
    return float(sum(count * value for count, value in zip(items, values, strict=True)))


def _rest(pool: Sequence[int], kept: Sequence[int]) -> list[int]:
    return [count - taken for count, taken in zip(pool, kept, strict=True)]


@cache
def _proposals(pool: tuple[int, ...]) -> list[int]:
    return [action for action, kept in enumerate(PROPOSALS) if min(_rest(pool, kept)) >= 0]


@dataclass
class Bargain:
    """Stands in for an OpenSpiel state, whose hidden values cannot be drawn again."""

    pool: tuple[int, ...]
    values: list[list[int]]
    most_proposals: int
    moves: list[int]  # proposals and utterances in turn

    @classmethod
    def of(cls, state: pyspiel.State) -> "Bargain":
        if isinstance(state, Bargain):
            return state
        values = [state.agent_utils(seat) for seat in (0, 1)]
        return cls(
            tuple(state.item_pool()), values, int(str(state).split()[2]), state.history()[1:]
        )

    def current_player(self) -> int:
        return len(self.moves) // 2 % 2

    def is_chance_node(self) -> bool:
        return False

    def is_terminal(self) -> bool:
        return self.moves[-1:] == [AGREE] or len(self.moves) == 2 * self.most_proposals

    def legal_actions(self) -> list[int]:
        if len(self.moves) % 2:
            return UTTERANCE_ACTIONS
        return _proposals(self.pool) + [AGREE] * bool(self.moves)

    def apply_action(self, action: int) -> None:
        self.moves.append(action)

    def clone(self) -> "Bargain":
        return replace(self, moves=self.moves.copy())

    def returns(self) -> list[float]:
        if self.moves[-1:] != [AGREE]:
            return [0.0, 0.0]
        kept = PROPOSALS[self.moves[-3]]
        shares = (kept, _rest(self.pool, kept))[:: 1 if self.current_player() else -1]
        return [_worth(share, values) for share, values in zip(shares, self.values, strict=True)]


@dataclass(frozen=True)
class Negotiation(Game):
    """A view is the pool, the player's values, the most proposals, then every move so far."""

    name = "negotiation"
    move_pattern = f"{OFFER}|{UTTERANCE}"
    example_action = 37

    def start(self, seed: int) -> pyspiel.State:
        # OpenSpiel draws the instance at the first chance node, from the game's own generator.
        parameters = {"rng_seed": seed % 2**31}
        preview = pyspiel.load_game(self.name, parameters).new_initial_state()
        preview.apply_action(0)
        # When it draws all-zero values, it appends the redrawn ones instead of replacing them.
        if any(len(preview.agent_utils(seat)) != len(preview.item_pool()) for seat in (0, 1)):
            return self.start(derive_seed(seed, "redraw"))
        return pyspiel.load_game(self.name, parameters).new_initial_state()

    @property
    def rules(self) -> str:
        return (
            "Negotiation: two players divide a pool of three kinds of item. Each has secret "
            f"values, 0 to {MAX_VALUE}, for the kinds. On your turn, either accept the opponent's "
            "last proposal with <Agree>, or say how many of each kind you would keep, as in "
            "<Proposal: [1, 0, 1]>; the opponent would get the rest. After a proposal you send "
            "three numbers from 0 to 4, which bind nobody, as in <Utterance: [0, 2, 4]>. On "
            "agreement each scores the value of their own items. If the turns run out, "
            "both score 0."
        )

    def view(self, state: pyspiel.State) -> View:
        talks = Bargain.of(state)
        own = talks.values[talks.current_player()]
        return (*talks.pool, *own, talks.most_proposals, *talks.moves)

    def describe(self, view: View) -> str:
        pool, values, most, moves = list(view[:3]), list(view[3:6]), view[6], view[7:]
        lines = [f"Pool: {pool}", f"Your values: {values}", f"Turns in all: {most}"]
        turn = len(moves) // 2
        for index, action in enumerate(moves):
            who = "Opponent" if (turn - index // 2) % 2 else "You"
            lines.append(f"{who}: {self.move_text(action)[1:-1]}")
        if len(moves) % 2:
            return "\n".join([*lines, "Send your utterance."])
        offer = f", or agree and get {_rest(pool, PROPOSALS[moves[-2]])}" if moves else ""
        return "\n".join([*lines, f"Turn {turn + 1}: propose at most {pool}{offer}."])

    def draw(self, state: pyspiel.State) -> str:
        talks = Bargain.of(state)
        lines = [f"Pool {list(talks.pool)}, {talks.most_proposals} turns"]
        lines += [f"Seat {seat} values {values}" for seat, values in enumerate(talks.values)]
        moves = [f"Seat {i // 2 % 2}: {self.move_text(a)[1:-1]}" for i, a in enumerate(talks.moves)]
        return "\n".join(lines + moves)

    def move_text(self, action: int) -> str:
        if action < AGREE:
            return f"<Proposal: {list(PROPOSALS[action])}>"
        if action == AGREE:
            return "<Agree>"
        return f"<Utterance: {list(UTTERANCES[action - FIRST_UTTERANCE])}>"

    def pattern_for(self, legal: Collection[int]) -> str:
        """A reply may hold both parts of a turn, and only one is asked for at a time."""
        if not legal:
            return self.move_pattern
        return UTTERANCE if FIRST_UTTERANCE in legal else OFFER

    @property
    def payoff_range(self) -> tuple[float, float]:
        return 0, self.spiel.max_utility()

    def imagine(self, state: pyspiel.State, rng: random.Random) -> Bargain:
        talks, values = Bargain.of(state).clone(), [0, 0, 0]
        while not any(values):
            values = [rng.randint(0, MAX_VALUE) for _ in values]
        talks.values = talks.values.copy()
        talks.values[1 - talks.current_player()] = values
        return talks

    def best_payoff(self, state: pyspiel.State, seat: int) -> float:
        return _worth(state.item_pool(), state.agent_utils(seat))
