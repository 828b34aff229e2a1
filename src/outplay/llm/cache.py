"""A prefix tree that keeps its keys and values from one batch to the next."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outplay.llm.attention import KeyValueStore
from outplay.llm.model import LanguageModel, Outputs
from outplay.llm.tree import ROOT, PrefixTree


class PrefixCache:
    """Add text to `tree`, then `run` it. The weights must not change while the cache lives."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self.tree, self._store = PrefixTree(), KeyValueStore()
        self._last_used: list[int] = []  # for each node that has been computed
        self._clock = 0

    @torch.no_grad()
    def run(self, nodes: Sequence[int]) -> Outputs:
        tree, computed = self.tree, len(self._last_used)
        # Outputs are not kept, so a node that is asked for again is computed again, as a twin.
        twins = {node: tree.twin(node) for node in dict.fromkeys(nodes) if node < computed}
        wanted, rows = np.unique([twins.get(node, node) for node in nodes], return_inverse=True)
        parts = self._compute_new_nodes(wanted)
        self._touch(nodes)
        outputs = parts[0]
        if len(parts) > 1:
            outputs = Outputs(*map(torch.cat, zip(*parts, strict=True)))
        if np.array_equal(rows, np.arange(len(rows))):
            return outputs
        return Outputs(outputs.logits[rows], outputs.hidden[rows])

    @torch.no_grad()
    def prefill(self, nodes: Sequence[int]) -> None:
        """Compute all missing keys and values with no outputs, and mark `nodes` as used."""
        if len(self.tree) > len(self._last_used):
            self._compute_new_nodes(np.empty(0, np.int64))
        self._touch(nodes)

    def list_buffers(self) -> list[Tensor]:
        return self._store.list_buffers()

    def _compute_new_nodes(self, requested_nodes: NDArray[np.int64]) -> list[Outputs]:
        tree, computed = self.tree, len(self._last_used)
        passes = -(-(len(tree) - computed) // self.model.tokens_per_pass)
        size = -(-(len(tree) - computed) // passes)
        parts = []
        for start in range(computed, len(tree), size):
            span = range(start, min(start + size, len(tree)))
            in_span = (requested_nodes >= span.start) & (requested_nodes < span.stop)
            parts.append(self.model.run(tree, requested_nodes[in_span].tolist(), self._store, span))
        self._last_used += [0] * (len(tree) - computed)
        return parts

    def make_room(self, tokens: int) -> None:
        """Forget what was used longest ago. It renumbers the nodes."""
        keep = self.model.cache_tokens
        if len(self.tree) <= keep or len(self.tree) + tokens <= 2 * keep:
            return
        # A parent is used whenever its child is, and comes first, so it outlives the child.
        kept = np.sort(np.argsort(-np.array(self._last_used), kind="stable")[:keep]).tolist()
        self.tree = self.tree.subtree(kept)
        self._store.keep(kept)
        self._last_used = [self._last_used[node] for node in kept]

    def _touch(self, nodes: Sequence[int]) -> None:
        self._clock += 1
        for node in nodes:
            while node != ROOT and self._last_used[node] != self._clock:
                self._last_used[node] = self._clock
                node = self.tree.parents[node]
