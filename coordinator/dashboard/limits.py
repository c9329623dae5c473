"""Finds the workers that are slow, and each worker's bottleneck."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median_high

from katafleet.coordinator.status import Limit, WorkerStatus

SLOW_PACE = 0.7
"""A worker is slow below this fraction of its peers' speed."""
_STALLED = "it has made no evaluation for half a minute"
_FULL_GPU = 0.85
_HELD = 0.1
"""Commits are the bottleneck once they cost this fraction of play."""
_MOST_GAMES = 0.5
"""A stage that holds more than this share of the live games is the bottleneck."""
_FEW_GAMES = 0.5
"""A worker with less than this fraction of its peers' games, as at a job's end, is short of work and is not slow."""


@dataclass(frozen=True)
class Verdict:
    """A worker's bottleneck, and whether it is slower than its peers."""

    limit: Limit | None = None
    slow: bool = False
    pace: float | None = None
    """Its speed as a fraction of its peers', or None if it cannot be compared."""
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
        for worker in workers:
            if _is_under_way(worker) and not worker.warming_up:
                groups[worker.job, worker.device].append(worker)
        # Use the high median, so that the slower of two workers is compared with the faster.
        self._typical = {
            key: _Typical(
                median_high(worker.evals_per_s for worker in group),
                median_high(worker.device_busy for worker in group),
                median_high(worker.live_games for worker in group),
            )
            for key, group in groups.items()
            if len(group) > 1
        }

    def evals_per_s(self, worker: WorkerStatus) -> float | None:
        """Return the median speed of the worker's peers, or None if it has none."""
        typical = self._typical.get((worker.job, worker.device))
        return typical.evals_per_s if typical else None

    def judge(self, worker: WorkerStatus) -> Verdict:
        """Return the worker's bottleneck, and how its speed compares with its peers'."""
        held = 0.0 if worker.warming_up else worker.held_for_packing + worker.held_for_upload
        if worker.phase == "paused" or (worker.phase in ("playing", "waiting") and held >= _HELD):
            return _held_back(worker, 0.0 if worker.phase == "paused" else max(0.0, 1 - held))
        verdict = self._judge_speed(worker) if _is_under_way(worker) else Verdict()
        if worker.store_problem and not verdict.slow:
            return Verdict("upload", False, verdict.pace, f"uploads fail: {worker.store_problem}")
        return verdict

    def _judge_speed(self, worker: WorkerStatus) -> Verdict:
        limit = _slowest_stage(worker)
        if worker.stalled:
            return Verdict(limit, True, 0.0, _with_health(_STALLED, worker))
        typical = None if worker.warming_up else self._typical.get((worker.job, worker.device))
        if typical is None or not typical.evals_per_s or worker.live_games < _FEW_GAMES * typical.live_games:
            return Verdict(limit)
        pace = worker.evals_per_s / typical.evals_per_s
        if pace >= SLOW_PACE:
            return Verdict(limit, False, pace)
        if not pace:
            return Verdict(limit, True, pace, _with_health(_STALLED, worker))
        if limit == "games":
            return Verdict(limit, True, pace, f"{worker.games_share:.0%} of its games wait for the games' threads")
        # The pace is the fraction of time that the device has work, times its speed when busy. Blame the worse factor.
        fed = worker.device_busy / typical.device_busy if typical.device_busy else 1.0
        if fed and pace / fed < fed:
            symptom = f"when busy, the device runs at {pace / fed:.0%} of its peers' speed"
            return Verdict("device", True, pace, _with_health(symptom, worker))
        return Verdict("host", True, pace, f"the device waits for the host {1 - worker.device_busy:.0%} of the time")


def _with_health(symptom: str, worker: WorkerStatus) -> str:
    """Add to a slow GPU's symptom what its driver says against it: its throttling and its ECC errors."""
    heat = "" if worker.gpu_celsius is None else f" at {worker.gpu_celsius:.0f} C"
    facts = [f"throttled ({worker.gpu_throttle}){heat}"] if worker.gpu_throttle else []
    counts = {"uncorrectable": worker.gpu_uncorrected_errors, "corrected": worker.gpu_corrected_errors}
    facts += [f"{n:,} {kind} ECC error{'s' * (n > 1)}" for kind, n in counts.items() if n]
    return f"{symptom}: {', '.join(facts)}" if facts else symptom


def _held_back(worker: WorkerStatus, pace: float) -> Verdict:
    if worker.held_for_packing > worker.held_for_upload and not worker.store_problem:
        return Verdict("packing", pace < SLOW_PACE, pace, "play waits while finished games are checked and compressed")
    return Verdict(
        "upload", pace < SLOW_PACE, pace, f"play waits for the store: {worker.store_problem or 'it is slow'}"
    )


def _slowest_stage(worker: WorkerStatus) -> Limit:
    """Return the stage at which most games wait.

    Being busy is not enough: a GPU that gets only small batches is always busy, although few games wait for it.
    """
    if worker.games_share > _MOST_GAMES:
        return "games"
    if worker.gpu.startswith("cpu"):  # the net and the search share the same threads
        return "device" if worker.device_busy >= worker.host_busy else "host"
    if worker.device_busy >= _FULL_GPU and worker.games_share + worker.search_share <= _MOST_GAMES:
        return "device"
    return "games" if worker.games_share > worker.search_share else "host"


def _is_under_way(worker: WorkerStatus) -> bool:
    return worker.phase == "playing" and worker.totals.evals > 0
