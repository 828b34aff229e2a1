"""Token budgets that follow the device's memory."""

from typing import Any
from weakref import WeakSet

import torch

CPU_CACHE_GB = 2.0
GPU_CACHE_FRACTION = 0.2
GPU_ACTIVATION_FRACTION = 0.5
# Past this the tree's own bookkeeping, in Python, costs more than the cache saves.
MAX_CACHE_TOKENS = 200_000
MIN_MICROBATCH_TOKENS = 1024
MAX_MICROBATCH_TOKENS = 16_384

_models_with_default_cache: WeakSet[Any] = WeakSet()


def get_kv_shape(config: Any) -> tuple[int, int]:
    """Return the number of key heads, and their width."""
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return getattr(config, "num_key_value_heads", config.num_attention_heads), width


def compute_cache_tokens(network: Any, gigabytes: float) -> int:
    """Return half of the tokens that fit in `gigabytes`. The current batch uses the other half."""
    heads, width = get_kv_shape(network.config)
    token_bytes = 2 * network.config.num_hidden_layers * heads * width * network.dtype.itemsize
    return min(max(int(gigabytes * 1e9 / token_bytes / 2), 1), MAX_CACHE_TOKENS)


def share_cache_memory(new_model: Any) -> None:
    """Divide a GPU's default cache budget equally among the models that are loaded on it."""
    _models_with_default_cache.add(new_model)
    models = [model for model in _models_with_default_cache if model.device == new_model.device]
    gigabytes = GPU_CACHE_FRACTION * _get_free_bytes(new_model.device) / 1e9 / len(models)
    for model in models:
        model.cache_tokens = compute_cache_tokens(model.network, gigabytes)


def compute_microbatch_tokens(network: Any, is_compiled: bool) -> int:
    """Estimate how many tokens' activations fit in `GPU_ACTIVATION_FRACTION` of free memory."""
    if network.device.type != "cuda":
        return MIN_MICROBATCH_TOKENS
    config = network.config
    intermediate_size = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    layer_bytes = (10 * config.hidden_size + 4 * intermediate_size) * network.dtype.itemsize
    token_bytes = config.num_hidden_layers * layer_bytes
    if not is_compiled:
        # Eager layers save more activations, and four float32 tensors hold unchunked logits.
        token_bytes = 2 * token_bytes + 16 * config.vocab_size
    # Each trained weight also has a gradient, two Adam moments and a reference copy.
    state_bytes = 4 * sum(weight.nbytes for weight in network.parameters() if weight.requires_grad)
    tokens = GPU_ACTIVATION_FRACTION * (_get_free_bytes(network.device) - state_bytes) / token_bytes
    multiple = max(int(tokens / MIN_MICROBATCH_TOKENS), 1)
    return min(multiple * MIN_MICROBATCH_TOKENS, MAX_MICROBATCH_TOKENS)


def _get_free_bytes(device: torch.device) -> int:
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
