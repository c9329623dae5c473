"""The folders of `gatekeeper`: the nets in them, and moving a net from one to another as KataGo does."""

import logging
import os
import shutil
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

from katafleet import nn
from katafleet.common.errors import InputError
from katafleet.common.paths import user_path
from katafleet.coordinator.nets.sources import Offer, open_source
from katafleet.storage import BotNet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FolderNet:
    """A net file that has been read and checked."""

    net: BotNet
    data: bytes
    path: Path
    modified: float


class NetFolder:
    """A folder of nets. It is made if it is missing."""

    def __init__(self, flag: str, name: str) -> None:
        if not name.strip() or "://" in name:
            raise InputError(f"{flag} is {name!r}: give a folder. On a fleet, use `katafleet job submit --gate`")
        self.flag, self.path = flag, Path(os.path.abspath(user_path(name)))  # noqa: PTH100 (links stay links)
        self._unreadable: set[Hashable] = set()

    def make(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.flag}: cannot make the folder {self.path}: {error.strerror}") from None

    def overlaps(self, other: "NetFolder") -> bool:
        mine, theirs = self.path.resolve(), other.path.resolve()
        return mine.is_relative_to(theirs) or theirs.is_relative_to(mine)

    def offers(self) -> list[Offer]:
        return open_source(str(self.path))()

    def nets(self, name: str | None = None) -> Iterator[FolderNet]:
        """Newest first. A file that is no net may be half copied, so it is named once and left where it is."""
        for offer in self.offers():
            if offer.stamp in self._unreadable or name not in (None, offer.name):
                continue
            try:
                nn.parse_net(data := offer.read(), offer.label)
            except InputError as error:
                self._unreadable.add(offer.stamp)
                log.warning("%s. It is passed over until it changes", error)
            else:
                path = Path(offer.label)
                yield FolderNet(BotNet.of(offer.name, data), data, path, path.stat().st_mtime)

    def move(self, net: FolderNet, target: "NetFolder") -> None:
        """Its folder, or its file if it has no folder to itself. Times are kept, since they say which is newest."""
        neighbours = {offer.name for offer in self.offers() if Path(offer.label).is_relative_to(net.path.parent)}
        is_loose = net.path.parent == self.path or len(neighbours) > 1
        place = target.path / net.net.name
        if is_loose and net.path.name != net.net.name:  # such as model.bin.gz, which takes its folder's name
            place /= net.path.name
        if os.path.lexists(place):
            raise InputError(f"cannot move {net.net.name} to {place}, which exists: remove one of the two")
        place.parent.mkdir(exist_ok=True)
        shutil.move(net.path if is_loose else net.path.parent, place)
