"""`model publish`: copies a trainer's nets to a model source, preserving their order.

A source orders its nets by modification time, which on S3 is the upload time. So nets are uploaded oldest first, and
`.held` markers hide the older ones until the newest has arrived. No job plays an old net in between.

The destination keeps a record of what was published. Whatever is done to those nets afterwards, such as a rollback or a
deletion, was done on purpose and is left alone.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from katafleet import nn
from katafleet.common import clock
from katafleet.common.errors import InputError, KatafleetError
from katafleet.coordinator.nets.sources import (
    HELD_SUFFIX,
    SourceFile,
    absolute_source,
    age_rank,
    is_net_file,
    model_name,
    open_source,
)
from katafleet.storage import Entry, StoreUnavailable, connect
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.documents import Document, DocumentPart, sha256_of
from katafleet.storage.errors import StoreRefused

_SCRATCH = ".katafleet-publish/"
_RECORD = f"{_SCRATCH}published.json"
_TICK_SECONDS = 1.0
"""The resolution of S3's modification times."""
_TRIES = 4


@dataclass
class Published:
    """What one pass of `model publish` did."""

    uploaded: list[str] = field(default_factory=list)
    """The names of the uploaded nets, oldest first."""
    newest: str | None = None
    """The name of the folder's newest valid net."""
    problems: list[str] = field(default_factory=list)
    """An error for each file that is not a valid net. A file is reported in only one pass."""


class _Net(DocumentPart):
    """A published net, as the trainer's folder had it."""

    size: int
    modified: float
    sha256: str = ""
    """Empty if the destination already had it."""


_NO_NET = _Net(size=0, modified=0.0)


class _Record(Document):
    nets: dict[str, _Net] = {}  # noqa: RUF012 (pydantic copies a default)
    newest: str = ""
    """The key of the folder's newest net, as of the last pass."""


class Publisher:
    """Uploads a folder's nets to a model source. Call `publish` once, or repeatedly to follow the folder."""

    def __init__(self, folder: str, destination: str) -> None:
        if "://" in folder or not (root := Path(absolute_source(folder))).is_dir():
            raise InputError(f"{folder} is not a folder: write `katafleet model publish DIR DEST`, with DIR on a disk")
        self._root, self._list_files, self._store = root, open_source(str(root)), connect(destination)
        if isinstance(self._store, LocalStore):
            source, target = root.resolve(), self._store.root.resolve()
            if source.is_relative_to(target) or target.is_relative_to(source):
                raise InputError(f"{destination} overlaps {folder}, so each net would be there twice: use another")
            self._store = LocalStore(self._store.root, scratch=_SCRATCH)
        self._handled: set[Hashable] = set()
        """The fingerprints of the files that an earlier pass handled."""
        self._invalid: set[Hashable] = set()

    def publish(self) -> Published:
        """Make one pass, uploading the nets that the destination lacks."""
        try:
            return self._publish()
        except StoreRefused as error:
            raise (StoreUnavailable if self._handled else InputError)(str(error)) from None

    def _publish(self) -> Published:
        report, files = Published(), self._list_files()
        newest = next((file for file in files if file.fingerprint in self._handled or self._read(file, report)), None)
        if newest is None:
            return report
        report.newest = newest.name
        files = files[files.index(newest) :][::-1]
        if not {file.fingerprint for file in files} - self._handled - self._invalid:
            return report
        there, record = {entry.key: entry for entry in self._store.list()}, self._read_record()
        by_key = {self._key(file): file for file in files}
        *older, last = keys = list(by_key)
        due = [key for key in older if self._is_due(by_key[key], record.nets.get(key), there.get(key))]
        # The trainer's folder has a new newest net also if an older one was touched there.
        is_new = last != record.newest and (last not in record.nets or record.nets[last].modified < newest.modified)
        is_changed = self._is_due(newest, record.nets.get(last), there.get(last))
        holds, hashes = [key + HELD_SUFFIX for key in due], {}
        for hold in holds:
            self._store.put(hold, b"")
        for key in due:
            hashes[key] = self._upload(by_key[key], keys, report)
        held = {key for key in there if key + HELD_SUFFIX in there} | {*due}
        if is_changed or (is_new and (held or not _is_last(last, keys, there))):
            hashes[last] = self._upload(newest, keys, report)
        elif held:
            self._renew_newest({key: entry for key, entry in there.items() if key not in held}, keys)
        nets = {
            key: _Net(
                size=file.size, modified=file.modified, sha256=hashes.get(key) or record.nets.get(key, _NO_NET).sha256
            )
            for key, file in by_key.items()
            if file.fingerprint not in self._invalid
        }
        self._store.put(_RECORD, _Record(nets=record.nets | nets, newest=last).to_bytes())
        for hold in {*holds, *({key + HELD_SUFFIX for key in keys} & there.keys())}:
            self._store.delete(hold)
        self._handled = {file.fingerprint for file in files} - self._invalid
        return report

    def _read_record(self) -> _Record:
        data = self._store.get_expected(_RECORD)
        return _Record() if data is None else _Record.from_bytes(data, f"{self._store.url}/{_RECORD}")

    def _renew_newest(self, there: dict[str, Entry], keys: list[str]) -> None:
        """Write the destination's newest net again, so that it stays the newest after older ones have arrived."""
        nets = [key for key in there if is_net_file(PurePosixPath(key))]
        key = max(nets, key=lambda it: age_rank(there[it].modified, it), default=None)
        if key and (data := self._store.get_expected(key)):
            self._put_last(key, data, [key, *keys])

    def _key(self, file: SourceFile) -> str:
        """Return the net's key at the destination: its relative path, under a folder if the net's name needs one."""
        path = PurePosixPath(Path(file.label).relative_to(self._root))
        return str(path if model_name(path) == file.name else file.name / path)

    def _is_due(self, file: SourceFile, published: _Net | None, copy: Entry | None) -> bool:
        """True if the file's bytes have never been published under its name."""
        if file.fingerprint in self._handled or file.fingerprint in self._invalid:
            return False
        if published is None:
            return copy is None or copy.size != file.size or copy.modified + _TICK_SECONDS < file.modified
        return (published.size, published.modified) != (file.size, file.modified) and (
            published.sha256 or sha256_of(self._store.get_expected(self._key(file)) or b"")
        ) != sha256_of(file.read())

    def _read(self, file: SourceFile, report: Published) -> bytes | None:
        """Return the file's bytes, or None if it is not a valid net, as while it is still being written."""
        if file.fingerprint in self._invalid:
            return None
        try:
            nn.parse_net(data := file.read(), file.label)
        except InputError as error:
            self._invalid.add(file.fingerprint)
            report.problems.append(str(error))
            return None
        return data

    def _upload(self, file: SourceFile, keys: list[str], report: Published) -> str:
        """Upload a net if it is valid, and return its hash."""
        if (data := self._read(file, report)) is None:
            return ""
        self._put_last(self._key(file), data, keys)
        report.uploaded.append(file.name)
        return sha256_of(data)

    def _put_last(self, key: str, data: bytes, keys: list[str]) -> None:
        """Write a net until it sorts as the newest at the destination, which may mean waiting for the next second."""
        for _ in range(_TRIES):
            self._store.put(key, data)
            if _is_last(key, keys, {entry.key: entry for entry in self._store.list()}):
                return
            clock.sleep(_TICK_SECONDS)
        raise KatafleetError(f"{self._store.url} has a net that is dated later than now: set its time, or remove it")


def _is_last(key: str, keys: list[str], there: dict[str, Entry]) -> bool:
    ranks = {other: age_rank(there[other].modified, other) for other in keys if other in there}
    return key in ranks and ranks[key] == max(ranks.values())
