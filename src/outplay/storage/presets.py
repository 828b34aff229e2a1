"""The presets in conf/, applied to a config built in Python as Hydra applies them for the CLI."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import fields, is_dataclass, replace
from functools import cache, wraps
from pathlib import Path
from typing import Any

import yaml

PACKAGE = Path(__file__).resolve().parents[1]
IS_SOURCE_TREE = (PACKAGE.parents[1] / "pyproject.toml").is_file()
CONF = (PACKAGE.parents[1] if IS_SOURCE_TREE else PACKAGE) / "conf"


def apply_presets[Config: type[Any]](*groups: str) -> Callable[[Config], Config]:
    """Make a dataclass take its omitted arguments from conf/GROUP/VALUE.yaml.

    Each of `groups` is a field, and VALUE is its argument. A later group overrides an earlier one.
    """

    def decorate(config_class: Config) -> Config:
        initialize = config_class.__init__
        names = [field.name for field in fields(config_class)]

        @wraps(initialize)
        def initialize_with_presets(config: Any, *args: Any, **kwargs: Any) -> None:
            initialize(config, *args, **kwargs)
            explicit = {*names[: len(args)], *kwargs}
            for group in groups:
                preset = _load_presets(group).get(str(getattr(config, group)), {})
                for key in (key for key in preset if key not in explicit):
                    setattr(config, key, _resolve_value(config, key, preset[key]))

        config_class.__init__ = initialize_with_presets
        return config_class

    return decorate


@cache
def _load_presets(group: str) -> dict[str, dict[str, Any]]:
    return {path.stem: yaml.safe_load(path.read_bytes()) for path in (CONF / group).glob("*.yaml")}


def _resolve_value(config: Any, key: str, value: Any) -> Any:
    if is_dataclass(default := getattr(config, key)) and not isinstance(default, type):
        return replace(default, **value)
    if isinstance(value, str) and "${" in value:
        from omegaconf import OmegaConf  # few presets interpolate, and the import is slow

        settings = OmegaConf.create(vars(config) | {key: value}, flags={"allow_objects": True})
        return settings[key]
    return deepcopy(value)
