"""From the records of problems to figures with intervals."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from outplay.episodes.cost import Cost, cost_figures, episode_cost
from outplay.episodes.transcripts import Record
from outplay.solvers.intervals import bounded_mean, estimate_paired_difference
from outplay.storage.results import Estimate

Figure = tuple[str, str | None, Estimate]  # metric, variant, estimate
SPLIT_NAMES = ("train", "dev", "val", "valid", "validation", "test")


class Scored(NamedTuple):
    success: bool
    cost: Cost
    by_trial: list[bool]
    split: str | None
    measures: dict[str, float]  # other metrics from 0 to 1; a problem may lack some
    otherwise: dict[str, bool]  # its success had the answer been chosen in another way


def summarise(record: Record) -> Scored:
    return Scored(
        record["success"],
        episode_cost(record["calls"]),
        [trial["success"] for trial in record.get("trials", ())],
        record.get("split"),
        record.get("measures", {}),
        record.get("otherwise", {}),
    )


def figures(scored: Sequence[Scored], trials: int) -> Iterator[Figure]:
    yield "success_rate", None, _mean([each.success for each in scored])
    for metric in dict.fromkeys(name for each in scored for name in each.measures):
        yield metric, None, _mean([s.measures[metric] for s in scored if metric in s.measures])
    for way in scored[0].otherwise:
        yield "success_rate", way, _mean([each.otherwise[way] for each in scored])
    for trial in range(1, trials + 1) if trials > 1 else ():
        # The answer that would have stood, had this been the last trial allowed.
        yield "success_rate", f"trial {trial}", _mean([s.by_trial[:trial][-1] for s in scored])
    splits = sorted({s.split for s in scored if s.split}, key=_by_number)
    for split in splits if len(splits) > 1 else ():
        yield "success_rate", split, _mean([s.success for s in scored if s.split == split])
    for metric, estimate in cost_figures([each.cost for each in scored], "problem"):
        yield metric, None, estimate


def gain(own: Sequence[Scored], other: Sequence[Scored]) -> Estimate:
    """Paired by problem."""
    scores, reference_scores = ([each.success for each in side] for side in (own, other))
    return estimate_paired_difference(scores, reference_scores, range(len(own)), 0, 1)


def format_task_name(suite: str, data_name: str) -> str:
    """Return the `task` of result rows. A bare split name, as of test.jsonl, gets `suite` first.

    `suite=qa` is not a data set's name, and shares its task names with `agent=search`.
    """
    return f"{suite}_{data_name}" if data_name in SPLIT_NAMES and suite != "qa" else data_name


def _by_number(split: str) -> tuple[int, str]:
    """So that 10-step comes after 8-step."""
    return (len(split) if split[0].isdigit() else 0), split


def _mean(scores: Sequence[float]) -> Estimate:
    return bounded_mean(scores, range(len(scores)), 0, 1)
