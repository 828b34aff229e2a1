import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from outplay.errors import OutplayError
from outplay.tasks.games import KuhnPoker, Nim, Pig
from outplay.training.ppo import losses
from outplay.training.ppo.collapse import CollapseWatch
from outplay.training.ppo.lessons import game_schedule

numbers = st.floats(-3, 3, width=32)
shares = st.floats(0, 1)
tokens = st.lists(st.tuples(numbers, numbers), min_size=1, max_size=8)


def advantages(rows, gamma, lam, mask=None):
    rewards, values = torch.tensor(rows).T[:, None]
    mask = torch.tensor([mask or [True] * len(rows)])
    return losses.generalised_advantages(rewards, values, mask, gamma, lam)[mask].tolist()


@given(tokens, shares, shares)
def test_gae_is_the_discounted_sum_of_td_errors(rows, gamma, lam):
    following = [value for _, value in rows[1:]] + [0]
    errors = [r + gamma * after - v for (r, v), after in zip(rows, following, strict=True)]
    expected = [
        sum((gamma * lam) ** k * e for k, e in enumerate(errors[t:])) for t in range(len(rows))
    ]
    assert advantages(rows, gamma, lam) == pytest.approx(expected, abs=1e-4)


@given(tokens, shares, shares, st.lists(st.integers(0, 12), max_size=5))
def test_masked_tokens_change_no_advantage(rows, gamma, lam, places):
    padded, mask = list(rows), [True] * len(rows)
    for place in places:
        padded.insert(place, (100.0, 100.0))
        mask.insert(place, False)
    assert advantages(padded, gamma, lam, mask) == advantages(rows, gamma, lam)


@pytest.mark.parametrize(
    ("ratio", "advantage", "gradient"),
    [(1.1, 1, -1.1), (1.5, 1, 0), (1.5, -1, 1.5), (0.5, -1, 0), (0.5, 1, -0.5)],
)
def test_clipping_stops_only_moves_that_went_far_enough(ratio, advantage, gradient):
    logprob = torch.tensor([math.log(ratio)], requires_grad=True)
    loss, statistics = losses.clipped_objective(
        logprob, torch.zeros(1), torch.tensor([float(advantage)]), torch.ones(1), 0.2
    )
    loss.backward()
    assert logprob.grad.item() == pytest.approx(gradient)
    assert statistics["clip_fraction"] == (ratio != 1.1)
    assert statistics["approx_kl"] == pytest.approx(ratio - 1 - math.log(ratio), abs=1e-6)


def test_in_expectation_the_objective_has_the_gradient_of_the_expected_reward():
    logits, rewards = (
        torch.tensor([0.3, -1.0, 2.0], requires_grad=True),
        torch.tensor([1.0, 0.0, -2.0]),
    )
    logprobs = logits.log_softmax(0)
    old = logprobs.detach()
    loss, _ = losses.clipped_objective(logprobs, old, rewards - old.exp() @ rewards, old.exp(), 0.2)
    expected = torch.autograd.grad(-logits.softmax(0) @ rewards, logits)
    torch.testing.assert_close(torch.autograd.grad(loss, logits), expected)


def test_explained_variance():
    actual = torch.tensor([0.0, 1.0, 2.0, 5.0])
    assert losses.explained_variance(actual + 3, actual) == pytest.approx(1)
    assert losses.explained_variance(actual / 2, actual) == pytest.approx(0.75)
    assert losses.explained_variance(actual, torch.ones(4)) == 0


@pytest.mark.parametrize(("kl", "factor"), [(60, 1.02), (6.6, 1.01), (6, 1), (0, 0.98)])
def test_the_kl_coefficient_follows_the_error(kl, factor):
    controller = losses.AdaptiveKl(0.1, target=6, horizon=1000)
    controller.update(kl, replies=100)
    assert controller.coefficient == pytest.approx(0.1 * factor)


def test_games_come_in_their_shares():
    games = [Nim(), KuhnPoker(), Pig(50), Pig(20)]
    schedule = game_schedule(games, {"nim": 3}, 20)
    assert [schedule.count(game) for game in games] == [12, 4, 2, 2]
    assert set(schedule[:10]) == set(games)


def test_a_lost_format_is_a_collapse_but_a_slow_start_is_not():
    watch = CollapseWatch(patience=3)
    for rate in (0.01, 0, 0, 0.02, 0.05, 0.9, 0.01, 0.8):
        watch.observe("nim", rate)
    assert watch.healthy
    for healthy in (True, False):
        watch.observe("nim", 0.05)
        watch.observe("pig", 1.0)
        assert watch.healthy == healthy
    with pytest.raises(OutplayError, match="collapsed"):
        watch.observe("nim", 0.0)
