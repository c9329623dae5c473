"""Supplies an engine with tickets: saved games first, and never so many that other workers get none."""

import logging
import math
import random
from collections import deque
from collections.abc import Callable, Container
from contextlib import suppress

from katafleet.common import clock
from katafleet.storage import Job, Lane, LaneHead, Progress, ticket_seed
from katafleet.storage.lanes.retractions import Retractions
from katafleet.worker.engine import Ticket
from katafleet.worker.games.journal import BadSave, is_seed_only, read_seed
from katafleet.worker.games.record import stints_of
from katafleet.worker.lane.config_revisions import earlier_config_revision, starts_again

log = logging.getLogger(__name__)

REPEATABLE_RESERVE = 1024
"""The spare tickets of a run that must repeat exactly. It must never wait for one, as that would change the batches."""
IDLE_CHECK_SECONDS = 20.0


class TicketQueue:
    """The tickets that wait for the engine. Only `next_ticket` may be called from the engine's threads."""

    def __init__(self, job: Job, lane: Lane, workers: int, config_revisions: Container[int] = ()) -> None:
        """`config_revisions` are the earlier config revisions that the engine can play."""
        self.resumed = 0
        self.retractions = Retractions()
        self.is_draining = job.state == "draining"
        self.lacks_config_revision = False
        """True if a saved game needs a config revision that is not loaded, so that only a new worker can finish it."""
        self._config_revisions = config_revisions
        self._of_earlier_config_revisions: set[int] = set()
        self.may_mint = False
        """Whether a job with no claims may start new games. False while open tickets wait in released lanes."""
        self._job, self._lane, self._workers = job, lane, max(1, workers)
        self._saved: deque[Ticket] = deque()
        self._unstarted: deque[Ticket] = deque()
        self._started, self._max_started = 0, 0.0
        self._lost_claims, self._claim_due = 0, -math.inf
        self._idle_since = math.inf

    def next_ticket(self) -> Ticket | None:
        with suppress(IndexError):
            return self._saved.popleft()
        if self.is_draining or self._started >= self._max_started:
            return None
        try:
            ticket = self._unstarted.popleft()
        except IndexError:
            if not self.may_mint or self._job.tickets is not None:
                return None
            ticket = self._ticket(self._lane.mint(), None)
        self._started += 1
        return ticket

    def limit_new_games(self, room: Callable[[], float]) -> None:
        """Lets the engine start at most `room()` more new games."""
        started = self._started  # read first, so that a game which starts meanwhile is not left out of both
        self._max_started = started + room()

    @property
    def unstarted(self) -> int:
        return len(self._unstarted)

    @property
    def has_saved_games(self) -> bool:
        return bool(self._saved)

    @property
    def has_earlier_games(self) -> bool:
        """True if a game that began under an earlier config revision is still to be committed."""
        return not self._of_earlier_config_revisions.isdisjoint(self._lane.saves)

    def take_arrivals(self) -> None:
        """Queues the tickets that the lane has received since the last call."""
        for number, saved in self._lane.arrivals().items():
            if saved is None:
                self._unstarted.append(self._ticket(number, None))
            else:
                self._take_saved(number, saved)

    def _take_saved(self, number: int, saved: bytes) -> None:
        config_revision = earlier_config_revision(self._job, saved)
        if rule := self._retraction_of(saved):
            log.info(f"saved game {number} is retracted, and another is played in its place")
            self._saved.append(Ticket(number, ticket_seed(self._job, number, -rule)))
        elif is_seed_only(saved) or (config_revision is not None and starts_again(self._job, config_revision)):
            self._saved.append(Ticket(number, read_seed(saved)))
        elif config_revision is None or config_revision in self._config_revisions:
            self._saved.append(self._ticket(number, saved))
            self.resumed += 1
            if config_revision is not None:
                self._of_earlier_config_revisions.add(number)
        else:
            self.lacks_config_revision = True

    def _retraction_of(self, saved: bytes) -> int:
        if self.retractions.rules and not self._job.spec.match:
            with suppress(BadSave, ValueError):  # the engine reports such a save
                return self.retractions.spoiled_by(stints_of(saved), self._job.name)
        return 0

    def replay(self, number: int, replay: int) -> None:
        """Queues a game with a new seed for a ticket whose game was discarded."""
        self._unstarted.append(Ticket(number, ticket_seed(self._job, number, replay)))

    def refill(self, progress: Progress, *, capacity: int, unfinished: int, repeatable: bool) -> int | None:
        """Gets tickets for an engine of `capacity` games. Returns the lane that it tried to adopt from, if any.

        `unfinished` is how many of the lane's tickets are being played or wait here.
        """
        if self._job.spec.games is not None:
            capacity = min(capacity, math.ceil(self._job.spec.games / self._workers))
        room = capacity - unfinished
        orphans = [head for head in progress.orphans if head.saved_games or not self.is_draining]
        self.may_mint = not orphans
        if not orphans and self.is_draining:
            return None
        if not orphans:
            self._claim(room, REPEATABLE_RESERVE if repeatable else self._reserve(progress, capacity))
            self._look_for_unmarked_lanes()
            return None
        source = _pick(orphans)
        if source.saved_games:
            room += len(self._unstarted)  # unstarted tickets can wait for the saved games
        if room <= 0 or self._saved:
            return None
        # Each adoption reads a whole snapshot, so a large engine takes more than one game at a time.
        self._lane.adopt(source.lane, max(room, capacity // 8))
        self.take_arrivals()
        return source.lane

    def _look_for_unmarked_lanes(self) -> None:
        """Restores lost markers once the worker has been idle for a while. A job's normal end so costs no request."""
        if self._lane.open_tickets or self._job.tickets is None:
            self._idle_since = math.inf
        elif clock.monotonic() - self._idle_since > IDLE_CHECK_SECONDS:
            self._lane.restore_markers()
            self._idle_since = clock.monotonic()
        else:
            self._idle_since = min(self._idle_since, clock.monotonic())

    def _reserve(self, progress: Progress, capacity: int) -> int:
        """Returns how many spare tickets to hold: enough to play on during a claim, and fewer near the job's end."""
        workers = max(self._workers, len(progress.lanes) - len(progress.released_lanes))
        return min(math.ceil(capacity / 2), max(0, self._lane.ledger.unclaimed - capacity) // (4 * workers))

    def _claim(self, room: int, reserve: int) -> None:
        if self._lane.ledger.unclaimed <= 0 or room + reserve <= reserve // 2 or clock.monotonic() < self._claim_due:
            return
        before = self._lane.open_tickets
        self._lane.claim(room + reserve)
        self.take_arrivals()
        # A claim that lost a race backs off, or a large fleet that starts at once would swamp the store.
        self._lost_claims = self._lost_claims + 1 if self._lane.open_tickets == before else 0
        self._claim_due = clock.monotonic() + random.uniform(0, 0.05 * (2 ** min(self._lost_claims, 9) - 1))

    def _ticket(self, number: int, saved: bytes | None) -> Ticket:
        return Ticket(number, ticket_seed(self._job, number), saved)


def _pick(orphans: list[LaneHead]) -> LaneHead:
    """Picks a lane at random, so that workers seldom ask the same one at once. Lanes with saved games come first."""
    return random.choice([head for head in orphans if head.saved_games] or orphans)
