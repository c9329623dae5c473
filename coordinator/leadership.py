"""Leader election: one `serve` leads a store, and one `match` plays each unfinished match.

Two leaders could not corrupt data, but they would waste GPU time. Terms form a numbered, create-only log. The leader
rewrites its term as a heartbeat. A rival starts the next term once it has itself seen no change for a whole lease, so
no two machines' clocks are ever compared.
"""

from collections.abc import Callable

from katafleet.common import clock
from katafleet.storage import DamagedObject, Holder, Store
from katafleet.storage.documents import Count, Document
from katafleet.storage.lanes.commits import has_ended
from katafleet.storage.log import Log

LEASE_SECONDS = 15.0
BEAT_SECONDS = 2.0
_WATCH_SECONDS = 0.25


class Term(Document):
    """One process's time as the leader."""

    holder: Holder
    cluster: str
    beats: Count = 0
    given_up: bool = False


class Leadership:
    """One process's part in an election. `step` acquires or renews the lease."""

    def __init__(self, store: Store, term_key: Callable[[int], str], cluster: str = "") -> None:
        self._terms = Log(store, Term, term_key)
        self._mine = Term(holder=Holder.new(), cluster=cluster)
        self._number = 0
        self._seen: tuple[int, Term | None] | None = None
        self._seen_since = 0.0
        self._sure_until = 0.0
        self.rival: Term | None = None
        """The leader's term if another process leads, and otherwise None."""

    @property
    def leads(self) -> bool:
        """True while this process holds the lease. It expires if the store cannot be reached to renew it."""
        return clock.monotonic() < self._sure_until

    def step(self) -> float:
        """Renew the lease, acquire it if it is vacant, or stand by. Returns the seconds until the next step."""
        # An error in this step restarts the wait for the lease.
        began, seen, self._seen = clock.monotonic(), self._seen, None
        term = self._latest()
        if term and term.holder == self._mine.holder:
            self._mine = self._mine.replace(beats=self._mine.beats + 1)
            self._terms.put(self._number, self._mine)
        else:
            self._sure_until, self._seen = 0.0, (self._number, term)
            if self._seen != seen:
                self._seen_since = clock.monotonic()
            if not (self._is_vacant(term) and self._terms.create(self._number + 1, self._mine)):
                self.rival = term or self.rival
                return BEAT_SECONDS
        self._sure_until, self.rival = began + LEASE_SECONDS, None
        return BEAT_SECONDS

    def acquire(self) -> bool:
        """Take the lease, unless its holder proves to be alive. That takes up to a lease on another machine."""
        self.step()
        first, is_neighbour = self._seen, self.rival and self.rival.holder.machine == self._mine.holder.machine
        while not (self.leads or is_neighbour) and self._seen == first:
            clock.sleep(_WATCH_SECONDS)
            self.step()
        return self.leads

    def give_up(self) -> None:
        """Release the lease, so that another process can take over at once."""
        self._sure_until = 0.0
        if (term := self._latest()) and term.holder == self._mine.holder:
            self._terms.put(self._number, self._mine.replace(given_up=True))

    def _latest(self) -> Term | None:
        self._number = self._terms.end(self._number)
        try:
            return self._terms.read(self._number)
        except DamagedObject:
            return None

    def _is_vacant(self, term: Term | None) -> bool:
        left = term is not None and (term.given_up or has_ended(term.holder.machine, term.holder.pid))
        return self._number == 0 or left or clock.monotonic() - self._seen_since > LEASE_SECONDS
