"""A mirror's saved state: the commits that it has read, and its layout."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from katafleet.storage import keys
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.documents import Count, Document, Time
from katafleet.storage.errors import DamagedObject, StoreUnavailable
from katafleet.storage.lanes.commits import DataFile


class JournalEntry(Document):
    """One line of the journal, which caches a commit's list of files. A lost line is just read from the store again."""

    job: str
    """The job's uid."""
    lane: Count
    commit: Count
    time: Time
    files: tuple[DataFile, ...]


class Layout(Document):
    """How a mirror joins and prunes files. With neither field set, it has the same files as the store."""

    join_rows: Count | None = None
    keep_rows: Count | None = None


class Journal:
    """A mirror's open journal file, whose lock also keeps a second `sync` out."""

    def __init__(self, target: LocalStore, file: BinaryIO) -> None:
        self._target, self._file, self._path = target, file, target.root / keys.MIRROR_JOURNAL
        self._unrecorded: JournalEntry | None = None
        self._line_is_cut = False

    def is_in_place(self) -> bool:
        """False if the mirror's volume is unmounted. A journal that was merely deleted still counts as in place."""
        with self._using("read"):
            opened = os.fstat(self._file.fileno())
            return not opened.st_nlink or (self._path.exists() and os.path.samestat(opened, self._path.stat()))

    def entries(self) -> Iterator[JournalEntry]:
        """Yields each lane's entries up to its first gap. Later commits are read from the store again."""
        last: dict[tuple[str, int], int] = {}
        with self._using("read"):
            for line in self._lines():
                self._line_is_cut = not line.endswith(b"\n")
                try:
                    entry = JournalEntry.from_bytes(line, str(self._path))
                except DamagedObject:
                    continue
                if entry.commit == last.get((entry.job, entry.lane), 0) + 1:
                    last[entry.job, entry.lane] = entry.commit
                    yield entry

    def record(self, entry: JournalEntry) -> None:
        line = b"\n" * self._line_is_cut + entry.to_bytes()
        self._line_is_cut, self._unrecorded = True, entry
        with self._using("write"):
            while line:
                line = line[os.write(self._file.fileno(), line) :]
        self._line_is_cut, self._unrecorded = False, None

    def catch_up(self) -> None:
        """Retries a write that failed, so that a full disk fails every pass and not only those with a new commit."""
        if self._unrecorded:
            self.record(self._unrecorded)

    def _lines(self) -> Iterator[bytes]:
        if self._path.exists():
            with self._path.open("rb") as lines:
                yield from lines

    @contextmanager
    def _using(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnavailable(f"cannot {verb} {self._path}: {error.strerror}") from error
