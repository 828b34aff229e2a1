"""What the two RAP benchmarks share."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import ClassVar

from outplay.agents.reasoning.consistency import vote
from outplay.agents.reasoning.rap import Domain, RewardedWorld
from outplay.agents.tree_search import Node, search
from outplay.errors import require
from outplay.evaluation.config import EvalConfig
from outplay.evaluation.reasoning.benchmark import Arm, Benchmark
from outplay.llm.asker import Asker

CONFIDENCE_SAMPLES = 8
CHAINS = (Arm("cot", is_baseline=True), Arm("sc_cot", is_baseline=True, same_budget=True))


class Searched[P](Benchmark[P]):
    paper_rewards: ClassVar[tuple[str, ...]]

    def __init__(self, config: EvalConfig, source: str, read: Callable[[str], Sequence[P]]) -> None:
        rap = config.rap
        self.rewards = tuple(
            dict.fromkeys(self.paper_rewards if rap.rewards is None else rap.rewards)
        )
        self.samples = rap.samples or (CONFIDENCE_SAMPLES if "confidence" in self.rewards else 1)
        votes = config.agent == "sc_cot" or (config.agent == "rap" and config.compare)
        require(
            config.temperature or not votes,
            "at temperature=0 every sample of self-consistency is the same; "
            "raise it, or use agent=cot, or agent=rap compare=false",
        )
        super().__init__(config, source, read)

    async def rap[S: Hashable, A: Hashable](
        self, domain: Domain[S, A], start: S, ask: Asker, depth: int
    ) -> Node[S, A]:
        rap = self.config.rap
        world = RewardedWorld(domain, ask, self.rewards, rap.actions)
        return await search(
            world, domain.arrival(start), rap.iterations, depth, rap.exploration, self.backup
        )

    @property
    def backup(self) -> str:
        return self.config.rap.backup or "max"

    async def chains[Answer: Hashable](
        self, arm: Arm, solve: Callable[[Asker], Awaitable[Answer | None]], ask: Asker, budget: int
    ) -> Answer | None:
        """A lone chain of thought is the first sample of self-consistency."""
        is_counted = arm.agent == "sc_cot" and not arm.same_budget
        return await vote(solve, ask, self.config.sc_cot.samples if is_counted else 1, budget)
