"""Find a model on the hub, in a directory or in a checkpoint, and identify it by its content."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from transformers import AutoConfig, utils
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils.hub import cached_file, get_checkpoint_shard_files

from outplay.errors import OutplayError, reading, require
from outplay.llm.config import DEFAULT_MODEL
from outplay.storage.checkpoints import (
    BASE_FINGERPRINT,
    MANIFEST,
    STEP_NAME,
    WEIGHT_FILES,
    Checkpoint,
    find_checkpoint,
)
from outplay.storage.identity import Identity, hash_files, hash_strings

# In the order in which transformers looks for them.
WEIGHT_NAMES = (
    *(utils.SAFE_WEIGHTS_NAME, utils.SAFE_WEIGHTS_INDEX_NAME),
    *(utils.WEIGHTS_NAME, utils.WEIGHTS_INDEX_NAME),
)
TOKENIZER_CONFIG = "tokenizer_config.json"
TOKENIZER_NAMES = (TOKENIZER_CONFIG, "tokenizer.json", "chat_template.jinja")


@dataclass(frozen=True)
class ModelSource:
    """A model that was checked to exist, before its weights are fetched."""

    base: str
    checkpoint: Checkpoint | None = None

    @property
    def label(self) -> str:
        return self.base if self.checkpoint is None else str(self.checkpoint.path)

    @property
    def weights(self) -> str:
        """Where the weights beneath any adapter are."""
        return self.base if self.is_adapter else self.label

    @property
    def tokenizer(self) -> str:
        """Where the tokenizer is. An adapter of Outplay 0.1.0 has none of its own."""
        has_own = self.checkpoint is not None and (self.checkpoint.path / TOKENIZER_CONFIG).exists()
        return self.label if has_own else self.base

    @property
    def is_adapter(self) -> bool:
        return self.checkpoint is not None and self.checkpoint.weights == "lora"

    @property
    def not_held_out(self) -> list[str]:
        return [] if self.checkpoint is None else self.checkpoint.not_held_out

    @cached_property
    def identity(self) -> Identity:
        """Covers the weights, the architecture, any adapter, the tokenizer and the template."""
        paths = _fetch_files(self.weights, utils.CONFIG_NAME)
        paths += _fetch_files(self.tokenizer, *TOKENIZER_NAMES)
        parts = [hash_weights(self.weights)]
        if self.is_adapter:
            paths.append(Path(self.label, WEIGHT_FILES["lora"]))
            with reading(f"checkpoint {self.label}"):
                settings = json.loads(Path(self.label, "adapter_config.json").read_bytes())
                parts.append(str(settings["lora_alpha"]))
        return Identity(self.label, hash_strings([*parts, hash_files(paths)]))


def find_model(name: str | None, checkpoint_path: str | None = None) -> ModelSource:
    if name is not None and Path(name).expanduser().is_dir():
        name = str(Path(name).expanduser().resolve())
    if checkpoint_path is None:
        source = ModelSource(name or DEFAULT_MODEL)
    else:
        checkpoint = find_checkpoint(checkpoint_path)
        source = ModelSource(_choose_base(checkpoint, name), checkpoint)
    with reading(f"model '{source.weights}'"):
        family = AutoConfig.from_pretrained(source.weights, trust_remote_code=False).model_type
    require(
        family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        f"'{source.weights}' is not a causal language model",
    )
    return source


def find_base(source: ModelSource) -> ModelSource:
    """Return the model that `source` was trained from. Full weights load without theirs."""
    if source.checkpoint is not None:
        _require_base(source.checkpoint, source.base)
    return find_model(source.base)


def require_original_base(source: ModelSource) -> None:
    """Refuse an adapter whose base has changed, such as a hub model with a new revision."""
    if source.checkpoint is not None and source.is_adapter:
        _require_base(source.checkpoint, source.base)


def find_base_locations(checkpoint: Checkpoint) -> list[str]:
    """Return where the checkpoint's base is. A hub id is not verified, as that is a download."""
    return [
        location
        for location in checkpoint.locate_model(checkpoint.base_model)
        if not Path(location).is_absolute() or _is_base(checkpoint, location)
    ]


def describe_base(source: ModelSource, is_adapter: bool) -> tuple[str, dict[str, str | None]]:
    """Return `base_model` and the `trainer` fields of a checkpoint that is trained from `source`.

    An adapter's base is the very weights beneath it. Full weights keep the base of `source`.
    """
    if is_adapter or source.base == source.weights:
        return source.weights, {BASE_FINGERPRINT: hash_weights(source.weights)}
    assert source.checkpoint is not None
    fingerprint = source.checkpoint.trainer.get(BASE_FINGERPRINT)
    return source.base, {BASE_FINGERPRINT: fingerprint}


def hash_weights(location: str) -> str:
    """Return a fingerprint of a model's weight files. Those of a hub model are downloaded."""
    for name in WEIGHT_NAMES:
        if paths := _fetch_files(location, name):
            if name.endswith(".json"):
                with reading(f"model '{location}'"):
                    paths = list(map(Path, get_checkpoint_shard_files(location, paths[0])[0]))
            return hash_files(paths)
    raise OutplayError(f"cannot load model '{location}': it has no {utils.SAFE_WEIGHTS_NAME}")


def _fetch_files(location: str, *names: str) -> list[Path]:
    """Return the local paths of those files that the model has."""
    with reading(f"model '{location}'"):
        revision = None
        if not Path(location).is_absolute():
            # With the commit that transformers last resolved, a cached file needs no request.
            config_path = try_to_load_from_cache(location, utils.CONFIG_NAME)
            revision = Path(config_path).parent.name if isinstance(config_path, str) else None
        found = [
            cached_file(
                location,
                name,
                revision=revision,
                _raise_exceptions_for_missing_entries=False,
                _raise_exceptions_for_connection_errors=False,
            )
            for name in names
        ]
    return [Path(path) for path in found if path]


def _choose_base(checkpoint: Checkpoint, name: str | None) -> str:
    """`name` may say where a base has moved, or name the model that a chain began from."""
    locations = find_base_locations(checkpoint)
    if name is not None and (name in locations or _is_base(checkpoint, name)):
        return name
    base = next(iter(locations), checkpoint.base_model)
    if not locations and checkpoint.weights == "lora":
        raise _make_missing_base_error(checkpoint)
    if name is not None and Path(base, MANIFEST).exists():
        _choose_base(find_checkpoint(base), name)
    else:
        require(
            name is None,
            f"checkpoint {checkpoint.path} was trained from {checkpoint.base_model}, not {name}; "
            "leave out model= to use its own base",
        )
    return base


def _is_base(checkpoint: Checkpoint, location: str) -> bool:
    is_directory = Path(location).is_absolute()
    if is_directory and not any(Path(location, name).exists() for name in WEIGHT_NAMES):
        return False
    recorded, locations = checkpoint.base_model, checkpoint.locate_model(checkpoint.base_model)
    if fingerprint := checkpoint.trainer.get(BASE_FINGERPRINT):
        # Another hub id is not downloaded for a comparison while the base itself is available.
        is_comparable = is_directory or location == recorded or not locations
        return is_comparable and hash_weights(location) == fingerprint
    # Outplay 0.1.0 recorded only a path. If that is gone, the user's word is all there is.
    if locations:
        return location in locations
    is_checkpoint = Path(location, MANIFEST).exists()
    if STEP_NAME.fullmatch(Path(recorded).name):
        return is_checkpoint and Path(location).name == Path(recorded).name
    return not is_checkpoint


def _require_base(checkpoint: Checkpoint, location: str) -> None:
    if not _is_base(checkpoint, location):
        raise _make_missing_base_error(checkpoint)


def _make_missing_base_error(checkpoint: Checkpoint) -> OutplayError:
    return OutplayError(
        f"checkpoint {checkpoint.path} was trained from {checkpoint.base_model}, which has moved "
        "or now holds other weights; set model.name to a directory with the original weights"
    )
