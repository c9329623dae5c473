"""The process in which `katafleet.run` or `katafleet.train` works. It saves its games and ends if its caller dies."""

import dataclasses
import json
import logging
import os
import sys
import threading
from contextlib import nullcontext, suppress

from katafleet.api.requests import run_request
from katafleet.common.errors import KatafleetError
from katafleet.common.logs import LOGGER
from katafleet.coordinator.playing.signals import StopRequest, stop_request


class _Caller(logging.Handler):
    """Sends log messages and the result to the calling process, as JSON lines.

    It takes over standard output and redirects other writers to standard error, so a library cannot garble the lines.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pipe = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "file_only"):
            self.send(log=self.format(record), level=record.levelno)

    def send(self, **message: object) -> None:
        assert self.lock is not None
        with self.lock, suppress(OSError):  # the caller has died, and the games are still to be saved
            self._pipe.write(json.dumps(message) + "\n")


def main() -> None:
    caller = _Caller()
    LOGGER.setLevel(logging.INFO)
    LOGGER.addHandler(caller)
    # Read from a duplicate of stdin, since Python cannot exit while a thread holds the lock of `sys.stdin`.
    orders = os.fdopen(os.dup(0), "rb", buffering=0)
    fields = json.loads(orders.readline())

    def await_stop(stop: StopRequest) -> None:
        orders.readline()
        stop.set()

    try:
        with stop_request() as stop:  # Slurm and systemd signal every process
            threading.Thread(target=await_stop, args=[stop], name="caller", daemon=True).start()
            summary = run_request(fields, nullcontext(stop), nullcontext(lambda status, snapshot: None))
        caller.send(summary=dataclasses.asdict(summary))
    except (KatafleetError, OSError) as error:
        caller.send(error=str(error), kinds=[kind.__name__ for kind in (*type(error).__mro__, KatafleetError)])
    sys.exit(0)
