"""Which lane may play which of a job's numbered games.

A job of N games has tickets 0 to N - 1, granted through a log of claims. Each entry holds the whole ledger, so only the
last one is ever read. A job with no such end needs no agreement: each lane has a range of numbers of its own. If it is
given one later, its claims start above all those ranges.

A claim that could be made a second time would double games, so it is created twice, in two folders, and counts only
once its copy is there. Whichever of the two is lost, the other refuses a different claim of that number.
"""

import hashlib
from contextlib import suppress
from functools import partial

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Count, Document, DocumentPart, last_in_log, numbers_in
from katafleet.storage.errors import DamagedObject
from katafleet.storage.job_record import Job

_LANE_RANGE_BITS = 40
ABOVE_OWN_TICKETS = 1 << 62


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


class Grant(DocumentPart):
    """The tickets from `first` up to `end`, given to a lane."""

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
        tickets = job.tickets
        self._total = 0 if tickets is None else tickets.stop
        self._folder = keys.claims(job.id)
        self._key, self._copy_key = partial(keys.claim, job.id), partial(keys.claim_copy, job.id)
        self._number = 0
        self._claims = _Claims(next_ticket=0 if tickets is None else tickets.start)

    @property
    def next_ticket(self) -> int:
        return self._claims.next_ticket

    @property
    def unclaimed(self) -> int:
        return self._total - self._claims.next_ticket

    def refresh(self, *, sure: bool = False) -> None:
        """The first call, and one that is to be `sure`, also look for claims of which only the copy is left."""
        if not self._total:
            return
        last = last_in_log(self._store, self._key, self._number, sure=sure)
        self._move_to(last_in_log(self._store, self._copy_key, last) if sure or not self._number else last)

    def is_behind(self, received_below: int) -> bool:
        """Whether claims are missing, given that a commit which was read before this call had tickets up to there."""
        if not self._total or received_below <= self._claims.next_ticket:
            return False
        self._move_to(max(numbers_in(entry.key for entry in self._store.list(self._folder)), default=0))
        self.refresh(sure=True)
        return received_below > self._claims.next_ticket

    def skip_to(self, ticket: int) -> None:
        """Stand in for lost claims, which granted the tickets below this one."""
        while self._claims.next_ticket < ticket:
            self._append(_Claims(next_ticket=ticket, grants=self._claims.grants))
            self.refresh()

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
        self._append(_Claims(next_ticket=grant.end, grants=(*kept, grant)))

    def _append(self, claims: _Claims) -> None:
        number, data = self._number + 1, claims.to_bytes()
        if not self._store.create(self._key(number), data):
            return
        if self._store.create(self._copy_key(number), data):
            self._claims, self._number = claims, number
        else:  # this only filled the place of a claim that was lost
            self._move_to(number)
            self._store.put(self._key(number), self._claims.to_bytes())
            self.refresh(sure=True)

    def _move_to(self, number: int) -> None:
        if number > self._number:
            self._claims, self._number = self._read(number), number

    def _read(self, number: int) -> _Claims:
        """The copy, which is made here if its writer has not got that far; or the claim, if the copy is damaged."""
        store, key, copy_key = self._store, self._key(number), self._copy_key(number)
        if not store.exists(copy_key):
            with suppress(DamagedObject):
                store.put_if_absent(copy_key, _Claims.read(store, key).to_bytes())
        try:
            return _Claims.read(store, copy_key)
        except DamagedObject:
            return _Claims.read(store, key)
