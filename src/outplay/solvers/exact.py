"""Perfect play: minimax values where all is seen, and CFR+ where it is not."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from outplay.solvers import values
from outplay.solvers.table import CHANCE, Flags, Floats, GameTable, normalise

TIE = 1e-9
CFR_TARGET = 1e-3
CFR_CHECK_EVERY = 100
CFR_MAX_ITERATIONS = 5000
# A trace of random play gives a belief, and so a value, to views that equilibrium never reaches.
TREMBLE = 1e-4


@dataclass(frozen=True, eq=False)
class Strategy:
    """What any teacher knows, as [views, actions] arrays. Values are the mover's."""

    action_values: Floats
    policy: Floats


def best_moves(table: GameTable, action_values: Floats) -> Flags:
    masked = np.where(table.legal, action_values, -np.inf)
    return np.asarray(masked >= masked.max(1, keepdims=True) - TIE)


@cache
def solve(table: GameTable) -> Strategy:
    if table.game.hides_information:
        policy = cfr_plus(table)
        return Strategy(policy_action_values(table, policy), policy)
    node_values = values.perfect_values(table, table.chance, seats=(0, 1))
    action_values = _mean_per_move(table, node_values, (table.edge_seat != CHANCE).astype(float))
    return Strategy(action_values, normalise(best_moves(table, action_values)))


def policy_action_values(table: GameTable, policy: Floats) -> Floats:
    """Each move's value to a player who knows only its view, when both go on with `policy`."""
    policy = (1 - TREMBLE) * policy + TREMBLE * table.uniform_policy
    probabilities = values.edge_probabilities(table, policy, policy)
    first, second = (values.counterfactual_weights(table, probabilities, seat) for seat in (0, 1))
    return _mean_per_move(table, values.expected_values(table, probabilities), first + second)


def _mean_per_move(table: GameTable, node_values: Floats, weights: Floats) -> Floats:
    gains = np.where(table.edge_seat == 0, 1, -1) * node_values[table.child]
    totals = values.per_move(table, weights)
    return np.asarray(values.per_move(table, weights * gains) / np.where(table.legal, totals, 1))


def cfr_plus(table: GameTable) -> Floats:
    """Alternating updates, regrets floored at zero, and an average weighted by iteration."""
    regrets, total = np.zeros(table.legal.shape), np.zeros(table.legal.shape)
    policy = average = table.uniform_policy
    for iteration in range(1, CFR_MAX_ITERATIONS + 1):
        for seat in (0, 1):
            own = table.edge_seat == seat
            probabilities = values.edge_probabilities(table, policy, policy)
            node_values = values.seat_sign(seat) * values.expected_values(table, probabilities)
            weights = values.counterfactual_weights(table, probabilities, seat)
            gains = node_values[table.child] - node_values[table.parent]
            regrets = np.maximum(regrets + values.per_move(table, weights * gains), 0)
            own_reach = values.reach(table, np.where(own, probabilities, 1.0))[table.parent]
            total += iteration * values.per_move(table, own * own_reach * probabilities)
            policy = _proportional(table, regrets)
        if iteration % CFR_CHECK_EVERY == 0:
            average = _proportional(table, total)
            if values.exploitability(table, average) < CFR_TARGET:
                break
    return average


def _proportional(table: GameTable, weights: Floats) -> Floats:
    return normalise(np.where(weights.any(1, keepdims=True), weights, table.legal))
