"""Muon (Jordan et al. 2024) for adapters: momentum, with all its singular values made equal.

Positions of one game look alike to a model, so a gradient is mostly what they have in common.
Equal singular values give what tells them apart as large a step.

torch's own Muon takes one matrix at a time, in bfloat16, which most CPUs multiply very slowly.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.85
# Of the largest squared singular value: what is below is rounding error, and is not blown up.
FLOOR = 1e-5


class Muon(torch.optim.Optimizer):
    """`lr` is the root mean square of a step's entries."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape: dict[torch.Size, dict[Tensor, Tensor]] = defaultdict(dict)
            for weight in group["params"]:
                if weight.grad is not None:
                    momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                    momentum.lerp_(weight.grad, 1 - MOMENTUM)
                    by_shape[weight.shape][weight] = weight.grad.lerp(momentum, MOMENTUM)
            for alike in by_shape.values():
                steps = orthogonalise(torch.stack(list(alike.values())))
                for weight, step in zip(alike, steps, strict=True):
                    weight.sub_(step, alpha=group["lr"] * max(weight.shape) ** 0.5)


def orthogonalise(matrices: Tensor) -> Tensor:
    """U Vᵀ of each U S Vᵀ. An adapter's short side is so short that an exact root is cheap."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    squares, bases = torch.linalg.eigh((matrices @ matrices.mT).double())
    inverses = (squares.clamp(min=0) + FLOOR * squares[:, -1:] + 1e-30).rsqrt()
    whitening: Tensor = (bases * inverses[:, None]) @ bases.mT
    return whitening.to(matrices.dtype) @ matrices
