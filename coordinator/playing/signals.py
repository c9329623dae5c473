"""Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from katafleet.common.errors import KatafleetError

_DUPLICATE_SECONDS = 1.0
"""A second Ctrl-C within this time is ignored: `make` and `timeout` forward signals, so one can arrive twice."""


class StopRequest:
    """A flag that is true once a stop has been requested."""

    def __init__(self) -> None:
        self._first_at: float | None = None

    def __bool__(self) -> bool:
        return self._first_at is not None

    def set(self) -> None:
        self._first_at = time.monotonic()

    def handle(self, number: int, frame: FrameType | None) -> None:
        if self._first_at is None:
            self.set()
        elif number == signal.SIGINT and time.monotonic() - self._first_at > _DUPLICATE_SECONDS:
            raise KatafleetError("stopped at once by a second Ctrl-C: play since the last commit will be repeated")


@contextmanager
def stop_request() -> Iterator[StopRequest]:
    """Yield a `StopRequest` that SIGINT, SIGTERM and SIGHUP set during the block. Needs the main thread."""
    request = StopRequest()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it, and it must stay ignored
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, request.handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
