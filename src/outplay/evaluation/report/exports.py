"""The report's tables as Markdown and CSV files. Text in them stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from outplay.evaluation.report import wording
from outplay.evaluation.report.entries import Entry, Label, common_conditions
from outplay.evaluation.report.episodes import Transcript
from outplay.evaluation.report.leaderboard import Board, Section, Standing
from outplay.evaluation.report.outputs import CSV_TABLES, MARKDOWN, get_export_path
from outplay.evaluation.report.paired import Comparison
from outplay.evaluation.report.trials import Trials

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# An underscore inside a word is no markup.
MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
NO_MODEL = Label("plain", "no language model")
ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render_exports(
    page: Path, sections: list[Section], trials: list[Trials], comparisons: list[Comparison]
) -> dict[Path, bytes]:
    """Return the content of each file beside `page`. A table with no records has no file."""
    boards = [board for section in sections for board in section.boards]
    tables = {
        "leaderboard": [record for board in boards for record in _board_records(board)],
        "overview": [record for s in sections for record in _build_overview_records(s)],
        "trials": [r for t in trials for entry in t.entries for r in _entry_records(entry)],
        "comparison": [_comparison_record(comparison) for comparison in comparisons],
    }
    texts = {MARKDOWN: "\n\n".join(_markdown(sections, trials, comparisons)) + "\n"}
    texts |= {f"{name}.csv": _render_csv(tables[name]) for name in CSV_TABLES if tables[name]}
    return {
        get_export_path(page, suffix): text.encode(
            "utf-8" if suffix == MARKDOWN else "utf-8-sig", errors="replace"
        )
        for suffix, text in texts.items()
    }


def _render_csv(records: list[dict[str, Any]]) -> str:
    buffer = io.StringIO(newline="")
    columns = list(dict.fromkeys(key for record in records for key in record))
    writer = csv.DictWriter(buffer, columns, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow({column: _inert(column) for column in columns})
    writer.writerows({key: _inert(cell) for key, cell in r.items()} for r in records)
    return buffer.getvalue()


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def _entry_records(entry: Entry) -> Iterator[dict[str, Any]]:
    for row in dict.fromkeys(entry.figures.values()):
        yield {"run": entry.source.name, **asdict(row), "settings": " ".join(entry.settings)}


def _board_records(board: Board) -> Iterator[dict[str, Any]]:
    """A line for each figure. `group` is the same on lines that may be ranked together."""
    for conditions, standings in board.groups.items():
        group = "; ".join([_heading(board), *(label.text for label in conditions)])
        for rank, entry, score, _ in standings:
            for record in _entry_records(entry):
                ranked = score is not None and record["metric"] == score.metric
                yield record | {
                    "group": group,
                    "rank": rank if ranked else None,
                    "caveats": "; ".join(entry.caveats),
                }


def _build_overview_records(section: Section) -> Iterator[dict[str, Any]]:
    """Yield a record for each entrant, with a score and its interval for each task."""
    for conditions, lines in section.overview().items():
        for line in lines:
            record: dict[str, Any] = {
                "run": "; ".join(line.runs),
                "section": section.arena.full_title,
                "entrant": line.entry.name,
                "conditions": "; ".join(label.text for label in conditions),
                "caveats": "; ".join(
                    f"{task}: {caveat}"
                    for task, cell in line.cells.items()
                    for caveat in cell.entry.caveats
                ),
            }
            for task, cell in line.cells.items():
                if score := cell.score:
                    column = f"{task} {score.metric}"
                    record[column] = score.value
                    record |= {f"{column} low": score.low, f"{column} high": score.high}
            yield record


def _comparison_record(comparison: Comparison) -> dict[str, Any]:
    run, reference = comparison.transcript.source, comparison.reference.source
    return {
        "run": run.name,
        "reference": reference.name,
        "episodes": comparison.task,
        "score": comparison.transcript.measure,
        "mean": comparison.mean,
        "reference_mean": comparison.reference_mean,
        "difference": comparison.difference.value,
        "low": comparison.difference.low,
        "high": comparison.difference.high,
        "n": comparison.difference.n,
        "clusters": comparison.clusters,
        "labels": _labels(comparison.transcript),
        "reference_labels": _labels(comparison.reference),
    }


def _labels(transcript: Transcript) -> str:
    return "; ".join(label.text for label in wording.caveats(transcript.rows))


def _heading(table: Board | Trials) -> str:
    return f"{table.task}: {table.arena.full_title}"


def _markdown(
    sections: list[Section], trials: list[Trials], comparisons: list[Comparison]
) -> Iterator[str]:
    yield "# Outplay report"
    yield "Brackets hold 95% intervals. Only the lines of one table are ranked together."
    for section in sections:
        yield from _render_overview(section)
        for board in section.boards:
            yield f"## {_escaped(_heading(board))}"
            yield from _board_tables(board)
    for table in trials:
        yield f"## By trial, {_escaped(_heading(table))}, {_escaped(table.metric)}"
        yield from _with(common_conditions(table.entries))
        yield _table(
            ["entrant", *(f"trial {number}" for number in table.numbers), "n"],
            (
                [
                    _escaped(name),
                    *(wording.with_interval(line.get(n)) for n in table.numbers),
                    str(next(iter(line.values())).n or ""),
                ]
                for name, line in table.lines.items()
            ),
        )
    if comparisons:
        yield "## Paired comparison"
        yield _table(
            ["run", "reference", "episodes", "score", "mean", "reference mean", "difference", "n"],
            map(_comparison_line, comparisons),
        )


def _render_overview(section: Section) -> Iterator[str]:
    overview = section.overview()
    if overview:
        yield f"## All tasks: {_escaped(section.arena.full_title)}"
    header = [
        _escaped(f"{board.task}: {wording.metric_name(board.metric or 'no score', board.task)}")
        for board in section.boards
    ]
    for conditions, lines in overview.items():
        yield from _with(conditions or [NO_MODEL] * (len(overview) > 1))
        yield _table(
            ["entrant", *header],
            (
                [
                    _escaped(line.entry.name),
                    *(_format_score(line.cells.get(board.task)) for board in section.boards),
                ]
                for line in lines
            ),
        )


def _format_score(standing: Standing | None) -> str:
    if standing is None:
        return ""
    caveats = "; ".join(standing.entry.caveats)
    score = wording.with_interval(standing.score) or "no score"
    return f"{score} ({_escaped(caveats)})" if caveats else score


def _board_tables(board: Board) -> Iterator[str]:
    metrics = list(filter(None, (board.metric, *board.columns)))
    names = [_escaped(wording.metric_name(metric, board.task)) for metric in metrics]
    for conditions, standings in board.groups.items():
        yield from _with(conditions or [NO_MODEL] * (len(board.groups) > 1))
        yield _table(
            ["rank", "entrant", *names, "n", "run"],
            (
                [
                    str(standing.rank or ""),
                    _escaped(standing.entry.name),
                    *([_format_score(standing)] if board.metric else []),
                    *(wording.with_interval(standing.entry.figures.get(m)) for m in board.columns),
                    str((standing.score or standing.entry.first).n or ""),
                    _escaped(standing.entry.source.name),
                ]
                for standing in standings
            ),
        )


def _with(conditions: Sequence[Label]) -> Iterator[str]:
    if conditions:
        yield "Conditions: " + _escaped("; ".join(label.text for label in conditions))


def _comparison_line(comparison: Comparison) -> list[str]:
    sides = (comparison.transcript, comparison.reference)
    return [
        *(_escaped("; ".join(filter(None, (side.source.name, _labels(side))))) for side in sides),
        _escaped(comparison.task),
        comparison.transcript.measure,
        wording.number(comparison.mean),
        wording.number(comparison.reference_mean),
        wording.with_interval(comparison.difference),
        str(comparison.difference.n),
    ]


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rows = (header, ["---"] * len(header), *lines)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escaped(text: str) -> str:
    line = " ".join(_inert(text).split())
    return MARKUP.sub(r"\\\g<0>", line).translate(ENTITIES)
