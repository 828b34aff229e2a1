"""Model-free baselines: a rule of a few lines for each game, which reads only the prompt's view."""

import sys
from pathlib import Path

import numpy as np
from rule_player import play_rule

from outplay.evaluation.config import EvalConfig
from outplay.solvers import metrics
from outplay.solvers.table import game_table, normalise
from outplay.storage.results import Row, write_results
from outplay.tasks.games import Nim, Pig, TicTacToe, row_keys
from outplay.tasks.games.liars_dice import LIAR
from outplay.tasks.games.pig import ROLL

TEST_STATE_LIMIT = 400  # as in evaluation/flagship


def rank_listed_lines(turn):
    """Prefer a cell listed with XX, then one with OO, then one with the most lines free of O."""
    _, *lines = turn.game.describe(turn.view).splitlines()
    cells = [line.split()[:-1] for line in lines]
    ranks = [("XX" in pairs, "OO" in pairs, sum("O" not in p for p in pairs)) for pairs in cells]
    return [rank == max(ranks) for rank in ranks]


def bid_own_die(turn):
    """Bid one die of the player's own value if that is legal, and otherwise call."""
    die = turn.view[0]
    return die if die in turn.legal else LIAR


def score_test_states(name, game, select_actions):
    """Yield exact rows for a rule that plays uniformly among the actions that it selects."""
    table = game_table(game)
    views = metrics.held_out_views(table, "test", TEST_STATE_LIMIT)
    policy = np.zeros(table.legal[views].shape)
    for row, turn in zip(policy, map(table.turn, views), strict=True):
        row[list(turn.legal)] = select_actions(turn)
    for metric, variant, estimate in metrics.optimal_move_rates(table, views, normalise(policy)):
        keys = row_keys(game, [game], variant)
        yield Row(suite="exact", agent=name, metric=metric, **keys, **estimate._asdict())


output_directory = Path(sys.argv[1])
rows = [
    *score_test_states("listed_lines", TicTacToe(), rank_listed_lines),
    *score_test_states("always_roll", Pig(50), lambda turn: [a == ROLL for a in turn.legal]),
    *score_test_states("random", Nim(), lambda turn: [True] * len(turn.legal)),
]
(output_directory / "exact").mkdir(parents=True, exist_ok=True)
write_results(output_directory / "exact", rows)

config = EvalConfig(
    run_dir=str(output_directory / "bid_own_die"),
    games=["liars_dice"],
    opponent="prompt",
    decoding="legal",
    matches=400,
    seed=1,
)
play_rule("bid_own_die", bid_own_die, config)
