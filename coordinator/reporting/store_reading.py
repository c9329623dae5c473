"""Reads the status of a whole store: its coordinators' statuses, and every job's snapshot. It never writes."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

from katafleet.coordinator.reporting.job_status import with_jobs
from katafleet.coordinator.reporting.merging import merge
from katafleet.coordinator.reporting.published import read_statuses
from katafleet.coordinator.status import FleetStatus
from katafleet.storage import JobReader, JobSnapshot, Store


@dataclass(frozen=True)
class StoreReading:
    """The result of one read of a store's statuses and jobs."""

    statuses: list[FleetStatus]
    unread: list[str]
    jobs: Mapping[int, JobSnapshot]

    def status(self, now: float, own: FleetStatus | None = None) -> FleetStatus | None:
        """Return the merged status, based on `own` if that is given. None if no coordinator has written a status."""
        if not (own or self.statuses):
            return None
        merged = merge(self.statuses, now, own)
        return with_jobs(merged, self.jobs.values(), now, self.statuses).replace(unread=self.unread)


class StoreReader:
    """Reads a whole store's status. It caches ended jobs, so reuse one instance. Not thread-safe."""

    def __init__(self, store: Store) -> None:
        self._store, self._jobs = store, JobReader(store)

    def read(self, skipped_jobs: Container[int] = ()) -> StoreReading:
        snapshots = self._jobs.read_all(lambda job: job.id not in skipped_jobs)
        return StoreReading(*read_statuses(self._store), {it.job.id: it for it in snapshots})
