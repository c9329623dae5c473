"""The workers that run now: hears their reports, and notices those that end, die or hang."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from coordinator.cluster import Link, Report, WorkerLost
from coordinator.health import DEATH_STRIKES, ERROR_STRIKES, WHOLE_NODE, Device
from worker.lane.stopping import KILL_SECONDS

log = logging.getLogger(__name__)

STOP_SECONDS = KILL_SECONDS
START_PATIENCE = 10
"""Times the hang limit, for a worker that gives no answer as it starts: importing and compiling can hold the GIL."""
COMPILE_PATIENCE = 60
"""Times the hang limit, for a worker that answers but never gets through compiling."""
SILENT_SECONDS = 15.0
"""A report that is older says nothing of the present. The worker keeps its place until the hang limit."""
_REPORTS_PER_SECOND = 250
_SHORTEST_REPORT_INTERVAL = 0.5
_ENDING_REPORT_INTERVAL = 0.1


@dataclass
class Member:
    """Times are on the coordinator's clock, which stands still while the coordinator itself is frozen."""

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
        return self.report.lane.live_games if self.report else 0

    @property
    def has_evaluated(self) -> bool:
        return self.report is not None and self.report.lane.evals > 0

    @property
    def may_end_soon(self) -> bool:
        """It has run out of games to start. Others are asked less often, as a report takes the GIL from the engine."""
        return self.report is not None and self.live_games < self.report.lane.games_in_flight


@dataclass(frozen=True)
class Ending:
    member: Member
    reason: str = ""
    """Empty if nothing went wrong."""
    strikes: int = 0
    killed: bool = False
    """It had no chance to release its lane."""


def _marks(report: Report | None) -> object:
    if report is None:
        return None
    return report.lane.phase, report.lane.work_done


class Crew:
    def __init__(self) -> None:
        self.members: dict[str, Member] = {}

    def __iter__(self) -> Iterator[Member]:
        return iter(self.members.values())

    def __len__(self) -> int:
        return len(self.members)

    @property
    def _report_interval(self) -> float:
        return max(_SHORTEST_REPORT_INTERVAL, len(self) / _REPORTS_PER_SECOND)

    def is_silent(self, member: Member, now: float) -> bool:
        return now - member.heard_at > SILENT_SECONDS + self._report_interval

    def add(self, member: Member) -> None:
        self.members[member.name] = member

    def dismiss(self, member: Member, now: float) -> None:
        """Have it save its games and end."""
        if not member.leaving:
            member.leaving_since = now
            member.link.stop()

    def poll(self, now: float) -> tuple[list[Member], list[Ending]]:
        """The members with a new report, and those that have ended and are members no more."""
        interval = self._report_interval
        is_small = len(self) <= _REPORTS_PER_SECOND * _ENDING_REPORT_INTERVAL
        heard, endings = [], []
        for member in self:
            try:
                is_ending = member.leaving or (is_small and member.may_end_soon)
                if now - member.asked_at >= (_ENDING_REPORT_INTERVAL if is_ending else interval):
                    member.asked_at = now
                    member.link.ask()
                if report := member.link.answer():
                    _take_report(member, report, now)
                    heard.append(member)
                ending = _ending(member, now, slack=interval)
            except WorkerLost as error:
                ending = Ending(member, str(error), DEATH_STRIKES, killed=True)
            if ending:
                endings.append(ending)
        for ending in endings:
            del self.members[ending.member.name]
            ending.member.link.kill()
        return heard, endings


def _take_report(member: Member, report: Report, now: float) -> None:
    if _marks(report) != _marks(member.report):
        member.moved_at = now
    member.report, member.heard_at, member.cpu_slot = report, now, report.order.cpu_slot
    member.reports += 1
    if member.playing_since is None and member.has_evaluated:
        member.playing_since = now


def _ending(member: Member, now: float, slack: float) -> Ending | None:
    report = member.report
    if report and report.ended:
        return Ending(member, report.error, ERROR_STRIKES if report.error else 0)
    if member.leaving_since is not None:
        # One that never answered has no games to save, and may not even have a process.
        if now - member.leaving_since > (STOP_SECONDS if report else 1.0):
            return Ending(member, f"it did not stop within {STOP_SECONDS:g} s" if report else "", killed=True)
        return None
    silent, still = now - member.heard_at, member.heard_at - member.moved_at
    if silent > slack + member.hang_seconds * (1 if member.has_evaluated else START_PATIENCE):
        return Ending(member, f"it gave no answer for {silent:.0f} s", ERROR_STRIKES, killed=True)
    patience = {"playing": 1 if member.has_evaluated else START_PATIENCE, "compiling": COMPILE_PATIENCE}
    if member.phase in patience and still > slack + member.hang_seconds * patience[member.phase]:
        return Ending(member, f"it made no progress {member.phase} for {still:.0f} s", ERROR_STRIKES, killed=True)
    return None
