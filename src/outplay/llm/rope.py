"""LongRoPE's frequencies, chosen for each sequence.

transformers switches a whole batch to the long frequencies when one sequence passes the original
context length. The keys of a shared prefix then depend on what follows it, so these models use the
padded path.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Embeddings = tuple[Tensor, ...]  # cosines and sines, each [sequences, positions, width]


def get_short_context_length(config: Any) -> int | None:
    """Return the longest sequence that uses LongRoPE's short frequencies; None for other RoPEs."""
    parameters = getattr(config, "rope_parameters", None) or {}
    if parameters.get("rope_type") != "longrope":
        return None
    return int(parameters["original_max_position_embeddings"])


def select_frequencies_per_sequence(network: Any, short_length: int) -> None:
    for module in network.modules():
        if hasattr(module, "original_inv_freq"):
            module.forward = partial(_embed_positions, module.forward, short_length)


def _embed_positions(
    embed: Callable[[Tensor, Tensor], Embeddings],
    short_length: int,
    hidden: Tensor,
    position_ids: Tensor,
) -> Embeddings:
    is_long = (position_ids.amax(1) >= short_length)[:, None, None]
    short = embed(hidden, position_ids.clamp(max=short_length - 1))
    return tuple(
        torch.where(is_long, *pair) for pair in zip(embed(hidden, position_ids), short, strict=True)
    )
