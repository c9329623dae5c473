"""Tracks one job's rejected nets, and which rejections still stand, that is, still need the user's attention."""

import threading
from collections.abc import Hashable, Iterable

from katafleet.common import clock
from katafleet.coordinator.status import RejectedNet

_PAST_KEPT, _STANDING_KEPT = 5, 20
_KEYS_KEPT = 1000


class NetRejections:
    """One job's rejected nets, keyed by hash or, if the file does not parse, by fingerprint. Thread-safe."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.Lock()
        self._nets: dict[Hashable, RejectedNet] = {}
        self._newest_files: list[frozenset[Hashable]] = []
        self._inherited: dict[Hashable, set[Hashable]] = {}
        """Maps the hash of a net that no worker has played yet to the rejections of the file that it replaced."""

    def add(self, key: Hashable, name: str, reason: str) -> bool:
        """Record a rejection. Returns False if it was already recorded."""
        with self._lock:
            if key in self._nets:
                return False
            self._nets[key] = RejectedNet(name=name, time=clock.now(), reason=reason)
            self.count += 1
            if len(self._nets) > _KEYS_KEPT:
                del self._nets[next(iter(self._nets))]
            return True

    def note_source(self, newest_first: Iterable[Iterable[Hashable]]) -> None:
        """Record the model source's current files, each as the keys under which it might be rejected."""
        self._newest_files = [frozenset(keys) for keys in newest_first]

    def note_taken(self, sha256: str, name: str) -> None:
        """Record that a new file was chosen. Rejections under the same name stand until a worker plays it.

        The new file may be as bad as the one that it replaces, and its self-check can take minutes.
        """
        with self._lock:
            standing = self._standing()
            self._inherited = {sha256: {key for key, net in self._nets.items() if key in standing and net.name == name}}

    def note_played(self, sha256: str) -> None:
        with self._lock:
            self._inherited.pop(sha256, None)

    def latest(self) -> tuple[RejectedNet, ...]:
        """Return the standing and the recent rejections, oldest first.

        A rejection stands while its file is in the source and no good net there is newer.
        """
        with self._lock:
            standing = self._standing()
            shown = {*standing, *list(self._nets)[-_PAST_KEPT:]}
            nets = [(net, key in standing) for key, net in self._nets.items() if key in shown]
        return tuple(net.replace(stands=stands) for net, stands in nets)

    def _standing(self) -> set[Hashable]:
        standing: set[Hashable] = set()
        for keys in self._newest_files[:_STANDING_KEPT]:
            if not (rejected := {key for key in keys if key in self._nets}):
                return standing.union(*(self._inherited.get(key, ()) for key in keys))
            standing |= rejected
        return standing
