"""FlexAttention over a whole prefix tree.

A depth-first traversal enters an ancestor before its descendants and leaves it after them, so two
integers for each node define the mask.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from outplay.llm.tensors import copy_to_device
from outplay.llm.tree import PrefixTree

BLOCK_SIZE = 128
# torch.compile specializes a dimension of size 1.
MIN_BLOCK_COUNT = 2


class FlexLayout(NamedTuple):
    """The tree, padded to whole blocks with nodes that attend only to themselves."""

    entries: Tensor  # [nodes]: the index in depth-first order
    exits: Tensor  # [nodes]: the depth-first index after the node's subtree
    depths: Tensor  # [nodes]
    key_block_counts: Tensor  # [blocks]: how many key blocks each query block attends to
    key_blocks: Tensor  # [blocks, blocks]: those blocks, followed by the others
    query_block_counts: Tensor  # the transposed relation, for the backward pass
    query_blocks: Tensor

    @classmethod
    def from_tree(cls, tree: PrefixTree, device: torch.device) -> Self:
        block_count = max(-(-len(tree) // BLOCK_SIZE), MIN_BLOCK_COUNT)
        entries = np.arange(block_count * BLOCK_SIZE)
        exits, depths = entries + 1, np.zeros_like(entries)
        entries[: len(tree)], exits[: len(tree)] = tree.compute_depth_first_intervals()
        depths[: len(tree)] = tree.depths
        # A block may attend to a key whose subtree overlaps the block's depth-first range.
        blocks = entries.reshape(block_count, BLOCK_SIZE)
        overlaps = (entries <= blocks.max(1)[:, None]) & (exits > blocks.min(1)[:, None])
        visible = overlaps.reshape(block_count, block_count, BLOCK_SIZE).any(2)
        arrays = [entries, exits, depths]
        for relation in (visible, visible.T):
            arrays += [relation.sum(1), np.argsort(~relation, axis=1, kind="stable")]
        return cls(*(copy_to_device(array.astype(np.int32, order="C"), device) for array in arrays))

    def mark_dynamic(self) -> None:
        for tensor in self:
            for dimension in range(tensor.ndim):
                torch._dynamo.maybe_mark_dynamic(tensor, dimension)

    def select_layer(self, index: int) -> Self:
        return self

    def build_block_mask(self, node_count: int, window: int | None) -> BlockMask:
        entries, exits, depths = self.entries, self.exits, self.depths

        def is_visible(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            is_ancestor = (entries[key] <= entries[query]) & (entries[query] < exits[key])
            if window is None:
                return is_ancestor
            return is_ancestor & (depths[query] - depths[key] < window)

        return BlockMask(
            seq_lengths=(node_count, node_count),
            kv_num_blocks=self.key_block_counts[None, None],
            kv_indices=self.key_blocks[None, None],
            full_kv_num_blocks=None,
            full_kv_indices=None,
            q_num_blocks=self.query_block_counts[None, None],
            q_indices=self.query_blocks[None, None],
            full_q_num_blocks=None,
            full_q_indices=None,
            BLOCK_SIZE=(BLOCK_SIZE, BLOCK_SIZE),
            mask_mod=is_visible,
        )

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        block_mask = self.build_block_mask(query.shape[2], window)
        output = flex_attention(
            query, key, value, block_mask=block_mask, scale=scale, enable_gqa=True
        )
        return output.transpose(1, 2)
