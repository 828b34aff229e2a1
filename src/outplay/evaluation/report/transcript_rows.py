"""The result rows that a transcript produced, and the episodes that those rows count.

A rerun with fewer matches, games or problems rewrites results.json and keeps every transcript.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from outplay.evaluation.report.entries import ENTRANT
from outplay.evaluation.report.sources import Source
from outplay.storage.results import Row

# The `n` of each is the number of episodes played.
EPISODE_COUNT_METRICS = ("distinct_matches", "success_rate", "well_formed_rate", "median_reward")
DECODINGS = ("legal", "free")


class Attempt(NamedTuple):
    episode: int
    is_void: bool


def parse_match_name(name: str) -> tuple[str, str | None]:
    """Return the game label and the decoding in the name of a match transcript."""
    label, *parts = name.split("-")
    return label, next((part for part in parts if part in DECODINGS), None)


def find_rows(source: Source, name: str, record: dict[str, Any]) -> list[Row]:
    """Return the rows of the transcript `name`, of which `record` is any episode."""
    if source.stage != "eval":
        return [row for row in source.rows if record.get("agent") in (None, row.agent)]
    if "moves" in record:
        return [row for row in source.rows if _is_match_row(row, name, record)]
    if source.suite == "bandit":
        player = (record.get("agent"), record.get("decoding"))
        rows = [row for row in source.rows if (row.agent, row.decoding) == player]
        # The suite withholds the reward of a player whose arms were mostly random fallbacks.
        return rows if any(row.metric == "median_reward" for row in rows) else []
    return [row for row in source.rows if name.endswith(_get_problem_suffix(row))]


def select_counted_episodes(attempts: Iterable[Attempt], rows: Sequence[Row]) -> set[int]:
    """Return the episodes that a run plays first, up to the episode count in `rows`."""
    counts = [row.n for row in rows if row.metric in EPISODE_COUNT_METRICS and row.n is not None]
    is_original = any(row.protocol for row in rows)
    # Under the original protocol each seat plays until it has a quota of scored matches, or twice
    # as many attempts. An episode's priority is then the smallest quota that includes it.
    priorities: dict[int, int] = {}
    scored_counts: Counter[int] = Counter()
    for episode, is_void in sorted(attempts):
        attempt_index, seat = divmod(episode, 2)
        priorities[episode] = max(scored_counts[seat], attempt_index // 2) if is_original else 0
        scored_counts[seat] += not is_void
    return set(sorted(priorities, key=priorities.__getitem__)[: max(counts, default=None)])


def _is_match_row(row: Row, name: str, record: dict[str, Any]) -> bool:
    label, decoding = parse_match_name(name)
    values = (parameter.partition("=")[2] for parameter in (row.parameters or "").split())
    # The task of an OpenSpiel game string includes its parameters.
    is_game_string = "(" in row.task and record.get("game") == row.task
    is_same_game = is_game_string or label == "_".join((row.task, *values))
    if not is_same_game or decoding not in (None, row.decoding):
        return False
    if row.suite != "round_robin" or "players" not in record:
        return True
    return Counter(record["players"]) == Counter((row.agent, row.opponent))


def _get_problem_suffix(row: Row) -> str:
    roles = filter(ENTRANT.fullmatch, (row.variant or "").split(", "))
    words = (word for role in roles if role != "baseline" for word in role.split())
    return "-".join(("", row.agent, *words))
