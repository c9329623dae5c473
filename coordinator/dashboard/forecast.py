"""Estimates when a job will commit its first rows, and when it will end.

Games in flight finish in waves, and the first wave can take an hour, so the rate of finished games is a poor guide.
Moves come steadily from the first second, so every estimate divides the remaining moves by the moves per second.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean

from katafleet.configs import RANDOM_NET_NAME
from katafleet.configs.config import MOVES_PER_POINT
from katafleet.coordinator.status import JobStatus, WorkerStatus

_RANDOM_MOVES_PER_POINT = 1.7
"""`MOVES_PER_POINT` for a random net, which fills the board and plays on after captures."""
_ENOUGH_GAMES = 8
_NEARLY_DONE = 0.9
"""A game that outlasts the estimated length is assumed to be this fraction complete."""


@dataclass(frozen=True)
class Forecast:
    """A job's estimated times to its first rows and to its end, and its speed. A field is None if it is unknown."""

    first_rows_seconds: float | None = None
    seconds_left: float | None = None
    games_per_hour: float | None = None
    rows_per_hour: float | None = None


def forecast(job: JobStatus, workers: Sequence[WorkerStatus], now: float) -> Forecast:
    """Estimate a job's remaining time and its speed. `workers` are the job's own, including the stopped ones."""
    moves_per_s = _moves_per_s(workers)
    live = sum(worker.live_games for worker in workers)
    if job.state != "running" or not (moves_per_s and live and job.board_areas):
        return Forecast()
    moves = sum(worker.totals.moves for worker in workers)
    ended = sum(worker.totals.games for worker in workers)
    if ended >= max(live, _ENOUGH_GAMES):
        length = max(1.0, moves / (ended + live / 2))
    else:
        per_point = _RANDOM_MOVES_PER_POINT if job.net == RANDOM_NET_NAME else MOVES_PER_POINT
        length = per_point * sum(area * chance for area, chance in job.board_areas.items())
    moves_so_far = min(max(0.0, moves - ended * length) / live, _NEARLY_DONE * length)  # per live game

    games, rows = job.finished_games, job.finished_rows
    ends = []
    if job.games_wanted:
        left = max(0, job.games_wanted - games)
        ends.append((left * length - min(left, live) * moves_so_far) / moves_per_s)
    games_per_hour = 3600 * moves_per_s / length
    rows_per_hour = games_per_hour * rows / games if rows and games else None
    if job.rows_wanted and rows_per_hour:
        ends.append(3600 * max(0, job.rows_wanted - rows) / rows_per_hour)

    first_rows = None
    if not (job.rows or job.bots):
        shortest = MOVES_PER_POINT * _smallest_area(job.board_areas, live)
        to_play = 0.0 if rows else max(shortest - moves / live, (1 - _NEARLY_DONE) * shortest)
        commits = [it.last_commit_at + job.commit_seconds for it in workers if it.spool_rows and it.last_commit_at]
        to_commit = max(0.0, min(commits) - now) if commits else job.commit_seconds / 2
        first_rows = min([to_play * live / moves_per_s + to_commit, *ends])
    return Forecast(first_rows, min(ends, default=None), games_per_hour, rows_per_hour)


def _moves_per_s(workers: Sequence[WorkerStatus]) -> float:
    """Return the job's speed, or 0 until most of its workers have one. The others are assumed to be as fast."""
    expected = [worker for worker in workers if worker.phase in ("starting", "compiling", "playing")]
    speeds = [it.moves_per_s for it in expected if it.phase == "playing" and not (it.warming_up or it.in_first_moves)]
    return fmean(speeds) * len(expected) if 2 * len(speeds) > len(expected) else 0.0


def _smallest_area(chances: dict[int, float], games: int) -> int:
    """Return the smallest board area that is more likely than not to occur among this many games."""
    areas = sorted(chances)
    at_most = accumulate(chances[area] for area in areas)
    return next((area for area, chance in zip(areas, at_most, strict=True) if chance * games >= math.log(2)), areas[-1])
