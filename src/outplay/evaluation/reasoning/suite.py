"""The one runner of the five reasoning suites: an agent, then its baselines, on the same luck."""

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any, cast

from outplay.episodes.cost import compute_refusal_metrics, list_engine_aids
from outplay.episodes.transcripts import Record, call_records, run_episodes
from outplay.errors import require_choice
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.reasoning.benchmark import Arm, Benchmark
from outplay.evaluation.reasoning.figures import Scored, figures, format_task_name, gain, summarise
from outplay.llm.asker import Asker
from outplay.llm.completions import RefusalError
from outplay.llm.serving import Engines
from outplay.llm.token_limits import DEFAULT_TOKEN_LIMIT
from outplay.llm.types import Chat, supports_grammar
from outplay.seeds import derive_seed
from outplay.storage.results import Estimate, Row
from outplay.storage.run import Run

BENCHMARKS = {
    "qa": "outplay.evaluation.reasoning.qa:Questions",
    "code": "outplay.evaluation.reasoning.code:Programs",
    "alfworld": "outplay.evaluation.reasoning.alfworld:Houses",
    "blocksworld": "outplay.evaluation.reasoning.blocksworld:Towers",
    "gsm8k": "outplay.evaluation.reasoning.gsm8k:WordProblems",
}
NO_MODEL = "mcts"
REPROMPTED = "second request after an invalid reply"


class ReasoningSuite:
    # Paths are compared by their content, in the identity.
    changeable = ("limit", "compare", "problems", "questions", "corpus", "index_dir")

    def __init__(self, config: EvalConfig) -> None:
        config.validate_reasoning(config.suite)
        kind = resolve_name(BENCHMARKS[config.suite])
        require_choice(f"agent for suite={config.suite}", config.agent, kind.agents)
        self._config = config
        self._benchmark: Benchmark[Any] = kind(config)
        self._served = (
            None if config.agent == NO_MODEL else Engines(config.model, config.checkpoint).agent()
        )
        self._model = self._served.label if self._served else None
        evaluated = self._served.identity if self._served else None
        self.identity = {"evaluated": evaluated, **self._benchmark.identity}

    def rows(self, run: Run) -> Iterator[Row]:
        headline = Arm(self._config.agent)
        own = self._play(run, headline, None)
        yield from self._compute_rows(headline, own)
        for arm in self._baselines():
            other = self._play(run, arm, own)
            yield from self._compute_rows(arm, other)
            pairs = [(a, b) for a, b in zip(own, other, strict=True) if a and b]
            if pairs:
                first, second = [a for a, _ in pairs], [b for _, b in pairs]
                variant = f"over {arm.name}"
                yield self._row(headline, first, "success_gain", variant, gain(first, second))

    def play_share(self, run: Run) -> None:
        own = self._play(run, Arm(self._config.agent), None)
        for arm in self._baselines():
            self._play(run, arm, own)

    def _baselines(self) -> list[Arm]:
        compares = self._config.compare and self._config.agent == self._benchmark.agents[0]
        return list(self._benchmark.baselines) if compares else []

    def _compute_rows(self, arm: Arm, results: list[Scored | None]) -> Iterator[Row]:
        scored = [result for result in results if result]
        yield from (
            self._row(arm, scored, *each) for each in figures(scored, self._benchmark.trials)
        )
        for metric, estimate in compute_refusal_metrics(len(scored), len(results) - len(scored)):
            yield self._row(arm, scored, metric, None, estimate)

    def _play(
        self, run: Run, arm: Arm, headline: list[Scored | None] | None
    ) -> list[Scored | None]:
        """Return each problem's result, or None if a server refused it."""
        config, benchmark = self._config, self._benchmark
        chat = self._served.chat if self._served else cast(Chat, None)
        max_tokens = config.max_new_tokens or DEFAULT_TOKEN_LIMIT

        async def play(episode: int) -> Record:
            seed = derive_seed(config.seed, config.suite, episode)
            ask = Asker(chat, seed, config.temperature, max_tokens)
            reference = headline[episode] if headline and arm.same_budget else None
            if arm.same_budget and reference is None:
                raise RefusalError(f"agent={config.agent} was refused, so it sets no budget")
            budget = reference.cost.tokens if reference else 0
            record = await benchmark.solve(arm, benchmark.problems[episode], ask, budget)
            return {
                **{"task": benchmark.task, "agent": arm.agent, **record},
                **{"score": float(record["success"]), "bounds": [0, 1], "cluster": episode},
                "calls": call_records(ask.calls),
            }

        name = f"{benchmark.task}-{arm.agent}{'-same-budget' if arm.same_budget else ''}"
        episodes = range(len(benchmark.problems))[: config.limit]
        return run_episodes(
            run, name, episodes, play, summarise, benchmark.block, skip_refused=True
        )

    def _row(
        self, arm: Arm, scored: list[Scored], metric: str, part: str | None, estimate: Estimate
    ) -> Row:
        variant = ("baseline" * arm.is_baseline, "same budget" * arm.same_budget, part)
        aids = self._benchmark.aids(arm) + list_engine_aids([each.cost for each in scored])
        decoding, served = self._benchmark.decoding, self._served
        needs_grammar = decoding == "legal" and self._benchmark.uses_grammar
        if needs_grammar and served and not supports_grammar(served.chat):
            decoding, aids = "free", [*aids, REPROMPTED]
        has_model = arm.agent != NO_MODEL
        return Row(
            suite=self._config.suite,
            task=format_task_name(self._config.suite, self._benchmark.task),
            agent=arm.agent,
            model=self._model if has_model else None,
            metric=metric,
            decoding=decoding,
            variant=", ".join(filter(None, variant)) or None,
            temperature=self._config.temperature if has_model else None,
            aids=", ".join(aids) or None,
            **estimate._asdict(),
        )
