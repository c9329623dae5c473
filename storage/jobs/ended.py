"""The object that caches the ended jobs with their totals, so that a start-up need not read every job.

It is only a cache. Writers may overwrite each other's additions, and `reconcile` adds missing entries again.
"""

from collections.abc import Iterable

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Count, Document, DocumentPart
from katafleet.storage.errors import DamagedObject
from katafleet.storage.jobs.snapshot import JobSnapshot
from katafleet.storage.lanes.progress import Progress
from katafleet.storage.nets.announcements import NetRef, bot_nets
from katafleet.storage.records.job import Job
from katafleet.storage.records.results import Tally


class _EndedJob(DocumentPart):
    """An ended job's record without its configs, which are most of its size, and its totals."""

    job: Job
    net: NetRef | None
    games: Count
    rows: Count
    device_seconds: float
    tally: Tally

    @classmethod
    def of(cls, snapshot: JobSnapshot) -> "_EndedJob":
        job, totals = snapshot.job, snapshot.progress
        spec = job.spec.replace(config_text="", gate=None, rate=None)
        return cls(
            job=job.replace(spec=spec, earlier=(), commanded=None),
            net=None if spec.match else snapshot.net,
            games=totals.games,
            rows=totals.rows,
            device_seconds=totals.device_seconds,
            tally=totals.tally,
        )

    def snapshot(self) -> JobSnapshot:
        progress = Progress.closed(self.games, self.rows, self.device_seconds, self.tally)
        return JobSnapshot(self.job, progress, bot_nets(self.job)[-1] if self.job.spec.match else self.net)


class _Ended(Document):
    jobs: tuple[_EndedJob, ...]


def _read(store: Store) -> dict[int, _EndedJob]:
    try:
        ended = _Ended.find(store, keys.ENDED_JOBS)
    except DamagedObject:
        return {}
    return {it.job.id: it for it in ended.jobs} if ended else {}


def read_ended(store: Store) -> dict[int, JobSnapshot]:
    """Returns the cached jobs by id. All their lanes are released and published, so they never change again."""
    return {job_id: it.snapshot() for job_id, it in _read(store).items()}


def save_ended(store: Store, closed: Iterable[JobSnapshot]) -> None:
    """Adds jobs to the cache."""
    saved = _read(store)
    merged = saved | {it.job.id: _EndedJob.of(it) for it in closed}
    if merged != saved:
        store.put(keys.ENDED_JOBS, _Ended(jobs=tuple(merged.values())).to_bytes(compact=True))
