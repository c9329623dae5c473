"""Where the packages' log messages go."""

import contextlib
import logging
import sys

PACKAGES = ("katafleet", "coordinator", "worker", "nn", "storage", "configs")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # Looked up for each message, because a live progress display replaces sys.stderr while it runs.
        # Ctrl-C ends a `tee` before it reaches us, and a broken pipe must not interrupt the saving of games.
        with contextlib.suppress(OSError):
            print(prefix + self.format(record), file=sys.stderr, flush=True)


def log_to_stderr(level: int) -> None:
    """Show our own messages, and leave the libraries' loggers alone: botocore's can hold credentials."""
    for package in PACKAGES:
        logger = logging.getLogger(package)
        logger.setLevel(level)
        logger.handlers = [_StderrHandler()]
        logger.propagate = False
