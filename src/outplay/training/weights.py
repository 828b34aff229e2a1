"""A model in training, to a checkpoint and back, on any number of ranks."""

from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from outplay import ranks
from outplay.errors import reading, require
from outplay.llm.loading import load_network
from outplay.llm.quantization import quantization_of
from outplay.storage import checkpoints, files
from outplay.storage.checkpoints import Checkpoint
from outplay.training.moments import for_saving, load_moments, shaped_like
from outplay.training.parallel import Parallel


def save_weights(
    parallel: Parallel,
    path: Path,
    base_model: str,
    step: int,
    trainer: dict[str, Any],
    extras: dict[str, dict[str, Tensor]],
    notes: dict[str, Any] | None = None,
) -> Checkpoint:
    """`extras` are further files of tensors, by name, and `notes` are files of JSON."""
    network = parallel.model.network
    is_adapter = isinstance(network, peft.PeftModel)
    checkpoint = Checkpoint(
        path, base_model, "lora" if is_adapter else "full", step, trainer, quantization_of(network)
    )
    with parallel.sharded():
        weights = for_saving(parallel.weights if is_adapter else network.state_dict(keep_vars=True))
    extras = {name: for_saving(tensors) for name, tensors in extras.items()}

    def write() -> None:
        tensors = [weights[name] for name in parallel.weights]
        tensors += [tensor for file in extras.values() for tensor in file.values()]
        require(all(each.isfinite().all() for each in tensors), "the weights are NaN or infinite")
        with checkpoints.writing(checkpoint) as folder:
            if is_adapter:
                # Left to decide this itself, PEFT asks the hub at every save.
                network.save_pretrained(folder, state_dict=weights, save_embedding_layers=False)
            else:
                network.save_pretrained(folder, state_dict=weights)
            parallel.model.chat.tokenizer.save_pretrained(folder)
            for name, file in extras.items():
                save_file(file, folder / name)
            for name, note in (notes or {}).items():
                files.write_json(folder / name, note)

    ranks.on_first(write)
    return checkpoint


@torch.no_grad()
def restore_weights(
    parallel: Parallel, checkpoint: Checkpoint, optimizer: torch.optim.Optimizer | None
) -> None:
    network, folder = parallel.model.network, checkpoint.path
    require(
        checkpoint.quantization == quantization_of(network),
        f"{folder} was trained with model.quantization={checkpoint.quantization or 'none'}",
    )
    with reading(f"checkpoint {folder}"), parallel.sharded():
        if checkpoint.weights == "lora":
            adapter = load_file(folder / checkpoints.WEIGHT_FILES["lora"])
            peft.set_peft_model_state_dict(network, adapter)
        else:
            saved = load_network(str(folder), dtype=network.dtype).state_dict()
            for name, weight in network.state_dict().items():
                weight.copy_(shaped_like(weight, saved.pop(name)))
        if optimizer is not None:
            load_moments(optimizer, load_file(folder / checkpoints.OPTIMIZER))
