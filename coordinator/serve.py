"""`serve`: the long-lived coordinator."""

import logging
import time
from contextlib import ExitStack

from configs.errors import KatafleetError
from configs.schema.evaluator import EvaluatorConfig
from coordinator.core import Coordinator
from coordinator.dashboard.overview import submit_command
from coordinator.events import EventLog
from coordinator.hosting import Hosting
from coordinator.published import announce_start
from coordinator.signals import stop_request
from coordinator.status_source import StatusSource
from storage import open_store

log = logging.getLogger(__name__)


def serve_store(
    store_url: str, *, address: str | None, backend: str, cpu_workers: int | None, dashboard_address: str | None
) -> None:
    """Play the store's submitted jobs until told to stop."""
    events = EventLog()
    with ExitStack() as stack:
        stack.enter_context(events.listening())
        hosting = Hosting.choose(backend, EvaluatorConfig(), address)
        settings = hosting.settings(cpu_workers_per_node=cpu_workers)
        source = StatusSource(store_url)
        stack.enter_context(source.serve_at(dashboard_address))
        store = open_store(store_url, create=True)
        stop = stack.enter_context(stop_request())
        announce_start(store)
        cluster = stack.enter_context(hosting.start(store.url, outlive=address is not None))
        coordinator = source.coordinator = Coordinator(store, cluster, settings, events)
        stack.callback(coordinator.close)
        log.info("serving %s: add work with `%s`", store.url, submit_command(store.url))
        while not stop:
            time.sleep(coordinator.step())
        if address is not None:
            log.info("stopping: the workers play on, and `katafleet job pause` stops them")
            return
        log.info("stopping: saving the live games, which takes up to 20 s")
        coordinator.dismiss_all()
        if coordinator.unsaved:
            raise KatafleetError(
                f"not every live game was saved ({coordinator.unsaved[0]}): some play will be repeated"
            )
