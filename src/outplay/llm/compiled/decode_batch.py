"""Continuous batching on the decoder's KV pool.

A sequence reserves its slots when it is admitted, so it is never preempted. Sequences that are
admitted together share the slots of their common prompt prefixes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from outplay.llm.cache import PrefixCache
from outplay.llm.compiled.decoder import MAX_SEQUENCES, PADDING_SLOT, Decoder
from outplay.llm.compiled.parity import check_decoding
from outplay.llm.model import Outputs
from outplay.llm.rows import Request
from outplay.llm.tensors import copy_to_device

# A prefill costs several decode steps, so it waits until this fraction of the batch has finished.
REFILL_FRACTION = 1 / 8


@dataclass
class PagedSequence:
    table_row: int
    slots: NDArray[np.int64]
    tokens: list[int]
    computed_count: int


class PagedDecodeBatch:
    takes_runs = True

    def __init__(self, cache: PrefixCache, decoder: Decoder) -> None:
        self._cache, self._model, self._decoder = cache, cache.model, decoder
        self._sequences: list[PagedSequence] = []
        self._refill_size = 0
        self._reference_counts = np.zeros(len(decoder.pools[0]), np.int64)
        self._reference_counts[PADDING_SLOT] = 1
        decoder.drop_stale_graphs()

    def admit(self, waiting: Sequence[Request]) -> int:
        if len(self._sequences) > self._refill_size:
            return 0
        free_slots = np.flatnonzero(self._reference_counts == 0)
        free_rows = set(range(MAX_SEQUENCES)) - {state.table_row for state in self._sequences}
        self._cache.make_room(self._model.cache_tokens)
        # The last token of a prompt is not prefilled: it is the first input of the decode step.
        prefill_nodes: set[int] = set()
        admitted: list[tuple[Request, list[int]]] = []
        reserved_count = 0
        for request in waiting[: len(free_rows)]:
            prompt, own_count = request
            nodes = self._cache.tree.add(prompt[:-1])
            new_nodes = set(nodes) - prefill_nodes
            node_count = len(prefill_nodes) + len(new_nodes)
            if node_count + reserved_count + own_count > len(free_slots):
                break
            prefill_nodes |= new_nodes
            reserved_count += own_count
            admitted.append((request, nodes))
            if node_count >= self._model.cache_tokens:
                break

        if admitted:
            sorted_nodes = np.array(sorted(prefill_nodes), np.int64)
            self._prefill(sorted_nodes, free_slots[: len(sorted_nodes)])
            start = len(sorted_nodes)
            for table_row, ((prompt, own_count), nodes) in zip(
                sorted(free_rows), admitted, strict=False
            ):
                shared = free_slots[np.searchsorted(sorted_nodes, nodes)]
                slots = np.concatenate([shared, free_slots[start : start + own_count]])
                start += own_count
                self._reference_counts[slots] += 1
                self._sequences.append(PagedSequence(table_row, slots, list(prompt), len(nodes)))
            self._write_page_table(self._sequences[-len(admitted) :])
        self._refill_size = int(len(self._sequences) * (1 - REFILL_FRACTION))
        return len(admitted)

    def _prefill(self, nodes: NDArray[np.int64], slots: NDArray[np.int64]) -> None:
        if not len(nodes):
            return
        self._cache.prefill(nodes.tolist())
        sources, targets = copy_to_device(np.stack([nodes, slots]), self._decoder.device)
        for pool, cached in zip(self._decoder.pools, self._cache.list_buffers(), strict=True):
            pool.index_copy_(0, targets, cached.index_select(1, sources).transpose(0, 1))

    def _write_page_table(self, states: Sequence[PagedSequence]) -> None:
        table = np.zeros((len(states), max(len(state.slots) for state in states)), np.int32)
        for row, state in zip(table, states, strict=True):
            row[: len(state.slots)] = state.slots
        device = self._decoder.device
        rows = copy_to_device([state.table_row for state in states], device)
        self._decoder.page_table[rows, : table.shape[1]] = copy_to_device(table, device)

    def outputs(self, counts: Sequence[int]) -> Outputs:
        model, states = self._model, self._sequences
        inputs = np.array(
            [
                (state.tokens[position], state.table_row, position)
                for state in states
                for position in range(state.computed_count, len(state.tokens))
            ]
        ).T
        hidden = self._decoder.run_step(inputs, model.adapter_enabled)
        model.tokens_computed += len(hidden)
        ends = list(accumulate(len(state.tokens) - state.computed_count for state in states))
        if self._decoder.unchecked_step_count:
            last_states = hidden[[end - 1 for end in ends]]
            check_decoding(PrefixCache(model), [state.tokens for state in states], last_states)
            self._decoder.unchecked_step_count -= 1
        if len(hidden) > sum(counts):
            pairs = zip(ends, counts, strict=True)
            indices = [index for end, count in pairs for index in range(end - count, end)]
            hidden = hidden.index_select(0, copy_to_device(indices, hidden.device))
        assert model.compiled is not None
        return Outputs(model.compiled.compute_logits(hidden).float(), hidden.float())

    def extend(self, rows: Sequence[int], runs: Sequence[Sequence[int]]) -> None:
        states = self._sequences
        for finished in set(range(len(states))).difference(rows):
            self._reference_counts[states[finished].slots] -= 1
        self._sequences = [states[row] for row in rows]
        for state, run in zip(self._sequences, runs, strict=True):
            state.computed_count = len(state.tokens)
            state.tokens += run
