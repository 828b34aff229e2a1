"""What the trainer needs from a mode."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from outplay.llm.types import Tokens
from outplay.training.ppo.lessons import Task
from outplay.training.ppo.losses import MicrobatchMetrics, Statistics


class Rollout(NamedTuple):
    examples: list[Any]
    states: int  # how many distinct states they came from


class Method(Protocol):
    def collect(self, games: Sequence[tuple[Task, int]], seed: int, progress: float) -> Rollout:
        """Fresh examples from the current policy: so many states, or matches, of each game."""
        ...

    def prefetch(self, games: Sequence[tuple[Task, int]], seed: int) -> Iterator[None]:
        """Do the part of a later `collect` that does not depend on the weights, in two stages."""
        ...

    def losses(
        self, minibatch: list[Any], progress: float
    ) -> Iterator[tuple[Tensor, MicrobatchMetrics]]:
        """A loss and statistics for each pass. Over all ranks they add up to the minibatch's."""
        ...

    def summarise(self, examples: list[Any]) -> Statistics:
        """Figures of the whole rollout, once it has been trained on."""
        ...

    def sample(self, example: Any) -> tuple[Tokens, Tokens, float]:
        """A prompt, the policy's reply to it, and that reply's reward."""
        ...
