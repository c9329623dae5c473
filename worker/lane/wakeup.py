"""A signal that ends a thread's wait early."""

from contextlib import suppress
from queue import Empty, SimpleQueue


class Wakeup:
    """Wakes one waiting thread. Unlike with an `Event`, that is safe from a signal handler."""

    def __init__(self) -> None:
        self._signals: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        if self._signals.empty():
            self._signals.put(None)

    def wait(self, seconds: float) -> None:
        """Waits for up to `seconds`. Returns at once if `wake` was called since the last wait."""
        with suppress(Empty):
            self._signals.get(timeout=seconds)
