"""A job's settings: their `schema`, the `presets`, and the reader of `.cfg` files in `cfg`."""

import importlib
from typing import TYPE_CHECKING

from katafleet.configs.presets import DEFAULT_PRESET, preset_names

if TYPE_CHECKING:
    from katafleet.configs.cfg.loader import load_config, parse_config
    from katafleet.configs.cfg.syntax import split_overrides
    from katafleet.configs.config import Config, with_bot_names, with_bots, with_games

__all__ = [
    "DEFAULT_PRESET",
    "RANDOM_NET_NAME",
    "Config",
    "load_config",
    "parse_config",
    "preset_names",
    "split_overrides",
    "with_bot_names",
    "with_bots",
    "with_games",
]

RANDOM_NET_NAME = "random"
"""The name of an untrained net. KataGo's shuffler gives less weight to rows whose folder's name ends in this."""

_MODULES = {
    "Config": "config",
    "load_config": "cfg.loader",
    "parse_config": "cfg.loader",
    "split_overrides": "cfg.syntax",
    "with_bot_names": "config",
    "with_bots": "config",
    "with_games": "config",
}


def _load(name: str) -> object:
    # Imported on first use, so that `katafleet --help` does not wait for pydantic.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


if not TYPE_CHECKING:  # hidden from type checkers, so that they still catch a misspelt name
    __getattr__ = _load
