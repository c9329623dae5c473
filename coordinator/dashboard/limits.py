"""Which workers are slow, and what holds each one back."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median_high
from typing import Literal

from katafleet.coordinator.status import WorkerStatus

Limit = Literal["device", "host", "upload"]

SLOW_PACE = 0.7
"""A worker is slow below this share of its peers' speed."""
_STALLED = "it has made no evaluation for half a minute"
_FULL_GPU = 0.85
_FEW_GAMES = 0.5
"""With less than this share of its peers' games, as at a job's end, a worker lacks work and not speed."""


@dataclass(frozen=True)
class Verdict:
    """What limits a worker, and whether it is slower than its peers."""

    limit: Limit | None = None
    slow: bool = False
    pace: float | None = None
    """Its speed as a share of its peers', if it has any."""
    reason: str = ""


@dataclass(frozen=True)
class _Typical:
    evals_per_s: float
    device_busy: float
    live_games: int


class Peers:
    """Compares workers with those that play the same job on the same kind of device."""

    def __init__(self, workers: Iterable[WorkerStatus]) -> None:
        groups = defaultdict(list)
        for worker in filter(_is_under_way, workers):
            groups[worker.job, worker.device].append(worker)
        # The higher median, so that of two nodes the slower is held against the faster.
        self._typical = {
            key: _Typical(
                median_high(worker.evals_per_s for worker in group),
                median_high(worker.device_busy for worker in group),
                median_high(worker.live_games for worker in group),
            )
            for key, group in groups.items()
            if len(group) > 1
        }

    def judge(self, worker: WorkerStatus) -> Verdict:
        if worker.phase == "paused":
            return Verdict("upload", True, 0.0, f"play waits for the store: {worker.store_problem or 'a full spool'}")
        verdict = self._judge_speed(worker) if _is_under_way(worker) else Verdict()
        if worker.store_problem and not verdict.slow:
            return Verdict("upload", False, verdict.pace, f"uploads fail: {worker.store_problem}")
        return verdict

    def _judge_speed(self, worker: WorkerStatus) -> Verdict:
        # On a CPU the net and the search take turns on the same threads, so the larger share is the limit.
        full = worker.host_busy if worker.gpu.startswith("cpu") else _FULL_GPU
        limit: Limit = "device" if worker.device_busy >= full else "host"
        if worker.stalled:
            return Verdict(limit, True, 0.0, _STALLED)
        typical = self._typical.get((worker.job, worker.device))
        if typical is None or not typical.evals_per_s or worker.live_games < _FEW_GAMES * typical.live_games:
            return Verdict(limit)
        pace = worker.evals_per_s / typical.evals_per_s
        if pace >= SLOW_PACE:
            return Verdict(limit, False, pace)
        if not pace:
            return Verdict(limit, True, pace, _STALLED)
        # The pace is the share of time that the device has work, times its speed when it has. Blame the worse factor.
        fed = worker.device_busy / typical.device_busy if typical.device_busy else 1.0
        if fed and pace / fed < fed:
            return Verdict("device", True, pace, f"when busy, the device runs at {pace / fed:.0%} of its peers' speed")
        return Verdict("host", True, pace, f"the device waits for the host {1 - worker.device_busy:.0%} of the time")


def _is_under_way(worker: WorkerStatus) -> bool:
    return worker.phase == "playing" and worker.totals.evals > 0
