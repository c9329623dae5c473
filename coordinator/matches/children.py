"""Reads and submits a selfplay job's children: its gates and rating matches."""

import logging
from collections.abc import Container

from katafleet.coordinator.jobs import cancel_job
from katafleet.storage import Job, Jobs, JobSpec, JobSummaries, JobSummary, Store, submit_match
from katafleet.storage.match_specs import Purpose

log = logging.getLogger(__name__)


class Children:
    """One selfplay job's gates and rating matches. Not thread-safe.

    Every decision about gating and rating is derived from these stored jobs, so a restart loses nothing.
    """

    def __init__(self, store: Store, parent: Job) -> None:
        self._store, self._jobs = store, Jobs(store)
        self._summaries = JobSummaries(store, parent=parent.id)
        self.all: list[JobSummary] = []
        """The children as of the last `refresh`, oldest first."""
        self._blocked: Container[int] = ()

    def refresh(self, blocked: Container[int]) -> None:
        """Read the children from the store again. `blocked` has the ids of the jobs that no device can play."""
        self.all, self._blocked = self._summaries.read(), blocked

    def of(self, purpose: Purpose) -> list[JobSummary]:
        return [job for job in self.all if job.match and job.match.purpose == purpose]

    def is_busy(self, purpose: Purpose, newest_sha256: str | None) -> bool:
        """Return whether the latest child of this purpose was open and readable at the last `refresh`.

        If that child cannot be played and there is a newer net, it is also cancelled.
        """
        *_, last = None, *self.of(purpose)
        if last is None or last.match is None or last.is_over or last.problem:
            return False
        if last.id in self._blocked and newest_sha256 not in (None, *(net.sha256 for net in last.match.nets)):
            log.warning("%s cannot be played, and is cancelled in favour of a newer net", last.name)
            cancel_job(self._store, self._jobs.get(last.id))
        return True

    def submit(self, spec: JobSpec, *net_files: bytes) -> Job:
        return submit_match(self._store, spec, net_files, self._jobs)
