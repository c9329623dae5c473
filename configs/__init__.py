"""A job's settings: their `schema`, the `presets`, and the reader of `.cfg` files in `cfg`."""

from typing import TYPE_CHECKING

import lazy_loader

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

# These load on first use, so that `katafleet --help` does not wait for pydantic.
if not TYPE_CHECKING:  # hidden from type checkers, so that they still catch a misspelt name
    __getattr__, _, _ = lazy_loader.attach(
        __name__,
        submod_attrs={
            "cfg.loader": ["load_config", "parse_config"],
            "cfg.syntax": ["split_overrides"],
            "config": ["Config", "with_bot_names", "with_bots", "with_games"],
        },
    )
