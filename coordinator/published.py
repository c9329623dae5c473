"""The fleet's status in the store, for those who cannot reach the coordinator."""

import time

from pydantic import ValidationError

import storage
from coordinator.status import FleetStatus
from storage import DamagedObject, Store

_QUIET_SECONDS = 10.0


class Publisher:
    """Writes the status soon after a job, node or worker changes state, and otherwise now and then."""

    def __init__(self, store: Store, *, of_run: bool) -> None:
        self._store, self._name = store, "run" if of_run else "status"
        self._states: object = None
        self._due = 0.0

    def offer(self, status: FleetStatus) -> float:
        """Returns the seconds until the next offer: more for a large fleet, whose status is large."""
        workers = [(worker.phase, worker.net) for node in status.nodes for worker in node.workers]
        jobs = [(job.state, job.problem, job.net, job.workers, job.nets_rejected) for job in status.jobs]
        states = workers, jobs, [(node.name, node.state, node.set_aside) for node in status.nodes]
        if states != self._states or time.monotonic() > self._due:
            self.write(status)
            self._states, self._due = states, time.monotonic() + _QUIET_SECONDS
        return min(max(0.5, len(workers) / 100), _QUIET_SECONDS)

    def write(self, status: FleetStatus) -> None:
        storage.write_status(self._store, status.model_dump(mode="json"), self._name)


def read_status(store: Store) -> FleetStatus | None:
    """What `serve` or `run` last wrote, whichever is newer."""
    found = [entry for name in ("status", "run") if (entry := storage.read_status(store, name))]
    if not found:
        return None
    try:
        return FleetStatus.model_validate(max(found, key=lambda entry: entry[1])[0])
    except ValidationError:
        raise DamagedObject(f"the status in {store.url} is not one that this katafleet reads: upgrade it") from None
