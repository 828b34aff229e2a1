"""Exact values on a game table: of given policies, of perfect play, and of a best response."""

from collections.abc import Callable

import numpy as np

from outplay.solvers.table import CHANCE, Floats, GameTable

CONVERGED = 1e-11
# A sweep looks at least one move further ahead, and OpenSpiel ends Pig after this many.
MAX_SWEEPS = 1000

# Given one level's nodes and the values behind their edges, the nodes' own values.
Backup = Callable[[slice, Floats], Floats]


def seat_sign(seat: int) -> int:
    return 1 - 2 * seat


def edge_probabilities(table: GameTable, first: Floats, second: Floats) -> Floats:
    moves = np.where(
        table.edge_seat == 0, first.take(table.edge_cell), second.take(table.edge_cell)
    )
    return np.where(table.edge_seat == CHANCE, table.chance, moves)


def per_node(table: GameTable, nodes: slice, reduce: np.ufunc, edge_values: Floats) -> Floats:
    starts = table.first_edge[nodes]
    return np.asarray(reduce.reduceat(edge_values, starts - starts[0]))


def sweep(table: GameTable, backup: Backup, payoffs: Floats | None = None) -> Floats:
    """Values of nodes and endings, from the deepest level up, repeated where play can cycle."""
    values = np.concatenate([np.zeros(table.nodes), table.payoffs if payoffs is None else payoffs])
    for _ in range(MAX_SWEEPS):
        before = values.copy()
        for nodes in reversed(table.levels):
            values[nodes] = backup(nodes, values[table.child[table.edges_of(nodes)]])
        # With hidden information the table is a tree, which one sweep settles.
        if table.game.hides_information or np.abs(values - before).max() < CONVERGED:
            break
    return values


def expected_values(
    table: GameTable, probabilities: Floats, payoffs: Floats | None = None
) -> Floats:
    def backup(nodes: slice, behind: Floats) -> Floats:
        return per_node(table, nodes, np.add, behind * probabilities[table.edges_of(nodes)])

    return sweep(table, backup, payoffs)


def perfect_values(table: GameTable, probabilities: Floats, seats: tuple[int, ...]) -> Floats:
    """Values when `seats` see everything and play perfectly, and the rest keep to their odds."""

    def backup(nodes: slice, behind: Floats) -> Floats:
        values = per_node(table, nodes, np.add, behind * probabilities[table.edges_of(nodes)])
        for seat in seats:
            best = per_node(table, nodes, np.minimum if seat else np.maximum, behind)
            values = np.where(table.seat[nodes] == seat, best, values)
        return values

    return sweep(table, backup)


def reach(table: GameTable, probabilities: Floats) -> Floats:
    """The product of edge probabilities on the way to each node. The table must be a tree."""
    reached = np.ones(table.nodes + len(table.payoffs))
    for nodes in table.levels:
        edges = table.edges_of(nodes)
        reached[table.child[edges]] = reached[table.parent[edges]] * probabilities[edges]
    return reached


def counterfactual_weights(table: GameTable, probabilities: Floats, seat: int) -> Floats:
    """For each move of `seat`, how likely chance and the opponent are to let it come up."""
    own = table.edge_seat == seat
    return np.asarray(own * reach(table, np.where(own, 1.0, probabilities))[table.parent])


def per_move(table: GameTable, edge_values: Floats, edges: slice = slice(None)) -> Floats:
    """Sum over the edges that are the same move in the same view, as [views, actions]."""
    totals = np.bincount(table.edge_cell[edges], edge_values, table.legal.size)
    return totals.reshape(table.legal.shape).astype(np.float64, copy=False)


def best_response_value(table: GameTable, policy: Floats, seat: int) -> float:
    """The most that `seat` can win against `policy`, knowing only its own views."""
    probabilities = edge_probabilities(table, policy, policy)
    if not table.game.hides_information:
        return float(seat_sign(seat) * perfect_values(table, probabilities, (seat,))[0])
    weights = seat_sign(seat) * counterfactual_weights(table, probabilities, seat)
    if not table.has_one_level_per_view:
        return _iterate_best_response(table, probabilities, weights, seat)

    def backup(nodes: slice, behind: Floats) -> Floats:
        edges = table.edges_of(nodes)
        gains = per_move(table, weights[edges] * behind, edges)
        best = np.where(table.legal, gains, -np.inf).argmax(1)
        chosen = table.action[edges] == best[table.view[table.parent[edges]]]
        odds = np.where(table.edge_seat[edges] == seat, chosen, probabilities[edges])
        return per_node(table, nodes, np.add, behind * odds)

    return float(seat_sign(seat) * sweep(table, backup)[0])


def _iterate_best_response(
    table: GameTable, probabilities: Floats, weights: Floats, seat: int
) -> float:
    """Policy iteration. Each pass optimizes one more of `seat`'s decisions, last one first."""
    node_values = expected_values(table, probabilities)
    for _ in table.levels:
        gains = per_move(table, weights * node_values[table.child])
        best = np.where(table.legal, gains, -np.inf).argmax(1)
        chosen = table.action == best[table.view[table.parent]]
        node_values = expected_values(
            table, np.where(table.edge_seat == seat, chosen, probabilities)
        )
    return float(seat_sign(seat) * node_values[0])


def exploitability(table: GameTable, policy: Floats) -> float:
    """What a best response wins, averaged over the seats. It is 0 at an equilibrium."""
    return sum(best_response_value(table, policy, seat) for seat in (0, 1)) / 2


def head_to_head(table: GameTable, policy: Floats, opponent: Floats) -> dict[str, float]:
    """The exact mean return and NRA of `policy`, averaged over the seats."""
    seatings = [
        edge_probabilities(table, *pair) for pair in ((policy, opponent), (opponent, policy))
    ]

    def mean(payoffs: Floats) -> float:
        first, second = (expected_values(table, odds, payoffs)[0] for odds in seatings)
        return float(first - second) / 2

    mean_return, wins = mean(table.payoffs), np.sign(table.payoffs)
    same = np.array_equal(wins, table.payoffs)
    return {"mean_return": mean_return, "nra": mean_return if same else mean(wins)}
