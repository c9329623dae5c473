"""Records a coordinator's nodes and events in the store's history."""

import math
import socket
import threading
from collections.abc import Callable

from katafleet.common import clock
from katafleet.coordinator.control.sampling import Sampler
from katafleet.coordinator.control.spells import Spells
from katafleet.coordinator.dashboard.overview import build_overview
from katafleet.coordinator.events import EventLog
from katafleet.coordinator.history.archive import Archive
from katafleet.coordinator.history.reading import read_events
from katafleet.coordinator.repeat import Repeater
from katafleet.coordinator.status import Event, FleetStatus
from katafleet.storage import Store

SUMS_SECONDS = 60.0
"""How often the sums are written, and so the most that a kill loses of them. Events are written sooner."""
_EVENTS_SECONDS = 5.0
_SAMPLE_SECONDS = 2.0
_WORKERS_SAMPLED_PER_SECOND = 100
"""Limits the CPU time that sampling takes from the coordinator: a large fleet is sampled less often."""
_MAX_SAMPLE_SECONDS = 10.0
_RECALLED_SECONDS = 3 * 3600
"""A coordinator's status starts with the stored events of this long."""
_LAST_WRITE_SECONDS = 3.0


class Recorder:
    """Samples the status on one thread and writes on another, so that a store that hangs is itself recorded."""

    def __init__(self, store: Store, events: EventLog, get_status: Callable[[], FleetStatus]) -> None:
        self.archive = Archive(store)
        self._events, self._get_status = events, get_status
        self._sampler, self._spells = Sampler(self.archive, clock.now()), Spells()
        self._has_recalled, self._sums_due = False, clock.monotonic() + _EVENTS_SECONDS
        self._sampling, self._writing = threading.Lock(), threading.Lock()
        started = f"a coordinator started on {socket.gethostname()}"
        events.add(Event(time=get_status().started_at, level="info", text=started, kind="start"))
        self._threads = [
            Repeater("sample the status", self._sample),
            Repeater("write the history", self._write, retry=_EVENTS_SECONDS),
        ]

    def _sample(self) -> float:
        with self._sampling:
            status, now = self._get_status(), clock.now()
            # A status that is stale here is of a stuck loop, and says nothing about the nodes.
            overview = build_overview(status.replace(events=[], boards=[], stopped=False), now)
            nodes = overview.nodes if overview.coordinator == "running" else []
            self._sampler.add(nodes, now)
            self._spells.observe(nodes, now)
            self.archive.add_events(self._events.take())
        return min(max(_SAMPLE_SECONDS, overview.totals.playing / _WORKERS_SAMPLED_PER_SECOND), _MAX_SAMPLE_SECONDS)

    def _write(self) -> float:
        with self._writing:
            if not self._has_recalled:
                self._events.recall(read_events(self.archive, clock.now() - _RECALLED_SECONDS, math.inf))
                self._has_recalled = True
            elif clock.monotonic() < self._sums_due:
                self.archive.flush(["events"])
            else:
                self.archive.flush()
                self._sums_due = clock.monotonic() + SUMS_SECONDS
        return _EVENTS_SECONDS

    def close(self, *, store_works: bool) -> None:
        """Stop recording and, unless the store is failing or hangs, write what is left."""
        for thread in self._threads:
            thread.close()
        self._sample()
        with self._sampling:
            self._spells.close()
        if store_works and self._writing.acquire(timeout=_LAST_WRITE_SECONDS):
            try:
                self.archive.add_events(self._events.take())
                self.archive.flush()
            finally:
                self._writing.release()
