"""`suite=bandit`: does an agent explore? After Krishnamurthy et al. (2024)."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from outplay import display
from outplay.agents.bandit_algorithms import algorithms
from outplay.episodes.cost import compute_refusal_metrics, compute_truncation_metrics, cost_figures
from outplay.errors import require, require_choice
from outplay.evaluation.bandit.players import AlgorithmPlayer, ModelPlayer, Played
from outplay.evaluation.bandit.probe import SOURCES, probe_figures, probe_histories
from outplay.evaluation.bandit.statistics import Statistics, mean_of
from outplay.evaluation.config import DECODINGS, EvalConfig
from outplay.evaluation.models import resolve_agents
from outplay.llm.serving import Engines
from outplay.solvers.fallback import is_mostly_fallback
from outplay.solvers.intervals import estimate_paired_difference
from outplay.storage import files
from outplay.storage.results import Estimate, Row
from outplay.storage.run import Run
from outplay.tasks.bandits.design import find_designs
from outplay.tasks.bandits.instance import Draws, History, draw_replicates
from outplay.tasks.bandits.prompt import MAX_NAMED_ARMS

CURVES = "curves.jsonl"
BASELINE = "baseline"
BASELINES = ("ucb", "thompson", "greedy")
MODEL_REPLICATES, ALGORITHM_REPLICATES = 20, 1000
MAX_MODEL_HORIZON = 10_000
# Past these a run needs more than a few gigabytes.
MAX_ROUNDS, MAX_DRAWS = 20_000_000, 500_000_000
# A few random arms end a suffix failure, so these metrics tolerate almost none.
EXPLORATION_METRICS = ("suff_fail_freq", "k_min_frac")
MAX_EXPLORATION_FALLBACK_RATE = 0.02

Player = AlgorithmPlayer | ModelPlayer


class BanditSuite:
    changeable = ("replicates", "design", "decoding", "baselines", "probe", "probe_histories")

    def __init__(self, config: EvalConfig) -> None:
        config = resolve_agents(config)
        config.validate_bandit(config.suite)
        known = algorithms(config.epsilon)
        require_choice("agent", config.agent, ("prompt", *known))
        require(config.temperature == 1, "the last letter of design= sets a bandit's temperature")
        self.config, is_model = config, config.agent == "prompt"
        self.task, self.instance = config.bandit_instance()
        usual = MODEL_REPLICATES if is_model else ALGORITHM_REPLICATES
        self.replicates = usual if config.replicates is None else config.replicates
        self._require_size()

        self.identity: dict[str, Any] = {"evaluated": None}
        self.baselines: list[Player] = []
        self.players: list[Player]
        if is_model:
            self.players = [*self._model_players()]
            names = BASELINES if config.baselines else ()
            self.baselines = [AlgorithmPlayer(name, known[name], config.seed) for name in names]
        else:
            named = config.checkpoint or config.model.name or config.model.server
            require(not named, f"agent={config.agent} uses no model; leave out agent= to use one")
            self.players = [AlgorithmPlayer(config.agent, known[config.agent], config.seed)]

        self.name = f"{self.task}-{config.horizon}"
        means = ",".join(f"{mean:g}" for mean in self.instance.means)
        self.parameters = f"T={config.horizon}" + f" means={means}" * (self.task == "custom")

    def _require_size(self) -> None:
        config, arms = self.config, len(self.instance.means)
        probed = (config.probe or 0) * config.probe_histories
        rounds = max(self.replicates * config.horizon, probed)
        require(
            rounds <= MAX_ROUNDS and rounds * arms <= MAX_DRAWS,
            f"{rounds:,} rounds of {arms} arms are too many: replicates x horizon stops at "
            f"{MAX_ROUNDS:,}, and that x arms at {MAX_DRAWS:,}",
        )

    def _model_players(self) -> Iterator[ModelPlayer]:
        config, arms = self.config, len(self.instance.means)
        require(arms <= MAX_NAMED_ARMS, f"a prompt names at most {MAX_NAMED_ARMS} arms, not {arms}")
        require(
            config.horizon <= MAX_MODEL_HORIZON, f"a model's horizon stops at {MAX_MODEL_HORIZON:,}"
        )
        served = Engines(config.model, config.checkpoint).agent()
        self.identity["evaluated"] = served.identity
        size = History(arms, config.horizon)
        for design in find_designs(config.design):
            for decoding in DECODINGS if config.decoding == "both" else (config.decoding,):
                yield ModelPlayer(
                    served, design, decoding, size, config.seed, config.max_new_tokens
                )

    def play_share(self, run: Run) -> None:
        for player in self.players:
            if isinstance(player, ModelPlayer):
                if self.replicates:
                    player.play(run, self.name, self._draws(), self.parameters)
                for source, histories in self._probes().items():
                    player.answer(run, self._probe_name(source), histories)

    def rows(self, run: Run) -> Iterator[Row]:
        run.rewind(CURVES, lambda _: False)
        if self.replicates:
            yield from self._replicate_rows(run)
        for source, histories in self._probes().items():
            for player in (*self.players, *self.baselines):
                played = player.answer(run, self._probe_name(source), histories)
                answered = [h for index, h in enumerate(histories) if index not in played.refused]
                figures = [*probe_figures(answered, played.plays.arms[:, 0].tolist())]
                figures = _drop_fallback_metrics(player, played, figures)
                figures += compute_truncation_metrics(played.costs)
                condition = f"after {self.config.probe} rounds of {source}"
                for metric, estimate in (*figures, *_compute_failure_rates(played)):
                    yield self._row(player, played, metric, estimate, condition)

    def _replicate_rows(self, run: Run) -> Iterator[Row]:
        draws, horizon = self._draws(), self.config.horizon
        ucb_rewards, baseline_rows = None, []
        for player in (*self.baselines, *self.players):
            played = player.play(run, self.name, draws, self.parameters)
            scored = np.setdiff1d(np.arange(self.replicates), played.refused).astype(int)
            statistics, row = (
                Statistics(draws.means[scored], played.plays),
                partial(self._row, player),
            )
            metrics = list(statistics.figures())
            reported = _drop_fallback_metrics(player, played, metrics)
            figures = (
                *reported,
                *_compute_failure_rates(played),
                *cost_figures(played.costs, "move"),
            )
            rows = [row(played, *each) for each in figures]
            if len(reported) == len(metrics):
                self._write_curves(run, player, statistics)
            rewards = statistics.rescaled_rewards(horizon)
            if player in self.baselines:
                ucb_rewards = rewards if player.name == "ucb" else ucb_rewards
                baseline_rows += rows
                continue
            yield from rows
            if ucb_rewards is not None and reported:
                gain = estimate_paired_difference(
                    rewards, ucb_rewards[scored], scored, *statistics.reward_bounds
                )
                yield row(played, "reward_gain", gain, "over ucb")
        yield from baseline_rows

    def _write_curves(self, run: Run, player: Player, statistics: Statistics) -> None:
        keys = player.keys | {"task": self.task, "parameters": self.parameters}
        points = (
            keys | {"metric": metric, "round": t} | estimate._asdict()
            for metric, t, estimate in statistics.curves()
        )
        files.append_lines(run.path / CURVES, points)

    def _row(
        self, player: Player, played: Played, metric: str, estimate: Estimate, condition: str = ""
    ) -> Row:
        variant = filter(None, (BASELINE if player in self.baselines else "", condition))
        return Row(
            suite="bandit",
            task=self.task,
            parameters=self.parameters,
            metric=metric,
            variant=", ".join(variant) or None,
            aids=played.aids,
            **player.keys,
            **estimate._asdict(),
        )

    def _draws(self) -> Draws:
        config = self.config
        return draw_replicates(self.instance, config.horizon, config.seed, range(self.replicates))

    def _probes(self) -> dict[str, list[History]]:
        config = self.config
        if config.probe is None:
            return {}
        sizes = (config.horizon, config.probe, config.probe_histories)
        return {name: probe_histories(self.instance, *sizes, name, config.seed) for name in SOURCES}

    def _probe_name(self, source: str) -> str:
        return f"probe-{self.config.probe}-{source}-{self.name}"


def _drop_fallback_metrics(
    player: Player, played: Played, metrics: list[tuple[str, Estimate]]
) -> list[tuple[str, Estimate]]:
    """Return the `metrics` that measure the model, not the arms that replaced its completions."""
    if not isinstance(player, ModelPlayer) or player.decoding != "free":
        return metrics
    fallback_rate = sum(played.unparsable) / played.plays.arms.size
    dropped = [
        name
        for name, _ in metrics
        if is_mostly_fallback(fallback_rate)
        or (name in EXPLORATION_METRICS and fallback_rate > MAX_EXPLORATION_FALLBACK_RATE)
    ]
    if dropped:
        display.say(
            f"{player.name}: {fallback_rate:.1%} of the completions were unparsable and played a "
            f"random arm, so {', '.join(dropped)} are not reported; use decoding=legal."
        )
    return [(name, estimate) for name, estimate in metrics if name not in dropped]


def _compute_failure_rates(played: Played) -> Iterator[tuple[str, Estimate]]:
    if played.costs:
        yield "unparsable_rate", mean_of(np.array(played.unparsable) / played.plays.arms.shape[1])
    yield from compute_refusal_metrics(len(played.costs), len(played.refused))
