"""`serve`: the long-lived coordinator."""

import logging
from contextlib import ExitStack

from katafleet.common import clock
from katafleet.common.errors import KatafleetError
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.coordinator.cluster import Cluster
from katafleet.coordinator.control.core import Coordinator
from katafleet.coordinator.dashboard.overview import submit_command
from katafleet.coordinator.hosts.hosting import Hosting
from katafleet.coordinator.hosts.signals import StopRequest, stop_request
from katafleet.coordinator.on_ray.connection import NoHead, check_address
from katafleet.coordinator.reporting.events import EventLog
from katafleet.coordinator.reporting.published import announce_start
from katafleet.coordinator.reporting.status_source import StatusSource
from katafleet.coordinator.reporting.store_log import logging_beside
from katafleet.storage import Store, open_store

log = logging.getLogger(__name__)

HEAD_POLL_SECONDS = 0.5
REMINDER_SECONDS = 60.0


def serve_store(
    store_url: str, *, address: str | None, backend: str, cpu_workers: int | None, dashboard_address: str | None
) -> None:
    """Play the store's submitted jobs until a signal requests a stop."""
    events = EventLog()
    with ExitStack() as stack:
        stack.enter_context(events.listening())
        hosting = Hosting.choose(backend, EvaluatorConfig(), address, head_must_answer=False)
        settings = hosting.settings(cpu_workers_per_node=cpu_workers)
        source = StatusSource(store_url, events)
        stack.enter_context(source.serve_at(dashboard_address))
        store = open_store(store_url, create=True)
        make_log_file = stack.enter_context(logging_beside(store))
        make_log_file()
        stop = stack.enter_context(stop_request())
        if (cluster := _join(hosting, store, stop, stack)) is None:
            return
        coordinator = source.coordinator = Coordinator(store, cluster, settings, events)
        stack.callback(coordinator.close)
        log.info("serving %s: add work with `%s`", store.url, submit_command(store.url))
        while not stop:
            clock.sleep(coordinator.step())
        if address is not None:
            log.info("stopping: the workers play on, and `katafleet job pause` stops them")
            return
        log.info("stopping: saving the live games, which takes up to 20 s")
        coordinator.dismiss_all()
        if coordinator.unsaved:
            raise KatafleetError(
                f"not every live game was saved ({coordinator.unsaved[0]}): some play will be repeated"
            )


def _join(hosting: Hosting, store: Store, stop: StopRequest, stack: ExitStack) -> Cluster | None:
    """Start or join the cluster, waiting for its head if need be. Returns None if a stop is requested first.

    On Kubernetes the head starts only once `serve` is running.
    """
    remind_at = 0.0
    while not stop:
        try:
            check_address(hosting.address)
            announce_start(store)
            return stack.enter_context(hosting.start(store.url, outlive=hosting.address is not None))
        except NoHead as error:
            if hosting.address is None:
                raise
            if clock.monotonic() >= remind_at:
                log.warning("waiting for Ray's head: %s", error)
                remind_at = clock.monotonic() + REMINDER_SECONDS
        clock.sleep(HEAD_POLL_SECONDS)
    return None
