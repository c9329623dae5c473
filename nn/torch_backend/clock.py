"""Device time, from events."""

import threading
from collections import deque
from typing import Any

import torch

Event = Any


def timing_event() -> Event:
    """A thread that waits for it sleeps, where by default it would spin."""
    return torch.cuda.Event(enable_timing=True, blocking=True)  # type: ignore[no-untyped-call]


def seconds_between(start: Event, end: Event) -> float:
    return float(start.elapsed_time(end)) / 1000


class BusyClock:
    """Counts the time in which at least one batch was on the device. Batches that overlap count once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._batches: deque[tuple[Event, Event]] = deque()
        self._counted_until: Event | None = None

    def add(self, start: Event, end: Event) -> None:
        """Batches must be added in the order of their launch."""
        self._batches.append((start, end))

    def collect(self) -> float:
        """The busy seconds not yet collected, up to the oldest batch that is still running."""
        total = 0.0
        with self._lock:
            while self._batches and self._batches[0][1].query():
                start, end = self._batches.popleft()
                seconds = seconds_between(start, end)
                if self._counted_until is not None:
                    seconds = min(seconds, seconds_between(self._counted_until, end))
                if seconds > 0:
                    total += seconds
                    self._counted_until = end
        return total
