"""What a data set and its agents give the runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from outplay.episodes.transcripts import Record
from outplay.evaluation.config import EvalConfig
from outplay.llm.asker import Asker
from outplay.tasks.entries import digest, source_name


class Arm(NamedTuple):
    """One agent's pass over the problems."""

    agent: str
    is_baseline: bool = False
    same_budget: bool = False  # as the agent that it stands beside

    @property
    def name(self) -> str:
        return f"{self.agent} at the same budget" if self.same_budget else self.agent


class Benchmark[P](ABC):
    agents: ClassVar[tuple[str, ...]]  # the first is the paper's, and has the baselines
    baselines: ClassVar[tuple[Arm, ...]]
    uses_grammar: ClassVar[bool] = True  # for decoding=legal; false if it only picks options
    block: ClassVar[int] = 64  # problems in play at once
    trials = 1
    decoding: str | None = None

    def __init__(self, config: EvalConfig, source: str, read: Callable[[str], Sequence[P]]) -> None:
        self.config, self.task, self.problems = config, source_name(source), read(source)
        self.identity: dict[str, Any] = {"task": self.task, "data": digest(self.problems)}

    @abstractmethod
    def aids(self, arm: Arm) -> list[str]:
        """What the agent is given beyond the problem."""

    @abstractmethod
    async def solve(self, arm: Arm, problem: P, ask: Asker, budget: int) -> Record:
        """`budget` is the tokens that the headline agent spent on this problem."""
