"""Builds the command line from the `commands` package, and turns errors into a message and an exit status."""

import importlib
import io
import logging
import os
import pkgutil
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from katafleet import __version__, commands
from katafleet.common.errors import InputError, KatafleetError
from katafleet.common.logs import log_to_stderr, stamp_stderr

log = logging.getLogger(__name__)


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
    for _, name, _ in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{name}")
        if hasattr(module, "register"):
            module.register(app)
        else:
            app.command()(getattr(module, name))
    for command in app.registered_commands:  # otherwise --help would truncate each command's summary
        command.short_help = command.callback.__doc__
    return app


def run_command_line() -> None:
    """Run the command in `sys.argv`. An expected error exits with one message, and no traceback."""
    _prepare_streams()
    log_to_stderr(logging.INFO)
    try:
        try:
            build_app()(prog_name="katafleet")
        finally:
            sys.stdout.flush()  # here and not at exit, so that a full disk gets a message
    except KatafleetError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except BrokenPipeError:  # the reader, such as head, stopped early
        _drop_output()
        sys.exit(1)
    except OSError as error:
        _drop_output()
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    except UnicodeEncodeError as error:  # a file's name that the locale lacks letters for, or an argument's stray bytes
        _fail(f"{error.object[error.start : error.end]!a} cannot be written in {error.encoding}: use a UTF-8 locale", 2)
    except ModuleNotFoundError as error:
        from katafleet.common.installation import install_advice

        _fail(f"the Python module {error.name} is missing: {install_advice()}")
    except MemoryError:
        _fail("out of memory: allow this process more, or give it less at once (gamesInFlight, maxVisits, the net)")


def _prepare_streams() -> None:
    """Make the standard streams safe to use.

    A closed stream is opened on the null device, so that no file or socket takes its descriptor. A character that
    the terminal cannot show is written as an escape.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115 (open until the end)
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper) and mode == "w":
            stream.reconfigure(errors="backslashreplace")


def _drop_output() -> None:
    """Discard unwritten output. Python would otherwise try to flush it at exit, and report that failure too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int = 1) -> NoReturn:
    stamp_stderr(False)  # scripts look for a line that starts with "error:"
    log.error("%s", message)
    sys.exit(status)
