"""Progress bars and tables in the terminal."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import groupby

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from outplay import ranks
from outplay.storage.results import BEFORE, Row

LOG_SECONDS = 30
FILE_WIDTH = 200
UNEVENTFUL = {("completion_rate", 1), ("forfeit_rate", 0), ("legal_rate", 1), ("calls_per_move", 1)}
EARLIER = re.compile(rf"(^|, )({BEFORE}|generation \d+)(,|$)")
DETAILS = ("reply_tokens_per_move", "reply_tokens_per_problem")


def console(stderr: bool = False) -> Console:
    """Markup is off, so paths and model text print as they are."""
    width = None if Console(stderr=stderr).is_terminal else FILE_WIDTH
    return Console(
        stderr=stderr,
        width=width,
        markup=False,
        highlight=False,
        emoji=False,
        quiet=ranks.is_follower(),
    )


def say(message: str) -> None:
    console(stderr=True).print(message, soft_wrap=True)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(count=1, note="")`. A log file gets a line now and then in place of a bar."""
    output = console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    bar = Progress(
        TextColumn(title, markup=False),
        *columns,
        TextColumn("{task.description}", markup=False),
        console=output,
        disable=output.is_jupyter,  # a live bar needs ipywidgets, so notebooks get log lines
        refresh_per_second=2,
        speed_estimate_period=120,
    )
    bar.add_task("", total=total, completed=done)
    task, logged = bar.tasks[0], time.monotonic()

    def advance(count: int = 1, note: str = "") -> None:
        nonlocal logged
        bar.update(task.id, advance=count, description=note)
        if not output.is_terminal and time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            left = timedelta(seconds=int(task.time_remaining or 0))
            say(f"{title} {task.completed:.0f}/{total}, {left} left  {note}")

    with bar:
        yield advance


def figure(row: Row | None) -> str:
    if row is None:
        return ""
    value = (
        f"{row.value:,.0f}"
        if row.value >= 100 or isinstance(row.value, int)
        else f"{row.value:.3f}"
    )
    digits = 0 if row.value >= 100 else 2
    return value if row.low is None else f"{value} [{row.low:.{digits}f}, {row.high:.{digits}f}]"


def show_results(rows: Sequence[Row]) -> None:
    """A table for each suite. results.json also has the rows that say nothing new."""
    wins = {replace(row, metric="mean_return") for row in rows if row.metric == "nra"}
    wins |= {replace(row, metric="score") for row in rows if row.metric == "mean_return"}
    notable = [row for row in rows if row not in wins and (row.metric, row.value) not in UNEVENTFUL]
    notable = [row for row in notable if row.metric not in DETAILS]
    # A round robin's pairings are many, and its ratings sum them up.
    notable = [row for row in notable if row.suite != "round_robin" or row.opponent is None]
    for _, suite in groupby(notable, lambda row: row.suite):
        _show_table(list(suite))


def _player(agent: str, model: str | None, players: set[tuple[str, str | None]]) -> str | None:
    """As little as tells a table's players apart."""
    if len(players) < 2:
        return None
    return f"{agent} {model}" if sum(name == agent for name, _ in players) > 1 else agent


def _show_table(rows: list[Row]) -> None:
    """One line a row. A row from before training stands beside its counterpart."""
    earlier, lines = {}, []
    # A model's earlier selves are told apart by their variant.
    latest = [row for row in rows if not EARLIER.search(row.variant or "")]
    players = {(row.agent, row.model) for row in latest}
    for row in rows:
        parts = (row.variant or "").split(", ")
        variant = ", ".join(part for part in parts if part not in (BEFORE, row.parameters))
        task = f"{row.task} {row.parameters or ''}".strip()
        metric = row.metric.replace("_", " ")  # so that a narrow terminal breaks it between words
        key = (
            task,
            f"{metric} ({variant})" if variant else metric,
            row.opponent,
            row.decoding,
            _player(row.agent, row.model, players),
            row.aids,
        )
        if BEFORE in parts:
            earlier[key] = row
        else:
            lines.append((key, row))
    columns: dict[str, list[str | None]] = {
        title: [key[index] for key, _ in lines]
        for index, title in (
            (0, "task"),
            (4, "agent"),
            (2, "opponent"),
            (1, "metric"),
            (3, "decoding"),
        )
    }
    columns["before"] = [figure(earlier.get(key)) for key, _ in lines]
    columns["after" if earlier else "value"] = [figure(row) for _, row in lines]
    columns["n"] = [None if row.n is None else str(row.n) for _, row in lines]
    notes = ["95% intervals"] if any(row.low is not None for row in rows) else []
    notes += [f"temperature {rows[0].temperature:g}"] if rows[0].temperature else []
    notes += dict.fromkeys(f"{row.protocol} protocol" for row in rows if row.protocol)
    columns["aids"] = [key[5] for key, _ in lines]
    caption = ", ".join(notes)
    table = Table(box=box.SIMPLE_HEAD, caption=caption, pad_edge=False, collapse_padding=True)
    filled = {title: cells for title, cells in columns.items() if any(cells)}
    for title in filled:
        table.add_column(title, overflow="fold")
    for cells in zip(*filled.values(), strict=True):
        table.add_row(*cells)
    console().print(table)
