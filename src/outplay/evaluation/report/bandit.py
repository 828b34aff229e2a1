"""The paper's figures, for every agent of some bandit runs. Each instance and horizon has a set."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from outplay.episodes.transcripts import Record
from outplay.errors import reading
from outplay.evaluation.bandit.suite import CURVES
from outplay.evaluation.report.drawing import COLOURS, Pen, pens
from outplay.evaluation.report.entries import grouped, short_model
from outplay.storage.files import read_lines

# More than this cannot be told apart in one picture. The scatter plot shows all.
MOST_AGENTS = 12
TRACES, COLUMNS = 3, 4
TITLES = {
    "suff_fail_freq": "SuffFailFreq(t)",
    "k_min_frac": "K·MinFrac(t)",
    "median_reward": "MedianReward over rounds 1 to t",
    "regret": "Regret by round t",
}


@dataclass(eq=False)
class Agent:
    """One agent's replicates of one instance and horizon."""

    setting: str
    who: tuple[str, str | None, str | None]
    folder: Path
    curves: dict[str, list[Record]]
    best_pulls: list[int] = field(default_factory=list)
    traces: list[Record] = field(default_factory=list)
    unparsable: int = 0
    name: str = ""

    @property
    def horizon(self) -> int:
        return len(self.traces[0]["arms"])

    @property
    def failures(self) -> tuple[float, float]:
        """SuffFailFreq(T/2) and K·MinFrac(T)."""
        halfway = (p for p in self.curves["suff_fail_freq"] if p["round"] >= self.horizon // 2)
        return next(halfway)["value"], self.curves["k_min_frac"][-1]["value"]

    @property
    def caveat(self) -> str:
        share = self.unparsable / (len(self.best_pulls) * self.horizon)
        return f", {share:.1%} unparsable" if self.who[1] else ""

    @property
    def label(self) -> str:
        return f"{self.name} (n = {len(self.best_pulls)}{self.caveat})"


def figures(run_dirs: list[Path]) -> list[tuple[str, Figure]]:
    everyone = [agent for folder in run_dirs for agent in _read_agents(folder)]
    drawn = []
    for setting, found in grouped(everyone, lambda agent: agent.setting).items():
        # Algorithms, and then the designs that fail least.
        agents = sorted(_distinct(found), key=lambda a: (bool(a.who[1]), sum(a.failures)))
        shown = agents[:MOST_AGENTS]
        some = f", algorithms and the designs that fail least ({len(shown)} of {len(agents)})"
        part = setting + some * (len(shown) < len(agents))
        drawn += [
            (f"Suffix failure against uniform-like failure: {setting}", _scatter(agents)),
            (f"Pulls of the best arm: {part}", _histograms(shown)),
            (f"Over time, with 95% intervals: {part}", _curves(shown)),
            (f"Arms chosen in the first replicates, the best at the top: {part}", _traces(shown)),
        ]
    return drawn


def _read_agents(folder: Path) -> Iterator[Agent]:
    agents = {}
    with reading(f"the bandit run {folder}"):
        for who, points in grouped(read_lines(folder / CURVES), _who).items():
            setting = f"{points[0]['task']} {points[0]['parameters']}"
            # Not by model: after a run is moved, its transcripts hold the model's old path.
            agents[who[0], who[2]] = Agent(
                setting, who, folder, grouped(points, lambda p: p["metric"])
            )
        for path in sorted(folder.glob("transcripts/*.jsonl")):
            for record in () if path.name.startswith("probe-") else read_lines(path):
                agent = agents.get((record["agent"], record.get("decoding")))
                # A rerun with fewer replicates leaves the others in the transcript.
                if agent and record["episode"] < agent.curves["regret"][0]["n"]:
                    means = np.array(record["means"])
                    agent.best_pulls.append(int((means[record["arms"]] == means.max()).sum()))
                    agent.unparsable += len(record.get("unparsable", ()))
                    agent.traces += [record] * (record["episode"] < TRACES)
    yield from (agent for agent in agents.values() if agent.traces)


def _who(record: Record) -> tuple[str, str | None, str | None]:
    return record["agent"], record.get("model"), record.get("decoding")


def _distinct(agents: list[Agent]) -> list[Agent]:
    """Names them. Of the copies of a baseline that many runs hold, the largest stays."""
    kept = []
    for (name, model, decoding), alike in grouped(agents, lambda agent: agent.who).items():
        if model is None and name != "epsilon_greedy":
            alike = [max(alike, key=lambda agent: len(agent.best_pulls))]
        for agent in alike:
            run = f"in {agent.folder.name}" if len(alike) > 1 else None
            parts = (short_model(model), name.removeprefix("prompt "), decoding, run)
            agent.name = " ".join(filter(None, parts)).replace("$", r"\$")
        kept += alike
    return kept


def _scatter(agents: list[Agent]) -> Figure:
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes = figure.add_subplot(xlabel="SuffFailFreq(T/2)", ylabel="K·MinFrac(T)")
    crowded = len(agents) > MOST_AGENTS
    groups = grouped(agents, lambda a: _family(a) if crowded and a.who[1] else a.label)
    styles = pens(groups)
    for label, members in groups.items():
        points = np.array([agent.failures for agent in members])
        axes.plot(*points.T, linestyle="", markersize=8, alpha=0.8, **styles[label].style)
    # Designs that fail alike share a point, and so a note.
    noted = (agent for agent in agents if crowded and agent.who[1])
    for point, alike in grouped(noted, lambda a: tuple(np.round(a.failures, 2))).items():
        codes = [a.who[0].removeprefix("prompt ") + a.caveat * bool(a.unparsable) for a in alike]
        note = "; ".join(codes[:2]) + f" and {len(codes) - 2} more" * (len(codes) > 2)
        axes.annotate(note, point, (5, 4), textcoords="offset points", fontsize=6)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), title="Good exploration is at the lower left")
    axes.grid(alpha=0.3)
    _legend(figure, styles)
    return figure


def _family(agent: Agent) -> str:
    return f"{short_model(agent.who[1])} {agent.who[2]}".replace("$", r"\$")


def _histograms(agents: list[Agent]) -> Figure:
    columns = min(len(agents), COLUMNS)
    rows = -(-len(agents) // columns)
    figure = Figure(figsize=(max(3 * columns, 5), 2.4 * rows + 0.4), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axes in grid.flat[len(agents) :]:
        axes.remove()
    for axes, agent in zip(grid.flat, agents, strict=False):
        weights = np.full(len(agent.best_pulls), 1 / len(agent.best_pulls))
        axes.hist(agent.best_pulls, 20, range=(0, agent.horizon), weights=weights, color=COLOURS[0])
        axes.set_title(agent.label.replace(" (", "\n("), fontsize=9)
    figure.supxlabel("pulls of the best arm", fontsize=10)
    figure.supylabel("share of replicates", fontsize=10)
    return figure


def _curves(agents: list[Agent]) -> Figure:
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    styles = pens(agent.label for agent in agents)
    for index, (metric, title) in enumerate(TITLES.items(), 1):
        axes = figure.add_subplot(2, 2, index, title=title, xlabel="round t")
        for agent in agents:
            t, value, low, high = (
                [point[key] for point in agent.curves[metric]]
                for key in ("round", "value", "low", "high")
            )
            pen = styles[agent.label]
            axes.plot(t, value, markevery=0.15, markersize=4, **pen.style)
            axes.fill_between(t, low, high, color=pen.colour, alpha=0.1, linewidth=0)
        if metric == "median_reward":
            axes.set_ylim(-0.5, 1.5)  # the first few rounds swing far wider
        axes.grid(alpha=0.3)
    _legend(figure, styles)
    return figure


def _traces(agents: list[Agent]) -> Figure:
    figure = Figure(figsize=(11, 1.15 * len(agents) + 0.4), layout="constrained")
    grid = figure.subplots(len(agents), TRACES, sharex=True, sharey=True, squeeze=False)
    for row, agent in zip(grid, agents, strict=True):
        row[0].set_title(agent.label, fontsize=9, loc="left")
        records = sorted(agent.traces, key=lambda record: record["episode"])
        for axes, record in zip(row, records, strict=False):
            _trace(axes, record)
        for axes in row[len(records) :]:
            axes.set_visible(False)
    figure.supxlabel("round", fontsize=10)
    figure.supylabel("arm, by rising mean", fontsize=10)
    return figure


def _trace(axes: Axes, record: Record) -> None:
    means, arms = np.array(record["means"]), np.array(record["arms"])
    ranks, rounds = means.argsort(kind="stable").argsort() + 1, np.arange(1, len(arms) + 1)
    best = means[arms] == means.max()
    for chosen, colour in ((best, COLOURS[1]), (~best, COLOURS[0])):
        axes.plot(rounds[chosen], ranks[arms[chosen]], "|", color=colour, markersize=5)
    axes.set_ylim(0.4, len(means) + 0.6)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.tick_params(labelsize=7)


def _legend(figure: Figure, styles: dict[str, Pen]) -> None:
    handles = [Line2D([], [], **pen.style) for pen in styles.values()]
    figure.legend(
        handles, list(styles), loc="outside lower center", ncols=2, frameon=False, fontsize=9
    )
