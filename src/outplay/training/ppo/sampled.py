"""`mode=sampled`: token-level PPO on replies that the model writes freely."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from outplay import ranks
from outplay.llm.scoring import reply_passes, score_replies
from outplay.llm.types import Completion, Tokens
from outplay.tasks.games.game import Game
from outplay.training.ppo import losses
from outplay.training.ppo.config import PpoConfig
from outplay.training.ppo.lessons import Curriculum, Task
from outplay.training.ppo.losses import MicrobatchMetrics, Statistics
from outplay.training.ppo.method import Rollout
from outplay.training.ppo.policy import Policy
from outplay.training.ppo.rewards import (
    ScoredReply,
    outcome_scored,
    teacher_scored,
)

MIN_SPREAD = 0.25


@dataclass(frozen=True)
class Example:
    """Each tensor has one entry for each token of the reply."""

    reply: ScoredReply
    kl: float
    old_logprobs: Tensor
    old_values: Tensor
    advantages: Tensor
    returns: Tensor


class Sampled:
    def __init__(self, policy: Policy, lessons: Curriculum, config: PpoConfig) -> None:
        assert policy.value_head is not None
        self.policy, self.model, self.value_head = policy, policy.model, policy.value_head
        self.lessons, self.config = lessons, config

    def collect(self, games: Sequence[tuple[Task, int]], seed: int, progress: float) -> Rollout:
        if self.config.reward == "outcome":
            matches = [
                game for game, count in games if isinstance(game, Game) for _ in range(count)
            ]
            replies = outcome_scored(self.model, matches, self.config, seed)
        else:
            rng = np.random.default_rng(seed)
            lessons = [one for task, count in games for one in self.lessons[task].draw(count, rng)]
            replies = teacher_scored(self.model, lessons, self.config, seed, progress)
        examples = self.examples(replies)
        self.policy.kl.update(float(np.mean([example.kl for example in examples])), len(examples))
        return Rollout(examples, len({reply.turn for reply in replies}))

    def prefetch(self, games: Sequence[tuple[Task, int]], seed: int) -> Iterator[None]:
        """Nothing is prefetched: sampling needs the updated weights."""
        return iter(())

    @torch.no_grad()
    def examples(self, replies: list[ScoredReply]) -> list[Example]:
        """The old log-probabilities and values are the sampler's own, which saves a pass."""
        sampled, device = self.config.sampled, self.model.device
        completions = [reply.completion for reply in replies]
        lengths = torch.tensor([len(c.tokens) for c in completions], device=device)
        mask = torch.arange(int(lengths.max()), device=device) < lengths[:, None]
        old_logprobs, values, reference = torch.zeros((3, *mask.shape), device=device)
        old_logprobs[mask] = old_logprobs.new_tensor([p for c in completions for p in c.logprobs])
        values[mask] = values.new_tensor([value for c in completions for value in c.values])
        with self.policy.as_reference():
            scored = ranks.spread(completions, self._logprobs)
        reference[mask] = reference.new_tensor([p for logprobs in scored for p in logprobs])

        kl = old_logprobs - reference
        rewards = -self.policy.kl.coefficient * kl
        rewards[range(len(replies)), lengths - 1] += kl.new_tensor(
            [reply.score + reply.bonus for reply in replies]
        )
        advantages = losses.generalised_advantages(
            rewards, values, mask, sampled.gamma, sampled.gae_lambda
        )
        returns = advantages + values
        spread, mean = torch.std_mean(advantages[mask], correction=0)
        # The floor keeps a batch with nothing to tell from being blown up into noise.
        advantages = (advantages - mean) / spread.clamp(min=MIN_SPREAD)
        columns = torch.stack([old_logprobs, values, advantages, returns], dim=1)
        return [
            Example(reply, total, *column[:, : len(reply.completion.tokens)])
            for reply, total, column in zip(replies, kl.sum(1).tolist(), columns, strict=True)
        ]

    def _logprobs(self, completions: list[Completion]) -> list[list[float]]:
        found: dict[int, Tensor] = {}
        for rows in reply_passes(self.model, completions):
            chosen = [completions[row] for row in rows]
            logprobs = score_replies(self.model, chosen, self.config.temperature).logprobs
            parts = logprobs.split([len(completion.tokens) for completion in chosen])
            found |= dict(zip(rows, parts, strict=True))
        return [found[row].tolist() for row in range(len(completions))]

    def sample(self, example: Example) -> tuple[Tokens, Tokens, float]:
        completion = example.reply.completion
        return completion.prompt, completion.tokens, example.reply.score

    def losses(
        self, minibatch: list[Example], progress: float
    ) -> Iterator[tuple[Tensor, MicrobatchMetrics]]:
        config = self.config
        tokens = sum(len(example.returns) for example in minibatch)
        own = ranks.share(minibatch)
        completions = [example.reply.completion for example in own]
        for rows in self.policy.parallel.in_step(reply_passes(self.model, completions)):
            scores = score_replies(
                self.model, [completions[row] for row in rows], config.temperature
            )
            old_logprobs, old_values, advantages, returns = _flat([own[row] for row in rows])
            weights = torch.full_like(returns, 1 / tokens)
            loss, statistics = losses.clipped_objective(
                scores.logprobs, old_logprobs, advantages, weights, config.clip_range
            )
            value_loss = weights @ losses.clipped_value_errors(
                self.value_head(scores.hidden), old_values, returns, config.sampled.value_clip
            )
            entropy = weights @ scores.entropy
            yield (
                loss + config.sampled.value_weight * value_loss,
                statistics | {"value_loss": value_loss, "entropy": entropy},
            )

    def summarise(self, examples: list[Example]) -> Statistics:
        _, values, _, returns = _flat(examples)
        replies = [example.reply for example in examples]
        return {
            "reward": float(np.mean([reply.score for reply in replies])),
            "legal_rate": float(np.mean([reply.legal for reply in replies])),
            "stop_rate": float(np.mean([reply.completion.finished for reply in replies])),
            "reply_tokens": len(values) / len(replies),
            "kl": float(np.mean([example.kl for example in examples])),
            "kl_coefficient": self.policy.kl.coefficient,
            "explained_variance": losses.explained_variance(values, returns),
        }


def _flat(examples: list[Example]) -> Tensor:
    return torch.cat(
        [torch.stack([e.old_logprobs, e.old_values, e.advantages, e.returns]) for e in examples],
        dim=1,
    )
