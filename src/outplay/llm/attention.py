"""Attention over a prefix tree, plugged into transformers' attention interface.

A dense ancestor mask costs the square of the tree's size. Here each block of neighbouring nodes
gathers only its own ancestors, so the cost grows with size times depth. On a CPU, cached text
that all the nodes share (the trunk) is attended to once, and merged in by its softmax's total.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from outplay.llm.rope import get_short_context_length
from outplay.llm.tree import ROOT, PrefixTree

TREE_ATTENTION = "outplay_tree"
BLOCK = 32
# Gathering a key costs about as much as so many queries attending to it.
GATHER_COST = 8
# Blocks are attended a few at a time, so that their gathered keys stay in the CPU's cache.
GATHERED_KEYS = 4096
# A CPU's fused attention has a slow backward pass. Plain products keep a score for every key.
PLAIN_KEYS = 768
SHORTEST_TRUNK = 64
# oneDNN compiles a kernel for each shape of product, so key counts are rounded up to this.
KEY_STEP = 32

# Attention's output, and the logarithm of each softmax's denominator.
_with_totals = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


class KeyValueStore:
    """Keys and values of the nodes computed so far, for a tree that grows while text is sampled."""

    def __init__(self) -> None:
        self._buffers: dict[nn.Module, Tensor] = {}

    def append(self, layer: nn.Module, start: int, new: Tensor) -> Tensor:
        """Both are [keys' and values' heads, nodes, width]."""
        heads, count, width = new.shape
        buffer, end = self._buffers.get(layer, new[:, :0]), start + count
        if buffer.shape[1] < end:
            room = new.new_empty(heads, end * 3 // 2 - start, width)
            buffer = self._buffers[layer] = torch.cat([buffer[:, :start], room], dim=1)
        buffer[:, start:end] = new
        return buffer

    def list_buffers(self) -> list[Tensor]:
        """Return one buffer for each layer, in the order of the layers."""
        return list(self._buffers.values())

    def keep(self, nodes: list[int]) -> None:
        for buffer in self._buffers.values():
            buffer[:, : len(nodes)] = buffer[:, nodes]


def _block_size(tree: PrefixTree, span: range, trunk: list[int]) -> int:
    """Neighbours that share few ancestors, as replies under way do, go in smaller blocks."""
    depth = sum(tree.depths[span.start : span.stop]) / len(span) + 1 - len(trunk)
    own_keys = max((len(tree.ancestors(span, [ROOT, *trunk][-1])) - depth) / len(span), 1)
    return int(np.clip((GATHER_COST * max(depth / own_keys - 1, 0)) ** 0.5, 1, BLOCK))


class TreeLayout:
    """Who attends to whom, for a span of the nodes. One layout serves every layer."""

    def __init__(
        self,
        tree: PrefixTree,
        span: range,
        store: KeyValueStore | None,
        device: torch.device,
        windowed: bool = False,
    ) -> None:
        self.start, self.store = span.start, store
        trunk = tree.trunk(span) if store and device.type == "cpu" and not windowed else []
        trunk = trunk if len(trunk) >= SHORTEST_TRUNK else []
        self.trunk = torch.as_tensor(trunk, dtype=torch.long)
        count = -(-len(span) // (BLOCK if store is None else _block_size(tree, span, trunk)))
        size = -(-len(span) // count)
        # The last block is filled up with repeats of the last node, whose outputs are dropped.
        queries = np.minimum(span.start + np.arange(count * size), span[-1]).reshape(count, size)
        blocks = [tree.ancestry(block, [ROOT, *trunk][-1]) for block in queries.tolist()]
        self.lengths = [-(-len(block_keys) // KEY_STEP) * KEY_STEP for block_keys, _ in blocks]
        keys = np.zeros((count, max(self.lengths)), np.int64)
        visible = np.zeros((count, size, keys.shape[1]), np.bool_)
        for block, (block_keys, mask) in enumerate(blocks):
            keys[block, : len(block_keys)] = block_keys
            visible[block, :, : len(block_keys)] = mask
        depths = np.array(tree.depths)
        self.keys = torch.as_tensor(keys, device=device)
        self._visible = torch.as_tensor(visible, device=device)
        self._distance = torch.as_tensor(
            depths[queries][:, :, None] - depths[keys][:, None, :], device=device
        )
        self._biases: dict[int | None, Tensor] = {}

    def bias(self, window: int | None, group: int, dtype: torch.dtype) -> Tensor:
        """The additive mask, with a row for each of the `group` heads that share a key head."""
        if window not in self._biases:
            visible = self._visible if window is None else self._visible & (self._distance < window)
            bias = torch.where(visible, 0.0, -torch.inf).to(dtype)
            self._biases[window] = bias.repeat_interleave(group, dim=1)[None]
        return self._biases[window]


def tree_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    tree_layout: Any,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Inputs are [1, heads, nodes, width]; the output is [1, nodes, heads, width]."""
    layout, (_batch, heads, nodes, width) = tree_layout, query.shape
    scale = scaling or width**-0.5
    if not isinstance(layout, TreeLayout):  # a layout of `outplay.llm.compiled`
        return layout.attend(query, key, value, scale, sliding_window), None
    key_heads = key.shape[1]
    group = heads // key_heads
    blocks, keys = layout.keys.shape
    size = -(-nodes // blocks)

    pairs = torch.cat([key[0], value[0]])
    if layout.store is not None:
        pairs = layout.store.append(module, layout.start, pairs)

    def gather(rows: Tensor) -> tuple[Tensor, ...]:
        """Keys and values, each [key heads, blocks, keys, width]."""
        return pairs.index_select(1, rows.flatten()).view(2, key_heads, *rows.shape, width).unbind()

    # Heads that share a key head are folded into the query axis: fewer, larger products.
    query = query[0].unflatten(0, (key_heads, group)).transpose(1, 2)
    query = nn.functional.pad(query, (0, 0, 0, 0, 0, blocks * size - nodes))
    query = query.reshape(key_heads, blocks, size * group, width)
    bias = layout.bias(sliding_window, group, query.dtype)
    if len(layout.trunk):
        together = query.flatten(1, 2)[:, None]
        trunk, trunk_total = _with_totals(together, *gather(layout.trunk[None]), scale=scale)
        trunk, trunk_total = trunk.reshape(query.shape), trunk_total.reshape(key_heads, blocks, -1)

    def attend(part: slice) -> Tensor:
        longest = max(layout.lengths[part])
        (key, value), mask = gather(layout.keys[part, :longest]), bias[:, part, :, :longest]
        if query.is_cpu and query.requires_grad and keys <= PLAIN_KEYS:
            # Some models' scores are in the hundreds, which bfloat16 would round too far.
            scores = (query[:, part].float() * scale) @ key.float().mT
            return scores.add_(mask).softmax(-1).to(value.dtype) @ value
        options: dict[str, Any] = {"attn_mask": mask.contiguous(), "scale": scale}
        if not len(layout.trunk):
            return nn.functional.scaled_dot_product_attention(query[:, part], key, value, **options)
        own, total = _with_totals(query[:, part], key, value, **options)
        share = (trunk_total[:, part] - total).sigmoid().to(own.dtype)
        return torch.lerp(own, trunk[:, part], share[..., None])

    step = blocks
    if layout.store is not None:
        step = max(GATHERED_KEYS * (1 if query.is_cpu else 16) // keys, 1)
    parts = [attend(slice(first, first + step)) for first in range(0, blocks, step)]
    output = torch.cat(parts, dim=1).view(key_heads, blocks * size, group, width).transpose(0, 1)
    return output.reshape(1, blocks * size, heads, width)[:, :nodes], None


AttentionInterface.register(TREE_ATTENTION, tree_attention)

# Families whose only mixing across tokens is plain, possibly windowed, softmax attention.
# Each is tested against the padded path; any other takes that path.
TREE_FAMILIES = ("gpt2", "llama", "mistral", "qwen2", "qwen3", "gemma3_text", "phi3", "olmo2")


def tree_fits(model: PreTrainedModel) -> bool:
    return model.config.model_type in TREE_FAMILIES and not get_short_context_length(model.config)
