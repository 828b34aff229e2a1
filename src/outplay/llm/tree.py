"""Token sequences packed as a prefix tree, so that shared text is computed once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

ROOT = -1


class PrefixTree:
    """Nodes are numbered as they are added, so a parent always comes before its children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}
        # Consecutive prompts share most of their tokens, which then need no lookup.
        self._last_tokens: tuple[int, ...] = ()
        self._last_nodes: list[int] = []

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, tokens: Iterable[int], below: int = ROOT) -> list[int]:
        """Hang a sequence below a node, reusing what is there, and return its nodes."""
        if below != ROOT:
            return self._add_suffix(tokens, below)
        tokens = tuple(tokens)
        nodes = self._last_nodes[: count_common_prefix(tokens, self._last_tokens)]
        nodes += self._add_suffix(tokens[len(nodes) :], nodes[-1] if nodes else ROOT)
        self._last_tokens, self._last_nodes = tokens, nodes
        return nodes.copy()

    def _add_suffix(self, tokens: Iterable[int], below: int) -> list[int]:
        nodes = []
        for token in tokens:
            node = self._children.get((below, token))
            if node is None:
                node = self._children[below, token] = self._append(token, below)
            nodes.append(below := node)
        return nodes

    def twin(self, node: int) -> int:
        """A new node for the same text, which `add` never finds."""
        return self._append(self.tokens[node], self.parents[node])

    def subtree(self, nodes: Sequence[int]) -> "PrefixTree":
        """These nodes, numbered anew. They must be in order, and hold all their ancestors."""
        tree, number = PrefixTree(), {ROOT: ROOT}
        for node in nodes:
            token, parent = self.tokens[node], number[self.parents[node]]
            number[node] = tree._append(token, parent)
            tree._children.setdefault((parent, token), number[node])
        return tree

    def _append(self, token: int, below: int) -> int:
        node = len(self.tokens)
        self.tokens.append(token)
        self.parents.append(below)
        self.depths.append(0 if below == ROOT else self.depths[below] + 1)
        return node

    def path(self, node: int) -> list[int]:
        """The nodes from the root down to `node`."""
        nodes = []
        while node != ROOT:
            nodes.append(node)
            node = self.parents[node]
        return nodes[::-1]

    def compute_depth_first_intervals(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return each node's index in depth-first order, and the index after its subtree."""
        sizes = [1] * (len(self) + 1)  # the last entry is that of ROOT
        for node in reversed(range(len(self))):
            sizes[self.parents[node]] += sizes[node]
        entries, next_entries = [], [0] * (len(self) + 1)
        for node, parent in enumerate(self.parents):
            entries.append(next_entries[parent])
            next_entries[node] = next_entries[parent] + 1
            next_entries[parent] += sizes[node]
        return np.array(entries), np.add(entries, sizes[:-1])

    def trunk(self, span: range) -> list[int]:
        """The earlier nodes that every node of the span attends to, from the root down."""
        seen = self.ancestors(span)
        children = Counter(self.parents[node] for node in seen)
        return list(takewhile(lambda n: n < span.start and children[self.parents[n]] == 1, seen))

    def ancestors(self, nodes: Iterable[int], below: int = ROOT) -> list[int]:
        """All that `nodes` attend to, in order, beneath an ancestor of them all."""
        seen = {below}
        for node in nodes:
            while node not in seen:
                seen.add(node)
                node = self.parents[node]
        return sorted(seen)[1:]

    def ancestry(
        self, nodes: Sequence[int], below: int = ROOT
    ) -> tuple[list[int], NDArray[np.bool_]]:
        """Their ancestors, and the [nodes, ancestors] mask of who sees what."""
        keys = self.ancestors(nodes, below)
        bits = {below: 0}
        for column, key in enumerate(keys):
            bits[key] = bits[self.parents[key]] | 1 << column
        width = -(-len(keys) // 8)
        packed = np.frombuffer(b"".join(bits[n].to_bytes(width, "little") for n in nodes), np.uint8)
        mask = np.unpackbits(packed.reshape(-1, width), axis=1, count=len(keys), bitorder="little")
        return keys, mask.astype(np.bool_)


def count_common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    """Bisect with slice comparisons, which are far faster than a Python loop over tokens."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def pack(
    groups: Sequence[Sequence[Sequence[int]]], max_tokens: int, shared: bool = True
) -> list[list[int]]:
    """Split groups of sequences into passes of about `max_tokens` tree nodes; returns indices.

    Sorting puts groups with a common prefix side by side. A group is never split. Where text is not
    `shared`, as in a padded batch, every sequence counts in full.
    """
    passes: list[list[int]] = []
    token_count = 0
    previous: tuple[int, ...] = ()
    for index in sorted(range(len(groups)), key=lambda i: tuple(groups[i][0])):
        if not passes or token_count >= max_tokens:
            passes.append([])
            token_count, previous = 0, ()
        # In sorted order, a sequence shares its longest prefix with its predecessor.
        for sequence in sorted(map(tuple, groups[index])):
            token_count += len(sequence) - shared * count_common_prefix(sequence, previous)
            previous = sequence
        passes[-1].append(index)
    return passes
