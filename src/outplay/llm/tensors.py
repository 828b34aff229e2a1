"""Tensor operations that scoring and sampling share."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def copy_to_device(values: ArrayLike | Tensor, device: torch.device) -> Tensor:
    """Copy host values without waiting for the kernels that are queued on `device`."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.asarray(values))
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def gather_logprobs(
    logits: Tensor, tokens: Tensor, temperature: float | Tensor, with_entropy: bool
) -> tuple[Tensor, Tensor]:
    """Return the log-probabilities of `tokens` [rows, k], and each row's entropy or zeros."""
    logprobs = (logits.float() / temperature).log_softmax(1)
    if not with_entropy:
        return logprobs.gather(1, tokens), logprobs.new_zeros(len(logprobs))
    detached = logprobs.detach()
    return logprobs.gather(1, tokens), -(detached.exp() * detached).sum(1)
