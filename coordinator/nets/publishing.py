"""`model publish`: copies a trainer's nets to a model source, preserving their order.

A source orders its nets by modification time, which on S3 is the upload time. So nets are uploaded oldest first, and
`.held` markers hide the older ones until the newest has arrived. No job plays an old net in between.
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
    model_name,
    open_source,
)
from katafleet.storage import Entry, StoreUnavailable, connect
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.errors import StoreRefused

_SCRATCH = ".katafleet-publish/"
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
        """The fingerprints of the files that an earlier pass handled.

        These are not uploaded again if someone deletes them from the destination.
        """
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
        there = {entry.key: entry for entry in self._store.list()}
        keys = [self._key(file) for file in files]
        due = [it for it, key in zip(files[:-1], keys, strict=False) if self._is_due(it, there.get(key))]
        holds = [self._key(file) + HELD_SUFFIX for file in due]
        for hold in holds:
            self._store.put(hold, b"")
        for file in due:
            self._upload(file, keys, report)
        if report.uploaded or self._is_due(newest, there.get(keys[-1])) or not _is_last(keys[-1], keys, there):
            self._upload(newest, keys, report)
        for hold in {*holds, *({key + HELD_SUFFIX for key in keys} & there.keys())}:
            self._store.delete(hold)
        self._handled = {file.fingerprint for file in files} - self._invalid
        return report

    def _key(self, file: SourceFile) -> str:
        """Return the net's key at the destination: its relative path, under a folder if the net's name needs one."""
        path = PurePosixPath(Path(file.label).relative_to(self._root))
        return str(path if model_name(path) == file.name else file.name / path)

    def _is_due(self, file: SourceFile, copy: Entry | None) -> bool:
        if file.fingerprint in self._handled or file.fingerprint in self._invalid:
            return False
        return copy is None or copy.size != file.size or copy.modified + _TICK_SECONDS < file.modified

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

    def _upload(self, file: SourceFile, keys: list[str], report: Published) -> None:
        """Upload a net until it sorts as the newest at the destination, which may mean waiting for the next second."""
        key = self._key(file)
        if (data := self._read(file, report)) is None:
            return
        for _ in range(_TRIES):
            self._store.put(key, data)
            if _is_last(key, keys, {entry.key: entry for entry in self._store.list()}):
                report.uploaded.append(file.name)
                return
            clock.sleep(_TICK_SECONDS)
        raise KatafleetError(f"{self._store.url} has a net that is dated later than now: set its time, or remove it")


def _is_last(key: str, keys: list[str], there: dict[str, Entry]) -> bool:
    ranks = {other: age_rank(there[other].modified, other) for other in keys if other in there}
    return key in ranks and ranks[key] == max(ranks.values())
