"""The data set that a teacher leaves: visited states, with a reward for every legal move."""

import numpy as np
from datasets import Dataset, DatasetDict

from outplay.solvers.exact import Strategy
from outplay.solvers.simulator import Simulator
from outplay.solvers.table import GameTable


def visited_states(table: GameTable, strategy: Strategy, games: int, seed: int) -> DatasetDict:
    """The teacher and a random player meet in all four seatings, for good and poor positions."""
    simulator = Simulator(table, np.random.default_rng(seed))
    players = (strategy.policy, table.uniform_policy)
    visits = np.sum(
        [simulator.count_visits(one, two, -(-games // 4)) for one in players for two in players], 0
    )
    game, splits = table.game, {}
    for split in ("train", "validation", "test"):
        views = np.flatnonzero((visits > 0) & table.has_choice & (table.splits == split))
        turns = [table.turn(view) for view in views]
        if turns:
            splits[split] = Dataset.from_dict(
                {
                    "view": [turn.view for turn in turns],
                    "text": [game.describe(turn.view) for turn in turns],
                    "actions": [turn.legal for turn in turns],
                    "moves": [[game.move_text(action) for action in turn.legal] for turn in turns],
                    "rewards": [strategy.action_values[v, table.legal[v]].tolist() for v in views],
                    "policy": [strategy.policy[v, table.legal[v]].tolist() for v in views],
                    "visits": visits[views],
                }
            )
    return DatasetDict(splits)
