"""Decides which lane may play which of a job's numbered games.

A job of N games has tickets 0 to N - 1, granted through a log of claims. Each entry holds the whole ledger, so only the
last one is ever read. A job with no limit on games needs no claims: each lane has a range of numbers of its own. If the
job gets a limit later, its claims start above all those ranges.

If a lost claim could be made again, games would be played twice. So each claim is created in two folders, and counts
only once its copy exists. If either is lost, the other still blocks a different claim with that number.
"""

import hashlib
import secrets
from contextlib import suppress
from functools import partial

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Count, Document, DocumentPart, numbers_in
from katafleet.storage.errors import DamagedObject
from katafleet.storage.log import Log
from katafleet.storage.records.job import Job

_LANE_RANGE_BITS = 40
ABOVE_OWN_TICKETS = 1 << 62


def ticket_seed(job: Job, number: int, replay: int = 0) -> int:
    """Returns a new game's 128-bit seed. It is random unless the job has a `--seed`, so copies of a store differ.

    A `replay` other than 0 gives another seed, for a ticket whose first game was discarded.
    """
    return _seed(job, f"{number} replay {replay}" if replay else str(number))


def engine_seed(job: Job, lane: int, commit: int) -> int:
    """Returns the seed for a worker's draws outside its games. `commit` took the lane, so each start differs."""
    return _seed(job, f"engine {lane} {commit}")


def _seed(job: Job, purpose: str) -> int:
    if job.spec.seed is None:
        return secrets.randbits(128)
    # The job's id is mixed in, so that two jobs with one seed play different games.
    return int.from_bytes(hashlib.sha256(f"{job.seed} {job.id} {purpose}".encode()).digest()[:16])


def first_own_ticket(lane: int) -> int:
    """Returns the start of a lane's own range of tickets, in a job with no limit on games."""
    return lane << _LANE_RANGE_BITS


class Grant(DocumentPart):
    """The tickets from `first` up to but not including `end`, granted to a lane."""

    lane: Count
    first: Count
    end: Count


class _Claims(Document):
    next_ticket: Count = 0
    grants: tuple[Grant, ...] = ()
    """The grants that are not yet known to be in a commit. They stay here so that a crash loses no ticket."""


class Ledger:
    """A view of a job's claims, as of the last call that read them. Not thread-safe."""

    def __init__(self, store: Store, job: Job) -> None:
        self._store = store
        tickets = job.tickets
        self._total = 0 if tickets is None else tickets.stop
        self._folder = keys.claims(job.id)
        self._log, self._copies = (Log(store, _Claims, partial(key, job.id)) for key in (keys.claim, keys.claim_copy))
        self._number = 0
        self._claims = _Claims(next_ticket=0 if tickets is None else tickets.start)

    @property
    def next_ticket(self) -> int:
        return self._claims.next_ticket

    @property
    def unclaimed(self) -> int:
        return self._total - self._claims.next_ticket

    def refresh(self, *, thorough: bool = False) -> None:
        """Reads the latest claim. The first call, or a `thorough` one, also finds claims left only as a copy."""
        if not self._total:
            return
        last = self._log.end(self._number, thorough=thorough)
        self._move_to(self._copies.end(last) if thorough or not self._number else last)

    def is_behind(self, received_below: int) -> bool:
        """True if claims are missing, given that a commit read before this call had tickets up to `received_below`."""
        if not self._total or received_below <= self._claims.next_ticket:
            return False
        self._move_to(max(numbers_in(entry.key for entry in self._store.list(self._folder)), default=0))
        self.refresh(thorough=True)
        return received_below > self._claims.next_ticket

    def skip_to(self, ticket: int) -> None:
        """Appends a claim that replaces lost ones, which had granted the tickets below `ticket`."""
        while self._claims.next_ticket < ticket:
            self._append(_Claims(next_ticket=ticket, grants=self._claims.grants))
            self.refresh()

    def granted(self, lane: int, received_below: int) -> list[int]:
        """Returns the tickets granted to the lane from `received_below` on, in order."""
        grants = (grant for grant in self._claims.grants if grant.lane == lane and grant.first >= received_below)
        return [ticket for grant in grants for ticket in range(grant.first, grant.end)]

    def granted_below(self) -> dict[int, int]:
        """Returns the end of each lane's latest grant."""
        return {grant.lane: grant.end for grant in self._claims.grants}

    def claim(self, lane: int, count: int, committed_below: int) -> None:
        """Grants the lane up to `count` more tickets, unless another claim comes first.

        The new entry also drops the lane's grants below `committed_below`.
        """
        if self.unclaimed <= 0:
            return
        first = self._claims.next_ticket
        grant = Grant(lane=lane, first=first, end=first + min(count, self.unclaimed))
        kept = (old for old in self._claims.grants if old.lane != lane or old.first >= committed_below)
        self._append(_Claims(next_ticket=grant.end, grants=(*kept, grant)))

    def _append(self, claims: _Claims) -> None:
        number = self._number + 1
        if not self._log.create(number, claims):
            return
        if self._copies.create(number, claims):
            self._claims, self._number = claims, number
        else:  # our write only took the place of a lost claim, so restore that one from its copy
            self._move_to(number)
            self._log.put(number, self._claims)
            self.refresh(thorough=True)

    def _move_to(self, number: int) -> None:
        if number > self._number:
            self._claims, self._number = self._read(number), number

    def _read(self, number: int) -> _Claims:
        """Reads a claim from its copy, first creating the copy if needed. A damaged copy falls back to the claim."""
        if not self._copies.has(number):
            with suppress(DamagedObject):
                self._copies.create(number, self._log.read(number))
        try:
            return self._copies.read(number)
        except DamagedObject:
            return self._log.read(number)
