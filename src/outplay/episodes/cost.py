"""What an agent's answers cost, in calls and tokens."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from outplay.episodes.transcripts import Record
from outplay.llm.completions import LENGTH
from outplay.solvers.intervals import bounded_mean, bounded_ratio, rate
from outplay.storage.results import Estimate

SAMPLED_ODDS = "odds estimated from samples"
DEFAULT_TEMPERATURE = "server's default temperature"


class Cost(NamedTuple):
    """Of one episode. Several samples of one prompt count as a call each, and the prompt once."""

    units: int  # moves, or 1 for a problem
    calls: int
    tokens: int
    reply_tokens: int
    odds_from_samples: bool
    # Completions with a recorded finish reason. Transcripts of earlier releases have none.
    completion_count: int = 0
    truncated_count: int = 0
    temperature_ignored: bool = False


def episode_cost(calls: Iterable[Record], units: int = 1) -> Cost:
    calls = list(calls)
    written = sum(call["reply_tokens"] for call in calls)
    reasons = [reason for call in calls for reason in call.get("finish_reasons", ()) if reason]
    return Cost(
        units,
        sum(len(call["replies"]) or 1 for call in calls),
        written + sum(call["prompt_tokens"] for call in calls),
        written,
        any(call.get("odds_from_samples") for call in calls),
        len(reasons),
        reasons.count(LENGTH),
        any(call.get("temperature_ignored") for call in calls),
    )


def sum_costs(costs: Sequence[Cost]) -> Cost:
    """Add the counts of `costs`. A flag is set if it is set in any of them."""
    columns = zip(*costs, strict=True)
    totals: list[Any] = [any(each) if isinstance(each[0], bool) else sum(each) for each in columns]
    return Cost(*totals)


def list_engine_aids(costs: Sequence[Cost]) -> list[str]:
    """Return the `aids` labels for what a server could not provide."""
    aids = {
        SAMPLED_ODDS: any(cost.odds_from_samples for cost in costs),
        DEFAULT_TEMPERATURE: any(cost.temperature_ignored for cost in costs),
    }
    return [aid for aid, applies in aids.items() if applies]


def compute_truncation_metrics(
    costs: Sequence[Cost], clusters: ArrayLike | None = None
) -> Iterator[tuple[str, Estimate]]:
    """Yield `truncation_rate`, over the completions that have a finish reason, if any do."""
    if any(counts := [cost.completion_count for cost in costs]):
        truncated = [cost.truncated_count for cost in costs]
        each = range(len(costs)) if clusters is None else clusters
        yield (
            "truncation_rate",
            bounded_ratio(truncated, counts, each, 0, 1)._replace(n=sum(counts)),
        )


def compute_refusal_metrics(
    scored_count: int, refused_count: int
) -> Iterator[tuple[str, Estimate]]:
    """Yield `refusal_rate`, the fraction of episodes left unscored, if there are any."""
    if refused_count:
        refused = [0] * scored_count + [1] * refused_count
        yield "refusal_rate", bounded_mean(refused, range(len(refused)), 0, 1)


def cost_figures(
    costs: Sequence[Cost], unit: str, clusters: ArrayLike | None = None
) -> Iterator[tuple[str, Estimate]]:
    """`unit` is "move" or "problem". There are no figures for an agent that made no call."""
    if any(cost.calls for cost in costs):
        units = [cost.units for cost in costs]
        for name in ("calls", "tokens", "reply_tokens"):
            amounts = [getattr(cost, name) for cost in costs]
            each = range(len(costs)) if clusters is None else clusters
            yield f"{name}_per_{unit}", rate(amounts, units, each)
        yield from compute_truncation_metrics(costs, clusters)
