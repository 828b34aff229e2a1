"""95% intervals. Clusters are independent, and the scores within one need not be.

Bounded scores get a score interval: the means of all the distributions that Pearson's chi-square
test does not reject. It is Wilson's interval for scores of 0 and 1. See docs/evaluation.md.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from outplay.storage.results import Estimate

Z = 1.959964
SEARCH_GRID = np.linspace(0, 1, 17)

Vector = NDArray[np.float64]


class Sample(NamedTuple):
    """Estimates sum(`amounts`) / sum(`weights`), which lies between `low` and `high`."""

    amounts: ArrayLike
    weights: ArrayLike
    clusters: ArrayLike
    low: float
    high: float
    # Groups whose sizes the design fixes, such as seats. A cluster lies within one stratum.
    strata: ArrayLike | None = None


def bounded_mean(scores: ArrayLike, clusters: ArrayLike, low: float, high: float) -> Estimate:
    return bounded_ratio(scores, np.ones(np.shape(scores)), clusters, low, high)


def bounded_ratio(
    amounts: ArrayLike, weights: ArrayLike, clusters: ArrayLike, low: float, high: float
) -> Estimate:
    return estimate_stratified_mean([Sample(amounts, weights, clusters, low, high)])


def estimate_paired_difference(
    scores: ArrayLike, reference_scores: ArrayLike, clusters: ArrayLike, low: float, high: float
) -> Estimate:
    """Return the mean of `scores` - `reference_scores`, which are aligned by episode.

    `low` and `high` bound one score, not the difference.
    """
    both = np.array([scores, reference_scores], np.float64)
    differences = both[0] - both[1]
    totals, sizes = _by_cluster(clusters, differences, np.ones(len(differences)))
    limit = max(high - low, np.abs(differences).max(initial=0))
    low, high = -limit, limit
    if len(sizes) > 1 and _compute_mean_gap(totals / sizes) == 0:
        # Equal differences have no scale, so an unobserved cluster changes one score by one gap.
        gap = (_compute_mean_gap(both) or limit) / sizes.mean()
        low, high = np.clip(differences.mean() + np.array([-gap, gap]), low, high).tolist()
    return bounded_mean(differences, clusters, low, high)


def excludes_zero(estimate: Estimate) -> bool:
    """Return whether the interval lies on one side of 0. An estimate with none gives False."""
    if estimate.low is None or estimate.high is None:
        return False
    return estimate.low > 0 or estimate.high < 0


def estimate_stratified_mean(samples: Sequence[Sample]) -> Estimate:
    """Return the unweighted mean of the ratios of independent `samples`, such as one per game."""
    low, high = np.mean([(sample.low, sample.high) for sample in samples], axis=0).tolist()
    count = sum(np.size(sample.amounts) for sample in samples)
    if not all(np.any(sample.weights) for sample in samples):
        return Estimate((low + high) / 2, low, high, count)
    ratios = [
        min(max(float(np.asarray(s.amounts).sum() / np.asarray(s.weights).sum()), s.low), s.high)
        for s in samples
    ]
    strata = [
        stratum
        for sample, ratio in zip(samples, ratios, strict=True)
        for stratum in _compute_residuals(sample, ratio)
    ]
    cluster_count = sum(len(residuals) for residuals, _, _ in strata)
    # Centering costs each stratum a degree of freedom, and the score interval allows for one.
    pooled = np.concatenate(
        [
            residuals * np.sqrt((1 - 1 / cluster_count) / (1 - 1 / max(len(residuals), 2)))
            for residuals, _, _ in strata
        ]
    )
    scale, value = cluster_count / len(samples), float(np.mean(ratios))
    lower = value - scale * _compute_margin(-pooled, -min(minimum for _, minimum, _ in strata))
    upper = value + scale * _compute_margin(pooled, max(maximum for _, _, maximum in strata))
    return Estimate(value, max(lower, low), min(upper, high), count)


def rate(amounts: ArrayLike, units: ArrayLike, clusters: ArrayLike) -> Estimate:
    """Amounts of 0 or more for each unit, with Student's interval; one cluster gives none."""
    from scipy.special import stdtrit  # slow to import, and most suites' baselines never need it

    totals, sizes = _by_cluster(clusters, amounts, units)
    count, ratio = len(sizes), float(totals.sum() / max(sizes.sum(), 1))
    if count < 2:
        return Estimate(ratio, n=int(sizes.sum()))
    error = (
        np.linalg.norm(totals - ratio * sizes) / max(sizes.sum(), 1) * (count / (count - 1)) ** 0.5
    )
    margin = float(stdtrit(count - 1, 0.975) * error)
    return Estimate(ratio, max(ratio - margin, 0.0), ratio + margin, int(sizes.sum()))


def _by_cluster(clusters: ArrayLike, *columns: ArrayLike) -> list[NDArray[np.float64]]:
    cluster = np.unique(np.asarray(clusters), return_inverse=True)[1]
    return [np.bincount(cluster, np.asarray(c, np.float64)).astype(np.float64) for c in columns]


def _compute_residuals(sample: Sample, ratio: float) -> Iterator[tuple[Vector, float, float]]:
    """Yield each stratum's centered cluster contributions to `ratio`, and their support's ends."""
    labels = np.zeros(np.shape(sample.amounts)) if sample.strata is None else sample.strata
    columns = (sample.amounts, sample.weights, labels, np.ones(np.shape(labels)))
    totals, sizes, label_sums, counts = _by_cluster(sample.clusters, *columns)
    totals, sizes, strata = (column[sizes > 0] for column in (totals, sizes, label_sums / counts))
    count = len(sizes)
    # Jackknife residuals: a heavy cluster pulls `ratio` toward itself and hides its deviation.
    remaining = sizes.sum() - sizes if count > 1 else sizes
    residuals = (totals - ratio * sizes) / remaining * (1 - 1 / count)
    for stratum in np.unique(strata):
        observed = residuals[strata == stratum]
        minimum, maximum = (sample.low - ratio) / count, (sample.high - ratio) / count
        if gap := _compute_extension(observed * count) / count:
            minimum = max(minimum, observed.min() - gap)
            maximum = min(maximum, observed.max() + gap)
        center = observed.mean()
        yield observed - center, float(minimum - center), float(maximum - center)


def _compute_extension(values: Vector) -> float:
    """Return how far past the extremes of `values` an unobserved outcome may lie.

    It is one mean gap for outcomes on a lattice, such as wins or chips, and otherwise two.
    """
    gaps = np.diff(np.unique(values.round(9)))
    if not len(gaps):
        return 0.0
    multiples = gaps / gaps.min()
    is_lattice = (
        multiples.max() < len(values) and np.abs(multiples - multiples.round()).max() < 1e-4
    )
    return float(gaps.mean()) * (1 if is_lattice else 2)


def _compute_mean_gap(values: Vector) -> float:
    """Return the mean distance between adjacent distinct `values`, or 0 if all are equal."""
    distinct = np.unique(values.round(9))
    return float(distinct[-1] - distinct[0]) / max(len(distinct) - 1, 1)


def _compute_margin(residuals: Vector, maximum: float) -> float:
    """Return the largest mean that the chi-square test accepts, on a support up to `maximum`.

    By duality it is the minimum over v >= `maximum` of v - mean(sqrt(v - x))^2 / (1 + Z^2 / n),
    which is convex in v.
    """
    values, counts = np.unique(residuals, return_counts=True)
    count, start = len(residuals), max(maximum, values[-1])
    # The optimum is near std * sqrt(n) / (2 Z), unless the constraint binds.
    lower, upper = 0.0, float(np.sqrt(residuals.std() * np.sqrt(count)))
    for _ in range(3):
        roots = lower + (upper - lower) * SEARCH_GRID
        duals = start + roots**2
        means = np.sqrt(duals[:, None] - values) @ counts / count
        margins = duals - means**2 / (1 + Z**2 / count)
        best = int(margins.argmin())
        if best == 0 and lower == 0 and start > values[-1]:
            break
        lower, upper = roots[max(best - 1, 0)], roots[min(best + 1, len(roots) - 1)]
    return max(float(margins[best]), 0.0)
