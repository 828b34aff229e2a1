"""An entry is one entrant's figures on one task, under one set of conditions."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import NamedTuple

from outplay.evaluation.config import LANGUAGE_AGENTS
from outplay.evaluation.report.sources import Source
from outplay.storage.metrics import METRICS
from outplay.storage.results import BEFORE, Row

# A task is ranked by the first of these that it has.
SCORES = tuple(name for name, metric in METRICS.items() if metric.role == "score")
FALLBACK_SCORES = tuple(name for name, metric in METRICS.items() if metric.role == "fallback")
# These parts of a variant name another entrant. Any other part names another condition.
ENTRANT = re.compile(rf"{BEFORE}|baseline|same budget|(generation|round) \d+")
TRIAL = re.compile(r"trial (\d+)")
GAIN = "over "  # the variant of a paired difference from a baseline
MEAN = "mean"


class Arena(NamedTuple):
    """What a section of the leaderboard shares."""

    suite: str
    opponent: str | None
    protocol: str | None

    @property
    def title(self) -> str:
        return f"{self.suite} against {self.opponent}" if self.opponent else self.suite

    @property
    def full_title(self) -> str:
        return f"{self.title}, protocol: {self.protocol}" if self.protocol else self.title


class Label(NamedTuple):
    kind: str
    text: str


@dataclass(eq=False)
class Entry:
    source: Source
    keys: Row  # all but the metric and its figures
    arena: Arena
    role: str  # such as "before" or "baseline"
    trial: int | None
    split: str  # the rest of the variant
    figures: dict[str, Row] = field(default_factory=dict)
    conditions: tuple[Label, ...] = ()
    settings: tuple[str, ...] = ()  # those that tell it from a namesake
    stands_in_for: str | None = None
    caveats: tuple[str, ...] = ()  # shown beside its score

    @property
    def task(self) -> str:
        return f"{self.keys.task} {self.keys.parameters or ''}".strip()

    @property
    def agent(self) -> str:
        return f"{self.keys.agent} ({self.role})" if self.role else self.keys.agent

    @property
    def name(self) -> str:
        return " · ".join(filter(None, (self.agent, short_model(self.keys.model), *self.settings)))

    @property
    def first(self) -> Row:
        return next(iter(self.figures.values()))

    def cost(self, kind: str) -> Row | None:
        """`kind` is tokens or calls."""
        costs = (row for name, row in self.figures.items() if name.startswith(f"{kind}_per_"))
        return next(costs, None)


def grouped[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def common_conditions(entries: list[Entry]) -> list[Label]:
    """A heading states these once."""
    return [c for c in entries[0].conditions if all(c in entry.conditions for entry in entries)]


def short_model(model: str | None) -> str:
    """A hub id without its owner, and a checkpoint as RUN@STEP."""
    path = PurePath(model or "")
    if len(path.parts) > 2 and path.parent.name == "checkpoints" and path.name.startswith("step_"):
        return f"{path.parts[-3]}@{path.name.removeprefix('step_').lstrip('0') or 0}"
    return path.name


def get_base_agent(agent: str | None) -> str | None:
    """Return the agent type of `opponent=base`, which is `prompt` against a non-language agent."""
    return agent if agent in LANGUAGE_AGENTS else "prompt"


def opponent_name(name: str | None, model: str | None, agent: str | None) -> str | None:
    """`base` plays in the agent's style, so it is another opponent for each agent."""
    style = get_base_agent(agent) if name == "base" else None
    details = ", ".join(filter(None, (short_model(model), style)))
    return f"{name} ({details})" if name and details else name


def entries_of(source: Source) -> Iterator[Entry]:
    for keys, rows in grouped(source.rows, _keys).items():
        entry = _entry(source, keys)
        for row in rows:
            is_gain = row.variant != keys.variant
            entry.figures[f"{row.metric} {row.variant}" if is_gain else row.metric] = row
        if keys.task == MEAN and "mean_return" in entry.figures:
            # Over zero-sum games the two are one figure, and release 0.1 wrote only this one.
            entry.figures.setdefault("score", entry.figures["mean_return"])
        yield entry


def _keys(row: Row) -> Row:
    variant = None if (row.variant or "").startswith(GAIN) else row.variant
    return replace(row, metric="", value=0, low=None, high=None, n=None, variant=variant)


def _entry(source: Source, keys: Row) -> Entry:
    role, split, trial = [], [], None
    for part in (keys.variant or "").split(", "):
        if numbered := TRIAL.fullmatch(part):
            trial = int(numbered[1])
        elif ENTRANT.fullmatch(part):
            role.append(part)
        elif part != keys.parameters:
            split.append(part)
    opponent = opponent_name(keys.opponent, keys.opponent_model, keys.agent)
    arena = Arena(keys.suite, opponent, keys.protocol)
    return Entry(source, keys, arena, ", ".join(role), trial, ", ".join(split))
