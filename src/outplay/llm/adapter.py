"""LoRA's small products, in the model's own precision and added in place.

PEFT converts each input to the adapter's float32, and then scales, adds and converts the result in
three more sweeps. The weights stay PEFT's, so saving, merging and disabling work as they did.
"""

from collections.abc import Iterator
from typing import Any

from peft.tuners import lora
from torch import Tensor, nn

NAME = "default"


class FusedLoraLinear(lora.Linear):
    def forward(self: Any, x: Tensor, *_: Any, **__: Any) -> Tensor:
        rows = x.flatten(0, -2)
        outputs: Tensor = self.base_layer(rows)
        if not (self.disable_adapters or self.merged):
            down, up = (side[NAME].weight.to(outputs.dtype) for side in (self.lora_A, self.lora_B))
            outputs.addmm_(rows @ down.T, up.T, alpha=self.scaling[NAME])
        return outputs.view(*x.shape[:-1], outputs.shape[1])


def fuse_adapters(network: nn.Module) -> None:
    for layer in _plain_adapters(network):
        # A patched instance method would make torch.compile compile every layer separately.
        layer.__class__ = FusedLoraLinear


def round_adapters(network: nn.Module) -> None:
    """Once, and not in every product. The adapter can then no longer be trained."""
    for layer in _plain_adapters(network):
        for side in (layer.lora_A, layer.lora_B):
            side.to(layer.base_layer.weight.dtype)


def _plain_adapters(network: nn.Module) -> Iterator[Any]:
    layer: Any
    for layer in network.modules():
        if type(layer) in (lora.Linear, FusedLoraLinear):
            has_dropout = not isinstance(layer.lora_dropout[NAME], nn.Identity)
            if not (layer.lora_variant or layer.lora_bias[NAME] or has_dropout):
                yield layer
