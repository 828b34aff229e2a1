"""A causal language model that is run on prefix trees."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from peft import PeftModel
from torch import Tensor, nn
from transformers import Cache
from transformers.modeling_layers import GradientCheckpointingLayer

from outplay.errors import require
from outplay.llm.adapter import fuse_adapters, round_adapters
from outplay.llm.attention import TREE_ATTENTION, KeyValueStore, TreeLayout, tree_fits
from outplay.llm.chat import ChatFormat
from outplay.llm.compiled.parity import check_scoring
from outplay.llm.config import ModelConfig
from outplay.llm.linear import pack_weights
from outplay.llm.memory import (
    CPU_CACHE_GB,
    compute_cache_tokens,
    compute_microbatch_tokens,
    get_kv_shape,
    share_cache_memory,
)
from outplay.llm.rope import get_short_context_length, select_frequencies_per_sequence
from outplay.llm.tensors import gather_logprobs
from outplay.llm.tree import PrefixTree

if TYPE_CHECKING:
    from outplay.llm.compiled.decoder import Decoder
    from outplay.llm.compiled.runner import CompiledRunner

Grid = list[list[int]] | Tensor  # [rows, tokens]
MIN_COMPILED_HEAD_WIDTH = 16  # of FlexAttention


class Outputs(NamedTuple):
    logits: Tensor  # [nodes asked for, vocabulary]
    hidden: Tensor  # [nodes asked for, width]: what the output layer read


class TokenScores(NamedTuple):
    logprobs: Tensor  # [nodes, candidates]
    entropy: Tensor  # [nodes], with no gradient
    hidden: Tensor  # [nodes, width]


class LanguageModel:
    def __init__(self, network: Any, chat: ChatFormat, name: str, config: ModelConfig) -> None:
        self.network, self.chat, self.name = network, chat, name
        self.device: torch.device = network.device
        self.uses_tree = config.prefix_tree and tree_fits(network)
        if self.uses_tree:
            network.set_attn_implementation(TREE_ATTENTION)
        self.context_window: int | None = getattr(network.config, "max_position_embeddings", None)
        self.short_context_length = get_short_context_length(network.config)
        if self.short_context_length:
            select_frequencies_per_sequence(network, self.short_context_length)
        # Counted before `for_inference`, which moves weights out of their parameters.
        self.parameter_count: int = network.num_parameters()
        self.cache_tokens = 0
        if tree_fits(network):
            self.cache_tokens = compute_cache_tokens(network, config.cache_gb or CPU_CACHE_GB)
            if config.cache_gb is None and self.device.type == "cuda":
                share_cache_memory(self)
        self.tokens_computed = 0
        self.adapter_enabled = True
        self.value_head: nn.Module | None = None
        fuse_adapters(network)
        network.eval()
        if self.device.type == "cuda":
            # cuDNN builds a plan for each new attention shape, and most batches have a new one.
            torch.backends.cuda.enable_cudnn_sdp(False)
        self.compiled: CompiledRunner | None = None
        self._checked_grad_modes: set[bool] = set()
        self._decoder: Decoder | None = None
        if config.compile and self.uses_tree and _can_compile(network):
            self.compile_layers()
        self.tokens_per_pass, self._compiled_microbatch_tokens = (
            config.tokens_per_pass or compute_microbatch_tokens(network, is_compiled)
            for is_compiled in (False, True)
        )

    @property
    def microbatch_tokens(self) -> int:
        """The token budget of `score_tokens`. `tokens_per_pass` is that of eager passes."""
        return self.tokens_per_pass if self.compiled is None else self._compiled_microbatch_tokens

    def compile_layers(self, backend: Any = "inductor") -> None:
        from outplay.llm.compiled.runner import CompiledRunner

        self.compiled = CompiledRunner(self.network, self.list_layers(), backend)

    def get_decoder(self) -> "Decoder | None":
        """Return the static-shape decoder of a compiled model. The first call allocates it."""
        if self.compiled is not None and self._decoder is None:
            from outplay.llm.compiled.decoder import Decoder

            self._decoder = Decoder(self.network, self.compiled, 2 * self.cache_tokens)
        return self._decoder

    def list_layers(self) -> list[Any]:
        modules = self.network.modules()
        return [module for module in modules if isinstance(module, GradientCheckpointingLayer)]

    def for_inference(self, keep_base: bool = False) -> "LanguageModel":
        """Faster, and no longer to be trained or saved."""
        if not keep_base and _merges_exactly(self.network):
            self.network = self.network.merge_and_unload()
        round_adapters(self.network)
        # Other families may read a layer's weights without calling the layer.
        if self.uses_tree:
            pack_weights(self.network)
        return self

    @property
    def has_adapter(self) -> bool:
        return isinstance(self.network, PeftModel)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.network.named_parameters() if p.requires_grad}

    @contextmanager
    def without_adapter(self) -> Iterator[None]:
        assert self.has_adapter
        was_enabled, self.adapter_enabled = self.adapter_enabled, False
        try:
            with self.network.disable_adapter():
                yield
        finally:
            self.adapter_enabled = was_enabled

    def run(
        self,
        tree: PrefixTree,
        nodes: Sequence[int],
        store: KeyValueStore | None = None,
        span: range | None = None,
    ) -> Outputs:
        """The outputs at `nodes`. With a store of the nodes before it, only `span` is computed."""
        span = span or range(len(tree))
        self.require_fits(max(tree.depths[span.start :]) + 1)
        if not self.uses_tree:
            return self._run_padded(tree, nodes)
        windowed = getattr(self.network.config, "sliding_window", None) is not None
        layout = TreeLayout(tree, span, store, self.device, windowed)
        part, kept = slice(span.start, span.stop), [node - span.start for node in nodes]
        return self.forward([tree.tokens[part]], [tree.depths[part]], kept, tree_layout=layout)[0]

    def score_tokens(
        self,
        tree: PrefixTree,
        nodes: Sequence[int],
        tokens: Tensor,
        temperature: float,
        with_entropy: bool = False,
    ) -> TokenScores:
        """Score the candidates `tokens` [nodes, k] for the token after each of `nodes`."""
        if self.compiled is None:
            logits, hidden = self.run(tree, nodes)
            return TokenScores(*gather_logprobs(logits, tokens, temperature, with_entropy), hidden)
        self.require_fits(max(tree.depths) + 1)
        if torch.is_grad_enabled() not in self._checked_grad_modes:
            check_scoring(self, tree, nodes)
            self._checked_grad_modes.add(torch.is_grad_enabled())
        self.tokens_computed += len(tree)
        return TokenScores(*self.compiled.score_tokens(tree, nodes, tokens, temperature))

    def require_fits(self, tokens: int) -> None:
        window = self.context_window
        require(
            window is None or tokens <= window,
            f"a text of {tokens} tokens does not fit {self.name}'s context window of {window}",
        )

    def _run_padded(self, tree: PrefixTree, nodes: Sequence[int]) -> Outputs:
        """One row for each branch, padded on the right, where no real token can see it."""
        paths: list[list[int]] = []
        row_of: dict[int, int] = {}
        for node in sorted(nodes, reverse=True):
            if node not in row_of:
                paths.append(tree.path(node))
                # A row with LongRoPE's long frequencies does not serve its short prefixes.
                limit = self.short_context_length or 0
                served = paths[-1][limit:] if len(paths[-1]) > limit else paths[-1]
                row_of |= dict.fromkeys(served, len(paths) - 1)
        width = max(map(len, paths))
        tokens = [[tree.tokens[n] for n in path] + [0] * (width - len(path)) for path in paths]
        kept = [row_of[node] * width + tree.depths[node] for node in nodes]
        mask = torch.ones(len(paths), width, dtype=torch.long, device=self.device)
        positions = [[*range(len(path)), *[len(path) - 1] * (width - len(path))] for path in paths]
        return self.forward(tokens, positions, kept, attention_mask=mask)[0]

    def forward(
        self, tokens: Grid, positions: Grid, kept: list[int], **extra: Any
    ) -> tuple[Outputs, Any]:
        """The outputs at the `kept` places of the flattened batch, and transformers' own cache."""
        input_ids, hidden = torch.as_tensor(tokens, device=self.device), []

        # The output layer is the largest matrix, and few positions need it.
        def keep_rows(_layer: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
            hidden.append(inputs[0].flatten(0, 1)[kept])
            return (hidden[0][None],)

        with self.network.get_output_embeddings().register_forward_pre_hook(keep_rows):
            result = self.network(
                input_ids=input_ids,
                position_ids=torch.as_tensor(positions, device=self.device),
                **{"use_cache": False} | extra,
            )
        self.tokens_computed += input_ids.numel()
        past = next((part for part in result.values() if isinstance(part, Cache)), None)
        return Outputs(result.logits[0].float(), hidden[0].float()), past


def _merges_exactly(network: Any) -> bool:
    """Rounded weights would lose an adapter's small changes, and tied ones would take it twice."""
    if not isinstance(network, PeftModel) or getattr(network, "is_quantized", False):
        return False
    ends = (network.get_input_embeddings(), network.get_output_embeddings())
    return network.dtype == torch.float32 and not any(hasattr(end, "base_layer") for end in ends)


def _can_compile(network: Any) -> bool:
    return (
        network.device.type == "cuda"
        and get_kv_shape(network.config)[1] >= MIN_COMPILED_HEAD_WIDTH
        and not getattr(network, "is_quantized", False)
        # Dynamic RoPE branches on a device tensor, which a CUDA graph cannot capture.
        and not any("dynamic" in str(getattr(m, "rope_type", "")) for m in network.modules())
    )
