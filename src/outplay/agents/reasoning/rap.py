"""RAP's four rewards, and the world that they make of any domain for the tree search."""

import asyncio
import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Protocol

from outplay.agents.tree_search import Path, Prediction, Proposal, self_evaluation
from outplay.llm.asker import Asker
from outplay.llm.types import Conversation

# What the paper's code assumes of these two until a step has been taken.
BEFORE_THE_STEP = {"confidence": 1.0, "task": 0.5}


class Domain[S: Hashable, A: Hashable](Protocol):
    async def actions(self, ask: Asker, state: S) -> Sequence[A]: ...

    async def outcome(self, ask: Asker, state: S, action: A) -> tuple[S, float]:
        """The next state, and the share of the model's samples that agree on it."""
        ...

    def asking(self, state: S) -> Conversation:
        """A prompt to which an action's words are the reply."""
        ...

    def judging(self, state: S, action: A) -> Conversation:
        """A prompt that asks whether the action is a good one."""
        ...

    def action_text(self, action: A) -> str: ...

    def arrival(self, state: S) -> Prediction[S]:
        """The state in words, whether it is final, and any "task" reward among the details."""
        ...


def combined(details: dict[str, float], rewards: Collection[str]) -> float:
    """The geometric mean of the rewards in use."""
    values = [(BEFORE_THE_STEP | details)[name] for name in rewards]
    return float(math.prod(values) ** (1 / len(values))) if values else 1.0


class RewardedWorld[S: Hashable, A: Hashable]:
    """The model is asked about a state once, however many paths lead to it."""

    def __init__(
        self, domain: Domain[S, A], ask: Asker, rewards: Collection[str], breadth: int | None
    ) -> None:
        self._domain, self._ask, self._rewards, self._breadth = domain, ask, rewards, breadth
        self._proposals: dict[S, list[Proposal[A]]] = {}
        self._predictions: dict[tuple[S, A], Prediction[S]] = {}

    async def propose(self, state: S, path: Path) -> Sequence[Proposal[A]]:
        if state not in self._proposals:
            actions = await self._domain.actions(self._ask.at("propose", *path), state)
            scores = await self._cheap_rewards(state, actions, path) if actions else []
            proposals = [
                Proposal(action, self._domain.action_text(action), combined(s, self._rewards), s)
                for action, s in zip(actions, scores, strict=True)
            ]
            self._proposals[state] = sorted(proposals, key=lambda p: -p.prior)[: self._breadth]
        return self._proposals[state]

    async def predict(self, state: S, proposal: Proposal[A], path: Path) -> Prediction[S]:
        key = (state, proposal.action)
        if key not in self._predictions:
            after, confidence = await self._domain.outcome(self._ask.at("predict", *path), *key)
            arrival = self._domain.arrival(after)
            known = arrival.details | {"confidence": confidence}
            details = {name: known[name] for name in known if name in self._rewards}
            reward = combined(proposal.details | details, self._rewards)
            self._predictions[key] = replace(arrival, reward=reward, details=details)
        return self._predictions[key]

    async def _cheap_rewards(
        self, state: S, actions: Sequence[A], path: Path
    ) -> list[dict[str, float]]:
        columns: dict[str, Sequence[float]] = {}
        if "likelihood" in self._rewards:
            ask = self._ask.at("likelihood", *path)
            texts = [self._domain.action_text(action) for action in actions]
            only = len(actions) == 1
            columns["likelihood"] = (
                [1.0] if only else await ask.odds(self._domain.asking(state), texts)
            )
        if "self_evaluation" in self._rewards:
            ask = self._ask.at("self-evaluation", *path)
            questions = [self._domain.judging(state, action) for action in actions]
            columns["self_evaluation"] = await asyncio.gather(
                *(self_evaluation(ask.at(index), one) for index, one in enumerate(questions))
            )
        return [{name: columns[name][i] for name in columns} for i in range(len(actions))]


async def sample_outcomes(
    ask: Asker, prompt: Conversation, count: int, stop: Sequence[str]
) -> list[str]:
    """A lone prediction is greedy, as the paper's is in Blocksworld."""
    return await ask.write_many(prompt, count, temperature=0 if count == 1 else None, stop=stop)
