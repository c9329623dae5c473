"""What a mirror remembers: the commits that it has read, and its layout."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from katafleet.storage import keys
from katafleet.storage.commits import DataFile
from katafleet.storage.documents import Count, Document, Time
from katafleet.storage.errors import DamagedObject, StoreUnavailable
from katafleet.storage.local import LocalStore


class JournalEntry(Document):
    """A line of the journal. It only spares reading the commit again, so a lost line does no harm."""

    job: str
    """Its uid."""
    lane: Count
    commit: Count
    time: Time
    files: tuple[DataFile, ...]


class Layout(Document):
    """With neither field, the mirror's files are the store's."""

    join_rows: Count | None = None
    keep_rows: Count | None = None


class Journal:
    """The open file, whose lock also keeps a second `sync` away."""

    def __init__(self, target: LocalStore, file: BinaryIO) -> None:
        self._target, self._file, self._path = target, file, target.root / keys.MIRROR_JOURNAL
        self._unrecorded: JournalEntry | None = None
        self._line_is_cut = False

    def is_in_place(self) -> bool:
        """False for a mirror whose volume is unmounted. One that was deleted goes on."""
        with self._using("read"):
            opened = os.fstat(self._file.fileno())
            return not opened.st_nlink or (self._path.exists() and os.path.samestat(opened, self._path.stat()))

    def entries(self) -> Iterator[JournalEntry]:
        """Each lane's up to its first gap. What follows a gap is read from the store again."""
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
        """So that a full disk fails every pass, and not only those with a new commit."""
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
