"""How good a policy's moves are, by exact values. Training and evaluation both report these."""

from collections.abc import Iterator

import numpy as np

from outplay.seeds import derive_seed
from outplay.solvers.exact import best_moves, solve
from outplay.solvers.intervals import bounded_mean
from outplay.solvers.table import Flags, Floats, GameTable, Ints
from outplay.storage.results import Estimate

# A figure's metric, its variant if it has one, and its value.
Figure = tuple[str, str | None, Estimate]


def choice_matters(table: GameTable) -> Flags:
    if table.game.hides_information:
        return table.has_choice
    return np.asarray((best_moves(table, solve(table).action_values) != table.legal).any(1))


def held_out_views(table: GameTable, split: str, limit: int | None = None) -> Ints:
    """In a fixed shuffled order, so the first few are a fair sample and the same in every run."""
    views = np.flatnonzero((table.splits == split) & choice_matters(table))
    order = np.argsort([derive_seed(split, *table.views[view]) for view in views])
    return views[order[:limit]]


def get_symmetry_classes(table: GameTable, views: Ints) -> list[str]:
    """Return a cluster label for each of `views`. Symmetric states are one decision."""
    return [str(table.game.symmetry_class(table.views[v]) or table.views[v]) for v in views]


def held_out_mean(table: GameTable, views: Ints, scores: Floats, high: float = 1.0) -> Estimate:
    """`n` is the number of symmetry classes, which sets the width of the interval."""
    classes = get_symmetry_classes(table, views)
    return bounded_mean(scores, classes, 0.0, high)._replace(n=len(set(classes)))


def optimal_share(table: GameTable, views: Ints, policy: Floats) -> Floats:
    """For each view, the probability of a best move. `policy` has a row for each of `views`."""
    return np.asarray((policy * best_moves(table, solve(table).action_values)[views]).sum(1))


def optimal_move_rates(
    table: GameTable, views: Ints, policy: Floats, every_view: bool = False
) -> Iterator[Figure]:
    """Overall and, in a game of two moves, where each is best: a constant move can score high."""
    shares = optimal_share(table, views, policy)
    cases: dict[str | None, Flags] = {None: np.ones(len(views), np.bool_)}
    if table.legal.shape[1] == 2:
        best = best_moves(table, solve(table).action_values)[views]
        if best.any(0).all():
            cases |= {f"{table.game.move_text(move)} is best": best[:, move] for move in (0, 1)}
    for variant, case in cases.items():
        if case.any() and every_view:
            yield (
                "optimal_move_rate",
                variant,
                Estimate(float(shares[case].mean()), n=int(case.sum())),
            )
        elif case.any():
            yield "optimal_move_rate", variant, held_out_mean(table, views[case], shares[case])


def greedy(policy: Floats) -> Floats:
    return np.asarray(np.eye(policy.shape[1])[policy.argmax(1)])
