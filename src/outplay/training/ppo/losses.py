"""PPO's mathematics, shared by both modes."""

from dataclasses import dataclass

import torch
from torch import Tensor

Statistics = dict[str, float]
# Scalar tensors, which stay on the device until all microbatches of an update are queued.
MicrobatchMetrics = dict[str, Tensor]


def clipped_objective(
    logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, weights: Tensor, clip_range: float
) -> tuple[Tensor, MicrobatchMetrics]:
    """The policy loss over flat entries: sampled tokens, or every legal move.

    Weights sum to 1 over the whole minibatch, so the losses of its passes simply add up.
    """
    log_ratio = logprobs - old_logprobs
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - clip_range, 1 + clip_range)
    loss = -weights @ torch.minimum(ratio * advantages, clipped * advantages)
    with torch.no_grad():
        return loss, {
            "policy_loss": loss,
            "approx_kl": weights @ (ratio - 1 - log_ratio),
            "clip_fraction": weights @ (ratio != clipped).float(),
            "max_log_ratio": log_ratio.abs().max(),
        }


def clipped_value_errors(
    values: Tensor, old_values: Tensor, returns: Tensor, clip: float
) -> Tensor:
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return torch.maximum((values - returns).square(), (clipped - returns).square()) / 2


def generalised_advantages(
    rewards: Tensor, values: Tensor, mask: Tensor, gamma: float, gae_lambda: float
) -> Tensor:
    """All are [replies, tokens]. A masked token is skipped as if it were not there."""
    advantages = torch.zeros_like(rewards)
    next_value = running = rewards.new_zeros(len(rewards))
    for token in reversed(range(rewards.shape[1])):
        real = mask[:, token]
        delta = rewards[:, token] + gamma * next_value - values[:, token]
        running = torch.where(real, delta + gamma * gae_lambda * running, running)
        next_value = torch.where(real, values[:, token], next_value)
        advantages[:, token] = running * real
    return advantages


def explained_variance(predicted: Tensor, actual: Tensor, weights: Tensor | None = None) -> float:
    """1 for a perfect baseline and 0 for a constant one; 0 too if there is nothing to explain."""
    shares = torch.ones_like(actual) if weights is None else weights
    shares = shares / shares.sum()

    def variance(values: Tensor) -> float:
        return (shares @ (values - shares @ values).square()).item()

    return 1 - variance(actual - predicted) / variance(actual) if variance(actual) > 1e-12 else 0.0


@dataclass
class AdaptiveKl:
    """The proportional controller of Ziegler et al. (2019)."""

    coefficient: float
    target: float
    horizon: int

    def update(self, kl: float, replies: int) -> None:
        error = min(max(kl / self.target - 1, -0.2), 0.2)
        self.coefficient *= 1 + error * min(replies / self.horizon, 1)
