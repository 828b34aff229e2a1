"""`mode=all_moves`: PPO's objective in expectation over every legal move, with no sampling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from outplay import ranks
from outplay.llm.scoring import (
    Choice,
    ChoiceBatch,
    ChoiceScores,
    build_choice_batch,
    choice_passes,
    encode_choices,
    score_choice_batch,
)
from outplay.llm.tensors import copy_to_device
from outplay.llm.tree import PrefixTree
from outplay.llm.types import Tokens
from outplay.solvers.table import normalise
from outplay.training.parallel import spread_scores
from outplay.training.ppo.config import PpoConfig
from outplay.training.ppo.lessons import AnyLesson, Curriculum, Lesson, Lessons, Task, get_task_key
from outplay.training.ppo.losses import (
    MicrobatchMetrics,
    Statistics,
    clipped_objective,
    explained_variance,
)
from outplay.training.ppo.method import Rollout
from outplay.training.ppo.policy import Policy
from outplay.training.ppo.review import Review, error_rate, good_moves


@dataclass
class Example:
    choice: Choice
    rewards: Tensor
    teacher_policy: Tensor
    reviewed: Lesson | None = None
    old_logprobs: Tensor | None = None
    error: float = 0.0  # of a reviewed lesson


class Microbatch(NamedTuple):
    examples: list[Example]
    choices: ChoiceBatch
    # [4, examples, most moves]: rewards, teacher policy, legal mask, and the format loss's weights
    targets: Tensor


class PrefetchedStep(NamedTuple):
    seed: int
    rollout: Rollout
    microbatches: list[Microbatch]


class AllMoves:
    def __init__(self, policy: Policy, lessons: Curriculum, config: PpoConfig) -> None:
        self.model, self.lessons, self.config = policy.model, lessons, config
        self.parallel, self.review = policy.parallel, Review(policy.errors, self.error_rates)
        self._prefetched: PrefetchedStep | None = None

    def collect(self, games: Sequence[tuple[Task, int]], seed: int, progress: float) -> Rollout:
        if self._prefetched is not None and self._prefetched.seed == seed:
            return self._prefetched.rollout
        rng = np.random.default_rng(seed)
        lessons = [one for task, count in games for one in self._draw(task, count, rng)]
        return Rollout(self.examples(lessons, rng), len({lesson.turn for lesson in lessons}))

    def prefetch(self, games: Sequence[tuple[Task, int]], seed: int) -> Iterator[None]:
        # With several minibatches or with review, `collect` depends on the current update.
        if self.config.minibatches == 1 and not any(self.config.review.values()):
            rollout = self.collect(games, seed, 0.0)
            yield
            microbatches = self._split_into_microbatches(rollout.examples)
            self._prefetched = PrefetchedStep(seed, rollout, microbatches)

    def _draw(self, task: Task, count: int, rng: np.random.Generator) -> Sequence[AnyLesson]:
        lessons, share = self.lessons[task], self.config.review.get(get_task_key(task))
        if share and isinstance(lessons, Lessons):
            return self.review.draw(lessons, share, count, rng)
        return lessons.draw(count, rng)

    def error_rates(self, lessons: Sequence[Lesson]) -> list[float]:
        choices = [example.choice for example in self._encode(lessons)]
        scored = spread_scores(self.model, choices, self.config.temperature)
        return [
            error_rate(*scores, choice.followed)
            for scores, choice in zip(scored, choices, strict=True)
        ]

    def _encode(self, lessons: Sequence[AnyLesson]) -> Iterator[Example]:
        """With every good move followed to its stop token, as an error rate needs."""
        choices = encode_choices(self.model.chat, [one.question() for one in lessons])
        for choice, lesson in zip(choices, lessons, strict=True):
            rewards = torch.tensor(lesson.rewards, dtype=torch.float32)
            if lesson.mixed:
                target = torch.tensor(lesson.policy, dtype=torch.float32)
            else:
                target = (rewards / self.config.all_moves.teacher_temperature).softmax(0)
            yield Example(replace(choice, followed=good_moves(target)), rewards, target)

    def examples(self, lessons: Sequence[AnyLesson], rng: np.random.Generator) -> list[Example]:
        examples = list(self._encode(lessons))
        for example, lesson in zip(examples, lessons, strict=True):
            if isinstance(lesson, Lesson) and self.config.review.get(lesson.turn.game.key):
                example.reviewed = lesson
                continue
            # Following one move is enough to teach the format, and cheaper.
            target, share = example.teacher_policy, self.config.all_moves.follow_teacher
            move = int(rng.integers(len(target)))
            if share and rng.random() < share:
                move = rng.choice(len(target), p=normalise(target.double().numpy()))
            example.choice = replace(example.choice, followed=[int(move)])
        # With one minibatch, the first update's own pass gives the old policy for nothing.
        if self.config.minibatches > 1:
            choices = [example.choice for example in examples]
            scored = spread_scores(self.model, choices, self.config.temperature)
            for example, scores in zip(examples, scored, strict=True):
                example.old_logprobs = scores.logprobs
        return examples

    def _split_into_microbatches(self, minibatch: list[Example]) -> list[Microbatch]:
        prefetched = self._prefetched
        if prefetched is not None and minibatch is prefetched.rollout.examples:
            self._prefetched = None
            return prefetched.microbatches
        local_examples = ranks.share(minibatch)
        return [
            _build_microbatch([local_examples[index] for index in indices])
            for indices in choice_passes(self.model, [e.choice for e in local_examples])
        ]

    def losses(
        self, minibatch: list[Example], progress: float
    ) -> Iterator[tuple[Tensor, MicrobatchMetrics]]:
        microbatches, on_device = self._split_into_microbatches(minibatch), []
        for microbatch in self.parallel.in_step(microbatches):
            scores = score_choice_batch(self.model, microbatch.choices, self.config.temperature)
            on_device.append(torch.stack(scores, dim=1).detach())
            yield self._compute_loss(microbatch, scores, len(minibatch), progress)
        for microbatch, rows in zip(microbatches, on_device, strict=True):
            for example, row in zip(microbatch.examples, rows.cpu(), strict=True):
                if example.old_logprobs is None:
                    example.old_logprobs = row[0, : len(example.rewards)]
                if example.reviewed:
                    example.error = error_rate(row[0], row[1], example.choice.followed)
        # In the next epoch an example may fall to another rank.
        known = ranks.spread(minibatch, lambda part: [(e.old_logprobs, e.error) for e in part])
        for example, (old_logprobs, error) in zip(minibatch, known, strict=True):
            example.old_logprobs = old_logprobs
            if example.reviewed:
                self.review.record(example.reviewed, error)
                example.reviewed = None  # a later epoch would measure what it has just fitted

    def sample(self, example: Example) -> tuple[Tokens, Tokens, float]:
        assert example.old_logprobs is not None
        best = int(example.old_logprobs.argmax())
        return example.choice.prompt, example.choice.options[best], float(example.rewards[best])

    def summarise(self, examples: list[Example]) -> Statistics:
        probabilities = _pad_old_logprobs(examples, -torch.inf).exp()
        rewards = pad_sequence([example.rewards for example in examples], batch_first=True)
        baselines = (probabilities * rewards).sum(1, keepdim=True).expand_as(rewards)
        columns = map(torch.flatten, (baselines, rewards, probabilities))
        return {"explained_variance": explained_variance(*columns)}

    def _compute_loss(
        self, microbatch: Microbatch, scores: ChoiceScores, states: int, progress: float
    ) -> tuple[Tensor, MicrobatchMetrics]:
        config, device = self.config, self.model.device
        rewards, target, legal, format_weights = copy_to_device(microbatch.targets, device)
        logprobs, log_allowed = (values.masked_fill(legal == 0, 0.0) for values in scores)
        old_logprobs = logprobs.detach()
        if microbatch.examples[0].old_logprobs is not None:
            old_logprobs = copy_to_device(_pad_old_logprobs(microbatch.examples, 0.0), device)
        probabilities = old_logprobs.exp() * legal
        baselines = (probabilities * rewards).sum(1, keepdim=True)
        loss, metrics = clipped_objective(
            logprobs.flatten(),
            old_logprobs.flatten(),
            (rewards - baselines).flatten(),
            probabilities.flatten() / states,
            config.clip_range,
        )
        teacher_kl = (torch.xlogy(target, target) - target * logprobs).sum() / states
        entropy = -(logprobs.exp() * logprobs).sum() / states
        log_legal = (log_allowed * format_weights).sum(1)
        loss = (
            loss
            + config.teacher_weight * teacher_kl
            - config.all_moves.format_weight * log_legal.sum() / states
            - config.all_moves.entropy_weight * (1 - progress) * entropy
        )
        return loss, metrics | {
            "reward": baselines.sum() / states,
            "teacher_kl": teacher_kl,
            "entropy": entropy,
            "legal_rate": log_legal.exp().sum() / states,
        }


def _build_microbatch(examples: list[Example]) -> Microbatch:
    choices = build_choice_batch([example.choice for example in examples], PrefixTree())
    targets = np.zeros((4, *choices.shape), np.float32)
    for index, example in enumerate(examples):
        rewards, teacher_policy, legal, format_weights = targets[:, index, : len(example.rewards)]
        rewards[:], teacher_policy[:] = example.rewards.numpy(), example.teacher_policy.numpy()
        legal[:] = 1
        format_weights[list(example.choice.followed)] = 1 / len(example.choice.followed)
    return Microbatch(examples, choices, torch.from_numpy(targets))


def _pad_old_logprobs(examples: list[Example], padding: float) -> Tensor:
    rows = [example.old_logprobs for example in examples if example.old_logprobs is not None]
    assert len(rows) == len(examples)
    return pad_sequence(rows, batch_first=True, padding_value=padding)
