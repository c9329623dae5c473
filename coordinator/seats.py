"""Each job's record on each device. It outlasts the workers that come and go there, so its counts never start again."""

import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

from coordinator.cluster import Report
from coordinator.crew import Member
from coordinator.machines import REMEMBER_SECONDS
from coordinator.status import Board, Phase, Totals, WorkerStatus

_RATE_SECONDS = 30.0
_BOARDS_SHOWN = 6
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
    worker: str
    report: Report
    status: WorkerStatus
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
        while sample[0] - self.history[0][0] > _RATE_SECONDS:
            self.history.popleft()
        seconds, *gains = (new - old for new, old in zip(sample, self.history[0], strict=True))
        return [gain / seconds if seconds else 0.0 for gain in gains]


class Seats:
    def __init__(self) -> None:
        self._seats: dict[tuple[str, str, str], _Seat] = {}
        """By node name, GPU and job name."""

    def heard(self, member: Member, node: str, job: str) -> None:
        report = member.report
        assert report is not None
        lane, own = report.lane, _totals(report)
        seat = self._seats.get((node, report.gpu, job))
        if seat is None:
            blank = WorkerStatus(job=job, gpu=report.gpu, phase="starting")
            seat = self._seats[node, report.gpu, job] = _Seat(member.name, report, blank)
        elif seat.worker != member.name:
            seat.worker, seat.earlier, seat.left_at, seat.history = member.name, seat.status.totals, None, deque()
        evals_per_s, moves_per_s, device_busy, host_busy = seat.rates(own)
        seat.report = report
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
        )

    def left(self, member: Member, node: str, job: str, *, failed: bool) -> None:
        seat = self._seats.get((node, member.device[1], job))
        if seat and seat.worker == member.name:
            seat.restarts += failed
            seat.left_at = time.monotonic()
            kept = {"job", "gpu", "backend", "device", "threads", "totals", "last_commit_at"}
            seat.status = WorkerStatus(
                **{key: getattr(seat.status, key) for key in kept}, phase="stopped", restarts=seat.restarts
            )

    def by_node(self) -> dict[str, list[WorkerStatus]]:
        oldest = time.monotonic() - REMEMBER_SECONDS
        self._seats = {key: seat for key, seat in self._seats.items() if seat.left_at is None or seat.left_at > oldest}
        statuses = defaultdict(list)
        for key in sorted(self._seats, key=lambda key: (len(key[1]), key[1:])):
            statuses[key[0]].append(self._seats[key].status)
        return statuses

    def boards(self) -> list[Board]:
        boards: list[Board] = []
        for (node, gpu, job), seat in self._seats.items():
            for view in seat.report.lane.boards if seat.left_at is None else ():
                stones, width = view["stones"].translate(_STONES), view["width"]
                rows = [stones[start : start + width] for start in range(0, len(stones), width)]
                boards.append(Board(node=node, gpu=gpu, job=job, rows=rows, moves=view["moves"]))
                if len(boards) == _BOARDS_SHOWN:
                    return boards
        return boards
