"""The clock that control logic reads, sleeps on and repeats work by.

Tests put a clock of their own in its place with `use`, and so run hours of a fleet's life in one thread and no time.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol


class Timer(Protocol):
    """Calls a function again and again, each time after as many seconds as the last call returned."""

    def wake(self) -> None:
        """Make the next call now."""

    def close(self, wait: float = 0.0) -> None:
        """Make no further call, and wait up to `wait` seconds for the current one to return."""


class _ThreadTimer:
    def __init__(self, name: str, function: Callable[[], float]) -> None:
        self._function, self._woken, self._closed = function, threading.Event(), False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def close(self, wait: float = 0.0) -> None:
        self._closed = True
        self._woken.set()
        self._thread.join(wait)

    def _run(self) -> None:
        while not self._closed:
            self._woken.wait(self._function())
            self._woken.clear()


class Clock:
    """The machine's own clock."""

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def repeat(self, name: str, function: Callable[[], float]) -> Timer:
        return _ThreadTimer(name, function)


_clock = Clock()


def now() -> float:
    """Seconds since 1970."""
    return _clock.now()


def monotonic() -> float:
    """Seconds on a clock that never goes back."""
    return _clock.monotonic()


def sleep(seconds: float) -> None:
    _clock.sleep(seconds)


def repeat(name: str, function: Callable[[], float]) -> Timer:
    """Start calling `function` in the background. It returns the seconds to wait before its next call."""
    return _clock.repeat(name, function)


@contextmanager
def use(clock: Clock) -> Iterator[None]:
    """Replace this process's clock for the length of the block."""
    global _clock
    before, _clock = _clock, clock
    try:
        yield
    finally:
        _clock = before
