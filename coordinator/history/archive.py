"""Keeps the pages of history in the store.

A page is stored as one or more objects that never change, and is their merge. A writer merges those that it finds, adds
its own news, writes the result under a new key, and then deletes the objects that went into it. So any number of
coordinators share the same few pages, and a kill at any step loses only what was not written yet.
"""

import secrets
import threading
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from katafleet.common import clock
from katafleet.coordinator.history.levels import LEVELS, Level
from katafleet.coordinator.history.pages import Events, Name, Table
from katafleet.coordinator.status import Event
from katafleet.storage import DamagedObject, Entry, Store, StoreUnavailable, keys
from katafleet.storage.base import MAX_ATTEMPTS
from katafleet.storage.documents import MAX_DOCUMENT_BYTES, unwrap_blob, wrap_blob
from katafleet.storage.prefetch import prefetched

PageKind = Literal["nodes", "devices", "events"]
"""Devices have pages of their own, so that a view of the whole fleet need not read them."""

_FORMS: dict[str, type[Table] | type[Events]] = {"nodes": Table, "devices": Table, "events": Events}
_CACHED_OBJECTS = 64
"""Enough for one view of any span, with its devices."""


class PageId(NamedTuple):
    """The place of a page."""

    kind: str
    level: Level
    start: int


_Listing = dict[PageId, list[Entry]]


class _Replaced(StoreUnavailable):
    """A listed object is gone, since a writer has put a newer version in its place."""


class Archive:
    """The history of one store, with what this process has yet to write to it. Only one thread may call `flush`."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._news: dict[PageId, Any] = {}
        self._unwritten: dict[PageId, Any] = {}
        """Whole pages whose write failed, or may have. They are merged and not added, so nothing counts twice."""
        self._cache: OrderedDict[str, Any] = OrderedDict()
        self.damaged: set[str] = set()
        """The keys of the objects that could not be read, and were left out."""

    def add_sums(
        self, kind: PageKind, names: Sequence[Name], sums: NDArray[np.float32], since: float, until: float
    ) -> None:
        """Add the sums [N, F] that were observed over a span."""
        for level in LEVELS if names else ():
            for start, slot, share in level.shares(since, until):
                self._add(PageId(kind, level, start), Table.of_slot(names, slot, sums * np.float32(share)))

    def add_events(self, events: Iterable[Event]) -> None:
        by_page = defaultdict(list)
        for event in events:
            for level in LEVELS:
                by_page[PageId("events", level, level.page_of(event.time))].append(event)
        for page, found in by_page.items():
            self._add(page, Events(found))

    def _add(self, page: PageId, news: Table | Events) -> None:
        with self._lock:
            self._news[page] = self._news[page].plus(news) if page in self._news else news
            for waiting in (self._news, self._unwritten):  # they would pile up in a long outage
                for old in [it for it in waiting if it.level.has_expired(it.start, clock.now())]:
                    del waiting[old]

    def flush(self, kinds: Collection[str] = _FORMS) -> None:
        """Write the pages of these kinds that have news, and delete the expired ones."""
        with self._lock:
            due = [page for page in self._news.keys() | self._unwritten.keys() if page.kind in kinds]
        if not due:
            return
        listing, stored = self._read_stored(due)
        obsolete = [key for _, old in prefetched(lambda it: self._write(it, stored[it]), due) for key in old]
        # The store's own clock must agree, so that one machine with a wrong date cannot wipe the history.
        store_time = max((entry.modified for entries in listing.values() for entry in entries), default=0)
        for page, entries in listing.items():
            if page.level.has_expired(page.start, min(clock.now(), store_time)):
                obsolete += [entry.key for entry in entries]
        list(prefetched(self._store.delete, obsolete))

    def _write(self, page: PageId, versions: dict[str, Any]) -> list[str]:
        """Write a page with its news, and return the keys of the versions that it replaces."""
        with self._lock:
            whole = self._unwritten[page] = self._whole(page, versions)
            self._news.pop(page, None)
        is_new = page.kind != "events" or [whole] != list(versions.values())
        if is_new:
            key = keys.history_page(page.kind, page.level.step, page.start, secrets.token_hex(8))
            self._store.put(key, wrap_blob(whole.to_bytes()))
            self._remember(key, whole, replaces=versions)
        with self._lock:
            self._unwritten.pop(page, None)
        return list(versions) if is_new else []

    def read(self, pages: Sequence[PageId]) -> dict[PageId, Any]:
        """Return these pages, each a `Table` or `Events`, with this process's news. A page may be empty."""
        _, stored = self._read_stored(pages)
        with self._lock:
            return {page: self._whole(page, stored[page]) for page in pages}

    def _whole(self, page: PageId, versions: dict[str, Any]) -> Any:
        every = [*versions.values(), *filter(None, [self._unwritten.get(page)])] or [_FORMS[page.kind]()]
        whole = reduce(lambda first, second: first.merged(second), every)
        return whole.plus(self._news[page]) if page in self._news else whole

    def _read_stored(self, pages: Sequence[PageId]) -> tuple[_Listing, dict[PageId, dict[str, Any]]]:
        """Return the whole listing, and the readable versions of these pages by their keys."""
        attempts = MAX_ATTEMPTS
        while True:
            listing = self._list()
            stored: dict[PageId, dict[str, Any]] = {page: {} for page in pages}
            places = [(page, entry.key) for page in pages for entry in listing.get(page, ())]
            try:
                for (page, key), version in prefetched(lambda place: self._version(*place), places):
                    if version is not None:
                        stored[page][key] = version
                return listing, stored
            except _Replaced:
                if not (attempts := attempts - 1):
                    raise

    def _list(self) -> _Listing:
        listing, levels = defaultdict(list), {level.step: level for level in LEVELS}
        for entry in self._store.list(keys.HISTORY):
            if (place := keys.parse_history_page(entry.key)) and place[1] in levels:
                listing[PageId(place[0], levels[place[1]], place[2])].append(entry)
        return listing

    def _version(self, page: PageId, key: str) -> Any:
        """Return a stored object's content, or None if it is damaged."""
        if (version := self._cache.get(key)) is None and key not in self.damaged:
            if (data := self._store.get_start(key, MAX_DOCUMENT_BYTES)) is None:
                raise _Replaced(f"the history in {self._store.url} keeps changing while it is read: try again")
            try:
                version = _FORMS[page.kind].from_bytes(unwrap_blob(data, key))
            except (DamagedObject, ValueError, LookupError, TypeError, zlib.error):
                self.damaged.add(key)
        if version is not None:
            self._remember(key, version)
        return version

    def _remember(self, key: str, version: Any, replaces: Iterable[str] = ()) -> None:
        with self._lock:
            for old in (key, *replaces):
                self._cache.pop(old, None)
            self._cache[key] = version
            if len(self._cache) > _CACHED_OBJECTS:
                self._cache.popitem(last=False)
