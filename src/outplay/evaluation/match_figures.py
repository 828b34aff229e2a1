"""The statistics of a series of matches, and of several games together."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from outplay.episodes.cost import compute_refusal_metrics, cost_figures, list_engine_aids
from outplay.evaluation.series import Played, Series
from outplay.solvers.fallback import is_mostly_fallback
from outplay.solvers.intervals import Sample, estimate_stratified_mean
from outplay.solvers.table import Ints
from outplay.storage.results import Estimate
from outplay.tasks.games.game import Game
from outplay.tasks.games.negotiation import AGREE, Negotiation
from outplay.tasks.games.poker import is_poker

Figures = Iterator[tuple[str, Estimate]]

FORFEIT_METRICS = ("completion_rate", "forfeit_rate", "opponent_forfeit_rate")
MOSTLY_FORFEITED = "opponent: forfeited most matches"  # an aid


class Scores:
    """The matches that count: all, or under the original protocol those with no forfeit."""

    def __init__(self, game: Game, played: Played, original: bool = False) -> None:
        self.game, self.played = game, played
        results = played.results
        self._counted = np.array([not (original and any(result.forfeits)) for result in results])
        self._seats = np.array([result.seat for result in results])
        self.is_paired = len(set(played.clusters)) < len(results)
        self.clusters = np.array(played.clusters)[self._counted]
        self.payoffs, theirs = np.array([result.payoffs for result in results])[self._counted].T
        # NRA is the sum of the leads over the sum of the stakes.
        # Stakes count from the minimum payoff if it is negative, which keeps NRA within [-1, 1].
        offset = 2 * min(game.payoff_range[0], 0)
        self.leads, self.stakes = self.payoffs - theirs, self.payoffs + theirs - offset
        if game.zero_sum:
            self.leads, self.stakes = np.sign(self.leads), np.ones(len(theirs))
        elif not original:
            # A match that pays nothing is a draw, with the mean weight of the matches that pay.
            has_payoff = self.stakes > 0
            self.stakes[~has_payoff] = self.stakes[has_payoff].mean() if has_payoff.any() else 1

    def figures(self) -> Figures:
        results, clusters = self.played.results, self.played.clusters
        if len(self.payoffs):
            yield "nra", estimate_stratified_mean([self.build_nra_sample()])
            yield "mean_return", estimate_stratified_mean([self.build_return_sample()])
        if self.game.name == Negotiation.name:
            yield "agreement_rate", self._estimate([r.last_action == AGREE for r in results])
        yield "distinct_matches", Estimate(len({r.course for r in results}), n=len(results))
        for metric, sample in self.build_forfeit_samples().items():
            if metric != "opponent_forfeit_rate" or any(r.costs[1].calls for r in results):
                yield metric, estimate_stratified_mean([sample])
        if any(result.costs[0].calls for result in results):
            asked = [result.costs[0].units for result in results]
            legal = [max(r.costs[0].units - r.forfeits[0], 0) for r in results]
            yield "legal_rate", self._estimate(legal, asked)
        if any(judged := [result.judged for result in results]):
            most = float(np.ptp(self.game.payoff_range))
            yield "regret", self._estimate([r.regret for r in results], judged, most)
            yield "blunder_rate", self._estimate([r.blunders for r in results], judged)
        yield from cost_figures([result.costs[0] for result in results], "move", clusters)
        yield from compute_refusal_metrics(len(results), self.played.refused_count)

    def build_nra_sample(self, by_payoff: bool = False) -> Sample:
        """With `by_payoff`, a poker hand counts its payoff over the game's maximum payoff."""
        leads = self.leads
        if by_payoff and is_poker(self.game.name):
            leads = self.payoffs / self.game.payoff_range[1]
        return self._build_sample(leads, self.stakes, -1, 1, self._counted)

    def build_return_sample(self) -> Sample:
        low, high = self.game.payoff_range
        low, high = min(low, self.payoffs.min()), max(high, self.payoffs.max())
        return self._build_sample(self.payoffs, None, low, high, self._counted)

    def build_forfeit_samples(self) -> dict[str, Sample]:
        own, opponent = np.array([result.forfeits for result in self.played.results]).T
        outcomes = zip(FORFEIT_METRICS, (~(own | opponent), own, opponent), strict=True)
        return {metric: self._build_sample(flags, None, 0, 1) for metric, flags in outcomes}

    def _estimate(
        self, amounts: ArrayLike, units: list[int] | None = None, high: float = 1
    ) -> Estimate:
        """Return the mean of `amounts` per match, or per unit if each match has `units`."""
        estimate = estimate_stratified_mean([self._build_sample(amounts, units, 0, high)])
        return estimate if units is None else estimate._replace(n=sum(units))

    def _build_sample(
        self,
        amounts: ArrayLike,
        weights: ArrayLike | None,
        low: float,
        high: float,
        selection: Any = slice(None),
    ) -> Sample:
        """Unpaired matches are stratified by seat, so that a seat's advantage adds no variance."""
        weights = np.ones(np.shape(amounts)) if weights is None else weights
        clusters = np.array(self.played.clusters)[selection]
        strata = None if self.is_paired else self._seats[selection]
        return Sample(amounts, weights, clusters, low, high, strata)


def mean_figures(scores: Sequence[Scores]) -> Figures:
    """Games have equal weights, and independent deals."""
    if all(len(game.payoffs) for game in scores):
        yield "nra", estimate_stratified_mean([s.build_nra_sample(by_payoff=True) for s in scores])
        headline = [s.build_nra_sample() for s in scores if not is_poker(s.game.name)]
        if headline:
            yield "score", estimate_stratified_mean(headline)
        if all(game.game.zero_sum for game in scores):
            yield "mean_return", estimate_stratified_mean([s.build_return_sample() for s in scores])
    results = [result for game in scores for result in game.played.results]
    if any(any(result.forfeits) for result in results):
        samples = [game.build_forfeit_samples() for game in scores]
        for metric in FORFEIT_METRICS:
            yield metric, estimate_stratified_mean([game[metric] for game in samples])
    clusters = merge_clusters([game.played.clusters for game in scores])
    yield from cost_figures([result.costs[0] for result in results], "move", clusters)
    yield from compute_refusal_metrics(len(results), sum(s.played.refused_count for s in scores))


def merge_clusters(clusters_by_game: Sequence[Sequence[int]]) -> Ints:
    """Return concatenated labels, such that each cluster holds an equal share of every game.

    Differences between games then add no variance to a pooled rate.
    """
    indices = [np.unique(clusters, return_inverse=True)[1] for clusters in clusters_by_game]
    count = min(index.max() + 1 for index in indices)
    return np.concatenate([index * count // (index.max() + 1) for index in indices])


def label_forfeits(aids: Sequence[str | None], scores: Sequence[Scores]) -> str | None:
    """Join `aids`, adding `MOSTLY_FORFEITED` if the opponent's forfeits decided most matches."""
    forfeits = [r.forfeits[1] for game in scores for r in game.played.results]
    # Under the original protocol such matches are void, and decide nothing.
    is_scored = sum(len(game.payoffs) for game in scores) == len(forfeits)
    label = MOSTLY_FORFEITED if is_scored and is_mostly_fallback(fmean(forfeits)) else None
    return ", ".join(filter(None, dict.fromkeys([*aids, label]))) or None


def series_keys(series: Series, played: Played) -> dict[str, Any]:
    """How rows name the two players, and all that either had beyond its view."""
    aids = []
    for side, (role, entrant) in enumerate(zip(("", "opponent: "), series.entrants, strict=True)):
        access = entrant.player(series.decoding, ()).access
        if access == "state" and series.game.hides_information:
            aids.append(f"{role}sees hidden information")
        elif access != "view" and entrant.served:
            aids.append(f"{role}true simulator")
        costs = [result.costs[side] for result in played.results]
        aids += [role + aid for aid in list_engine_aids(costs)]
    agent, opponent = series.entrants
    return {
        "agent": agent.name,
        "model": agent.model,
        "opponent": opponent.name,
        "opponent_model": opponent.model,
        "aids": ", ".join(aids) or None,
    }
