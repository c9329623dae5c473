"""The one loop of `serve`, `run`, `match` and `gatekeeper`, with the store, log file and dashboard around it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from katafleet.common import clock
from katafleet.common.addresses import public_address
from katafleet.common.errors import KatafleetError
from katafleet.common.logs import stamp_stderr
from katafleet.coordinator.cluster import Cluster, PrivateRayDied
from katafleet.coordinator.control.core import Coordinator
from katafleet.coordinator.control.status_source import StatusSource
from katafleet.coordinator.events import EventLog
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.coordinator.on_ray.connection import NoHead, check_address
from katafleet.coordinator.playing.hosting import Hosting
from katafleet.coordinator.playing.signals import StopRequest
from katafleet.coordinator.playing.store_log import logging_beside
from katafleet.coordinator.reporting.published import announce_start
from katafleet.coordinator.scheduling.placement import Settings
from katafleet.coordinator.status import Event
from katafleet.storage import Store, open_store
from katafleet.worker.lane.wakeup import Wakeup

log = logging.getLogger(__name__)

HEAD_POLL_SECONDS = 0.5
REMINDER_SECONDS = 60.0
_MAX_RAY_DEATHS, _RAY_DEATHS_SECONDS = 5, 600.0


@dataclass(frozen=True)
class Session:
    """A command's open store, with its messages and its dashboard."""

    store: Store
    make_log_file: Callable[[], None]
    events: EventLog
    source: StatusSource

    def coordinate(
        self,
        hosting: Hosting,
        settings: Settings,
        stop: StopRequest,
        run: tuple[int, NetFeed | None] | None = None,
        is_done: Callable[[Coordinator], bool] = lambda coordinator: False,
    ) -> Coordinator | None:
        """Play the job `run`, or else the submitted jobs, until a stop is requested or `is_done` returns True.

        Returns the closed coordinator, or None if the stop came before a cluster did. A private Ray that dies, as by
        the kernel's out-of-memory killer, is replaced unless it keeps dying.
        """
        deaths: list[float] = []
        while True:
            try:
                return self._coordinate(hosting, settings, stop, run, is_done)
            except PrivateRayDied:
                deaths = [at for at in deaths if clock.monotonic() - at < _RAY_DEATHS_SECONDS] + [clock.monotonic()]
                if stop or len(deaths) >= _MAX_RAY_DEATHS:
                    raise
                log.warning("the private Ray has died, and a new one resumes from the last commit")

    def _coordinate(
        self,
        hosting: Hosting,
        settings: Settings,
        stop: StopRequest,
        run: tuple[int, NetFeed | None] | None,
        is_done: Callable[[Coordinator], bool],
    ) -> Coordinator | None:
        outlive, wakeup = run is None and hosting.address is not None, Wakeup()
        with ExitStack() as stack:
            if run is None and not outlive:
                announce_start(self.store)
            if (cluster := self._join(hosting, outlive, stop, wakeup, stack)) is None:
                return None
            coordinator = Coordinator(self.store, cluster, settings, self.events, run, wakeup.wake)
            self.source.coordinator = coordinator
            stack.callback(coordinator.close)
            try:
                while not (stop or is_done(coordinator)):
                    wakeup.wait(coordinator.step())
            except KatafleetError as error:  # the command prints it only after the last write of the history
                self.events.add(Event(time=clock.now(), level="error", text=f"the coordinator failed: {error}"))
                raise
            if outlive:
                log.info("stopping: the workers play on, and `katafleet job pause` stops them")
                coordinator.unsaved.clear()
            else:
                if stop:
                    log.info("stopping: saving the live games, which takes up to 20 s")
                coordinator.dismiss_all()
        return coordinator

    def _join(
        self, hosting: Hosting, outlive: bool, stop: StopRequest, wakeup: Wakeup, stack: ExitStack
    ) -> Cluster | None:
        """Start or join the cluster. `serve` waits for its head, which on Kubernetes starts only after `serve`."""
        remind_at = 0.0
        while not (outlive and stop):
            try:
                if outlive:
                    check_address(hosting.address)
                    announce_start(self.store)
                return stack.enter_context(hosting.start(self.store.url, outlive=outlive, on_worker_end=wakeup.wake))
            except NoHead as error:
                if not outlive:
                    raise
                if clock.monotonic() >= remind_at:
                    log.warning("waiting for Ray's head: %s", error)
                    remind_at = clock.monotonic() + REMINDER_SECONDS
            clock.sleep(HEAD_POLL_SECONDS)
        return None


@contextmanager
def open_session(store_url: str, dashboard: str | None, *, always_dashboard: bool = False) -> Iterator[Session]:
    """Open or create a store. The dashboard's port is bound first, so that a taken one leaves no store behind."""
    stamp_stderr()
    events = EventLog()
    source = StatusSource(public_address(store_url), events)
    with events.listening(), ExitStack() as stack:
        if always_dashboard or dashboard is not None:
            stack.enter_context(source.serve_at(dashboard))
        store = open_store(store_url, create=True)
        yield Session(store, stack.enter_context(logging_beside(store)), events, source)
