"""Writes and reads coordinators' statuses in the store, for readers that cannot reach a coordinator directly.

The leading `serve` writes the document `status`. Any number of `run`s may share a store, so each keeps its own
`run-TOKEN` while it is running. They all write `run` too, which therefore keeps the final status of the last one.
"""

import secrets

from pydantic import ValidationError

from katafleet import __version__
from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.coordinator.reporting.merging import is_current
from katafleet.coordinator.status import FleetStatus
from katafleet.coordinator.workers.machines import REMEMBER_SECONDS
from katafleet.storage import DamagedObject, Holder, Store
from katafleet.storage import status as documents
from katafleet.storage.lanes.commits import has_ended

_QUIET_SECONDS = 5.0
_MAX_PAUSE_SECONDS = 10.0
_OF_SERVE, _OF_LAST_RUN, _OF_LIVE_RUN = "status", "run", "run-"


def starting_status(store_url: str, *, of_run: bool = False) -> FleetStatus:
    """Return the initial, empty status of a coordinator in this process."""
    process, now = Holder.new(), clock.now()
    return FleetStatus(
        time=now,
        started_at=now,
        store=store_url,
        version=__version__,
        machine=process.machine,
        pid=process.pid,
        of_run=of_run,
        starting=True,
    )


class Publisher:
    """Writes the status soon after a job, node or worker changes state, and periodically otherwise."""

    def __init__(self, store: Store, *, of_run: bool) -> None:
        self._store = store
        self._run_name = _OF_LIVE_RUN + secrets.token_hex(8) if of_run else None
        self._states: object = None
        self._due = self._sweep_due = 0.0

    def write_if_due(self, status: FleetStatus) -> float:
        """Write the status if it has changed state or a periodic write is due.

        Returns the seconds until the next call: more for a large fleet, whose status is large.
        """
        workers = [(worker.phase, worker.net, worker.stalled) for node in status.nodes for worker in node.workers]
        jobs = [(job.name, job.problem, job.net, job.workers, job.rejected_nets) for job in status.activity]
        nodes = [(node.name, node.state, node.set_aside, node.failures, node.unheard_workers) for node in status.nodes]
        states = status.starting, status.store_problem, workers, jobs, nodes
        if states != self._states or clock.monotonic() > self._due:
            self.write(status)
            self._states, self._due = states, clock.monotonic() + _QUIET_SECONDS
        if clock.monotonic() > self._sweep_due:
            self._sweep_due = clock.monotonic() + REMEMBER_SECONDS
            self._sweep()
        return min(max(0.5, len(workers) / 100), _MAX_PAUSE_SECONDS)

    def write(self, status: FleetStatus) -> None:
        document = status.model_dump(mode="json")
        documents.write_status(self._store, document, _OF_LAST_RUN if self._run_name else _OF_SERVE)
        if self._run_name and status.stopped:
            documents.delete_status(self._store, self._run_name)
        elif self._run_name:
            documents.write_status(self._store, document, self._run_name)

    def _sweep(self) -> None:
        """Delete the old status documents of runs that were killed."""
        for name, modified in documents.list_statuses(self._store).items():
            if name.startswith(_OF_LIVE_RUN) and name != self._run_name and clock.now() - modified > REMEMBER_SECONDS:
                documents.delete_status(self._store, name)


def announce_start(store: Store) -> None:
    """Write a "starting" status for `serve`, which takes seconds to start, unless another `serve` is leading."""
    statuses, _ = read_statuses(store)
    if not any(is_current(status, clock.now()) and not status.of_run for status in statuses):
        Publisher(store, of_run=False).write(starting_status(store.url))


def read_statuses(store: Store) -> tuple[list[FleetStatus], list[str]]:
    """Return each coordinator's latest status, and an error message for each document that could not be read."""
    listed = documents.list_statuses(store)
    found: dict[tuple[str, int, float], FleetStatus] = {}
    unread = []
    for name in (_OF_SERVE, _OF_LAST_RUN, *(name for name in listed if name.startswith(_OF_LIVE_RUN))):
        try:
            status = _read(store, name, listed.get(name))
        except (DamagedObject, InputError) as error:
            unread.append(str(error))
            continue
        if status:
            key = status.machine, status.pid, status.started_at
            found[key] = max(status, found.get(key, status), key=lambda each: each.time)
    return list(found.values()), unread


def _read(store: Store, name: str, modified: float | None) -> FleetStatus | None:
    if (entry := documents.read_status(store, name)) is None:
        return None
    try:
        status = FleetStatus.model_validate(entry[0])
    except ValidationError:
        raise DamagedObject(f"the status in {store.url} is not one that this katafleet reads: upgrade it") from None
    # If the writer's clock is ahead, use the store's time. Otherwise it would seem alive long after it ended.
    is_ahead = modified is not None and status.time > clock.now() + _QUIET_SECONDS
    return status.replace(
        time=modified if is_ahead else status.time,
        of_run=name != _OF_SERVE,
        died=not status.stopped and has_ended(status.machine, status.pid),
    )
