"""Sends katafleet's log messages to standard error and to files."""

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
"""Pass this as `extra` to log a message only to files, when the terminal already shows it in another form."""
FILE_FORMAT = logging.Formatter("%(asctime)s: %(message)s")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "file_only"):
            return
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # `sys.stderr` is looked up for each message, because a live progress display replaces it while it runs.
        # Ctrl-C kills a `tee` before we stop, and the broken pipe must not interrupt the saving of games.
        with contextlib.suppress(OSError):
            print(prefix + self.format(record), file=sys.stderr, flush=True)


def log_to_stderr(level: int) -> None:
    """Print katafleet's messages to standard error. Other loggers are left alone: botocore can log credentials."""
    LOGGER.setLevel(level)
    LOGGER.handlers = [_StderrHandler()]
    LOGGER.propagate = False


def new_log_name() -> str:
    """Return a unique name for a log file, in the format that KataGo uses in its output folder."""
    return f"log{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(8).upper()}.log"


def log_to_file(path: Path) -> None:
    """Also append katafleet's messages to a file, each with a timestamp."""
    try:
        handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"cannot write the log {path}: {error.strerror}") from None
    handler.setFormatter(FILE_FORMAT)
    LOGGER.addHandler(handler)
