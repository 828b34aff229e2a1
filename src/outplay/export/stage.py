"""`outplay export`: a checkpoint as one model, which transformers loads without PEFT or Outplay."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from outplay import display
from outplay.errors import require
from outplay.export.card import model_card
from outplay.export.config import ExportConfig, require_vacant
from outplay.llm.loading import load_model, merge_adapter
from outplay.llm.quantization import quantization_of
from outplay.llm.sources import find_model
from outplay.llm.types import Message
from outplay.stage_wrapper import wrap_stage
from outplay.storage.files import atomic
from outplay.storage.provenance import read_provenance

PROBE = (Message("system", "You are playing a game."), Message("user", "What is your move?"))


@wrap_stage
def export_model(config: ExportConfig) -> Path:
    config.validate()
    source = find_model(config.model.name, config.checkpoint)
    checkpoint = source.checkpoint
    assert checkpoint is not None
    in_run = checkpoint.path.parent.name == "checkpoints"
    run_dir = checkpoint.path.parents[1] if in_run else checkpoint.path.parent
    output = Path(config.output or run_dir / "export" / checkpoint.path.name).expanduser().resolve()
    require_vacant(output)

    model = load_model(source, replace(config.model, dtype="float32", prefix_tree=False))
    network, quantization = model.network, quantization_of(model.network)
    probe = torch.tensor(model.chat.prompts([PROBE]), device=model.device)
    expected = _logits(network, probe)
    if source.is_adapter and quantization is None:
        network = merge_adapter(network)
    elif quantization is not None:
        network = _merged_at_full_precision(network, source.label if source.is_adapter else None)
    network.to(getattr(torch, config.dtype))
    gap = (_logits(network, probe) - expected).abs().max().item()
    require(gap < float("inf"), f"checkpoint {checkpoint.path} gives NaN logits")

    # As Outplay samples: the base's top-k and penalties would change the trained policy.
    network.generation_config = GenerationConfig(
        do_sample=True,
        top_k=0,
        bos_token_id=model.chat.tokenizer.bos_token_id,
        eos_token_id=sorted(model.chat.stops - {None}),
        pad_token_id=model.chat.stop,
    )
    card = model_card(output.name, checkpoint, run_dir, quantization, config.dtype, gap)
    with atomic(output) as folder:
        network.save_pretrained(folder)
        model.chat.tokenizer.save_pretrained(folder)
        (folder / "README.md").write_text(card, encoding="utf-8")
        read_provenance(None, checkpoint).write_exported(folder)
        require_vacant(output)  # it may have been filled while the model was loading
    display.say(f"On a test prompt, logits differ from the checkpoint's by at most {gap:.1e}.")
    return output


@torch.no_grad()
def _logits(network: Any, tokens: Tensor) -> Tensor:
    logits: Tensor = network(input_ids=tokens).logits
    return logits.float()


def _merged_at_full_precision(network: Any, adapter: str | None) -> Any:
    """Merging into quantised weights would round most of the update away."""
    if adapter is None:
        return network.dequantize(torch.float32)
    base = network.unload().dequantize(torch.float32)
    base.is_loaded_in_4bit = base.is_loaded_in_8bit = False
    return merge_adapter(
        type(network).from_pretrained(base, adapter, torch_device=str(base.device))
    )
