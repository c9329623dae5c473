"""Reads the status of a whole store: its coordinators' statuses, and every job's stored summary."""

from collections import defaultdict
from dataclasses import dataclass

from katafleet.coordinator.reporting.matches import bot_scores, learning_fields
from katafleet.coordinator.reporting.merging import merge, with_stored_jobs
from katafleet.coordinator.reporting.published import read_statuses
from katafleet.coordinator.status import FleetStatus, JobStatus
from katafleet.storage import JobSummaries, JobSummary, Store


@dataclass(frozen=True)
class StoreReading:
    """The result of one read of a store's statuses and jobs."""

    statuses: list[FleetStatus]
    unread: list[str]
    jobs: list[JobStatus]
    """All the jobs, in the order of their last changes, which for an ended job is its end."""

    def status(self, now: float, own: FleetStatus | None = None) -> FleetStatus | None:
        """Return the merged status, based on `own` if that is given. None if no coordinator has written a status."""
        if not (own or self.statuses):
            return None
        return with_stored_jobs(merge(self.statuses, now, own), self.jobs, now).replace(unread=self.unread)


class StoreReader:
    """Reads a whole store's status. It caches ended jobs, so reuse one instance. Not thread-safe."""

    def __init__(self, store: Store, *, may_write: bool = False) -> None:
        self._store, self._summaries = store, JobSummaries(store, save=may_write)

    def read(self) -> StoreReading:
        summaries = self._summaries.read()
        children = defaultdict(list)
        for summary in summaries:
            children[summary.parent].append(summary)
        jobs = [_job_status(it, children[it.id]) for it in sorted(summaries, key=lambda summary: summary.changed)]
        return StoreReading(*read_statuses(self._store), jobs)


def _job_status(summary: JobSummary, children: list[JobSummary]) -> JobStatus:
    is_active = summary.state in ("active", "draining")
    status = JobStatus(
        name=summary.name,
        state="waiting" if summary.state == "active" else summary.state,
        problem=summary.problem,
        waits_for=None if not is_active else "run" if summary.is_run else "serve",
        games_wanted=summary.games_wanted,
        rows_wanted=summary.rows_wanted,
        games=summary.games,
        rows=summary.rows,
        live_games=summary.saved_games,
        bots=bot_scores(summary.match, summary.tally),
        parent=summary.parent_name,
    )
    return status.replace(**learning_fields(summary, children)) if children else status
