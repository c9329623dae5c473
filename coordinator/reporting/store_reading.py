"""The status of a whole store: what its coordinators say, with every job as the store itself has it."""

from collections import defaultdict
from dataclasses import dataclass

from katafleet.coordinator.reporting.matches import bot_scores, learning_fields
from katafleet.coordinator.reporting.merging import merge, with_stored_jobs
from katafleet.coordinator.reporting.published import read_statuses
from katafleet.coordinator.status import FleetStatus, JobStatus
from katafleet.storage import JobSummaries, JobSummary, Store


@dataclass(frozen=True)
class StoreReading:
    """What one look at a store found."""

    statuses: list[FleetStatus]
    unread: list[str]
    jobs: list[JobStatus]
    """All of them, with the ended ones in the order of their ends."""

    def status(self, now: float, own: FleetStatus | None = None) -> FleetStatus | None:
        """As the coordinator `own` sees it. None if no coordinator has ever spoken."""
        if not (own or self.statuses):
            return None
        return with_stored_jobs(merge(self.statuses, now, own), self.jobs, now).replace(unread=self.unread)


class StoreReader:
    """Reads a whole store's status, on one thread. It remembers ended jobs, so keep one rather than make many."""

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
