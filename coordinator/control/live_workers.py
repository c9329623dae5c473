"""The workers that run now: hears their reports, and notices those that end, die or hang."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from katafleet.coordinator.cluster import Link, Report, WorkerLost
from katafleet.coordinator.control.health import DEATH_STRIKES, ERROR_STRIKES, WHOLE_NODE, Device
from katafleet.worker.lane.stopping import KILL_SECONDS

log = logging.getLogger(__name__)

STOP_SECONDS = KILL_SECONDS
START_HANG_FACTOR = 10
"""A starting worker may be silent for this many hang limits, since importing and compiling can hold the GIL."""
COMPILE_HANG_FACTOR = 60
"""A worker that answers may compile for this many hang limits."""
SILENT_SECONDS = 15.0
"""A report that is older says nothing of the present. The worker keeps its place until the hang limit."""
CUT_OFF_ERRORS = 10
"""A new worker that fails this often to open a store that the coordinator can read has a fault of its own node."""
_REPORTS_PER_SECOND = 250
_SHORTEST_REPORT_INTERVAL = 0.5
_ENDING_REPORT_INTERVAL = 0.1


@dataclass
class LiveWorker:
    """A worker that runs now. Times are on the coordinator's clock, which stops while the coordinator is frozen."""

    name: str
    job_id: int
    node: str
    link: Link
    heard_at: float
    moved_at: float
    """When its phase or its counts last changed."""
    hang_seconds: float
    cpu_slot: str | None = None
    report: Report | None = None
    reports: int = 0
    """How many have come."""
    asked_at: float = float("-inf")
    playing_since: float | None = None
    leaving_since: float | None = None
    excused_errors: int = 0
    """Its store errors so far that need not be its node's."""

    @property
    def device(self) -> Device:
        return self.node, self.report.gpu if self.report else self.cpu_slot or WHOLE_NODE

    @property
    def parked(self) -> bool:
        return self.report is not None and self.report.parked

    @property
    def leaving(self) -> bool:
        return self.leaving_since is not None

    @property
    def phase(self) -> str:
        return self.report.lane.phase if self.report else "starting"

    @property
    def live_games(self) -> int:
        return self.report.lane.counters.live_games if self.report else 0

    @property
    def has_evaluated(self) -> bool:
        return self.report is not None and self.report.lane.counters.evals > 0

    @property
    def may_end_soon(self) -> bool:
        """It has no more games to start. Only then is it polled often, since a report takes the engine's GIL."""
        return self.report is not None and self.live_games < self.report.lane.games_in_flight


@dataclass(frozen=True)
class Ending:
    """Why a worker is no longer live."""

    worker: LiveWorker
    reason: str = ""
    """Empty if nothing went wrong."""
    strikes: int = 0
    killed: bool = False
    """It had no chance to release its lane."""


def _progress_of(report: Report | None) -> object:
    if report is None:
        return None
    return report.lane.phase, report.lane.work_done


class LiveWorkers:
    """The workers that this coordinator looks after. It polls them, and ends those that hang."""

    def __init__(self) -> None:
        self.by_name: dict[str, LiveWorker] = {}

    def __iter__(self) -> Iterator[LiveWorker]:
        return iter(self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    @property
    def _report_interval(self) -> float:
        return max(_SHORTEST_REPORT_INTERVAL, len(self) / _REPORTS_PER_SECOND)

    def is_silent(self, worker: LiveWorker, now: float) -> bool:
        return now - worker.heard_at > SILENT_SECONDS + self._report_interval

    def add(self, worker: LiveWorker) -> None:
        self.by_name[worker.name] = worker

    def dismiss(self, worker: LiveWorker, now: float) -> None:
        """Have it save its games and end."""
        if not worker.leaving:
            worker.leaving_since = now
            worker.link.stop()

    def poll(self, now: float, store_works: bool) -> tuple[list[LiveWorker], list[Ending]]:
        """The workers with a new report, and those that have ended, which are now forgotten."""
        interval = self._report_interval
        is_small = len(self) <= _REPORTS_PER_SECOND * _ENDING_REPORT_INTERVAL
        heard, endings = [], []
        for worker in self:
            try:
                is_ending = worker.leaving or (is_small and worker.may_end_soon)
                if now - worker.asked_at >= (_ENDING_REPORT_INTERVAL if is_ending else interval):
                    worker.asked_at = now
                    worker.link.ask()
                if report := worker.link.answer():
                    _take_report(worker, report, now, store_works)
                    heard.append(worker)
                ending = _ending(worker, now, slack=interval)
            except WorkerLost as error:
                ending = Ending(worker, str(error), DEATH_STRIKES, killed=True)
            if ending:
                endings.append(ending)
        for ending in endings:
            del self.by_name[ending.worker.name]
            ending.worker.link.kill()
        return heard, endings


def _take_report(worker: LiveWorker, report: Report, now: float, store_works: bool) -> None:
    has_read_its_job = bool(report.lane.backend)
    if has_read_its_job or not store_works:
        worker.excused_errors = report.lane.upload_errors
    if _progress_of(report) != _progress_of(worker.report):
        worker.moved_at = now
    worker.report, worker.heard_at, worker.cpu_slot = report, now, report.order.cpu_slot
    worker.reports += 1
    if worker.playing_since is None and worker.has_evaluated:
        worker.playing_since = now


def _ending(worker: LiveWorker, now: float, slack: float) -> Ending | None:
    report = worker.report
    if report and report.ended:
        return Ending(worker, report.error, ERROR_STRIKES if report.error else 0)
    if worker.leaving_since is not None:
        # One that never answered has no games to save, and may not even have a process.
        if now - worker.leaving_since > (STOP_SECONDS if report else 1.0):
            return Ending(worker, f"it did not stop within {STOP_SECONDS:g} s" if report else "", killed=True)
        return None
    if report and report.lane.store_error and report.lane.upload_errors - worker.excused_errors >= CUT_OFF_ERRORS:
        return Ending(worker, report.lane.store_error, ERROR_STRIKES, killed=True)
    silent, still = now - worker.heard_at, worker.heard_at - worker.moved_at
    if silent > slack + worker.hang_seconds * (1 if worker.has_evaluated else START_HANG_FACTOR):
        return Ending(worker, f"it gave no answer for {silent:.0f} s", ERROR_STRIKES, killed=True)
    factors = {"playing": 1 if worker.has_evaluated else START_HANG_FACTOR, "compiling": COMPILE_HANG_FACTOR}
    if worker.phase in factors and still > slack + worker.hang_seconds * factors[worker.phase]:
        return Ending(worker, f"it made no progress {worker.phase} for {still:.0f} s", ERROR_STRIKES, killed=True)
    return None
