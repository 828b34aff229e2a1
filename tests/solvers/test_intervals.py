import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, ttest_1samp

from outplay.solvers.intervals import bounded_mean, estimate_paired_difference, excludes_zero

from .interval_coverage import (
    build_paired_populations,
    build_population,
    estimate_difference,
    estimate_mean_nra,
    estimate_nra,
    simulate_coverage,
)


@pytest.mark.parametrize(("successes", "count"), [(30, 100), (20, 20), (1, 20), (3, 5000)])
def test_bounded_mean_equals_wilson_interval_for_binary_scores(successes, count):
    estimate = bounded_mean(np.arange(count) < successes, range(count), 0, 1)
    expected = binomtest(successes, count).proportion_ci(method="wilson")
    assert estimate == pytest.approx((successes / count, *expected, count), abs=1e-6)


def test_copies_within_a_cluster_add_no_certainty():
    scores = [1, 0, 1, 1, 0, 1]
    once, tenfold = (
        bounded_mean(np.repeat(scores, n), np.repeat(range(6), n), 0, 1) for n in (1, 10)
    )
    assert tenfold[:3] == pytest.approx(once[:3])


@pytest.mark.parametrize("rate", [0.5, 0.9, 0.99])
def test_coverage_with_clusters_of_unequal_size(rate, rng):
    covered = 0
    for _ in range(1000):
        clusters = np.repeat(range(45), rng.choice([1, 4, 8], 45))
        estimate = bounded_mean((rng.random(45) < rate)[clusters], clusters, 0, 1)
        covered += estimate.low <= rate <= estimate.high
    assert covered >= 930


@given(st.lists(st.sampled_from([-1, 0, 1]), min_size=1, max_size=50))
def test_an_interval_has_width_and_holds_its_value(scores):
    value, low, high, _ = bounded_mean(scores, np.arange(len(scores)) // 2, -1, 1)
    assert -1 <= low <= value <= high <= 1
    assert low < high


@pytest.mark.parametrize("match_count", [20, 200])
@pytest.mark.parametrize(
    ("estimator", "populations"),
    [
        (estimate_nra, [build_population((70, 30))]),
        (estimate_nra, [build_population((40, 10), (20, 30))]),
        (estimate_mean_nra, [build_population((50, 50)), build_population((80, 5))]),
        (estimate_difference, build_paired_populations(20, 40, 20)),
    ],
    ids=["wins", "draws", "mean", "paired"],
)
def test_interval_coverage_is_from_93_to_98_percent(estimator, populations, match_count):
    assert 0.93 <= simulate_coverage(estimator, populations, match_count, 600).rate <= 0.98


def test_paired_difference_of_identical_runs_is_tight(rng):
    chips = rng.choice([-2, -1, 1, 2], 200)
    estimate = estimate_paired_difference(chips, chips, np.arange(200) // 2, -2, 2)
    assert -0.03 < estimate.low < estimate.value == 0 < estimate.high < 0.03
    assert not excludes_zero(estimate)


def test_paired_difference_separates_all_wins_from_all_losses():
    estimate = estimate_paired_difference([1] * 20, [-1] * 20, range(20), -1, 1)
    assert excludes_zero(estimate) and estimate.low < estimate.value == estimate.high == 2


def test_bounded_mean_width_follows_the_spread_not_the_bounds(rng):
    scores = rng.normal(size=20)
    estimate = bounded_mean(scores, range(20), -100, 100)
    low, high = ttest_1samp(scores, 0).confidence_interval()
    assert estimate.high - estimate.low == pytest.approx(high - low, rel=0.2)
