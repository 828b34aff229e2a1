"""The settings that every stage has."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from typing import Any

from outplay.errors import require_choice


@dataclass
class WandbConfig:
    mode: str = "auto"  # auto is online if you are logged in, and offline otherwise
    project: str = "outplay"
    entity: str | None = None
    group: str | None = None  # null is $WANDB_RUN_GROUP, or else the outermost run's name and id
    # Send sample episodes. Null sends them only for games and bandits, which hold no user data.
    transcripts: bool | None = None


@dataclass
class StageConfig:
    run_dir: str | None = None  # null makes a new folder under checkpoints/
    seed: int = 0
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def validate(self) -> None:
        require_choice("wandb.mode", self.wandb.mode, ("auto", "online", "offline", "disabled"))


def normalize_config(value: Any) -> Any:
    """Return a deep copy with the types that the CLI gives: strings for paths, lists for tuples."""
    if isinstance(value, os.PathLike):
        path = os.fsdecode(value)
        # Path("./dqn") loses its prefix, and would be read as the keyword in teacher=dqn.
        return f"./{path}" if re.fullmatch(r"[\w-]+", path) else path
    if is_dataclass(value) and not isinstance(value, type):
        values = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
        return replace(value, **normalize_config(values))
    if isinstance(value, dict):
        return {key: normalize_config(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [normalize_config(item) for item in value]
    return value


def flatten_settings(
    settings: Any, without: Collection[str] = (), prefix: str = ""
) -> dict[str, Any]:
    """Return a config or a nested dictionary by dotted key, without the keys in `without`."""
    flat: dict[str, Any] = {}
    for key, value in (settings if isinstance(settings, dict) else asdict(settings)).items():
        if (name := prefix + key) not in without:
            is_nested = isinstance(value, dict)
            flat |= flatten_settings(value, without, f"{name}.") if is_nested else {name: value}
    return flat


def replace_settings[Config](config: Config, values: Mapping[str, Any]) -> Config:
    """Return a copy of a config with `values`, which are given by dotted key."""
    updated: Any = config
    for key, value in values.items():
        name, _, rest = key.partition(".")
        if isinstance(updated, dict):
            updated = updated | {key: value}
            continue
        field_value = replace_settings(getattr(updated, name), {rest: value}) if rest else value
        updated = replace(updated, **{name: field_value})
    return updated  # type: ignore[no-any-return]
