"""Load an OpenSpiel game string. Run as a script, this file checks one in a separate process.

OpenSpiel validates few parameter values, and aborts or corrupts memory on some invalid ones. The
script imports nothing from Outplay, so that it starts quickly.
"""

import importlib
import random
import sys
from typing import Any

import pyspiel

MAX_ACTION_COUNT = 100_000
CHECKED_MOVE_COUNT = 20


def register_python_games(game_string: str) -> None:
    """The import is slow, so it happens only if `game_string` names one of these games."""
    if "python_" in game_string:
        importlib.import_module("open_spiel.python.games")


def load_engine(game_string: str, **overrides: Any) -> pyspiel.Game:
    """`players` defaults to 2 in a game whose own default is another count."""
    register_python_games(game_string)
    parameters = pyspiel.game_parameters_from_string(game_string) | overrides
    name = parameters.pop("name")
    engine = pyspiel.load_game(name, parameters)
    if engine.num_players() != 2 and "players" in engine.get_type().parameter_specification:
        return pyspiel.load_game(name, {"players": 2} | parameters)
    return engine


def convert_to_sequential(engine: pyspiel.Game) -> pyspiel.Game:
    """In a simultaneous game, player 1 then acts without observing player 0's action."""
    is_simultaneous = engine.get_type().dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS
    return pyspiel.convert_to_turn_based(engine) if is_simultaneous else engine


def check_engine(game_string: str) -> None:
    """Play the first moves at random, and raise if that is impossible."""
    engine = convert_to_sequential(load_engine(game_string))
    if not 0 < (action_count := engine.num_distinct_actions()) <= MAX_ACTION_COUNT:
        raise ValueError(f"it has {action_count:,} actions; 1 to {MAX_ACTION_COUNT:,} are allowed")
    state, rng = engine.new_initial_state(), random.Random(0)
    if state.is_terminal():
        raise ValueError("its initial state is terminal")
    for _ in range(CHECKED_MOVE_COUNT):
        if state.is_terminal():
            return
        str(state)
        if not (legal_actions := state.legal_actions()):
            raise ValueError("a non-terminal state has no legal action")
        state.apply_action(rng.choice(legal_actions))


if __name__ == "__main__":
    try:
        check_engine(sys.argv[1])
    except Exception as error:
        print(" ".join(str(error).split()) or type(error).__name__)
        sys.exit(1)
