"""Tracks the running workers: polls them for reports, and detects those that end, die or hang."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from katafleet.coordinator.cluster import Link, Report, WorkerLost
from katafleet.coordinator.workers.health import DEATH_STRIKES, ERROR_STRIKES, WHOLE_NODE, Device
from katafleet.worker.lane.stopping import KILL_SECONDS

log = logging.getLogger(__name__)

STOP_SECONDS = KILL_SECONDS
START_HANG_FACTOR = 10
"""A starting worker's hang timeout is this many times longer, since importing and compiling can hold the GIL."""
COMPILE_HANG_FACTOR = 60
"""A worker that still sends reports may compile for this many hang timeouts."""
SILENT_SECONDS = 15.0
"""A worker whose last report is older than this shows as silent. It keeps its slot until the hang timeout."""
CUT_OFF_ERRORS = 10
"""A new worker is killed after this many failures to open a store that the coordinator can read.

Its node is at fault.
"""
_REPORTS_PER_SECOND = 250
_MIN_REPORT_INTERVAL = 0.5
_ENDING_REPORT_INTERVAL = 0.1


@dataclass
class LiveWorker:
    """A running worker. Times are on the coordinator's clock, which stops while the coordinator is frozen."""

    name: str
    job_id: int
    node: str
    link: Link
    reported_at: float
    progressed_at: float
    """When its phase or its work counters last changed."""
    hang_seconds: float
    cpu_slot: str | None = None
    report: Report | None = None
    reports: int = 0
    """The number of reports received."""
    requested_at: float = float("-inf")
    playing_since: float | None = None
    leaving_since: float | None = None
    excused_errors: int = 0
    """The number of its store errors that do not count towards `CUT_OFF_ERRORS`, as its node may not be at fault."""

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
        """True if it has no more games to start.

        Only then is it polled often, since a report takes the engine's GIL.
        """
        return self.report is not None and self.live_games < self.report.lane.games_in_flight


@dataclass(frozen=True)
class Ending:
    """A worker that has ended, and why."""

    worker: LiveWorker
    reason: str = ""
    """The error, or empty if the worker ended normally."""
    strikes: int = 0
    killed: bool = False
    """True if the worker had no chance to release its lane."""


def _progress_of(report: Report | None) -> object:
    if report is None:
        return None
    return report.lane.phase, report.lane.work_done


class LiveWorkers:
    """The workers that this coordinator manages. It polls them, and kills those that hang."""

    def __init__(self) -> None:
        self.by_name: dict[str, LiveWorker] = {}

    def __iter__(self) -> Iterator[LiveWorker]:
        return iter(self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    @property
    def _report_interval(self) -> float:
        return max(_MIN_REPORT_INTERVAL, len(self) / _REPORTS_PER_SECOND)

    def is_silent(self, worker: LiveWorker, now: float) -> bool:
        return now - worker.reported_at > SILENT_SECONDS + self._report_interval

    def add(self, worker: LiveWorker) -> None:
        self.by_name[worker.name] = worker

    def dismiss(self, worker: LiveWorker, now: float) -> None:
        """Ask the worker to save its games and exit."""
        if not worker.leaving:
            worker.leaving_since = now
            worker.link.stop()

    def poll(self, now: float, store_works: bool) -> tuple[list[LiveWorker], list[Ending]]:
        """Poll the workers. Returns those with a new report, and those that have ended, which are now removed."""
        interval = self._report_interval
        is_small = len(self) <= _REPORTS_PER_SECOND * _ENDING_REPORT_INTERVAL
        reported, endings = [], []
        for worker in self:
            try:
                is_ending = worker.leaving or (is_small and worker.may_end_soon)
                if now - worker.requested_at >= (_ENDING_REPORT_INTERVAL if is_ending else interval):
                    worker.requested_at = now
                    worker.link.request_report()
                if report := worker.link.take_report():
                    _record_report(worker, report, now, store_works)
                    reported.append(worker)
                ending = _ending(worker, now, slack=interval)
            except WorkerLost as error:
                ending = Ending(worker, str(error), DEATH_STRIKES, killed=True)
            if ending:
                endings.append(ending)
        for ending in endings:
            del self.by_name[ending.worker.name]
            ending.worker.link.kill()
        return reported, endings


def _record_report(worker: LiveWorker, report: Report, now: float, store_works: bool) -> None:
    has_read_its_job = bool(report.lane.backend)
    if has_read_its_job or not store_works:
        worker.excused_errors = report.lane.upload_errors
    if _progress_of(report) != _progress_of(worker.report):
        worker.progressed_at = now
    worker.report, worker.reported_at, worker.cpu_slot = report, now, report.order.cpu_slot
    worker.reports += 1
    if worker.playing_since is None and worker.has_evaluated:
        worker.playing_since = now


def _ending(worker: LiveWorker, now: float, slack: float) -> Ending | None:
    """Return why the worker has ended or must be killed, or None if it may keep running."""
    report = worker.report
    if report and report.ended:
        return Ending(worker, report.error, ERROR_STRIKES if report.error else 0)
    if worker.leaving_since is not None:
        # A worker that never reported has no games to save, and may not even have a process.
        if now - worker.leaving_since > (STOP_SECONDS if report else 1.0):
            return Ending(worker, f"it did not stop within {STOP_SECONDS:g} s" if report else "", killed=True)
        return None
    if report and report.lane.store_error and report.lane.upload_errors - worker.excused_errors >= CUT_OFF_ERRORS:
        return Ending(worker, report.lane.store_error, ERROR_STRIKES, killed=True)
    silent, stalled = now - worker.reported_at, worker.reported_at - worker.progressed_at
    if silent > slack + worker.hang_seconds * (1 if worker.has_evaluated else START_HANG_FACTOR):
        return Ending(worker, f"it gave no answer for {silent:.0f} s", ERROR_STRIKES, killed=True)
    factors = {"playing": 1 if worker.has_evaluated else START_HANG_FACTOR, "compiling": COMPILE_HANG_FACTOR}
    if worker.phase in factors and stalled > slack + worker.hang_seconds * factors[worker.phase]:
        return Ending(worker, f"it made no progress {worker.phase} for {stalled:.0f} s", ERROR_STRIKES, killed=True)
    return None
