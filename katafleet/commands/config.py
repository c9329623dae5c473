"""`katafleet config show`."""

import json

import typer

from katafleet import configs
from katafleet.options import ConfigOption, JsonOption, SetOption


def show(config: ConfigOption = None, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Check a selfplay, match or gatekeeper config, and print its effective settings as a config file."""
    loaded = configs.load_config(config or configs.DEFAULT_PRESET, overrides or (), kind=None)
    loaded.log_notices()
    if as_json:
        print(json.dumps({key: value for keys in loaded.settings().values() for key, value in keys.items()}, indent=2))
    else:
        print(loaded.to_text(), end="")


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Check configs.")
    group.command()(show)
    app.add_typer(group, name="config")
