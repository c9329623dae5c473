"""Keeps an engine in tickets: saved games first, and never so many that other workers go without."""

import math
import random
import time
from collections import deque

from storage import Job, Lane, LaneHead, Progress, ticket_seed
from worker.engine import Ticket

REPEATABLE_RESERVE = 1024
"""A run that must repeat exactly must never wait for a ticket, since when a game starts shapes the batches."""
IDLE_CHECK_SECONDS = 20.0


class TicketQueue:
    """`next_ticket` is for the engine's threads. The rest is for the one thread that uses the lane."""

    def __init__(self, job: Job, lane: Lane, workers: int) -> None:
        self.resumed = 0
        self.may_mint = False
        """Whether new games of a job with no end in games may start. Not while saved ones wait in other lanes."""
        self._job, self._lane, self._workers = job, lane, max(1, workers)
        self._saved: deque[Ticket] = deque()
        self._unstarted: deque[Ticket] = deque()
        self._lost_claims, self._claim_due = 0, -math.inf
        self._idle_since = math.inf

    def next_ticket(self) -> Ticket | None:
        for queue in (self._saved, self._unstarted):
            try:
                return queue.popleft()
            except IndexError:
                continue
        return self._ticket(self._lane.mint(), None) if self.may_mint and self._job.spec.games is None else None

    def take_arrivals(self) -> None:
        for number, saved in self._lane.arrivals().items():
            (self._unstarted if saved is None else self._saved).append(self._ticket(number, saved))
            self.resumed += saved is not None

    def replay(self, number: int, replay: int) -> None:
        """Play another game on a ticket whose game was discarded."""
        self._unstarted.append(Ticket(number, ticket_seed(self._job, number, replay)))

    def refill(self, progress: Progress, *, capacity: int, unfinished: int, repeatable: bool) -> int | None:
        """Get tickets for an engine of `capacity` games. Returns the lane that it tried to adopt from, if any.

        `unfinished` is how many of the lane's tickets are being played or wait here.
        """
        if self._job.spec.games is not None:
            capacity = min(capacity, math.ceil(self._job.spec.games / self._workers))
        room = capacity - unfinished
        orphans = progress.orphans
        self.may_mint = not orphans
        if not orphans:
            self._claim(room, REPEATABLE_RESERVE if repeatable else self._reserve(progress, capacity))
            self._look_for_unmarked_lanes()
            return None
        source = _pick(orphans)
        if source.saved_games:
            room += len(self._unstarted)  # those can wait
        if room <= 0 or self._saved:
            return None
        # Each adoption reads a whole snapshot, so a large engine takes more than one game at a time.
        self._lane.adopt(source.lane, max(room, capacity // 8))
        self.take_arrivals()
        return source.lane

    def _look_for_unmarked_lanes(self) -> None:
        """Only a worker that has had nothing to play for a while asks, so that a job's end costs no request."""
        if self._lane.open_tickets or self._job.spec.games is None:
            self._idle_since = math.inf
        elif time.monotonic() - self._idle_since > IDLE_CHECK_SECONDS:
            self._lane.restore_markers()
            self._idle_since = time.monotonic()
        else:
            self._idle_since = min(self._idle_since, time.monotonic())

    def _reserve(self, progress: Progress, capacity: int) -> int:
        """Enough to play on while a request is under way, and less and less as the job nears its end."""
        workers = max(self._workers, len(progress.lanes) - len(progress.released_lanes))
        return min(math.ceil(capacity / 2), max(0, self._lane.ledger.unclaimed - capacity) // (4 * workers))

    def _claim(self, room: int, reserve: int) -> None:
        if self._lane.ledger.unclaimed <= 0 or room + reserve <= reserve // 2 or time.monotonic() < self._claim_due:
            return
        before = self._lane.open_tickets
        self._lane.claim(room + reserve)
        self.take_arrivals()
        # A claim that lost a race backs off, or a large fleet that starts at once would swamp the store.
        self._lost_claims = self._lost_claims + 1 if self._lane.open_tickets == before else 0
        self._claim_due = time.monotonic() + random.uniform(0, 0.05 * (2 ** min(self._lost_claims, 9) - 1))

    def _ticket(self, number: int, saved: bytes | None) -> Ticket:
        return Ticket(number, ticket_seed(self._job, number), saved)


def _pick(orphans: list[LaneHead]) -> LaneHead:
    """At random, so that workers seldom ask the same lane at once."""
    return random.choice([head for head in orphans if head.saved_games] or orphans)
