"""Leader election: one `serve` leads a store, and any others stand by.

Two leaders could not corrupt data, but they would waste GPU time. Terms form a numbered, create-only log. The leader
rewrites its term as a heartbeat. A standby starts the next term once it has itself seen no change for a whole lease, so
no two machines' clocks are ever compared.
"""

import logging

from katafleet.common import clock
from katafleet.storage import DamagedObject, Holder, Store, keys
from katafleet.storage.commits import has_ended
from katafleet.storage.documents import Count, Document, last_in_log

log = logging.getLogger(__name__)

LEASE_SECONDS = 15.0
BEAT_SECONDS = 2.0


class _Term(Document):
    holder: Holder
    cluster: str
    beats: Count = 0
    given_up: bool = False


def _key(term: int) -> str:
    return keys.coordinator_document(f"term-{term:06d}")


class Leadership:
    """One coordinator's part in the election. `step` acquires or renews the lease."""

    def __init__(self, store: Store, cluster: str) -> None:
        self._store = store
        self._mine = _Term(holder=Holder.new(), cluster=cluster)
        self._number = 0
        self._seen: tuple[int, _Term | None] | None = None
        self._seen_since = 0.0
        self._sure_until = 0.0
        self.rival_cluster: str | None = None
        """The id of the leader's cluster if another coordinator leads, and otherwise None."""

    @property
    def leads(self) -> bool:
        """True while this coordinator holds the lease. It expires if the store cannot be reached to renew it."""
        return clock.monotonic() < self._sure_until

    def step(self) -> float:
        """Renew the lease, acquire it if it is vacant, or stand by. Returns the seconds until the next step."""
        # An error in this step restarts the wait for the lease.
        began, seen, self._seen = clock.monotonic(), self._seen, None
        self._number = last_in_log(self._store, _key, self._number)
        term = self._read()
        if term and term.holder == self._mine.holder:
            self._mine = self._mine.replace(beats=self._mine.beats + 1)
            self._store.put(_key(self._number), self._mine.to_bytes())
        else:
            self._sure_until, self._seen = 0.0, (self._number, term)
            if self._seen != seen:
                self._seen_since = clock.monotonic()
            if not (self._is_vacant(term) and self._store.create(_key(self._number + 1), self._mine.to_bytes())):
                self._stand_by(term)
                return BEAT_SECONDS
        if self.rival_cluster is not None:
            log.info("the other coordinator is gone: taking over")
        self._sure_until, self.rival_cluster = began + LEASE_SECONDS, None
        return BEAT_SECONDS

    def give_up(self) -> None:
        """Release the lease, so that a standby can take over at once."""
        self._sure_until = 0.0
        self._number = last_in_log(self._store, _key, self._number)
        if (term := self._read()) and term.holder == self._mine.holder:
            self._store.put(_key(self._number), self._mine.replace(given_up=True).to_bytes())

    def _read(self) -> _Term | None:
        try:
            return _Term.read(self._store, _key(self._number))
        except DamagedObject:
            return None

    def _is_vacant(self, term: _Term | None) -> bool:
        left = term is not None and (term.given_up or has_ended(term.holder.machine, term.holder.pid))
        return self._number == 0 or left or clock.monotonic() - self._seen_since > LEASE_SECONDS

    def _stand_by(self, term: _Term | None) -> None:
        if term is not None:
            if self.rival_cluster is None:
                log.warning("a coordinator on %s leads this store: standing by until it is gone", term.holder.node)
            self.rival_cluster = term.cluster
