"""Compares the first compiled batches with the eager path.

Compiled kernels depend on the GPU, the driver and the torch release, so the tests cannot cover
every installation.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from outplay.errors import require
from outplay.llm.tree import PrefixTree

if TYPE_CHECKING:
    from outplay.llm.cache import PrefixCache
    from outplay.llm.model import LanguageModel

SEQUENCE_COUNT = 4
MAX_SCORED_LENGTH = 512
# Relative errors in the Euclidean norm, well above what rounding causes.
TOLERANCES = {torch.float32: 0.02, torch.bfloat16: 0.3}


def check_scoring(model: "LanguageModel", tree: PrefixTree, nodes: Sequence[int]) -> None:
    """Compare hidden states and, in training, the gradient of the first layer's weights."""
    assert model.compiled is not None
    paths = [tree.path(node)[:MAX_SCORED_LENGTH] for node in _select_evenly(nodes)]
    subtree = PrefixTree()
    ends = [subtree.add(tree.tokens[node] for node in path)[-1] for path in paths]
    actual = model.compiled.run_tree(subtree, ends)
    with _exclude_from_token_count(model):
        expected = model.run(subtree, ends).hidden
    _require_close(model, "hidden states", actual, expected)
    weights = [weight for weight in model.list_layers()[0].parameters() if weight.requires_grad]
    if torch.is_grad_enabled() and weights:
        direction = torch.arange(expected.shape[1], device=model.device).sin()
        gradients = (
            torch.autograd.grad((hidden * direction).sum(), weights)
            for hidden in (actual, expected)
        )
        flat = (torch.cat([part.flatten() for part in parts]) for parts in gradients)
        _require_close(model, "gradients", *flat)


def check_decoding(
    empty_cache: "PrefixCache", sequences: Sequence[Sequence[int]], hidden: Tensor
) -> None:
    """`hidden` is the decode step's state at the last token of each of `sequences`."""
    rows, tree = _select_evenly(range(len(sequences))), empty_cache.tree
    with _exclude_from_token_count(empty_cache.model):
        expected = empty_cache.run([tree.add(sequences[row])[-1] for row in rows]).hidden
    _require_close(empty_cache.model, "decoded states", hidden[rows], expected)


def _select_evenly(indices: Sequence[int]) -> list[int]:
    return list(indices[:: -(-len(indices) // SEQUENCE_COUNT)])


@contextmanager
def _exclude_from_token_count(model: "LanguageModel") -> Iterator[None]:
    token_count = model.tokens_computed
    yield
    model.tokens_computed = token_count


def _require_close(model: "LanguageModel", name: str, actual: Tensor, expected: Tensor) -> None:
    if not expected.isfinite().all():
        return  # diverged weights, which the caller reports
    error = ((actual.float() - expected).norm() / expected.norm().clamp(min=1e-12)).item()
    require(
        error <= TOLERANCES[model.network.dtype],
        f"the compiled {name} of {model.name} differ from the eager ones by a relative error of "
        f"{error:.2g}; model.compile=false runs it uncompiled",
    )
