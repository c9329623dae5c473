"""Each job's record on each device. It outlasts the workers that come and go there, so its counts never start again."""

import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from coordinator.cluster import Report
from coordinator.crew import Crew, Member
from coordinator.machines import REMEMBER_SECONDS
from coordinator.status import Board, NodeFailure, Phase, Totals, WorkerStatus

_RATE_SECONDS = 30.0
_BOARDS_SHOWN = 6
_FAILURES_KEPT = 16
_PHASES: dict[str, Phase] = {
    "starting": "starting",
    "waiting": "starting",
    "compiling": "compiling",
    "playing": "playing",
    "idle": "waiting",
    "blocked": "paused",
    "stopping": "stopping",
    "ended": "stopped",
}
_STONES = str.maketrans("BW", "XO")


def _totals(report: Report) -> Totals:
    lane = report.lane
    return Totals(
        **{key: value for key, value in lane.counters.items() if key in Totals.model_fields},
        committed_games=lane.committed_games,
        committed_rows=lane.committed_rows,
        upload_errors=lane.upload_errors,
    )


@dataclass
class _Seat:
    member: Member
    """The worker that is here, or was last."""
    status: WorkerStatus
    """As of its last report."""
    earlier: Totals | None = None
    """Of the workers that were here before."""
    restarts: int = 0
    left_at: float | None = None
    history: deque[tuple[float, int, int, float, float]] = field(default_factory=deque)
    """The present worker's recent time, evaluations, moves, device seconds and host seconds."""

    def rates(self, own: Totals) -> list[float]:
        sample = (time.monotonic(), own.evals, own.moves, own.device_seconds, own.host_seconds)
        if not own.evals:
            self.history.clear()
        self.history.append(sample)
        while len(self.history) > 2 and sample[0] - self.history[0][0] > _RATE_SECONDS:
            self.history.popleft()
        seconds, *gains = (new - old for new, old in zip(sample, self.history[0], strict=True))
        return [gain / seconds if seconds else 0.0 for gain in gains]

    def vacate(self) -> None:
        self.left_at = time.monotonic()
        self.status = self.status.ended().model_copy(update={"restarts": self.restarts})


class Seats:
    """Only the crew says who runs: a record whose worker is not in it is `stopped`, however the worker went."""

    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._seats: dict[tuple[str, str, int], _Seat] = {}
        """By node name, GPU and job id."""
        self._failures: defaultdict[str, deque[NodeFailure]] = defaultdict(lambda: deque(maxlen=_FAILURES_KEPT))
        """By node name."""

    def heard(self, member: Member, node: str, job: str) -> None:
        report = member.report
        assert report is not None
        lane, own, key = report.lane, _totals(report), (node, report.gpu, member.job_id)
        seat = self._seats.get(key)
        if seat is None:
            seat = self._seats[key] = _Seat(member, WorkerStatus(job=job, gpu=report.gpu, phase="starting"))
        elif seat.member is not member:
            seat.member, seat.earlier, seat.history = member, seat.status.totals, deque()
        seat.left_at = None
        evals_per_s, moves_per_s, device_busy, host_busy = seat.rates(own)
        seat.status = WorkerStatus(
            job=job,
            gpu=report.gpu,
            phase="set-aside" if report.parked else _PHASES[lane.phase],
            backend=lane.backend,
            device=lane.device,
            threads=lane.threads,
            net=lane.net or "",
            net_announced_at=lane.net_announced,
            live_games=member.live_games,
            totals=seat.earlier + own if seat.earlier else own,
            evals_per_s=evals_per_s,
            moves_per_s=moves_per_s,
            device_busy=min(1.0, device_busy / (1 if lane.on_gpu else max(1, lane.threads))),
            host_busy=min(1.0, host_busy / max(1, lane.threads)),
            spool_games=lane.spool_games,
            spool_rows=lane.spool_rows,
            store_problem=lane.store_error or "",
            last_commit_at=None if lane.seconds_since_commit is None else time.time() - lane.seconds_since_commit,
            restarts=seat.restarts,
            gpu_load=report.gpu_load,
            gpu_watts=report.gpu_watts,
            stalled=lane.phase == "playing" and member.heard_at - member.moved_at > _RATE_SECONDS,
        )

    def failed(self, member: Member, node: str, reason: str) -> None:
        gpu = member.report.gpu if member.report else member.cpu_slot or ""
        self._failures[node].append(NodeFailure(gpu=gpu, time=time.time(), reason=reason))
        if seat := self._seats.get((node, gpu, member.job_id)):
            seat.restarts += 1
            seat.vacate()

    def failures(self, node: str) -> list[NodeFailure]:
        return [failure for failure in self._failures.get(node, ()) if time.time() - failure.time < REMEMBER_SECONDS]

    def by_node(self, now: float) -> dict[str, list[WorkerStatus]]:
        """`now` is on the crew's clock."""
        oldest = time.monotonic() - REMEMBER_SECONDS
        self._seats = {key: seat for key, seat in self._seats.items() if seat.left_at is None or seat.left_at > oldest}
        statuses = defaultdict(list)
        for key in sorted(self._seats, key=lambda key: (len(key[1]), key[1:])):
            seat = self._seats[key]
            if seat.left_at is None and seat.member.name not in self._crew.members:
                seat.vacate()
            is_silent = self._crew.is_silent(seat.member, now)
            statuses[key[0]].append(seat.status.silenced(now - seat.member.heard_at) if is_silent else seat.status)
        return statuses

    def boards(self, now: float) -> list[Board]:
        boards: list[Board] = []
        for (node, gpu, _), seat in self._seats.items():
            member, job = seat.member, seat.status.job
            if member.report is None or member.name not in self._crew.members or self._crew.is_silent(member, now):
                continue
            for view in member.report.lane.boards:
                stones, width = view["stones"].translate(_STONES), view["width"]
                rows = [stones[start : start + width] for start in range(0, len(stones), width)]
                boards.append(Board(node=node, gpu=gpu, job=job, rows=rows, moves=view["moves"]))
                if len(boards) == _BOARDS_SHOWN:
                    return boards
        return boards
