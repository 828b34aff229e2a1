"""Pig's exact action values by value iteration on arrays, with no game table.

A table walks every state in OpenSpiel, which takes a minute and 1.6 GB at a target of 100.
"""

from functools import cache

import numpy as np

from outplay.solvers.table import Floats
from outplay.solvers.values import CONVERGED, MAX_SWEEPS
from outplay.tasks.games.pig import ROLL, STOP

DIE_FACES = 6


@cache
def solve_pig(target: int) -> Floats:
    """Return the current player's values as [own score, opponent's score, turn total, action].

    Entries whose own score plus turn total reaches `target` are not computed: only `STOP` is legal.
    """
    action_values = np.ones((2, target, target, target))  # [action, turn total, own, opponent]
    state_values = np.ones((target + DIE_FACES, target, target))
    state_values[0] = 0
    for _ in range(MAX_SWEEPS):
        # [own, opponent]: the value of ending the turn with these scores.
        after_turn = np.ascontiguousarray(-state_values[0].T)
        for total in reversed(range(target)):
            undecided = slice(target - total)
            after_roll = state_values[total + 2 : total + DIE_FACES + 1, undecided].sum(0)
            action_values[ROLL, total, undecided] = (after_turn[undecided] + after_roll) / DIE_FACES
            action_values[STOP, total, undecided] = after_turn[total:]
            state_values[total, undecided] = action_values[:, total, undecided].max(0)
        if np.abs(state_values[0] + after_turn.T).max() < CONVERGED:
            break
    return action_values.transpose(2, 3, 1, 0)
