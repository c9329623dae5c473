"""The coordinator's view of the jobs. It is read from the store alone, so a restart loses nothing."""

import heapq
import logging
import threading
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from katafleet.common import clock
from katafleet.common.errors import InputError, KatafleetError
from katafleet.configs import parse_config
from katafleet.configs.schema.fleet import FleetConfig
from katafleet.coordinator.status import JobState
from katafleet.storage import (
    DamagedObject,
    Job,
    Jobs,
    NetRef,
    Progress,
    ProgressReader,
    Store,
    StoreUnavailable,
    finish_job,
    net_to_play,
    release_lane,
)
from katafleet.storage.audit import check_tickets
from katafleet.storage.prefetch import prefetched
from katafleet.storage.recovery import end_drain, restore_markers
from katafleet.storage.summaries import JobSummary, save_ended
from katafleet.storage.totals import with_totals

log = logging.getLogger(__name__)

_ENDED_JOBS_SHOWN = 50
_IDLE_POLL_SECONDS = 1.0
_POLLS_PER_CHECK = 10
"""An open job is checked for lost markers and tickets once in this many polls."""


@dataclass(frozen=True)
class JobView:
    """A snapshot of a job, its net and its progress."""

    job: Job
    fleet: FleetConfig
    net: NetRef | None
    progress: Progress
    read_at: float
    """When the read began, on the monotonic clock. The view reflects everything before that time."""
    problem: str = ""
    board_areas: dict[int, float] = field(default_factory=dict)
    parent_is_paused: bool = False

    @cached_property
    def state(self) -> JobState:
        if self.job.state != "active":
            return self.job.state
        if self.parent_is_paused:
            return "paused"
        return "capped" if self.progress.capped(self.job, self.net) else "waiting"

    @cached_property
    def useful_workers(self) -> int | None:
        """The most workers that could each have a game to play, or None if there is no limit."""
        if self.state not in ("waiting", "draining") or self.net is None or self.problem:
            return 0
        if self.state == "draining":
            return self.progress.lanes_with_live_games
        if self.job.spec.games is None:
            return None
        held = [head.open_tickets for head in self.progress.held_lanes() if head.open_tickets]
        return max(1, len(held) + self.games_left - sum(held))

    @cached_property
    def games_left(self) -> int:
        return max(0, (self.job.spec.games or 0) - self.progress.games)


@lru_cache(maxsize=256)
def _read_config(text: str) -> tuple[FleetConfig, dict[int, float]]:
    """Return a config's fleet settings, and the probability of each board area."""
    config = parse_config(text)
    areas: defaultdict[int, float] = defaultdict(float)
    for (width, height), chance in config.setup.board_chances.items():
        areas[width * height] += chance
    return config.fleet, dict(areas)


def _latest(jobs: Iterable[Job | JobSummary]) -> set[int]:
    return {job.id for job in heapq.nlargest(_ENDED_JOBS_SHOWN, jobs, key=lambda job: job.changed)}


class JobWatch:
    """Reads the jobs from the store. Any thread may read `views`, which `refresh` replaces atomically."""

    def __init__(self, store: Store, only: int | None = None) -> None:
        """Watch the job with the id `only` or, if that is None, every submitted job."""
        self._store, self._jobs, self._only = store, Jobs(store), only
        self._readers: dict[int, ProgressReader] = {}
        self._ending: set[int] = set()
        self._closed: set[int] = set()
        self._checks_due: dict[int, float] = {}
        self._unsaved: list[JobSummary] = []
        self._dead: deque[tuple[int, int, str]] = deque()
        self._refreshing = threading.Lock()
        self.views: dict[int, JobView] = {}
        self.has_read = False
        if only:  # so that the run's first step can start its worker
            with suppress(KatafleetError):
                self.refresh()

    def worker_died(self, job_id: int, lane: int, holder: str) -> None:
        """Queue a dead worker's lane for release at the next refresh, so its games need not wait for the timeout."""
        self._dead.append((job_id, lane, holder))

    def refresh(self) -> float:
        """Read the jobs again and replace `views`. Returns the seconds until the next refresh is due."""
        with self._refreshing:
            return self._refresh()

    def _refresh(self) -> float:
        began = clock.monotonic()
        jobs = [self._jobs.get(self._only)] if self._only else self._submitted_jobs()
        while self._dead:
            self._release(*self._dead[0])
            self._dead.popleft()
        changing = [job for job in jobs if not (job.id in self._closed and job.id in self.views)]
        views = self.views | {job.id: view for job, view in prefetched(lambda job: self._view(job, began), changing)}
        self.views = {job.id: views[job.id] for job in jobs}
        self.has_read = True
        if self._unsaved:
            with suppress(StoreUnavailable):  # it is only a cache, and the next refresh retries
                save_ended(self._store, self._unsaved)
                self._unsaved = []
        open_views = (view for view in self.views.values() if not view.job.is_over)
        return min((view.fleet.store_poll_seconds for view in open_views), default=_IDLE_POLL_SECONDS)

    def _submitted_jobs(self) -> list[Job]:
        """Return the submitted jobs that are open, and those that ended most recently."""
        ended = self._jobs.ended
        jobs = self._jobs.list(skip=ended.keys() - _latest(job for job in ended.values() if not job.is_run))
        shown = _latest(job for job in jobs if job.is_over and not job.is_run)
        return [job for job in jobs if job.id in shown or not (job.is_over or job.is_run)]

    def _view(self, job: Job, began: float) -> JobView:
        before = self.views.get(job.id)
        try:
            fleet, areas = _read_config(job.spec.config_text)
            reader = self._readers.setdefault(job.id, ProgressReader(self._store, job.id))
            reader.lease_seconds = fleet.lane_timeout_seconds
            net = net_to_play(self._store, job, before.net if before else None)
            job, parent_is_paused = self._follow_parent(job)
            job = self._maintain(job, reader, fleet)
            view = JobView(job, fleet, net, reader.known(), began, "", {} if job.is_over else areas, parent_is_paused)
        except (InputError, DamagedObject) as error:  # this job's problem must not stop the others
            if not (before and before.problem):
                log.error("%s cannot be played: %s", job.name, error)
            progress = self._readers[job.id].known() if job.id in self._readers else Progress({})
            view = JobView(job, FleetConfig(), None, progress, began, str(error))
        if before and before.state != view.state and not self._only:
            log.info("%s is %s", job.name, "open again" if view.state == "waiting" else view.state)
        return view

    def _follow_parent(self, job: Job) -> tuple[Job, bool]:
        """Cancel a gate or rating match if its parent has ended. Returns the job, and whether its parent is paused.

        A rating match plays on if its parent has finished normally, since the rating is still useful.
        """
        if job.is_over or (match := job.spec.match) is None or match.parent is None:
            return job, False
        state = self._jobs.get(match.parent).state
        if state == "cancelled" or (state == "finished" and match.purpose == "gate"):
            job = self._jobs.set_state(job.id, "cancelled")
        return job, state in ("paused", "drained")

    def _maintain(self, job: Job, reader: ProgressReader, fleet: FleetConfig) -> Job:
        """Read a job's progress, repair its markers and tickets, and finish and close it when that is due."""
        if not job.is_over and clock.monotonic() >= self._checks_due.get(job.id, 0):
            restore_markers(self._store, job)
            check_tickets(self._store, job, reader.read())
            self._checks_due[job.id] = clock.monotonic() + _POLLS_PER_CHECK * fleet.store_poll_seconds
        progress = reader.read()
        if job.is_over and not self._only and job.id in self._jobs.ended:
            reader.read_whole()
            self._closed.add(job.id)
        elif (job.is_over or progress.reached_end(job)) and not (job.id in self._ending and progress.held_lanes()):
            job = finish_job(self._store, job, seen=progress)
            if job.is_over:
                self._ending.add(job.id)  # call `finish_job` again only once no worker holds a lane
            if job.is_over and (progress := reader.read()).is_closed:
                self._closed.add(job.id)
                self._unsaved.append(with_totals(job.summary(), progress))
        return end_drain(self._jobs, job, progress)

    def _release(self, job_id: int, lane: int, holder: str) -> None:
        try:
            release_lane(self._store, self._jobs.get(job_id), lane, holder)
        except (InputError, DamagedObject) as error:
            log.warning("cannot free the games of a dead worker: %s", error)
