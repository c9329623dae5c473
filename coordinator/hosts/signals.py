"""Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from katafleet.common.errors import KatafleetError

_ECHO_SECONDS = 1.0
"""`make` and `timeout` pass a signal on, so it can arrive twice at once."""


class StopRequest:
    """True once play has been asked to stop."""

    def __init__(self) -> None:
        self._first_at: float | None = None

    def __bool__(self) -> bool:
        return self._first_at is not None

    def set(self) -> None:
        self._first_at = time.monotonic()

    def handle(self, number: int, frame: FrameType | None) -> None:
        if self._first_at is None:
            self.set()
        elif number == signal.SIGINT and time.monotonic() - self._first_at > _ECHO_SECONDS:
            raise KatafleetError("stopped at once by a second Ctrl-C: play since the last commit will be repeated")


@contextmanager
def stop_request() -> Iterator[StopRequest]:
    request = StopRequest()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, request.handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
