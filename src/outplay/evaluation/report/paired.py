"""Two runs that played the same episodes, compared episode by episode."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from outplay.evaluation.report.entries import get_base_agent, grouped
from outplay.evaluation.report.episodes import Transcript
from outplay.evaluation.report.sources import Source
from outplay.solvers.intervals import estimate_paired_difference, excludes_zero
from outplay.storage.results import Estimate


class Comparison(NamedTuple):
    transcript: Transcript
    reference: Transcript
    mean: float  # both means are over the shared episodes
    reference_mean: float
    difference: Estimate
    clusters: int

    @property
    def task(self) -> str:
        """The episodes' name, with the variant of whichever side has a model."""
        variant = self.transcript.variant or self.reference.variant
        return "-".join(filter(None, (self.transcript.task, variant)))

    @property
    def verdict(self) -> str:
        if not excludes_zero(self.difference):
            return "not separated"
        return "better" if self.difference.value > 0 else "worse"


def compare(transcripts: Sequence[Transcript]) -> list[Comparison]:
    """Pair each transcript with the first one of an earlier run that shares episodes with it.

    Two models are paired only under one decoding. An agent with no model is paired under each.
    """
    comparisons = []
    earlier: dict[Hashable, list[Transcript]] = {}
    for transcript in transcripts:
        if transcript.rows and all("baseline" in (row.variant or "") for row in transcript.rows):
            continue  # its own run has compared it
        alike = earlier.setdefault(_setting(transcript), [])
        paired_variants: set[str | None] = set()
        for reference in alike:
            variants = {transcript.variant, reference.variant} - {None}
            if (
                reference.source is not transcript.source
                and reference.source.has_same_opponent_model(transcript.source)
                and len(variants) < 2
                and reference.variant not in paired_variants
                and (shared := _shared(transcript, reference))
            ):
                comparisons.append(_difference(transcript, reference, shared))
                paired_variants.add(reference.variant)
        alike.append(transcript)
    return comparisons


def find_unpaired_sources(
    transcripts: Sequence[Transcript], comparisons: Sequence[Comparison]
) -> list[Source]:
    """Return the runs in no comparison, although another run has scores in the same suite."""
    paired = {side.source for c in comparisons for side in (c.transcript, c.reference)}
    scored = dict.fromkeys(transcript.source for transcript in transcripts if transcript.scores)
    suites = grouped(scored, lambda source: source.suite).values()
    return [source for group in suites if group[1:] for source in group if source not in paired]


def _setting(transcript: Transcript) -> Hashable:
    """All that decides the episodes, apart from the agent."""
    settings, opponent = transcript.source.settings, transcript.source.opponent
    keys = ["suite", "seed"]
    keys += sorted(key for key in settings if key.startswith(f"{opponent}."))
    keys += ["temperature"] if settings.get("rival") else []
    return (
        transcript.task,
        transcript.measure,
        opponent,
        get_base_agent(settings.get("agent")) if opponent == "base" else None,
        settings.get("protocol") == "original",
        repr([settings.get(key) for key in keys]),
    )


def _shared(one: Transcript, other: Transcript) -> list[int]:
    return [
        episode
        for episode, score in one.scores.items()
        if episode in other.scores and other.scores[episode].problem == score.problem
    ]


def _difference(one: Transcript, reference: Transcript, episodes: list[int]) -> Comparison:
    assert one.bounds and reference.bounds
    sides = [[side.scores[episode] for episode in episodes] for side in (one, reference)]
    values = np.array([[score.value for score in side] for side in sides])
    clusters = _joined(*([score.cluster for score in side] for side in sides))
    bounds = (*one.bounds, *reference.bounds)
    difference = estimate_paired_difference(
        values[0], values[1], clusters, min(bounds), max(bounds)
    )
    mean, reference_mean = values.mean(1).tolist()
    return Comparison(one, reference, mean, reference_mean, difference, len(set(clusters)))


def _joined(first: list[str], second: list[str]) -> list[int]:
    """Episodes that either run links, by a deal or by a memory, form one cluster."""
    left, right = (np.unique(side, return_inverse=True)[1] for side in (first, second))
    size = len(first)
    links = coo_array((np.ones(size), (left, size + right)), shape=(2 * size, 2 * size))
    clusters: list[int] = connected_components(links, directed=False)[1][left].tolist()
    return clusters
