"""Names and numbers as the page, its charts and its Markdown tables write them."""

from collections.abc import Sequence

from outplay.evaluation.report.conditions import NAMED
from outplay.evaluation.report.entries import MEAN, Label, opponent_name, short_model
from outplay.evaluation.report.sources import Source, differences
from outplay.solvers.intervals import excludes_zero
from outplay.storage.metrics import METRICS, Direction, Metric, get_metric
from outplay.storage.results import Estimate, Row

ARROWS = {Direction.HIGHER: "↑", Direction.LOWER: "↓", Direction.NEUTRAL: ""}


def metric_name(metric: str, task: str = "") -> str:
    """`metric` may be followed by a gain's variant, as in "f1_gain over before"."""
    if (metric, task) == ("mean_return", "kuhn_poker"):
        return "chips a hand"
    name, separator, variant = metric.partition(" ")
    return get_metric(name).label + separator + variant


def get_declaration(metric: str) -> Metric:
    return get_metric(metric.partition(" ")[0])


def get_arrow(metric: str) -> str:
    return ARROWS[get_declaration(metric).direction]


def is_significant(row: Row | Estimate) -> bool:
    """Return whether `row` is a result for a difference, and 0 is outside its interval."""
    if not isinstance(row, Row):
        return False
    in_chips = row.metric == "mean_return" and row.task in ("kuhn_poker", MEAN)
    is_difference = in_chips or get_metric(row.metric).is_difference
    return is_difference and excludes_zero(Estimate(row.value, row.low, row.high))


def list_definitions(sources: Sequence[Source]) -> list[str]:
    """Return the declared metrics that `sources` have rows of, in the catalog's order."""
    names = {row.metric for source in sources for row in source.rows}
    return [name for name in METRICS if name in names]


def number(value: float, decimals: int = 3) -> str:
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:z.{1 if abs(value) >= 10 else decimals}f}"


def interval(figure: Row | Estimate, decimals: int = 3) -> str:
    if figure.low is None or figure.high is None:
        return ""
    return f"[{number(float(figure.low), decimals)}, {number(float(figure.high), decimals)}]"


def with_interval(figure: Row | Estimate | None) -> str:
    return f"{number(figure.value)} {interval(figure)}".strip() if figure else ""


def describe(source: Source, agent: str | None = None) -> str:
    """Who played whom. It needs no results, so an unfinished run has it too."""
    settings = source.settings
    if source.suite == "round_robin":
        return ""
    model = settings.get("evaluated") or settings.get("start")
    if agent:  # a baseline may have no model, and each generation has its own
        model = next((row.model for row in source.rows if row.agent == agent), model)
        model = None if source.stage == "rest" else model
    elif source.opponent and len({row.agent for row in source.rows}) == 1:
        agent = source.rows[0].agent  # a player given from Python is not in the settings
    who = " · ".join(filter(None, (agent or settings.get("agent"), short_model(model))))
    if source.opponent is None:
        return who
    opponent = opponent_name(source.opponent, settings.get("rival"), settings.get("agent"))
    return f"{who} against {opponent}"


def list_differing_settings(source: Source, other: Source) -> list[str]:
    """Return the settings that tell `source` from `other`, if `describe` does not."""
    if describe(source) != describe(other):
        return []
    return [text for text in differences([source, other])[source] if not text.startswith(NAMED)]


def caveats(rows: Sequence[Row]) -> list[Label]:
    """The labels of these results, for wherever their episodes are shown."""
    labels = [Label("aids", f"protocol: {row.protocol}") for row in rows if row.protocol]
    labels += [Label("aids", f"aids: {row.aids}") for row in rows if row.aids]
    decodings = {row.decoding for row in rows if row.decoding}
    if len(decodings) == 1:  # where a run has both, its transcripts are named for them
        labels.insert(0, Label("decoding", f"{decodings.pop()} decoding"))
    return list(dict.fromkeys(labels))
