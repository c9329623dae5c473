"""Supplies a coordinator's dashboard with its own status, merged with the other statuses and jobs in the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from katafleet.common import clock
from katafleet.coordinator.control.core import Coordinator
from katafleet.coordinator.events import EventLog
from katafleet.coordinator.repeat import Repeater
from katafleet.coordinator.reporting.published import starting_status
from katafleet.coordinator.reporting.store_reading import StoreReader, StoreReading
from katafleet.coordinator.status import FleetStatus

_READ_SECONDS = 3.0


class StatusSource:
    """A callable that returns the dashboard's status.

    The dashboard binds its port before anything else starts, so this returns a starting status until `coordinator` is
    set.
    """

    def __init__(self, store: str, events: EventLog) -> None:
        self._starting, self._events = starting_status(store), events
        self._reader: StoreReader | None = None
        self._reading: StoreReading | None = None
        self._thread: Repeater | None = None
        self.coordinator: Coordinator | None = None

    def __call__(self) -> FleetStatus:
        if self.coordinator is None:
            return self._starting.replace(time=clock.now(), events=self._events.recent())
        own = self.coordinator.status()
        if self._thread and self._thread.problem and not own.store_problem:
            own = own.replace(store_problem=self._thread.problem)
        reading = self._reading or StoreReading([], [], {})
        whole = replace(reading, jobs={**reading.jobs, **self.coordinator.jobs}).status(clock.now(), own) or own
        return whole if self._reading else whole.replace(starting=True)

    @contextmanager
    def serve_at(self, address: str | None) -> Iterator[str]:
        """Serve the dashboard during the `with` block, and yield its URL.

        An `address` of None picks a loopback port.
        """
        from katafleet.coordinator.dashboard import serve_dashboard

        with serve_dashboard(address, self, lambda: self.coordinator.archive if self.coordinator else None) as url:
            self._thread = Repeater("read the rest of the store", self._read)
            try:
                yield url
            finally:
                self._thread.close()

    def _read(self) -> float:
        if self.coordinator is None:
            return 0.2
        self._reader = self._reader or StoreReader(self.coordinator.store)
        self._reading = self._reader.read(skipped_jobs=self.coordinator.jobs)
        return _READ_SECONDS
