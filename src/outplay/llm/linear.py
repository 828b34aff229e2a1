"""Linear layers laid out for a CPU once, and not again in every product."""

from functools import partial

import torch
from torch import Tensor, nn

MIN_WEIGHTS = 2**16  # smaller matrices gain nothing
USUAL_ROWS = 32


def pack_weights(network: nn.Module) -> None:
    """Up to twice as fast for the few rows that writing has. The network can then only be run."""
    if not torch.backends.mkldnn.is_available():
        return
    native = [torch.float32] + [torch.bfloat16] * torch.cpu._is_avx512_bf16_supported()
    for name, layer in network.named_modules():
        if type(layer) is not nn.Linear or "lora_" in name or layer.weight.numel() < MIN_WEIGHTS:
            continue
        if layer.weight.is_cpu and layer.weight.dtype in native:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), USUAL_ROWS)
            layer.forward = partial(_product, packed, layer.bias)  # type: ignore[method-assign]
            layer.weight = nn.Parameter(layer.weight.new_empty(0), requires_grad=False)


def _product(packed: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")
    return outputs
