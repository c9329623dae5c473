"""`serve`: the long-lived coordinator."""

import logging
from functools import cache

from katafleet.common.errors import KatafleetError
from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.coordinator.control.core import Coordinator
from katafleet.coordinator.dashboard.overview import submit_command
from katafleet.coordinator.playing.hosting import Hosting
from katafleet.coordinator.playing.session import open_session
from katafleet.coordinator.playing.signals import stop_request

log = logging.getLogger(__name__)


def serve_store(
    store_url: str, *, address: str | None, backend: str, cpu_workers: int | None, dashboard_address: str | None
) -> None:
    """Play the store's submitted jobs until a signal requests a stop."""
    hosting = Hosting.choose(backend, EvaluatorConfig(), address, head_must_answer=False)
    settings = hosting.settings(cpu_workers_per_node=cpu_workers)

    @cache
    def greet_once(coordinator: Coordinator) -> bool:
        log.info("serving %s: add work with `%s`", coordinator.store.url, submit_command(coordinator.store.url))
        return False

    with open_session(store_url, dashboard_address, always_dashboard=True) as session, stop_request() as stop:
        session.make_log_file()
        coordinator = session.coordinate(hosting, settings, stop, is_done=greet_once)
        if coordinator and coordinator.unsaved:
            raise KatafleetError(
                f"not every live game was saved ({coordinator.unsaved[0]}): some play will be repeated"
            )
