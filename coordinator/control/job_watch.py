"""Reads and reconciles a coordinator's jobs. All that it knows is in the store, so a restart loses nothing."""

import logging
import threading
from collections import deque

from katafleet.common.errors import InputError
from katafleet.coordinator.control.job_events import JobEvents
from katafleet.coordinator.events import EventLog
from katafleet.storage import DamagedObject, Job, JobSnapshot, Store, release_lane
from katafleet.storage.jobs.reconcile import Reconciler
from katafleet.storage.lanes.retractions import Retractions

log = logging.getLogger(__name__)

_IDLE_POLL_SECONDS = 1.0


class JobWatch:
    """Keeps the snapshots of a coordinator's jobs current. Any thread may read them, as `refresh` replaces them."""

    def __init__(self, store: Store, events: EventLog, run: int | None = None) -> None:
        """Watch the job with the id `run` and its children or, if that is None, every submitted job."""
        self._store, self._reconciler, self._run = store, Reconciler(store), run
        self._events = JobEvents(store, events, logs_states=run is None)
        self._dead: deque[tuple[int, int, str]] = deque()
        self._refreshing = threading.Lock()
        self.jobs: dict[int, JobSnapshot] = {}
        self.open_jobs: dict[int, JobSnapshot] = {}
        self.retractions = Retractions()
        self.has_read = False

    def worker_died(self, job_id: int, lane: int, holder: str) -> None:
        """Queue a dead worker's lane for release at the next refresh, so its games need not wait for the timeout."""
        self._dead.append((job_id, lane, holder))

    def refresh(self) -> float:
        """Read and reconcile the jobs. Returns the seconds until the next refresh is due."""
        with self._refreshing:
            while self._dead:
                self._release(*self._dead[0])
                self._dead.popleft()
            # Others' jobs are closed once, in case their commands were killed, so that later starts need not read them.
            read = self._reconciler.reader.read_all(
                lambda job: self._is_ours(job) or (job.is_over and not self.has_read)
            )
            jobs = {key: it for key, it in self._reconciler.step_all(read).items() if self._is_ours(it.job)}
            self._events.observe(jobs, self._reconciler.reader.retractions.known)
            self.jobs, self.open_jobs = jobs, {key: it for key, it in jobs.items() if not it.job.is_over}
            self.retractions, self.has_read = self._reconciler.reader.retractions.known, True
            return min((it.fleet.store_poll_seconds for it in self.open_jobs.values()), default=_IDLE_POLL_SECONDS)

    def _is_ours(self, job: Job) -> bool:
        return self._run in (job.id, job.spec.parent) if self._run else not job.is_run

    def _release(self, job_id: int, lane: int, holder: str) -> None:
        try:
            release_lane(self._store, self._reconciler.reader.jobs.get(job_id), lane, holder)
        except (InputError, DamagedObject) as error:
            log.warning("cannot free the games of a dead worker: %s", error)
