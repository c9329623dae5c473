"""`model publish`: copies a trainer's nets to a model source, so that they are in the same order there.

A source ranks its nets by their times, which on S3 are those of the uploads. So the oldest goes first, and all but the
newest are held back until that one is there: no job plays an old net in between.
"""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from katafleet import nn
from katafleet.common.errors import InputError, KatafleetError
from katafleet.coordinator.nets.sources import HELD_SUFFIX, Offer, absolute_source, age_rank, model_name, open_source
from katafleet.storage import Entry, StoreUnavailable, connect
from katafleet.storage.errors import StoreRefused
from katafleet.storage.local import LocalStore

_SCRATCH = ".katafleet-publish/"
_TICK_SECONDS = 1.0
"""S3 keeps times no finer than this."""
_TRIES = 4


@dataclass
class Published:
    """What one pass of `model publish` did."""

    uploaded: list[str] = field(default_factory=list)
    """The nets' names, oldest first."""
    newest: str | None = None
    """Of the folder's sound nets."""
    problems: list[str] = field(default_factory=list)
    """Each file that is no sound net, once."""


class Publisher:
    """For one pass or many."""

    def __init__(self, folder: str, destination: str) -> None:
        if "://" in folder or not (root := Path(absolute_source(folder))).is_dir():
            raise InputError(f"{folder} is not a folder: write `katafleet model publish DIR DEST`, with DIR on a disk")
        self._root, self._offers, self._store = root, open_source(str(root)), connect(destination)
        if isinstance(self._store, LocalStore):
            source, target = root.resolve(), self._store.root.resolve()
            if source.is_relative_to(target) or target.is_relative_to(source):
                raise InputError(f"{destination} overlaps {folder}, so each net would be there twice: use another")
            self._store = LocalStore(self._store.root, scratch=_SCRATCH)
        self._settled: set[Hashable] = set()
        """The stamps of the files that an earlier pass dealt with. One that is then removed from there stays away."""
        self._unsound: set[Hashable] = set()

    def publish(self) -> Published:
        try:
            return self._publish()
        except StoreRefused as error:
            raise (StoreUnavailable if self._settled else InputError)(str(error)) from None

    def _publish(self) -> Published:
        report, offers = Published(), self._offers()
        newest = next((offer for offer in offers if offer.stamp in self._settled or self._read(offer, report)), None)
        if newest is None:
            return report
        report.newest = newest.name
        offers = offers[offers.index(newest) :][::-1]
        if not {offer.stamp for offer in offers} - self._settled - self._unsound:
            return report
        there = {entry.key: entry for entry in self._store.list()}
        keys = [self._key(offer) for offer in offers]
        due = [it for it, key in zip(offers[:-1], keys, strict=False) if self._is_due(it, there.get(key))]
        holds = [self._key(offer) + HELD_SUFFIX for offer in due]
        for hold in holds:
            self._store.put(hold, b"")
        for offer in due:
            self._upload(offer, keys, report)
        if report.uploaded or self._is_due(newest, there.get(keys[-1])) or not _is_last(keys[-1], keys, there):
            self._upload(newest, keys, report)
        for hold in {*holds, *({key + HELD_SUFFIX for key in keys} & there.keys())}:
            self._store.delete(hold)
        self._settled = {offer.stamp for offer in offers} - self._unsound
        return report

    def _key(self, offer: Offer) -> str:
        """The same path, unless the net would lose its name with it."""
        path = PurePosixPath(Path(offer.label).relative_to(self._root))
        return str(path if model_name(path) == offer.name else offer.name / path)

    def _is_due(self, offer: Offer, copy: Entry | None) -> bool:
        if offer.stamp in self._settled or offer.stamp in self._unsound:
            return False
        return copy is None or copy.size != offer.size or copy.modified + _TICK_SECONDS < offer.modified

    def _read(self, offer: Offer, report: Published) -> bytes | None:
        """None for a file that is no sound net, as while it is being written."""
        if offer.stamp in self._unsound:
            return None
        try:
            nn.parse_net(data := offer.read(), offer.label)
        except InputError as error:
            self._unsound.add(offer.stamp)
            report.problems.append(str(error))
            return None
        return data

    def _upload(self, offer: Offer, keys: list[str], report: Published) -> None:
        """Until it ranks above the others, which may take the next second."""
        key = self._key(offer)
        if (data := self._read(offer, report)) is None:
            return
        for _ in range(_TRIES):
            self._store.put(key, data)
            if _is_last(key, keys, {entry.key: entry for entry in self._store.list()}):
                report.uploaded.append(offer.name)
                return
            time.sleep(_TICK_SECONDS)
        raise KatafleetError(f"{self._store.url} has a net that is dated later than now: set its time, or remove it")


def _is_last(key: str, keys: list[str], there: dict[str, Entry]) -> bool:
    ranks = {other: age_rank(there[other].modified, other) for other in keys if other in there}
    return key in ranks and ranks[key] == max(ranks.values())
