"""What Outplay adds to an OpenSpiel game: rules text, a player's view, and move notation."""

import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

import pyspiel

from outplay.seeds import derive_seed

# All that the player to move knows, and nothing else. Teacher data sets store views, so a change
# to a game's layout needs a new teacher format version.
View = tuple[int, ...]
Split = Literal["train", "validation", "test"]

# Long enough for any move with stray spaces, and bounded so that parsing stays linear.
BRACKETED = re.compile(r"<((?:->|[^<>]){1,80})>")
FREE, MINE, THEIRS = 0, 1, 2
MARKS = "-XO"


@dataclass(frozen=True)
class Game(ABC):
    """A two-player game of turns. Dataclass fields are the game's parameters."""

    name: ClassVar[str]
    # Matches any move of this game, legal or not, in lower case and with no spaces or brackets.
    move_pattern: ClassVar[str]
    # Shown in every prompt for its form alone.
    example_action: ClassVar[int]
    # The second seat then moves before it is told the first seat's move.
    simultaneous: ClassVar[bool] = False

    @property
    @abstractmethod
    def rules(self) -> str: ...

    @abstractmethod
    def view(self, state: pyspiel.State) -> View:
        """The view of the player to move."""

    @abstractmethod
    def describe(self, view: View) -> str: ...

    @abstractmethod
    def move_text(self, action: int) -> str: ...

    def describe_move(self, view: View, action: int) -> str:
        """The move as a transcript shows it."""
        return self.move_text(action)

    def picture(self, view: View) -> str:
        """The view, for a person."""
        return self.describe(view)

    def draw(self, state: pyspiel.State) -> str:
        """For an onlooker, who sees what is hidden too."""
        return str(state)

    def draw_deal(self, state: pyspiel.State, faces: Sequence[str]) -> str:
        """For a game that deals one secret to each seat, and then alternates."""
        history = state.history()
        parts = [faces[dealt] for dealt in history[:2]] + list(map(self.move_text, history[2:]))
        return "\n".join(f"Seat {index % 2}: {part}" for index, part in enumerate(parts))

    def features(self, view: View) -> list[float]:
        """The Q-network's input. Only a game that is trained on needs it."""
        raise NotImplementedError

    def encode_views(self, views: Sequence[View]) -> list[list[float]]:
        """Return the Q-network's inputs for all the views of a table."""
        return [self.features(view) for view in views]

    def get_state_key(self, state: pyspiel.State) -> str:
        """States with equal keys are one node of a table."""
        return str(state)

    def symmetry_class(self, view: View) -> View | None:
        """One name for all the views that are the same decision; None if never held out."""
        return None

    def start(self, seed: int) -> pyspiel.State:
        return self.spiel.new_initial_state()

    def replay(self, history: Iterable[int]) -> pyspiel.State:
        state = self.spiel.new_initial_state()
        for action in history:
            state.apply_action(action)
        return state

    def imagine(self, state: pyspiel.State, rng: random.Random) -> pyspiel.State:
        """A state that the player to move cannot tell from this one, and that owes it no secret.

        This serves games whose only secrets are one card or die each, dealt first.
        """
        if not self.hides_information:
            return state.clone()
        seat, history = state.current_player(), state.history()
        others = self.replay([history[seat]]).legal_actions()
        history[1 - seat] = rng.choice(others)
        return self.replay(history)

    def forfeit(self, state: pyspiel.State, offender: int) -> list[float]:
        """The worst payoff for the offender, and the best for the other."""
        payoffs = [self.best_payoff(state, 1 - offender)] * 2
        payoffs[offender] = float(self.payoff_range[0])
        return payoffs

    def best_payoff(self, state: pyspiel.State, seat: int) -> float:
        return self.payoff_range[1]

    @property
    def payoff_range(self) -> tuple[float, float]:
        return self.spiel.min_utility(), self.spiel.max_utility()

    @cached_property
    def zero_sum(self) -> bool:
        return bool(self.spiel.get_type().utility == pyspiel.GameType.Utility.ZERO_SUM)

    @property
    def has_chance(self) -> bool:
        return bool(self.spiel.get_type().chance_mode != pyspiel.GameType.ChanceMode.DETERMINISTIC)

    @property
    def supports_native_mcts(self) -> bool:
        """Whether `pyspiel.MCTSBot` can search this game."""
        return True

    @property
    def reveals_actions(self) -> bool:
        """Whether a player may be told the opponent's actions."""
        return True

    @property
    def can_resample(self) -> bool:
        """Whether `imagine` is available."""
        return True

    @property
    def key(self) -> str:
        """Identifies the game in per-game settings such as `mix`, and seeds its splits."""
        return self.name

    @property
    def spiel_name(self) -> str:
        return self.name

    @cached_property
    def spiel(self) -> pyspiel.Game:
        return pyspiel.load_game(self.spiel_name)

    @property
    def parameters(self) -> dict[str, int]:
        return asdict(self)

    @property
    def label(self) -> str:
        """The name with its parameters, such as pig_50."""
        return "_".join([self.name, *map(str, self.parameters.values())])

    @cached_property
    def hides_information(self) -> bool:
        information = self.spiel.get_type().information
        return bool(information == pyspiel.GameType.Information.IMPERFECT_INFORMATION)

    def split(self, view: View) -> Split:
        """A tenth of the classes test and a twentieth validate, the same ones in every run."""
        symmetry_class = self.symmetry_class(view)
        if symmetry_class is None:
            return "train"
        bucket = derive_seed(self.key, *symmetry_class) % 20
        return "test" if bucket < 2 else "validation" if bucket == 2 else "train"

    def find_move(self, reply: str, legal: Collection[int] = ()) -> re.Match[str] | None:
        """The last text in angle brackets that has the form of a move."""
        found, pattern = None, self.pattern_for(legal)
        for match in BRACKETED.finditer(reply):
            if re.fullmatch(pattern, self.normalise(match[1])):
                found = match
        return found

    def parse_move(self, reply: str, legal: Collection[int] = ()) -> int | None:
        """The action that a reply names, legal or not. Of two written alike, the `legal` one."""
        match = self.find_move(reply, legal)
        named = self._actions.get(self.normalise(match[1]), []) if match else []
        return max(named, key=lambda action: action in legal, default=None)

    def pattern_for(self, legal: Collection[int]) -> str:
        return self.move_pattern

    def normalise(self, move: str) -> str:
        return "".join(move.lower().split())

    @cached_property
    def _actions(self) -> dict[str, list[int]]:
        actions: dict[str, list[int]] = {}
        for action in range(self.spiel.num_distinct_actions()):
            actions.setdefault(self.normalise(self.move_text(action)[1:-1]), []).append(action)
        return actions


@dataclass(frozen=True)
class Turn:
    """All that an agent is told when it must move."""

    game: Game
    view: View
    legal: tuple[int, ...]
    # The opponent's moves since this player's last turn, as far as it may know them.
    told: tuple[int, ...] = field(default=(), compare=False)
    # Only for a player that asks for one, which its results then say.
    simulator: Callable[[random.Random], pyspiel.State] | None = field(default=None, compare=False)

    def parse(self, reply: str) -> int | None:
        return self.game.parse_move(reply, self.legal)


def own_marks(state: pyspiel.State, marks: str, cells: str | None = None) -> View:
    """A board's cells as FREE, MINE or THEIRS, given the first seat's mark and the second's."""
    order = "." + marks[:: -1 if state.current_player() else 1]
    return tuple(order.index(mark) for mark in cells or str(state) if mark != "\n")


def one_hot(index: int, size: int) -> list[float]:
    return [float(index == position) for position in range(size)]
