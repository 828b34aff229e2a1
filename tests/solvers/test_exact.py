import itertools

import numpy as np
import pyspiel
import pytest
from open_spiel.python.policy import TabularPolicy

from outplay.solvers import metrics, values
from outplay.solvers.exact import best_moves, solve
from outplay.solvers.simulator import Simulator, draw
from outplay.solvers.table import CHANCE, game_table, normalise
from outplay.tasks.games import KuhnPoker, LiarsDice, Nim, Pig, TicTacToe


def first_seat_value(table, first, second):
    return values.expected_values(table, values.edge_probabilities(table, first, second))[0]


@pytest.mark.parametrize(
    ("game", "counts", "value", "against_random", "random_value", "chance"),
    [
        (TicTacToe(), (4520, 4298, 3191), 0, (0.9948, 0.9249), 0.2968, 0.405),
        (Nim(), (750, 742, 648), -1, (1, 1), 0, 0.169),
        (Pig(20), (10_830, 6574, 6574), 0.231117, (0.8832, 0.8103), 0.0616, 0.5),
    ],
)
def test_known_values_with_perfect_information(
    game, counts, value, against_random, random_value, chance
):
    table = game_table(game)
    solution, uniform = solve(table), table.uniform_policy
    views = table.view[table.seat != CHANCE]
    matters = metrics.choice_matters(table)[views]
    assert (len(views), table.has_choice[views].sum(), matters.sum()) == counts
    assert first_seat_value(table, solution.policy, solution.policy) == pytest.approx(
        value, abs=1e-6
    )
    assert solution.action_values[0, table.legal[0]].max() == pytest.approx(value, abs=1e-6)
    best = [values.best_response_value(table, uniform, seat) for seat in (0, 1)]
    assert best == pytest.approx(against_random, abs=1e-4)
    assert first_seat_value(table, uniform, uniform) == pytest.approx(random_value, abs=1e-4)
    shares = metrics.optimal_share(table, views[matters], uniform[views[matters]])
    assert shares.mean() == pytest.approx(chance, abs=1e-3)
    assert values.exploitability(table, solution.policy) == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize(("target", "states"), [(20, 0), (38, 0), (39, 7), (40, 29)])
def test_stopping_first_helps_in_pig_to_39(target, states):
    table = game_table(Pig(target))
    stopping = ~best_moves(table, solve(table).action_values)[:, 0] & table.has_choice
    # There are 9 and 56 if scores and turn totals of 1, which no game reaches, are counted.
    assert stopping.sum() == states


@pytest.mark.parametrize(
    ("game", "views", "histories", "value", "uniform"),
    [(KuhnPoker(), 12, 24, -1 / 18, 0.4583), (LiarsDice(), 24_576, 147_456, -0.027132, 0.7807)],
)
def test_known_values_with_hidden_information(game, views, histories, value, uniform):
    table = game_table(game)
    policy = solve(table).policy
    assert (len(table.views), (table.seat != CHANCE).sum()) == (views, histories)
    assert values.exploitability(table, table.uniform_policy) == pytest.approx(uniform, abs=1e-4)
    assert 0 <= values.exploitability(table, policy) < 1e-3
    assert first_seat_value(table, policy, policy) == pytest.approx(value, abs=1e-3)


@pytest.mark.parametrize("game", [KuhnPoker(), LiarsDice()])
def test_exploitability_equals_openspiels(game, rng):
    table = game_table(game)
    policy = normalise(rng.random(table.legal.shape) ** 3 * table.legal)
    theirs = {
        state.information_state_string(): [
            (action, policy[table.view_index[game.view(state)], action])
            for action in state.legal_actions()
        ]
        for state in TabularPolicy(game.spiel).states
    }
    assert values.exploitability(table, policy) == pytest.approx(
        pyspiel.exploitability(game.spiel, theirs)
    )


def test_no_pure_strategy_in_kuhn_is_less_exploitable_than_a_sixth():
    table = game_table(KuhnPoker())
    pure = (np.eye(2)[list(moves)] for moves in itertools.product([0, 1], repeat=12))
    assert min(values.exploitability(table, policy) for policy in pure) == pytest.approx(1 / 6)


def test_kuhn_action_values():
    table = game_table(KuhnPoker())
    facing_a_bet = [solve(table).action_values[table.view_index[card, 1]] for card in range(3)]
    # A Queen is indifferent, since the opponent bluffs a third as often as it bets a King.
    assert np.array(facing_a_bet) == pytest.approx(
        np.array([[-1, -2], [-1, -1], [-1, 2]]), abs=0.02
    )


def test_always_betting_wins_hands_and_loses_chips():
    table = game_table(KuhnPoker())
    result = values.head_to_head(table, np.tile([0.0, 1.0], (12, 1)), solve(table).policy)
    assert result["mean_return"] == pytest.approx(-0.111, abs=0.003)
    assert result["nra"] > 0.1


@pytest.mark.parametrize("game", [TicTacToe(), Pig(20), LiarsDice()])
def test_simulated_games_average_to_the_exact_value(game, rng):
    table = game_table(game)
    simulator, payoffs = Simulator(table, rng), []
    nodes = simulator.start(40_000)
    while nodes.size:
        nodes = simulator.step(nodes, draw(table.uniform_policy[table.view[nodes]], rng))
        payoffs += table.payoffs[nodes[nodes >= table.nodes] - table.nodes].tolist()
        nodes = nodes[nodes < table.nodes]
    exact = first_seat_value(table, table.uniform_policy, table.uniform_policy)
    assert np.mean(payoffs) == pytest.approx(exact, abs=0.015)
