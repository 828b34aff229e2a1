"""A section for each opponent, a board for each task, and ranks for each set of conditions."""

from dataclasses import dataclass
from typing import NamedTuple

from outplay.evaluation.report.entries import (
    FALLBACK_SCORES,
    MEAN,
    SCORES,
    Arena,
    Entry,
    Label,
    common_conditions,
    grouped,
)
from outplay.storage.metrics import Direction, get_metric
from outplay.storage.results import Row
from outplay.tasks.games.poker import is_poker

LATER_SUITES = {"round_robin pairings": 1, "exact": 2, "teacher": 3, "ppo": 4}
BESIDE = (
    *("nra", "mean_return", "agreement_rate", "f1", "exact_match"),
    *("suff_fail_freq", "k_min_frac", "unparsable_rate", "truncation_rate"),
)
COSTS = ("tokens", "calls")
# The kinds of label that stay the same along an entrant's line of the overview.
SHARED = ("decoding", "plain")


class Standing(NamedTuple):
    rank: int | None  # None with no score, or with no one to compare with
    entry: Entry
    score: Row | None
    is_clear: bool = False  # first, with an interval that meets no other


@dataclass
class Board:
    arena: Arena
    task: str
    metric: str | None
    others: list[str]
    groups: dict[tuple[Label, ...], list[Standing]]

    @property
    def standings(self) -> list[Standing]:
        return [standing for group in self.groups.values() for standing in group]

    @property
    def common(self) -> list[Label]:
        return common_conditions([standing.entry for standing in self.standings])

    @property
    def lower_is_better(self) -> bool:
        return get_metric(self.metric or "").direction == Direction.LOWER

    @property
    def costs(self) -> dict[str, str]:
        """The metric of each kind of cost that some entry has."""
        rows = ((kind, s.entry.cost(kind)) for kind in COSTS for s in self.standings)
        return {kind: row.metric for kind, row in rows if row}

    @property
    def columns(self) -> list[str]:
        """The metrics after the score. Other scores come first, then the costs."""
        beside = [metric for metric in self.others if metric in BESIDE or "_gain " in metric]
        return list(dict.fromkeys((*beside, *self.costs.values(), *self.others)))

    @property
    def span(self) -> tuple[float, float]:
        """The axis that the board's intervals are drawn on."""
        reach = [end for s in self.standings if s.score for end in ends(s.score)]
        if self.metric == "rating":
            return min(reach) - 10, max(reach) + 10
        low = -1 if self.metric in ("score", "nra", "mean_return") else 0
        return min([low, *reach]), max([1, *reach])


class Line(NamedTuple):
    """One entrant across the tasks of a section."""

    entry: Entry
    cells: dict[str, Standing]

    @property
    def runs(self) -> dict[str, list[Standing]]:
        return grouped(self.cells.values(), lambda standing: standing.entry.source.name)

    @property
    def conditions(self) -> tuple[Label, ...]:
        """Its aids are all those that it had in any task."""
        aids = {
            aid for s in self.cells.values() for aid in (s.entry.keys.aids or "").split(", ") if aid
        }
        shared = tuple(label for label in self.entry.conditions if label.kind in SHARED)
        return (*shared, Label("aids", f"aids: {', '.join(sorted(aids))}")) if aids else shared


@dataclass
class Section:
    arena: Arena
    boards: list[Board]

    def overview(self) -> dict[tuple[Label, ...], list[Line]]:
        """Every task in one table, without the splits. It is empty for a single task."""
        if len(self.boards) == 1:
            return {}
        cells = [s for board in self.boards for s in board.standings if not s.entry.split]
        lines: list[Line] = []
        for standings in grouped(cells, lambda standing: _entrant(standing.entry)).values():
            lines += _joined(standings)
        return grouped(lines, lambda line: line.conditions)


def _entrant(entry: Entry) -> tuple[object, ...]:
    shared = (label for label in entry.conditions if label.kind in SHARED)
    agent = entry.stands_in_for or entry.keys.agent
    return agent, entry.role, entry.keys.model, entry.settings, *shared


def _joined(standings: list[Standing]) -> list[Line]:
    """An entrant's runs share a line unless they share a task, so a sweep of games is one line."""
    lines: list[Line] = []
    for run in grouped(standings, lambda standing: standing.entry.source).values():
        cells = {standing.entry.task: standing for standing in run}
        if line := next((line for line in lines if line.cells.keys().isdisjoint(cells)), None):
            line.cells.update(cells)
        else:
            lines.append(Line(run[0].entry, cells))
    return lines


def rank(entries: list[Entry]) -> list[Section]:
    sections = []
    final = (entry for entry in entries if entry.trial is None)
    for arena, members in grouped(final, lambda entry: entry.arena).items():
        tasks = grouped(members, lambda entry: entry.task)
        boards = [_board(arena, task, own) for task, own in tasks.items()]
        sections.append(Section(arena, sorted(boards, key=lambda board: board.task != MEAN)))
    suites = grouped(sections, lambda section: section.arena.suite)
    order = sorted(suites, key=lambda suite: LATER_SUITES.get(suite, 0))
    return [section for suite in order for section in suites[suite]]


def _board(arena: Arena, task: str, entries: list[Entry]) -> Board:
    metrics = list(dict.fromkeys(metric for entry in entries for metric in entry.figures))
    in_chips = is_poker(entries[0].keys.task) and "nra" in metrics
    by_chips = ("mean_return",) if in_chips else ()
    present = [name for name in (*by_chips, *SCORES) if name in metrics]
    # Two kinds of agent may share only a later score, as F1 on questions.
    shared = [name for name in present if all(name in e.figures or e.split for e in entries)]
    fallbacks = [name for name in FALLBACK_SCORES if name in metrics]
    metric = next(iter(shared + present + fallbacks), None)
    costs = tuple(f"{kind}_per_" for kind in COSTS)
    others = [name for name in metrics if name != metric and not name.startswith(costs)]
    if "mean_return" in others and (metric == "score" or all(map(_return_is_nra, entries))):
        others.remove("mean_return")
    groups = grouped(entries, lambda entry: entry.conditions)
    order = sorted(groups, key=lambda labels: (bool(groups[labels][0].split), not labels))
    return Board(arena, task, metric, others, {key: _ranked(groups[key], metric) for key in order})


def _return_is_nra(entry: Entry) -> bool:
    nra, payoff = entry.figures.get("nra"), entry.figures.get("mean_return")
    return payoff is None or (nra is not None and nra.value == payoff.value)


def _ranked(entries: list[Entry], metric: str | None) -> list[Standing]:
    direction = get_metric(metric or "").direction
    scores = {entry: entry.figures[metric] for entry in entries if metric in entry.figures}
    order = sorted(scores, key=lambda entry: -direction * scores[entry].value)
    # Figures that print alike share a rank.
    values = [round(scores[entry].value, 3) for entry in order]
    standings = [
        Standing(values.index(value) + 1 if len(order) > 1 else None, entry, scores[entry])
        for entry, value in zip(order, values, strict=True)
    ]
    if len(order) > 1 and values[0] != values[1]:
        clear = all(_apart(scores[order[0]], scores[other]) for other in order[1:])
        standings[0] = standings[0]._replace(is_clear=clear)
    return standings + [Standing(None, entry, None) for entry in entries if entry not in scores]


def ends(row: Row) -> tuple[float, float]:
    if row.low is None or row.high is None:
        return row.value, row.value
    return row.low, row.high


def _apart(one: Row, other: Row) -> bool:
    return ends(one)[0] > ends(other)[1] or ends(other)[0] > ends(one)[1]
