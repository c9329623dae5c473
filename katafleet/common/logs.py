"""Where katafleet's log messages go."""

import contextlib
import logging
import secrets
import sys
import time
from pathlib import Path

from katafleet.common.errors import InputError

LOGGER = logging.getLogger("katafleet")
"""The parent of every module's logger."""
FILE_ONLY = {"file_only": True}
"""The `extra` of a message that the user has on the terminal already."""
FILE_FORMAT = logging.Formatter("%(asctime)s: %(message)s")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "file_only"):
            return
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # Looked up for each message, because a live progress display replaces sys.stderr while it runs.
        # Ctrl-C ends a `tee` before it reaches us, and a broken pipe must not interrupt the saving of games.
        with contextlib.suppress(OSError):
            print(prefix + self.format(record), file=sys.stderr, flush=True)


def log_to_stderr(level: int) -> None:
    """Show our own messages, and leave the libraries' loggers alone: botocore's can hold credentials."""
    LOGGER.setLevel(level)
    LOGGER.handlers = [_StderrHandler()]
    LOGGER.propagate = False


def new_log_name() -> str:
    """As KataGo names the log in an output folder."""
    return f"log{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(8).upper()}.log"


def log_to_file(path: Path) -> None:
    """Also append our messages to a file, each with its time."""
    try:
        handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"cannot write the log {path}: {error.strerror}") from None
    handler.setFormatter(FILE_FORMAT)
    LOGGER.addHandler(handler)
