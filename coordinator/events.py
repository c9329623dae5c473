"""Keeps the latest log messages, for the status page or for a worker's next report."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from katafleet.common import clock
from katafleet.common.logs import LOGGER
from katafleet.coordinator.status import Event, Kind

_EVENTS_KEPT = 100
_MAX_TEXT_LENGTH = 4000
_LEVELS: dict[int, Literal["info", "warning"]] = {logging.INFO: "info", logging.WARNING: "warning"}


def about(kind: Kind, node: str = "", time: float | None = None, seconds: float | None = None) -> dict[str, object]:
    """Return the `extra` of a log message that gives its `Event` these fields. The time defaults to now."""
    return {"event": {"kind": kind, "node": node, "time": clock.now() if time is None else time, "seconds": seconds}}


class EventLog(logging.Handler):
    """A log handler that keeps the latest messages as `Event`s."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._events: deque[Event] = deque(maxlen=_EVENTS_KEPT)

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "file_only"):  # a run's progress lines would crowd out its other messages
            return
        self._events.append(
            Event(
                time=record.created,
                level=_LEVELS.get(record.levelno, "error"),
                text=self.format(record)[:_MAX_TEXT_LENGTH],
            )
        )

    def recent(self) -> list[Event]:
        return list(self._events.copy())

    def take(self) -> tuple[Event, ...]:
        """Remove and return all the events."""
        return tuple(self._events.popleft() for _ in range(len(self._events)))

    @contextmanager
    def listening(self) -> Iterator[None]:
        self.listen()
        try:
            yield
        finally:
            LOGGER.removeHandler(self)

    def listen(self) -> None:
        LOGGER.addHandler(self)
