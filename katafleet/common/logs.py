"""Sends katafleet's log messages to standard error and to files."""

import contextlib
import io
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


class _Stamped(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return stamped(super().format(record), record.created)


FILE_FORMAT = _Stamped()


def stamped(text: str, moment: float) -> str:
    """Return the text with the local time and its offset before each line, as KataGo's logs have it."""
    stamp = time.strftime("%Y-%m-%d %H:%M:%S%z", time.localtime(moment))
    return "\n".join(f"{stamp}: {line}" for line in text.split("\n"))


class _StderrHandler(logging.Handler):
    has_timestamps = False

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "file_only"):
            return
        text = (f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else "") + self.format(record)
        # `sys.stderr` is looked up for each message, because a live progress display replaces it while it runs.
        # Ctrl-C kills a `tee` before we stop, and the broken pipe must not interrupt the saving of games.
        with contextlib.suppress(OSError):
            print(stamped(text, record.created) if self.has_timestamps else text, file=sys.stderr, flush=True)


def log_to_stderr(level: int) -> None:
    """Print katafleet's messages to standard error. Other loggers are left alone: botocore can log credentials."""
    LOGGER.setLevel(level)
    LOGGER.handlers = [_StderrHandler()]
    LOGGER.propagate = False


def stamp_stderr(wanted: bool = True) -> None:
    """Put a timestamp on each further line of standard error, for a command that now runs until its work is done."""
    for handler in LOGGER.handlers:
        if isinstance(handler, _StderrHandler):
            handler.has_timestamps = wanted


class StampedStderr(io.TextIOBase):
    """A stream for what a library prints. Each line goes to standard error with a timestamp."""

    def write(self, text: str) -> int:
        if text.strip():
            print(stamped(text.rstrip(), time.time()), file=sys.stderr, flush=True)
        return len(text)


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
