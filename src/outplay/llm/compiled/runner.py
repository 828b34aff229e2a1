"""Runs a model with compiled layers and a chunked output layer.

One compiled layer serves every depth and every token count, so the warm-up does not grow with the
model's depth or with the number of batch shapes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException
from torch.utils.checkpoint import checkpoint

from outplay.errors import OutplayError
from outplay.llm.compiled.flex import FlexLayout
from outplay.llm.compiled.paged import PagedLayout
from outplay.llm.tensors import copy_to_device, gather_logprobs
from outplay.llm.tree import PrefixTree

# A model has graphs for training, scoring and decoding, with and without its adapter and window.
RECOMPILE_LIMIT = 64
CHUNK_LOGITS = 2**29  # per chunk of the output layer


class CompiledRunner:
    def __init__(
        self, network: Any, layers: Sequence[nn.Module], backend: Any = "inductor"
    ) -> None:
        self._network, self._backbone = network, network.get_decoder()
        self._device: torch.device = network.device
        compile_graph = partial(_compile_graph, backend=backend)
        self._score_chunk = compile_graph(_score_chunk)
        compiled_layer = compile_graph(_run_layer)
        for index, layer in enumerate(layers):
            layer.forward = partial(_dispatch_layer, compiled_layer, layer, index)

    def run_backbone(
        self, tokens: Tensor, positions: Tensor, layout: FlexLayout | PagedLayout
    ) -> Tensor:
        """Return the final hidden states, [tokens, width]."""
        layout.mark_dynamic()
        outputs = self._backbone(
            input_ids=tokens[None],
            position_ids=positions[None],
            use_cache=False,
            tree_layout=layout,
        )
        hidden: Tensor = outputs.last_hidden_state[0]
        return hidden

    def compute_logits(self, hidden: Tensor) -> Tensor:
        return _compute_logits(*self._get_output_layer(), hidden)

    def run_tree(self, tree: PrefixTree, nodes: Sequence[int]) -> Tensor:
        """Return the final hidden states at `nodes`."""
        layout = FlexLayout.from_tree(tree, self._device)
        input_ids = np.zeros(len(layout.depths), np.int64)
        input_ids[: len(tree)] = tree.tokens
        tokens = copy_to_device(input_ids, self._device)
        hidden = self.run_backbone(tokens, layout.depths.long(), layout)
        return hidden.index_select(0, copy_to_device(nodes, self._device))

    def score_tokens(
        self, tree: PrefixTree, nodes: Sequence[int], tokens: Tensor, temperature: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the fields of `TokenScores` for the candidates `tokens` [nodes, k]."""
        hidden = self.run_tree(tree, nodes)
        # torch.compile specializes a dimension of size 1, so one row and one column are added.
        chunk_count = -(-len(nodes) * self._network.config.vocab_size // CHUNK_LOGITS)
        chunks = zip(
            nn.functional.pad(hidden, (0, 0, 0, 1)).tensor_split(chunk_count),
            nn.functional.pad(tokens, (0, 1, 0, 1)).tensor_split(chunk_count),
            strict=True,
        )
        score = partial(
            self._score_dynamic_chunk, hidden.new_full((), temperature, dtype=torch.float32)
        )
        if chunk_count > 1 and torch.is_grad_enabled():
            score = partial(checkpoint, score, use_reentrant=False, preserve_rng_state=False)
        logprobs, entropy = map(torch.cat, zip(*(score(*chunk) for chunk in chunks), strict=True))
        return logprobs[:-1, :-1], entropy[:-1], hidden.float()

    def _score_dynamic_chunk(
        self, temperature: Tensor, hidden: Tensor, tokens: Tensor
    ) -> tuple[Tensor, Tensor]:
        hidden, tokens = hidden.clone(), tokens.clone()  # a view would add guards on its base
        for tensor, dimension in ((hidden, 0), (tokens, 0), (tokens, 1)):
            torch._dynamo.maybe_mark_dynamic(tensor, dimension)
        return self._score_chunk(*self._get_output_layer(), hidden, tokens, temperature)

    def _get_output_layer(self) -> tuple[nn.Module, float | None]:
        softcap = getattr(self._network.config, "final_logit_softcapping", None)
        return self._network.get_output_embeddings(), softcap


def _compile_graph[Result](function: Callable[..., Result], backend: Any) -> Callable[..., Result]:
    compiled = torch.compile(function, fullgraph=True, dynamic=False, backend=backend)

    def run(*arguments: Any, **options: Any) -> Result:
        config = torch._dynamo.config
        if config.recompile_limit < RECOMPILE_LIMIT:
            config.recompile_limit = RECOMPILE_LIMIT
        try:
            return compiled(*arguments, **options)
        except (TorchDynamoException, FailOnRecompileLimitHit) as error:
            cause = str(error).strip().partition("\n")[0]
            raise OutplayError(
                f"cannot compile the model ({cause}); model.compile=false runs it uncompiled"
            ) from error

    return run


def _run_layer(layer: nn.Module, *arguments: Any, **options: Any) -> Any:
    return type(layer).forward(layer, *arguments, **options)


def _dispatch_layer(
    compiled_layer: Callable[..., Any],
    layer: nn.Module,
    index: int,
    hidden: Tensor,
    *arguments: Any,
    **options: Any,
) -> Any:
    """Use the compiled layer for this package's layouts, and the eager layer for any other."""
    layout = options.get("tree_layout")
    if not isinstance(layout, FlexLayout | PagedLayout):
        return _run_layer(layer, hidden, *arguments, **options)
    if torch.is_grad_enabled() and not hidden.requires_grad:
        hidden = hidden.detach().requires_grad_()  # the first layer then shares the others' graph
    for tensor in (hidden, *options.get("position_embeddings", ())):
        torch._dynamo.maybe_mark_dynamic(tensor, 1)
    # Positions are already in the embeddings, and their shape would add a guard.
    options |= {"tree_layout": layout.select_layer(index), "position_ids": None}
    return compiled_layer(layer, hidden, *arguments, **options)


def _compute_logits(output_layer: nn.Module, softcap: float | None, hidden: Tensor) -> Tensor:
    logits: Tensor = output_layer(hidden)
    return logits if softcap is None else (logits / softcap).tanh() * softcap


def _score_chunk(
    output_layer: nn.Module,
    softcap: float | None,
    hidden: Tensor,
    tokens: Tensor,
    temperature: Tensor,
) -> tuple[Tensor, Tensor]:
    logits = _compute_logits(output_layer, softcap, hidden)
    return gather_logprobs(logits, tokens, temperature, with_entropy=True)
