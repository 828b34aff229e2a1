"""Everything that PPO changes, and how it is saved and restored."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from outplay.errors import reading, require
from outplay.llm.model import LanguageModel
from outplay.storage import checkpoints
from outplay.storage.checkpoints import Checkpoint
from outplay.training.moments import moments
from outplay.training.muon import Muon
from outplay.training.parallel import Parallel, recompute_activations
from outplay.training.ppo.config import PpoConfig
from outplay.training.ppo.losses import AdaptiveKl
from outplay.training.weights import restore_weights, save_weights

VALUE_HEAD = "value_head.safetensors"
ERRORS = "errors.safetensors"


class ValueHead(nn.Linear):
    """Starts at zero, and reads a unit-length state so that it suits any model's scale."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(nn.functional.normalize(input, dim=1))[:, 0]


class Policy:
    """The network stays in eval mode, so that dropout never makes two passes disagree."""

    def __init__(self, model: LanguageModel, config: PpoConfig) -> None:
        self.model, self.parallel = model, Parallel(model)
        self.weights = list(self.parallel.weights.values())
        # The KL reference is where training began, which need not be the base model.
        self._reference = [weight.detach().clone() for weight in self.weights]
        self.value_head: ValueHead | None = None
        groups = [{"params": self.weights, "peak": config.peak_learning_rate}]
        if config.mode == "sampled":
            width = model.network.get_output_embeddings().in_features
            self.value_head = model.value_head = ValueHead(width, 1, device=model.device)
            peak = config.sampled.value_learning_rate
            groups.append({"params": list(self.value_head.parameters()), "peak": peak})
        self.optimizer = (
            Muon(groups)
            if config.optimizer == "muon"
            else torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
        )
        sampled = config.sampled
        self.kl = AdaptiveKl(sampled.kl_coefficient, sampled.kl_target, sampled.kl_horizon)
        self.errors: dict[str, Tensor] = {}  # `Review`'s
        self._reviews = any(config.review.values())
        if config.activation_checkpointing:
            recompute_activations(model)

    def parameters(self) -> list[Tensor]:
        return [p for group in self.optimizer.param_groups for p in group["params"]]

    @contextmanager
    def as_reference(self) -> Iterator[None]:
        self.parallel.swap(self._reference)
        try:
            yield
        finally:
            self.parallel.swap(self._reference)

    def save(
        self,
        run_dir: Path,
        step: int,
        base_model: str,
        not_held_out: Collection[str] = (),
        metadata: Mapping[str, Any] | None = None,
        notes: dict[str, Any] | None = None,
    ) -> Checkpoint:
        extras = {checkpoints.OPTIMIZER: moments(self.optimizer)}
        if self.value_head is not None:
            extras[VALUE_HEAD] = self.value_head.state_dict()
        if self._reviews:
            extras[ERRORS] = self.errors
        path = checkpoints.checkpoint_path(run_dir, step)
        trainer = {
            **(metadata or {}),
            "kl_coefficient": self.kl.coefficient,
            checkpoints.NOT_HELD_OUT: sorted(not_held_out),
        }
        return save_weights(self.parallel, path, base_model, step, trainer, extras, notes)

    def restore(self, checkpoint: Checkpoint, with_optimizer: bool = True) -> None:
        folder = checkpoint.path
        restore_weights(self.parallel, checkpoint, self.optimizer if with_optimizer else None)
        with reading(f"checkpoint {folder}"):
            if self.value_head is not None:
                require(
                    (folder / VALUE_HEAD).exists(), f"checkpoint {folder} has lost its {VALUE_HEAD}"
                )
                self.value_head.load_state_dict(load_file(folder / VALUE_HEAD))
            if self._reviews:
                self.errors.update(load_file(folder / ERRORS))
            self.kl.coefficient = checkpoint.trainer["kl_coefficient"]
