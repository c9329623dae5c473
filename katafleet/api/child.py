"""Carries out `katafleet.run` and `katafleet.train` in a child process.

A child is needed because playing changes process-wide state: the GIL's switch interval, the garbage collector, torch's
precision and the CPU affinity. Ray also sets signal handlers and environment variables, and allows only one driver in a
process. A calling trainer must keep its own settings, and get the GPU's memory back afterwards.
"""

import json
import logging
import os
import subprocess
import tempfile
import threading
from contextlib import suppress
from typing import IO, Any

from katafleet.common.children import python_command
from katafleet.common.errors import InputError, KatafleetError
from katafleet.storage import DamagedObject, StoreUnavailable

log = logging.getLogger("katafleet")

_ERRORS = (StoreUnavailable, DamagedObject, InputError, KatafleetError)
_STOP_POLL_SECONDS = 0.1
_OUTPUT_BYTES_SHOWN = 2000


def call_child(request: dict[str, Any], stop: threading.Event | None) -> dict[str, Any]:
    """Carry out a request until it ends or `stop` is set, and return the fields of its summary."""
    with tempfile.TemporaryFile() as output:
        child = _Child(request, output)
        try:
            while not child.ended.wait(_STOP_POLL_SECONDS) and not (stop and stop.is_set()):
                pass
        finally:
            summary = child.finish()  # if the games could not be saved, that error replaces an interruption
        return summary


class _Child:
    """The `playing_child` process. It reads one line with the request and one to stop, and writes JSON lines."""

    def __init__(self, request: dict[str, Any], output: IO[bytes]) -> None:
        line = json.dumps(request).encode() + b"\n"
        # A separate session keeps Ctrl-C from reaching the child, so that the caller's handler decides what it does.
        self._process = subprocess.Popen(
            python_command("katafleet.__main__", "main", "katafleet.api.playing_child", "main"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
        )
        self._output = output
        self._outcome: dict[str, Any] = {}
        self.ended = threading.Event()
        threading.Thread(target=self._listen, name="katafleet", daemon=True).start()
        self._send(line)

    def finish(self) -> dict[str, Any]:
        """Stop the child, wait until it has saved any live games, and return its summary or raise its error.

        If the wait is interrupted, the child finishes on its own.
        """
        assert self._process.stdin is not None
        with suppress(BrokenPipeError), self._process.stdin:
            # Closing the pipe is not enough: a data loader that the caller forked holds it open too.
            self._send(b"stop\n")
        self.ended.wait()
        if "summary" in self._outcome:
            return dict(self._outcome["summary"])
        if "error" in self._outcome:
            raise next(kind for kind in _ERRORS if kind.__name__ in self._outcome["kinds"])(self._outcome["error"])
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _OUTPUT_BYTES_SHOWN))
        raise KatafleetError(
            f"the process that played ended with status {self._process.returncode}. All committed games are safe, and "
            f"the same call carries on from the last commit\n{self._output.read().decode(errors='replace')}".strip()
        )

    def _send(self, line: bytes) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # the child has ended, and `finish` reports how
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        try:
            with self._process.stdout as lines:
                for line in lines:
                    with suppress(json.JSONDecodeError):  # a line cut short by a kill, or printed as Python started
                        message = json.loads(line)
                        if "log" in message:
                            log.log(message["level"], "%s", message["log"])
                        else:
                            self._outcome = message
            self._process.wait()
        finally:
            self.ended.set()
