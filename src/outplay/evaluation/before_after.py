"""The closing table of `outplay run`: NRA before and after training, and a test of the change."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich import box
from rich.table import Table

from outplay import display
from outplay.evaluation.memories import series_name
from outplay.solvers.intervals import (
    Sample,
    estimate_paired_difference,
    estimate_stratified_mean,
    excludes_zero,
)
from outplay.storage.files import read_lines
from outplay.storage.results import Estimate, Row
from outplay.tasks.games.game import Game

OPPONENTS = {"base": "the untrained model", "random": "a random player", "optimal": "optimal play"}
DECODINGS = {
    "legal": "choosing among legal moves",
    "free": "in free text, where an illegal move forfeits",
}


class Change(NamedTuple):
    task: str
    before: float
    after: Estimate
    difference: Estimate


def compute_changes(
    games: Sequence[Game],
    rows: Sequence[Row],
    decoding: str,
    directories: tuple[Path, Path] | None,
) -> list[Change]:
    """Return a change for each game, and for their mean if there are several.

    `rows` are the trained model's against one opponent. `directories` are its evaluation and the
    starting model's, on the same deals. None means that the starting model is the opponent: a
    policy that plays itself from both seats has an expected NRA of exactly 0.
    """
    by_key = {(row.task, row.metric): row for row in rows if row.decoding == decoding}
    scores = {
        " ".join(filter(None, (game.name, row.parameters))): _scale_row(row, game.payoff_range[1])
        for game in games
        for row in [by_key[game.name, "mean_return"]]
    }
    if len(games) > 1:
        scores["mean"] = _scale_row(by_key["mean", "nra"], 1)
    if directories is None:
        return [Change(task, 0.0, after, after) for task, after in scores.items()]
    differences, samples = [], []
    for game in games:
        trained, start = (_read_matches(path, game, decoding) for path in directories)
        # A rerun with fewer matches leaves the later ones in the transcript.
        episodes = range(by_key[game.name, "mean_return"].n or 0)
        after, clusters = np.array([trained[episode] for episode in episodes]).T
        before = np.array([start[episode][0] for episode in episodes])
        differences.append(estimate_paired_difference(after, before, clusters, -1, 1))
        samples.append(Sample(after - before, np.ones(len(after)), clusters, -2, 2))
    if len(games) > 1:
        differences.append(estimate_stratified_mean(samples))
    return [
        Change(task, after.value - difference.value, after, difference)
        for (task, after), difference in zip(scores.items(), differences, strict=True)
    ]


def show_changes(changes: Sequence[Change], opponent: str, decoding: str) -> None:
    is_measured = any(change.difference is not change.after for change in changes)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in ("game", "before", "after", *["change"] * is_measured, "beyond noise"):
        table.add_column(title, overflow="fold")
    for task, before, after, difference in changes:
        estimates = (after, difference) if is_measured else (after,)
        verdict = "yes, better" if difference.value > 0 else "yes, worse"
        table.add_row(
            task,
            f"{before: z.2f}",
            *(f"{value: z.2f} [{low:z.2f}, {high:z.2f}]" for value, low, high, _ in estimates),
            verdict if excludes_zero(difference) else "no",
        )
    has_kuhn = any(change.task == "kuhn_poker" for change in changes)
    console = display.console()
    console.print(
        f"\nNRA against {OPPONENTS[opponent]}, {DECODINGS[decoding]} "
        f"({changes[0].after.n} matches a game)"
    )
    console.print(table)
    console.print(
        "NRA is (wins - losses) / matches, from -1 to 1"
        + ("; in Kuhn poker, chips a hand / 2." if has_kuhn else ".")
    )
    console.print(
        "Before is the starting model, on the same deals."
        if is_measured
        else "Before is exactly 0: the untrained model against itself, from both seats."
    )
    console.print("Brackets are 95% intervals. A change is beyond noise if its interval omits 0.")


def _scale_row(row: Row, max_payoff: float) -> Estimate:
    assert row.low is not None and row.high is not None
    return Estimate(row.value / max_payoff, row.low / max_payoff, row.high / max_payoff, row.n)


def _read_matches(directory: Path, game: Game, decoding: str) -> dict[int, tuple[float, int]]:
    """Map each episode to the agent's payoff, scaled to [-1, 1], and the episode's cluster."""
    path = directory / "transcripts" / f"{series_name(game.label, decoding)}.jsonl"
    return {
        record["episode"]: (record["score"] / game.payoff_range[1], record["cluster"])
        for record in read_lines(path)
    }
