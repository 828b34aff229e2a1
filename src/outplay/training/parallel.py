"""Training on several ranks. An adapter is copied to each, and full weights are sharded (FSDP).

Each rank's loss is its part of the whole batch's, so gradients are summed and never averaged.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor, distributed
from torch.utils.checkpoint import checkpoint

from outplay import ranks
from outplay.llm.model import LanguageModel
from outplay.llm.scoring import Choice, ChoiceScores, score_each
from outplay.llm.tree import PrefixTree
from outplay.training.moments import is_shard, whole


class Parallel:
    """In one process it does nothing.

    Sharded weights are gathered between updates: replies differ in length, so ranks that write
    cannot wait for each other at every layer.
    """

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self._units: list[Any] = []
        if ranks.count() > 1 and not isinstance(model.network, PeftModel):
            self._units = _shard(model)
        self.weights = model.trainable()
        self._gather(True)

    @contextmanager
    def sharded(self) -> Iterator[None]:
        """For whatever reads gradients or changes weights. Every rank must enter it."""
        self._gather(False)
        yield
        self._gather(True)

    def _gather(self, gathered: bool) -> None:
        for unit in self._units:
            unit.set_reshard_after_forward(not gathered, recurse=False)
            unit.unshard() if gathered else unit.reshard()

    @torch.no_grad()
    def swap(self, others: list[Tensor]) -> None:
        """Exchanges the values of the weights with those of `others`."""
        with self.sharded():
            for index, weight in enumerate(self.weights.values()):
                if self._units:  # FSDP holds on to each shard's storage
                    held = weight.clone()
                    weight.copy_(others[index])
                    others[index] = held
                else:
                    weight.data, others[index] = others[index], weight.data

    def in_step[Pass](self, passes: Sequence[Pass]) -> Iterator[Pass]:
        """FSDP needs as many passes from every rank, so one with fewer adds empty ones."""
        most = max(ranks.gather(len(passes))) if self._units else len(passes)
        yield from passes
        for _ in range(most - len(passes)):
            tree = PrefixTree()
            torch.autograd.backward(self.model.run(tree, tree.add((0,))).logits.sum() * 0)


def _shard(model: LanguageModel) -> list[Any]:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    # The compiled path calls the backbone directly, which would skip the root unit's hooks.
    model.compiled = None
    mesh = init_device_mesh(model.device.type, (ranks.count(),))
    units = [*model.list_layers(), model.network]
    for unit in units:
        fully_shard(unit, mesh=mesh)
        unit.set_force_sum_reduction_for_comms(True)
        unit.set_gradient_divide_factor(1.0)
    return units


def recompute_activations(model: LanguageModel) -> None:
    """Activation checkpointing. transformers' own switch acts only in train mode."""
    for layer in model.list_layers():
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)


def spread_scores(
    model: LanguageModel, choices: Sequence[Choice], temperature: float
) -> list[ChoiceScores]:
    """Each choice's scores, with no gradient."""

    def score(own: list[Choice]) -> list[ChoiceScores]:
        found = dict(score_each(model, own, temperature))
        # A view would take its whole batch along to the other ranks.
        return [ChoiceScores(*map(torch.clone, found[index])) for index in range(len(own))]

    return ranks.spread(choices, score)


def sum_and_clip(weights: Iterable[Tensor], max_norm: float) -> float:
    """Makes each gradient the whole batch's, and clips them together. Returns their norm."""
    weights = list(weights)
    if ranks.count() == 1:
        return torch.nn.utils.clip_grad_norm_(weights, max_norm, foreach=True).item()
    copied = [weight for weight in weights if not is_shard(weight)]
    if copied:
        own = [torch.zeros_like(w) if w.grad is None else w.grad for w in copied]
        total = torch.cat([gradient.flatten() for gradient in own])
        distributed.all_reduce(total)
        for weight, part in zip(copied, total.split([w.numel() for w in copied]), strict=True):
            weight.grad = part.view_as(weight)
    # FSDP has summed its own. torch takes one kind of tensor at a time.
    kinds = [kind for kind in (copied, list(filter(is_shard, weights))) if kind]
    gradients = [[weight.grad for weight in kind if weight.grad is not None] for kind in kinds]
    norm = torch.stack([whole(torch.nn.utils.get_total_norm(each)) for each in gradients]).norm()
    for kind in kinds:
        torch.nn.utils.clip_grads_with_norm_(kind, max_norm, norm)
    return float(norm)
