"""Reads job snapshots. It never writes, so it needs no more than the right to read a store."""

from collections.abc import Callable
from dataclasses import replace

from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.storage.base import Store
from katafleet.storage.errors import DamagedObject
from katafleet.storage.jobs.registry import Jobs
from katafleet.storage.jobs.snapshot import JobSnapshot, config_of
from katafleet.storage.lanes.progress import ProgressReader
from katafleet.storage.lanes.retractions import RetractionLog, Retractions
from katafleet.storage.nets.announcements import net_to_play
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.records.job import Job
from katafleet.storage.records.trainer import read_trainer


class JobReader:
    """Reads the snapshots of a store's jobs. It caches them, so reuse one instance.

    Several threads may use it at once, but not for the same job.
    """

    def __init__(self, store: Store) -> None:
        self.store, self.jobs = store, Jobs(store)
        self.retractions = RetractionLog(store)
        self._progress: dict[int, ProgressReader] = {}
        self._last: dict[int, JobSnapshot] = {}

    def read_all(self, wanted: Callable[[Job], bool] = lambda job: True) -> list[JobSnapshot]:
        """Returns the wanted jobs, oldest first. One in the store's cache of ended jobs costs no request."""
        began, jobs = clock.monotonic(), [job for job in self.jobs.all() if wanted(job)]
        retractions = self.retractions.read()
        closed = self.jobs.ended | {job_id: it for job_id, it in self._last.items() if it.is_closed}
        changing = [job for job in jobs if job.id not in closed]
        read = prefetched(lambda job: self._snapshot(job, began, whole=False), changing, SMALL_REQUESTS_AT_ONCE)
        snapshots = closed | {job.id: snapshot for job, snapshot in read}
        return [_with(snapshots[job.id], retractions) for job in jobs]

    def read(self, job_id: int) -> JobSnapshot:
        began = clock.monotonic()
        return self.snapshot(self.jobs.get(job_id), began=began)

    def find(self, name: str) -> JobSnapshot:
        """Returns the job with this name. Raises `InputError` if there is none."""
        return self.snapshot(self.jobs.find(name))

    def snapshot(self, job: Job, *, began: float | None = None, whole: bool = False) -> JobSnapshot:
        """Reads the rest of a job whose record is at hand. Damage or an unreadable config becomes its `problem`.

        The first read of a job also looks for lanes that have lost their markers, as does one that is `whole`.
        """
        began = clock.monotonic() if began is None else began
        if not job.spec.match:
            self.retractions.read(thorough=whole)
        return self._snapshot(job, began, whole=whole)

    def _snapshot(self, job: Job, began: float, *, whole: bool) -> JobSnapshot:
        last, retractions = self._last.get(job.id), Retractions() if job.spec.match else self.retractions.known
        reader = self._progress.setdefault(job.id, ProgressReader(self.store, job.id))
        net, parent, problem = last.net if last else None, None, self.jobs.problems.get(job.id, "")
        try:
            # An ended job needs its lease too, or a dead worker with a fast clock could keep it from being closed.
            if job.spec.config_text and not problem:
                reader.lease_seconds = config_of(job.spec.config_text).fleet.lane_timeout_seconds
            if job.spec.parent is not None and not (job.is_over or problem):
                parent = self.jobs.get(job.spec.parent)
        except (InputError, DamagedObject) as error:
            problem = "" if job.is_over else str(error)
        try:
            net = net_to_play(self.store, job, net)
            reader.read_whole() if whole or last is None or last.problem or job.is_over else reader.read()
        except (InputError, DamagedObject) as error:
            problem = problem or str(error)
        is_trained = job.spec.has_trainer and not job.is_over
        trainer = read_trainer(self.store, job, last.trainer if last else None) if is_trained else None
        snapshot = JobSnapshot(job, reader.known(), net, parent, problem, began, retractions, trainer)
        self._last[job.id] = snapshot
        return snapshot


def _with(snapshot: JobSnapshot, retractions: Retractions) -> JobSnapshot:
    is_current = snapshot.job.spec.match or snapshot.retractions is retractions
    return snapshot if is_current else replace(snapshot, retractions=retractions)
