"""The rows of results.json."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from outplay.storage.files import write_json

BEFORE = "before"  # the variant of the model that training began from
TRAINED_ON = "trained on these states"  # an aid
OPTIONAL = (
    *("opponent_model", "decoding", "variant", "parameters", "temperature"),
    *("protocol", "aids"),
)


class Estimate(NamedTuple):
    """`low` and `high` are a 95% interval, or None for an exact figure."""

    value: float
    low: float | None = None
    high: float | None = None
    n: int | None = None


@dataclass(frozen=True, kw_only=True)
class Row:
    suite: str
    task: str
    agent: str
    model: str | None = None
    opponent: str | None = None
    opponent_model: str | None = None
    metric: str
    value: float
    low: float | None = None
    high: float | None = None
    n: int | None = None
    decoding: str | None = None
    variant: str | None = None  # None marks the headline figure
    parameters: str | None = None
    temperature: float | None = None
    protocol: str | None = None  # "original" marks a paper's own rules
    aids: str | None = None  # what a player had beyond its view, or had to do without


class Outcome(NamedTuple):
    """What every stage returns."""

    run_dir: Path
    rows: list[Row]


def write_results(run_dir: Path, rows: Iterable[Row]) -> None:
    records = [
        {
            key: value
            for key, value in asdict(row).items()
            if value is not None or key not in OPTIONAL
        }
        for row in rows
    ]
    write_json(run_dir / "results.json", records)
