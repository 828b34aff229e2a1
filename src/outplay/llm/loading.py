"""Load a model's weights and tokenizer onto a device."""

import gc
import json
from pathlib import Path
from typing import Any

import peft
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D
from transformers.utils import logging

from outplay.errors import OutplayError, reading, require
from outplay.llm.bitsandbytes_import import import_bitsandbytes
from outplay.llm.chat import ChatFormat
from outplay.llm.config import LoraConfig, ModelConfig
from outplay.llm.model import LanguageModel
from outplay.llm.quantization import keep_differentiable, loading_options
from outplay.llm.sources import ModelSource, require_original_base
from outplay.llm.sources import find_model as find_model
from outplay.storage.checkpoints import holds_checkpoint


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    known = kind in ("cpu", "cuda") and (not index or index.isdigit())
    require(known, f"unknown model.device '{name}'; choose from auto, cpu, cuda, cuda:N")
    require(
        kind == "cpu" or int(index or 0) < torch.cuda.device_count(), f"there is no GPU '{name}'"
    )
    # Among several ranks, each has been given its own.
    return torch.device(f"cuda:{torch.cuda.current_device()}" if name == "cuda" else name)


def pick_quantization(name: str, source: ModelSource) -> str | None:
    """An adapter has learned around its base's rounding, so by default it gets the same again."""
    if name == "auto":
        return source.checkpoint.quantization if source.checkpoint else None
    return None if name == "none" else name


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    """bfloat16 only where the hardware multiplies it natively; elsewhere it is far slower."""
    if name == "auto":
        if device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.cpu._is_avx512_bf16_supported()
        name = "bfloat16" if native else "float32"
    return {"float32": torch.float32, "bfloat16": torch.bfloat16}[name]


def resolve_model_settings(
    config: ModelConfig, source: ModelSource, trains_all: bool = False
) -> dict[str, Any]:
    """Return the values that the null and auto settings of `model` stand for, by dotted key."""
    device = pick_device(config.device)
    dtype = torch.float32 if trains_all else pick_dtype(config.dtype, device)
    quantization = None if trains_all else pick_quantization(config.quantization, source)
    return {
        "model.name": source.base,
        "model.device": str(device),
        "model.dtype": str(dtype).removeprefix("torch."),
        "model.quantization": quantization or "none",
    }


def varies_with_batch(config: ModelConfig) -> bool:
    """By more than float32's last digits. 8 bits set outliers aside for a whole batch at once."""
    dtype = pick_dtype(config.dtype, pick_device(config.device))
    return dtype == torch.bfloat16 or config.quantization == "8bit"


def load_model(
    source: ModelSource, config: ModelConfig, training: LoraConfig | None = None
) -> LanguageModel:
    """With `training`, the result has trainable weights: its adapter's, a new adapter's, or all."""
    if training is not None:
        config.validate_trainable(training)
    require_original_base(source)
    # A model that an earlier phase or job is done with is still held by its engine's cycles.
    gc.collect()
    torch.cuda.empty_cache()
    device = pick_device(config.device)
    # Small updates vanish in bfloat16 weights. PEFT keeps adapters in float32 by itself.
    trains_all = training is not None and not training.enabled
    dtype = torch.float32 if trains_all else pick_dtype(config.dtype, device)
    quantization = None if trains_all else pick_quantization(config.quantization, source)
    # Hides transformers' bars for loading and saving, and leaves the hub's for downloads.
    logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    with reading(f"model '{source.label}'"):
        tokenizer = AutoTokenizer.from_pretrained(source.tokenizer, trust_remote_code=False)
        network = load_network(
            source.weights, dtype=dtype, device_map=device, **loading_options(quantization, dtype)
        )
        keep_differentiable(network)
        if source.is_adapter:
            _require_plain_lora(source.label)
            network = peft.PeftModel.from_pretrained(
                network, source.label, is_trainable=training is not None, torch_device=str(device)
            )
    if trains_all:
        network = (merge_adapter(network) if source.is_adapter else network).requires_grad_(True)
    elif training is not None and not source.is_adapter:
        network = _add_adapter(network, training)
    stops = network.generation_config.eos_token_id
    with reading(f"the chat template of '{source.tokenizer}'"):
        chat = ChatFormat(tokenizer, stops if isinstance(stops, list) else [stops])
    return LanguageModel(network, chat, source.label, config)


def load_network(location: str, **options: Any) -> Any:
    """It runs no code from the model's folder, and opens no pickle in a checkpoint."""
    import_bitsandbytes()
    if holds_checkpoint(location):
        options["use_safetensors"] = True
    # Left to the folder's own config, the attention could be a kernel from the hub.
    return AutoModelForCausalLM.from_pretrained(
        location, trust_remote_code=False, attn_implementation=None, **options
    )


def merge_adapter(network: Any) -> Any:
    """Return the base model with the adapter added to its weights.

    An adapter on the embedding or the output layer changes only that layer, so a weight that the
    two share is copied first.
    """
    base = network.get_base_model()
    layers = (base.get_input_embeddings(), base.get_output_embeddings())
    is_adapted = any(isinstance(layer, BaseTunerLayer) for layer in layers)
    if is_adapted and layers[0].weight is layers[1].weight:
        output: Any = (
            layers[1].get_base_layer() if isinstance(layers[1], BaseTunerLayer) else layers[1]
        )
        output.weight = torch.nn.Parameter(output.weight.detach().clone())
        base.config.tie_word_embeddings = base.config.get_text_config().tie_word_embeddings = False
        # transformers would omit these weights when it saves the model.
        base.all_tied_weights_keys = base.get_expanded_tied_weights_keys(all_submodels=True)
    return network.merge_and_unload()


def _require_plain_lora(folder: str) -> None:
    """PEFT imports whichever module a Megatron adapter's config names."""
    settings = json.loads(Path(folder, "adapter_config.json").read_bytes())
    require(
        settings["peft_type"] == "LORA" and not settings.get("megatron_config"),
        f"checkpoint {folder} is not a plain LoRA adapter",
    )


def _add_adapter(network: Any, lora: LoraConfig) -> Any:
    settings = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=lora.modules or "all-linear",
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in network.modules()),
    )
    try:
        return peft.get_peft_model(network, settings)
    except ValueError as error:
        raise OutplayError(
            f"lora.modules={lora.modules} names no linear layer of this model"
        ) from error
