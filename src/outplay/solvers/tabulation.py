"""Check whether an OpenSpiel game can be enumerated into a `GameTable`."""

import random

from outplay.errors import OutplayError
from outplay.tasks.games.game import Game

MAX_NODE_COUNT = 200_000
MAX_CELL_COUNT = 20_000_000  # nodes times actions, since a policy is a dense array
PLAYOUT_COUNT = 20
# An unbiased estimate exceeds this multiple of the true size with at most the inverse probability.
ESTIMATE_MARGIN = 1000


def get_node_limit(game: Game) -> int:
    return min(MAX_NODE_COUNT, MAX_CELL_COUNT // int(game.spiel.num_distinct_actions()))


def build_size_error(game: Game) -> OutplayError:
    return OutplayError(
        f"{game.name} can be played, but not solved or trained on: "
        f"it has more than {get_node_limit(game):,} states"
    )


def is_tree_far_too_large(game: Game) -> bool:
    """Apply Knuth's estimator: the product of the branching factors along random playouts."""
    rng, total = random.Random(0), 0
    threshold = get_node_limit(game) * ESTIMATE_MARGIN * PLAYOUT_COUNT
    for _ in range(PLAYOUT_COUNT):
        state, level_size = game.spiel.new_initial_state(), 1
        while not state.is_terminal():
            total += level_size
            if total > threshold:
                return True
            actions = state.legal_actions()
            level_size *= len(actions)
            state.apply_action(rng.choice(actions))
    return False
