"""A game in play, through the alfworld package."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from outplay.errors import describe_extra, reading, require
from outplay.tasks.alfworld.games import HouseGame

# The banner, and a place's number that no command takes.
NOISE = re.compile(r"-= .* =-|You arrive at loc \d+\.")
# Each simulator loads its own 34 MB copy of a planner, for good, so they are used again.
_idle: list[Any] = []


def require_alfworld() -> None:
    require(
        find_spec("alfworld") and find_spec("fast_downward"),
        f"suite=alfworld needs the alfworld extra: {describe_extra('alfworld')} "
        "(it builds from source, with a C++ compiler)",
    )


class House:
    def __init__(self, simulator: Any, game: HouseGame) -> None:
        self._simulator, self._game = simulator, game
        self._state: Any = None

    @property
    def won(self) -> bool:
        return bool(self._state["won"])

    @property
    def commands(self) -> list[str]:
        return list(self._state["admissible_commands"])

    def reset(self) -> str:
        with _translating(self._game):
            self._state = self._simulator.reset()
        return self._observation()

    def step(self, command: str) -> str:
        self._state, _, _ = self._simulator.step(command)
        return self._observation()

    def _observation(self) -> str:
        return " ".join(NOISE.sub("", self._state.feedback).split())


@contextmanager
def open_house(game: HouseGame) -> Iterator[House]:
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld.envs.pddl import PddlEnv

    simulator = _idle.pop() if _idle else AlfredDemangler(PddlEnv())
    try:
        with _translating(game):
            simulator.load(game.content)
        yield House(simulator, game)
    finally:
        _idle.append(simulator)


@contextmanager
def _translating(game: HouseGame) -> Iterator[None]:
    """The planner's PDDL translator overwrites `sys.argv`, and exits when it meets an error."""
    arguments = sys.argv
    try:
        with reading(f"the game {game.name}"):
            try:
                yield
            except SystemExit as error:
                raise ValueError(error) from None
    finally:
        sys.argv = arguments
