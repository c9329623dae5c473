"""Gathers the commands, and turns errors into a message and an exit status."""

import importlib
import logging
import os
import pkgutil
import sys
from typing import Annotated

import typer

from configs.errors import InputError, KatafleetError
from configs.logs import log_to_stderr
from katafleet import __version__, commands


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"katafleet {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Make KataGo selfplay training data on one machine or a fleet of GPUs."""


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_options)
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def run_command_line() -> None:
    log_to_stderr(logging.INFO)
    try:
        build_app()(prog_name="katafleet")
    except KatafleetError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except BrokenPipeError:  # the reader, such as head, stopped early
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
