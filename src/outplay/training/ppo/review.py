"""More practice in the states that the model gets wrong."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from outplay import display
from outplay.errors import require
from outplay.training.ppo.lessons import Lesson, Lessons

# A game's likeliest states are scored once before it is trained on. That takes a quarter of the
# time of training on them, and finds mistakes that drawing would take thousands of steps to.
SURVEYED = 2000
# A move is good if the teacher plays it at least this often, relative to its favourite.
GOOD = 0.05


def good_moves(teacher_policy: Tensor) -> list[int]:
    return (teacher_policy >= GOOD * teacher_policy.max()).nonzero()[:, 0].tolist()


def error_rate(logprobs: Tensor, log_allowed: Tensor, good: Sequence[int]) -> float:
    """The chance that a freely written reply is not a good move: a worse one, or an illegal one."""
    return max(1 - (logprobs + log_allowed)[list(good)].exp().sum().item(), 0.0)


class Review:
    """`errors` holds an error rate for each state, by game, and is saved with the policy."""

    def __init__(
        self, errors: dict[str, Tensor], measure: Callable[[list[Lesson]], list[float]]
    ) -> None:
        self._errors, self._measure = errors, measure

    def draw(
        self, lessons: Lessons, share: float, count: int, rng: np.random.Generator
    ) -> list[Lesson]:
        label = lessons.game.label
        if label not in self._errors:
            self._errors[label] = self._survey(lessons)
        require(
            len(self._errors[label]) == len(lessons.odds),
            f"the teacher of {label} has changed since this run began to review it",
        )
        missed = lessons.odds * (self._errors[label].numpy() + 1e-9)
        probabilities = (1 - share) * lessons.odds + share * missed / missed.sum()
        # Without replacement, so that a few mistakes cannot fill a batch.
        rows = rng.choice(len(missed), count, replace=count > len(missed), p=probabilities)
        return list(map(lessons.lesson, rows.tolist()))

    def record(self, lesson: Lesson, error: float) -> None:
        """Half of the old rate stays, so a state comes back a few times after it is learned."""
        errors = self._errors[lesson.turn.game.label]
        errors[lesson.row] = (errors[lesson.row] + error) / 2

    def _survey(self, lessons: Lessons) -> Tensor:
        rows = np.argsort(-lessons.odds, kind="stable")[:SURVEYED]
        display.say(f"Looking for mistakes in {len(rows)} states of {lessons.game.label}.")
        found = self._measure(list(map(lessons.lesson, rows.tolist())))
        errors = np.full(len(lessons.odds), np.mean(found))
        errors[rows] = found
        return torch.from_numpy(errors)
