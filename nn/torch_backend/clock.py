"""Measures a GPU's busy time with events."""

import threading
from collections import deque

from katafleet.nn.torch_backend.runtime import Event


class BusyClock:
    """Counts the time in which at least one batch was on the device. Batches that overlap count once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._batches: deque[tuple[Event, Event]] = deque()
        self._counted_until: Event | None = None

    def add(self, start: Event, end: Event) -> None:
        """Record a batch's start and end events. Batches must be added in the order of their launch."""
        self._batches.append((start, end))

    def collect(self) -> float:
        """Return the busy seconds not yet collected, up to the oldest batch that is still running."""
        total = 0.0
        with self._lock:
            while self._batches and self._batches[0][1].reached():
                start, end = self._batches.popleft()
                seconds = end.seconds_since(start)
                if self._counted_until is not None:
                    seconds = min(seconds, end.seconds_since(self._counted_until))
                if seconds > 0:
                    total += seconds
                    self._counted_until = end
        return total
