"""Decode steps with static shapes: a preallocated KV pool, and a CUDA graph for each bucket."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from outplay.llm.compiled.paged import PagedLayout
from outplay.llm.compiled.runner import CompiledRunner
from outplay.llm.memory import get_kv_shape
from outplay.llm.tensors import copy_to_device

MAX_SEQUENCES = 256
MIN_BUCKET = 16
# Padding tokens belong to an extra sequence, whose page table points at a reserved slot.
PADDING_SEQUENCE, PADDING_SLOT = MAX_SEQUENCES, 0


class CapturedStep(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    hidden: Tensor


class Decoder:
    def __init__(self, network: Any, runner: CompiledRunner, slot_count: int) -> None:
        config, self.device = network.config, network.device
        self._network, self._runner = network, runner
        self.max_length: int = min(config.max_position_embeddings, slot_count - 1)
        heads, width = get_kv_shape(config)
        self.pools = tuple(
            torch.zeros((slot_count, 2 * heads, width), dtype=network.dtype, device=self.device)
            for _ in range(config.num_hidden_layers)
        )
        self.page_table = torch.full(
            (MAX_SEQUENCES + 1, self.max_length),
            PADDING_SLOT,
            dtype=torch.int32,
            device=self.device,
        )
        self.unchecked_step_count = 2  # a capture and a replay are compared with the eager path
        self._steps: dict[tuple[int, bool], CapturedStep] = {}
        self._weight_addresses: list[int] = []

    def drop_stale_graphs(self) -> None:
        """A graph reads weights by address, so replacing a weight's storage invalidates it."""
        addresses = [weight.data_ptr() for weight in self._network.parameters()]
        if addresses != self._weight_addresses:
            self._steps.clear()
            self._weight_addresses = addresses

    def run_step(self, inputs: NDArray[np.int64], adapter_enabled: bool) -> Tensor:
        """`inputs` is [3, tokens]: token ids, sequences and positions. Returns the hidden states.

        The next step overwrites the result.
        """
        token_count = inputs.shape[1]
        bucket = max(1 << (token_count - 1).bit_length(), MIN_BUCKET)
        padded = np.repeat([[0], [PADDING_SEQUENCE], [0]], bucket, axis=1)
        padded[:, :token_count] = inputs
        on_device = copy_to_device(padded, self.device)
        if self.device.type != "cuda":
            return self._forward(on_device)[:token_count]
        with torch.cuda.device(self.device):
            if (bucket, adapter_enabled) not in self._steps:
                self._steps[bucket, adapter_enabled] = self._capture_step(on_device)
            step = self._steps[bucket, adapter_enabled]
            step.inputs.copy_(on_device)
            step.graph.replay()
        return step.hidden[:token_count]

    def _capture_step(self, inputs: Tensor) -> CapturedStep:
        self._forward(inputs)  # compiles and autotunes, which a capture cannot record
        graph = torch.cuda.CUDAGraph()
        shared_memory = next((step.graph.pool() for step in self._steps.values()), None)
        # NCCL's watchdog thread may call CUDA during the capture.
        with torch.cuda.graph(
            graph, shared_memory, torch.cuda.Stream(), capture_error_mode="thread_local"
        ):
            hidden = self._forward(inputs)
        return CapturedStep(graph, inputs, hidden)

    def _forward(self, inputs: Tensor) -> Tensor:
        tokens, sequences, positions = (row.clone() for row in inputs)
        layout = PagedLayout(self.pools, self.page_table, sequences, positions)
        return self._runner.run_backbone(tokens, positions, layout)
