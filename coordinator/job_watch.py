"""The coordinator's picture of the jobs. It is read from the store alone, so a restart loses nothing."""

import logging
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from configs import parse_config
from configs.errors import InputError
from configs.schema.fleet import FleetConfig
from coordinator.status import JobState
from storage import (
    DamagedObject,
    Job,
    Jobs,
    NetRef,
    Progress,
    ProgressReader,
    Store,
    current_net,
    finish_job,
    release_lane,
)

log = logging.getLogger(__name__)

_OVER_JOBS_SHOWN = 50
_IDLE_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class JobView:
    job: Job
    fleet: FleetConfig
    net: NetRef | None
    progress: Progress
    read_at: float
    """On the monotonic clock. What happened before this is in the view."""
    problem: str = ""
    board_areas: dict[int, float] = field(default_factory=dict)

    @cached_property
    def state(self) -> JobState:
        if self.job.state != "active":
            return self.job.state
        return "capped" if self.progress.capped(self.job, self.net) else "waiting"

    @cached_property
    def useful_workers(self) -> int | None:
        """The most workers that could each have a game. None for any number."""
        if self.state != "waiting" or self.net is None or self.problem:
            return 0
        if self.job.spec.games is None:
            return None
        held = [head.open_tickets for head in self.progress.held_lanes() if head.open_tickets]
        return max(1, len(held) + self.games_left - sum(held))

    @cached_property
    def games_left(self) -> int:
        return max(0, (self.job.spec.games or 0) - self.progress.games)


@lru_cache(maxsize=256)
def _read_config(text: str) -> tuple[FleetConfig, dict[int, float]]:
    """The fleet's settings, and the chance of each board area."""
    config = parse_config(text)
    areas: defaultdict[int, float] = defaultdict(float)
    for (width, height), chance in config.setup.board_chances.items():
        areas[width * height] += chance
    return config.fleet, dict(areas)


class JobWatch:
    """Any thread may read `views`, which `refresh` replaces whole."""

    def __init__(self, store: Store, only: int | None = None) -> None:
        """Watch the job `only`, or else every submitted job."""
        self._store, self._jobs, self._only = store, Jobs(store), only
        self._readers: dict[int, ProgressReader] = {}
        self._closed: set[int] = set()
        self._dead: deque[tuple[int, int, str]] = deque()
        self._refreshing = threading.Lock()
        self.views: dict[int, JobView] = {}
        self.has_read = False

    def worker_died(self, job_id: int, lane: int, holder: str) -> None:
        """Have its lane released, so that its games need not wait for the lane's timeout."""
        self._dead.append((job_id, lane, holder))

    def refresh(self) -> float:
        """Returns the seconds until it is worth doing again."""
        with self._refreshing:
            return self._refresh()

    def _refresh(self) -> float:
        began = time.monotonic()
        jobs = [self._jobs.get(self._only)] if self._only else [job for job in self._jobs.list() if not job.is_run]
        old = {job.id for job in sorted((j for j in jobs if j.is_over), key=lambda j: -j.changed)[_OVER_JOBS_SHOWN:]}
        while self._dead:
            self._release(*self._dead[0])
            self._dead.popleft()
        self.views = {job.id: self._view(job, began) for job in jobs if job.id not in old}
        self.has_read = True
        open_views = (view for view in self.views.values() if not view.job.is_over)
        return min((view.fleet.store_poll_seconds for view in open_views), default=_IDLE_POLL_SECONDS)

    def _view(self, job: Job, began: float) -> JobView:
        before = self.views.get(job.id)
        if before and job.id in self._closed:
            return before
        reader = self._readers.setdefault(job.id, ProgressReader(self._store, job.id))
        try:
            net = current_net(self._store, job.id, before.net if before else None)
            progress = reader.read()
            if not job.is_over and progress.reached_end(job):
                job = finish_job(self._store, job)
            if job.is_over and not progress.held_lanes():
                finish_job(self._store, job)
                progress = reader.read()
                self._closed.add(job.id)
            fleet, areas = _read_config(job.spec.config_text)
            view = JobView(job, fleet, net, progress, began, board_areas={} if job.is_over else areas)
        except (InputError, DamagedObject) as error:  # of this job alone: the others go on
            if not (before and before.problem):
                log.error("%s cannot be played: %s", job.name, error)
            view = JobView(job, FleetConfig(), None, reader.known(), began, str(error))
        if before and before.state != view.state and not self._only:
            log.info("%s is %s", job.name, "open again" if view.state == "waiting" else view.state)
        return view

    def _release(self, job_id: int, lane: int, holder: str) -> None:
        try:
            release_lane(self._store, self._jobs.get(job_id), lane, holder)
        except (InputError, DamagedObject) as error:
            log.warning("cannot free the games of a dead worker: %s", error)
