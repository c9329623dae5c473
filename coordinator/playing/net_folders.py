"""The folders of `gatekeeper`: lists their nets, and moves a net between them as KataGo does."""

import logging
import os
import shutil
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

from katafleet import nn
from katafleet.common.errors import InputError
from katafleet.common.paths import user_path
from katafleet.coordinator.nets.sources import SourceFile, open_source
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
    """A folder of nets, with the command-line flag that named it."""

    def __init__(self, flag: str, name: str) -> None:
        if not name.strip() or "://" in name:
            raise InputError(f"{flag} is {name!r}: give a folder. On a fleet, use `katafleet job submit --gate`")
        self.flag, self.path = flag, Path(os.path.abspath(user_path(name)))  # noqa: PTH100 (keeps symlinks)
        self._unreadable: set[Hashable] = set()

    def make(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.flag}: cannot make the folder {self.path}: {error.strerror}") from None

    def overlaps(self, other: "NetFolder") -> bool:
        mine, theirs = self.path.resolve(), other.path.resolve()
        return mine.is_relative_to(theirs) or theirs.is_relative_to(mine)

    def files(self) -> list[SourceFile]:
        return open_source(str(self.path))()

    def nets(self, name: str | None = None) -> Iterator[FolderNet]:
        """Yield the valid nets, newest first, or only those called `name`.

        An invalid file may be half copied, so it is logged once and left where it is.
        """
        for file in self.files():
            if file.fingerprint in self._unreadable or name not in (None, file.name):
                continue
            try:
                nn.parse_net(data := file.read(), file.label)
            except InputError as error:
                self._unreadable.add(file.fingerprint)
                log.warning("%s. It is passed over until it changes", error)
            else:
                path = Path(file.label)
                yield FolderNet(BotNet.of(file.name, data), data, path, path.stat().st_mtime)

    def move(self, net: FolderNet, target: "NetFolder") -> None:
        """Move a net to `target`: its whole folder, or only its file if it has no folder to itself.

        Modification times are preserved, since they determine which net is newest.
        """
        neighbours = {file.name for file in self.files() if Path(file.label).is_relative_to(net.path.parent)}
        is_loose = net.path.parent == self.path or len(neighbours) > 1
        place = target.path / net.net.name
        if is_loose and net.path.name != net.net.name:  # such as model.bin.gz, which is named after its folder
            place /= net.path.name
        if os.path.lexists(place):
            raise InputError(f"cannot move {net.net.name} to {place}, which exists: remove one of the two")
        place.parent.mkdir(exist_ok=True)
        shutil.move(net.path if is_loose else net.path.parent, place)
