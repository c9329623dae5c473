"""Which lane may play which of a job's numbered games.

A job of N games has tickets 0 to N - 1, granted through a log of claims. Each entry holds the whole ledger, so only the
last one is ever read. A job with no such end needs no agreement: each lane has a range of numbers of its own.
"""

import hashlib
from functools import partial

from storage import keys
from storage.base import Store
from storage.documents import Count, Document, Record, last_in_log
from storage.jobs import Job

_LANE_RANGE_BITS = 40


def ticket_seed(job: Job, number: int, replay: int = 0) -> int:
    """128 bits. The job's id is mixed in, so that a second job with the same seed plays other games.

    A `replay` above 0 gives another game, for a ticket whose first was discarded.
    """
    return _seed(job, f"{number} replay {replay}" if replay else str(number))


def engine_seed(job: Job, lane: int, commit: int) -> int:
    """For what a worker draws outside its games. The commit that took the lane tells one start from the next."""
    return _seed(job, f"engine {lane} {commit}")


def _seed(job: Job, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{job.seed} {job.id} {purpose}".encode()).digest()[:16])


def first_own_ticket(lane: int) -> int:
    """The start of a lane's own range, in a job that does not end by games."""
    return lane << _LANE_RANGE_BITS


class Grant(Record):
    lane: Count
    first: Count
    end: Count


class _Claims(Document):
    next_ticket: Count = 0
    grants: tuple[Grant, ...] = ()
    """Those not known to be in a commit yet. A grant stays here so that a crash just after it loses no ticket."""


class Ledger:
    """A view of a job's claims, as of the last call that read them. For one thread."""

    def __init__(self, store: Store, job: Job) -> None:
        self._store = store
        self._total = job.spec.games or 0
        self._key = partial(keys.claim, job.id)
        self._number = 0
        self._claims = _Claims()

    @property
    def unclaimed(self) -> int:
        return self._total - self._claims.next_ticket

    def refresh(self) -> None:
        if self._total and (last := last_in_log(self._store, self._key, self._number)) != self._number:
            self._claims = _Claims.read(self._store, self._key(last))
            self._number = last

    def granted(self, lane: int, received_below: int) -> list[int]:
        """The lane's tickets from `received_below` on, in order."""
        grants = (grant for grant in self._claims.grants if grant.lane == lane and grant.first >= received_below)
        return [ticket for grant in grants for ticket in range(grant.first, grant.end)]

    def granted_below(self) -> dict[int, int]:
        """By lane, the end of its latest grant."""
        return {grant.lane: grant.end for grant in self._claims.grants}

    def claim(self, lane: int, count: int, committed_below: int) -> None:
        """Grant the lane up to `count` more tickets, unless another claim comes first.

        It also forgets the lane's grants below `committed_below`.
        """
        if self.unclaimed <= 0:
            return
        first = self._claims.next_ticket
        grant = Grant(lane=lane, first=first, end=first + min(count, self.unclaimed))
        kept = (old for old in self._claims.grants if old.lane != lane or old.first >= committed_below)
        claims = _Claims(next_ticket=grant.end, grants=(*kept, grant))
        if self._store.create(self._key(self._number + 1), claims.to_bytes()):
            self._claims, self._number = claims, self._number + 1
