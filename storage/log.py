"""Numbered, create-only logs. Commits, claims, job records, announcements of nets and leases are each kept in one."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from katafleet.storage.base import Store
from katafleet.storage.documents import Document, read_expected
from katafleet.storage.errors import DamagedObject

log = logging.getLogger(__name__)

_Entry = TypeVar("_Entry", bound=Document)


@dataclass(frozen=True)
class Log(Generic[_Entry]):
    """A sequence of documents that are numbered from 1. Of several writers of one number, only one succeeds."""

    store: Store
    kind: type[_Entry]
    key: Callable[[int], str]
    own_key: Callable[[_Entry], str] | None = None
    """Returns the key that an entry belongs under, if entries record their own place."""

    def end(self, known: int = 0, *, thorough: bool = False) -> int:
        """Returns the number of the last entry, or 0 if the log is empty. Entry `known` is known to exist.

        The search takes one request if nothing is new, and about 2 log2(n) for n new entries. A false "not found" can
        make it stop early, which the next call corrects. With `thorough`, or with no known entry, it checks the end
        again and looks past a single missing entry.
        """
        last = self._before_first_absence(known)
        while (thorough or not known) and (found := next(filter(self.has, (last + 2, last + 1)), 0)):
            last = self._before_first_absence(found)
        return last

    def has(self, number: int) -> bool:
        return self.store.exists(self.key(number))

    def read(self, number: int) -> _Entry:
        """Returns an entry. Raises `DamagedObject` if it is missing, corrupt or under the wrong key."""
        return self.parse(number, read_expected(self.store, self.key(number)))

    def parse(self, number: int, data: bytes) -> _Entry:
        entry = self.kind.from_bytes(data, label := f"{self.store.url}/{self.key(number)}")
        if self.own_key and self.own_key(entry) != self.key(number):
            raise DamagedObject(f"{label} holds another entry. Restore it from a backup")
        return entry

    def intact(self, numbers: Iterable[int]) -> Iterator[_Entry]:
        """Yields these entries, but skips a damaged one with a warning."""
        for number in numbers:
            try:
                yield self.read(number)
            except DamagedObject as error:
                log.warning("%s", error)

    def create(self, number: int, entry: _Entry) -> bool:
        """Writes an entry if its number is free. Returns whether the log now holds it."""
        return self.store.create(self.key(number), entry.to_bytes())

    def append(self, number: int, entry: _Entry) -> bool:
        """Like `create`, but never takes the place of an entry that was lost from the middle of the log."""
        if self.has(number + 1):
            return self.store.get_expected(self.key(number)) == entry.to_bytes()
        return self.create(number, entry)

    def put(self, number: int, entry: _Entry) -> None:
        """Overwrites an entry, to repair it or to renew a lease."""
        self.store.put(self.key(number), entry.to_bytes())

    def update(self, following: Callable[[int], _Entry | None], known: int = 0) -> _Entry | None:
        """Appends and returns `following(number of the last entry)`, and starts over if another writer comes first.

        If `following` returns None, nothing is written.
        """
        last = self.end(known, thorough=True)
        while (entry := following(last)) is not None and not self.append(last + 1, entry):
            last = self.end(last + 1, thorough=True)
        return entry

    def _before_first_absence(self, known: int) -> int:
        """Returns the last entry before a missing one, by an exponential search from `known`."""
        step = 1
        while self.has(known + step):
            known += step
            step *= 2
        while step > 1:
            step //= 2
            if self.has(known + step):
                known += step
        return known
