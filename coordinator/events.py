"""Collects log messages as events, for the status, for the store's history and for a worker's next report."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from katafleet.common import clock
from katafleet.common.logs import LOGGER
from katafleet.coordinator.status import Event, Kind, Level

_RECENT = 100
_MAX_WAITING = 2000
_MAX_TEXT_LENGTH = 4000
_LEVELS: dict[int, Level] = {logging.INFO: "info", logging.WARNING: "warning"}


def about(kind: Kind, node: str = "", time: float | None = None, seconds: float | None = None) -> dict[str, object]:
    """Return the `extra` of a log message that gives its `Event` these fields. The time defaults to now."""
    return {"event": {"kind": kind, "node": node, "time": clock.now() if time is None else time, "seconds": seconds}}


def identity(event: Event) -> tuple[float, str, str]:
    """Return a key that sorts events by time, and is the same for two reports of one event.

    A verdict's text is no part of it, since games that are committed late still change the score.
    """
    return event.time, event.kind, "" if event.kind == "gate" else event.text


class EventLog(logging.Handler):
    """A log handler that turns messages into `Event`s. Any thread may use it."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._recent: list[Event] = []
        self._waiting: deque[Event] = deque(maxlen=_MAX_WAITING)

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "file_only"):  # a run's progress lines would crowd out its other messages
            fields = getattr(record, "event", {"time": clock.now()})
            self.add(Event(level=_LEVELS.get(record.levelno, "error"), text=self.format(record), **fields))

    def add(self, event: Event) -> None:
        """Keep an event without logging it."""
        event = event.replace(text=event.text[:_MAX_TEXT_LENGTH])
        self._waiting.append(event)
        self.recall([event])

    def recall(self, events: Iterable[Event]) -> None:
        """Put events among the recent ones, without passing them to `take`."""
        self.acquire()
        try:
            # The sort is stable, so events of one instant keep their order.
            distinct = {identity(event): event for event in (*self._recent, *events)}
            self._recent = sorted(distinct.values(), key=lambda event: event.time)[-_RECENT:]
        finally:
            self.release()

    def recent(self) -> list[Event]:
        """Return the latest events, oldest first."""
        return self._recent

    def take(self) -> tuple[Event, ...]:
        """Return the events that have come since the last call."""
        return tuple(self._waiting.popleft() for _ in range(len(self._waiting)))

    @contextmanager
    def listening(self) -> Iterator[None]:
        self.listen()
        try:
            yield
        finally:
            LOGGER.removeHandler(self)

    def listen(self) -> None:
        LOGGER.addHandler(self)
