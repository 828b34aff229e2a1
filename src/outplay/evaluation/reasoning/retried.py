"""What the three Reflexion benchmarks share."""

from collections.abc import Awaitable, Callable, Sequence
from typing import ClassVar, NamedTuple

from outplay.agents.reasoning.react import Step
from outplay.agents.reflection import Advice, Attempt, retry
from outplay.episodes.transcripts import Record
from outplay.errors import require
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.reasoning.benchmark import Arm, Benchmark
from outplay.llm.asker import Asker

RETRYING = ("reflexion", "retry")


class Defaults(NamedTuple):
    trials: int
    memory: int
    evaluator: str


class Retried[P](Benchmark[P]):
    baselines = (Arm("retry", is_baseline=True),)
    paper: ClassVar[Defaults]

    def __init__(self, config: EvalConfig, source: str, read: Callable[[str], Sequence[P]]) -> None:
        if config.agent in RETRYING:
            self.trials = config.reflexion.trials or self.paper.trials
        else:
            require(
                config.reflexion.trials is None,
                f"agent={config.agent} makes one attempt; use agent=retry or agent=reflexion",
            )
        resamples = config.agent == "retry" or (config.agent == "reflexion" and config.compare)
        require(
            config.temperature or not resamples or self.trials == 1,
            "at temperature=0 plain retries repeat the first attempt; "
            "raise it, or use agent=reflexion compare=false",
        )
        self.decoding = "free" if config.decoding == "free" else "legal"
        self.evaluator = config.evaluator or self.paper.evaluator
        super().__init__(config, source, read)

    async def attempts[R](
        self, arm: Arm, ask: Asker, task: str, act: Callable[[Asker, Advice], Awaitable[Attempt[R]]]
    ) -> list[Attempt[R]]:
        memory = self.config.reflexion.memory or self.paper.memory
        return await retry(act, ask, task, self.trials, memory if arm.agent == "reflexion" else 0)


def trial_records[R](attempts: Sequence[Attempt[R]], correct: Sequence[bool]) -> Record:
    """`accepted` is the evaluator's opinion, and `success` the truth. The last trial stands."""
    trials = [
        {
            "transcript": attempt.transcript,
            "feedback": attempt.feedback,
            "accepted": attempt.success,
            "success": success,
        }
        | ({} if attempt.reflection is None else {"reflection": attempt.reflection})
        for attempt, success in zip(attempts, correct, strict=True)
    ]
    return {"success": correct[-1], "trials": trials}


def false_accepts[R](attempts: Sequence[Attempt[R]], correct: Sequence[bool]) -> dict[str, float]:
    """Among the answers that the evaluator let stand, the share that are wrong."""
    return {"false_accept_rate": float(not correct[-1])} if attempts[-1].success else {}


def constrained_share(steps: Sequence[Step]) -> dict[str, float]:
    return {"constrained_rate": sum(step.constrained for step in steps) / len(steps)}
