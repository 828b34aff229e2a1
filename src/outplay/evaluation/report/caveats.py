"""What a reader must know beside a score: forfeits, truncated completions, failed negotiations."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from outplay.evaluation.report.entries import MEAN, Entry
from outplay.tasks.games.poker import is_poker

# Each metric's ideal value, and the caveat for any other value.
RATE_CAVEATS = {
    "truncation_rate": (0, "{} of completions truncated"),
    "refusal_rate": (0, "{} of episodes refused, not scored"),
    "unparsable_rate": (0, "{} of replies unparsable"),
    "agreement_rate": (1, "{} of matches reached agreement"),
}
KUHN_CAVEAT = "older score, with Kuhn poker in chips"


def list_caveats(entry: Entry, run_entries: Sequence[Entry]) -> Iterator[str]:
    """`run_entries` are all the entries of the run that `entry` is from."""
    match_count, forfeit_counts = 0, {"agent": 0.0, "opponent": 0.0}
    for series, is_agent in _find_series(entry, run_entries):
        completion, forfeit = series.figures["completion_rate"], series.figures["forfeit_rate"]
        rates = (forfeit.value, 1 - completion.value - forfeit.value)
        match_count += completion.n or 1
        for player, rate in zip(forfeit_counts, rates[:: 1 if is_agent else -1], strict=True):
            forfeit_counts[player] += rate * (completion.n or 1)
    for player, count in forfeit_counts.items():
        if (rate := round(count / max(match_count, 1), 9)) > 0:
            yield f"{player} forfeited {_format_percent(rate)}"
    for metric, (ideal, template) in RATE_CAVEATS.items():
        if (row := entry.figures.get(metric)) and row.value != ideal:
            yield template.format(_format_percent(row.value))
    if has_kuhn_in_score(entry, run_entries):
        yield KUHN_CAVEAT


def has_kuhn_in_score(entry: Entry, run_entries: Sequence[Entry]) -> bool:
    """Return whether `entry` is a mean whose `score` includes Kuhn poker, as release 0.1's does."""
    if entry.keys.task != MEAN or "score" not in entry.figures:
        return False
    advantages = {
        other.keys.task: other.figures["nra"].value
        for other in run_entries
        if other.keys.task != MEAN and "nra" in other.figures and _is_part(other, entry)
    }
    counted = [value for task, value in advantages.items() if not is_poker(task)]
    if "kuhn_poker" not in advantages or not counted:
        return False
    return not math.isclose(entry.figures["score"].value, fmean(counted), abs_tol=1e-9)


def _find_series(entry: Entry, run_entries: Sequence[Entry]) -> Iterator[tuple[Entry, bool]]:
    """Yield each series with forfeit rates that `entry` sums up, and whether it was the agent."""
    if _has_forfeit_rates(entry):
        yield entry, True
    elif entry.keys.task == MEAN or "rating" in entry.figures:
        for series in run_entries:
            if _has_forfeit_rates(series) and _is_part(series, entry):
                yield series, _get_player(series) == _get_player(entry)


def _is_part(series: Entry, summary: Entry) -> bool:
    """Return whether a mean over games, or a rating, includes `series`."""
    keys, own = series.keys, summary.keys
    is_task = keys.variant == own.variant if own.task == MEAN else series.task == summary.task
    if not is_task or (keys.suite, keys.decoding) != (own.suite, own.decoding):
        return False
    if own.opponent is None:
        return _get_player(summary) in (_get_player(series), (keys.opponent, keys.opponent_model))
    return _get_player(summary) == _get_player(series) and series.arena == summary.arena


def _get_player(entry: Entry) -> tuple[str, str | None]:
    return entry.stands_in_for or entry.keys.agent, entry.keys.model


def _has_forfeit_rates(entry: Entry) -> bool:
    return {"completion_rate", "forfeit_rate"} <= entry.figures.keys()


def _format_percent(rate: float) -> str:
    """Only the rates 0 and 1 print as 0% and 100%."""
    if 0 < rate < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < rate < 1 else f"{rate:.0%}"
