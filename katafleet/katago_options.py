"""Options and helpers for the commands that replace KataGo's: `selfplay`, `match` and `gatekeeper`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from katafleet.configs.kinds import Kind

if TYPE_CHECKING:
    from katafleet.configs import Config


def katago_option(name: str, **settings: Any) -> Any:
    """Return an option that is accepted with one dash, as KataGo spells it, and with two."""
    return typer.Option(f"-{name}", f"--{name}", **settings)


ConfigFiles = Annotated[
    list[str],
    katago_option(
        "config", metavar="CFG", help="A KataGo .cfg file, or a preset's name. If repeated, later ones override."
    ),
]
Overrides = Annotated[
    list[str] | None,
    katago_option("override-config", metavar="KEY=VALUE,...", help="Override config keys. May be repeated."),
]


def katago_overrides(override_config: list[str] | None) -> list[str]:
    from katafleet.configs import split_overrides

    return [override for text in override_config or () for override in split_overrides(text)]


def load_katago_config(files: list[str], override_config: list[str] | None, kind: Kind) -> "Config":
    from katafleet.configs import load_config

    return load_config(files, katago_overrides(override_config), kind=kind)


def add_katago_command(app: typer.Typer, command: Callable[..., None]) -> None:
    """Register a command that also accepts KataGo's `-help`."""
    app.command(context_settings={"help_option_names": ["--help", "-help"]})(command)
