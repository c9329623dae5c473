"""Reads the totals of all of a store's jobs, cheaply even when many have ended."""

from contextlib import suppress

from katafleet.storage.base import Store
from katafleet.storage.errors import DamagedObject, StoreUnavailable
from katafleet.storage.jobs import Jobs
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.progress import Progress, ProgressReader
from katafleet.storage.recovery import finish_job
from katafleet.storage.summaries import JobSummary, save_ended


def with_totals(job: JobSummary, progress: Progress) -> JobSummary:
    totals = ("games", "rows", "saved_games", "tally", "device_seconds")
    return job.replace(**{name: getattr(progress, name) for name in totals})


class JobSummaries:
    """Reads every job's summary with its totals, which never decrease. Not thread-safe.

    With `save`, it also publishes what ended jobs left unpublished, and caches their summaries for later readers. With
    `parent`, it reads only that job's gates and rating matches.
    """

    def __init__(self, store: Store, save: bool = False, *, parent: int | None = None) -> None:
        self._store, self._save, self._parent = store, save, parent
        self._jobs = Jobs(store)
        self._readers: dict[int, ProgressReader] = {}
        self._closed: dict[int, JobSummary] = {}

    def read(self) -> list[JobSummary]:
        """Returns the summaries, oldest job first."""
        jobs = {job.id: job for job in self._jobs.overview() if self._parent in (None, job.parent)}
        before = len(self._closed)
        changing = [job for job in jobs.values() if job.id not in self._jobs.ended and job.id not in self._closed]
        jobs |= {job.id: counted for job, counted in prefetched(self._count, changing, SMALL_REQUESTS_AT_ONCE)}
        if self._save and len(self._closed) > before:
            with suppress(StoreUnavailable):  # a store that is full can still be counted
                save_ended(self._store, self._closed.values())
        return list((jobs | self._closed).values())

    def _count(self, job: JobSummary) -> JobSummary:
        is_new = job.id not in self._readers
        reader = self._readers.setdefault(job.id, ProgressReader(self._store, job.id))
        try:
            progress = reader.read_whole() if is_new or job.is_over else reader.read()
            if self._save and job.is_over and not (job.problem or progress.is_closed):
                finish_job(self._store, self._jobs.get(job.id))
                progress = reader.read()
        except DamagedObject as error:
            return with_totals(job, reader.known()).replace(problem=job.problem or str(error))
        if job.is_over and progress.is_closed:
            self._closed[job.id] = with_totals(job, progress)
        return with_totals(job, progress)
