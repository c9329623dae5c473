"""Ends a thread's wait early."""

from contextlib import suppress
from queue import Empty, SimpleQueue


class Wakeup:
    """For one waiting thread. Unlike an `Event`, it may be rung from a signal handler."""

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float) -> None:
        """Returns at once if it was rung since the last wait."""
        with suppress(Empty):
            self._rings.get(timeout=seconds)
