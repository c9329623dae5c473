"""A commit: all that a lane has at one instant."""

import os
import secrets
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

import psutil
from pydantic import AfterValidator, Field

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Count, Document, DocumentPart, Sha256, Time, sha256_of
from katafleet.storage.errors import DamagedObject
from katafleet.storage.game_sums import GameSums
from katafleet.storage.results import GameResult, Tally

Tag = Annotated[str, Field(pattern=r"^[0-9a-f]{8}$")]
NO_TAG = "00000000"


class Holder(DocumentPart):
    """One worker, for as long as it lives."""

    token: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    node: str
    machine: Tag
    pid: Annotated[int, Field(ge=0, lt=1 << 31)]

    @classmethod
    def new(cls, node: str = "") -> Self:
        return cls(token=secrets.token_hex(8), node=node or socket.gethostname(), machine=_machine(), pid=os.getpid())


@cache
def _machine() -> str:
    """Equal for processes that see the same process ids."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return sha256_of(" ".join(parts).encode())[:8]


def has_ended(machine: str, pid: int) -> bool:
    """Whether a holder is known to be dead, which spares a restart on the same machine the wait for its lease."""
    if machine != _machine():
        return False
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return not psutil.pid_exists(pid)


def _data_key(key: str) -> str:
    if not keys.is_data_key(key):
        raise ValueError("not the key of a data file")
    return key


class DataFile(DocumentPart):
    """A file of rows, records or settings, as its commit names it."""

    key: Annotated[str, AfterValidator(_data_key)]
    sha256: Sha256
    size: Count
    net: str
    games: Count = 0
    """In an `.sgfs` file."""
    rows: Count = 0
    """In an `.npz` file."""

    def staged_key(self, job_id: int, lane: int, commit: int) -> str:
        return keys.staged(job_id, lane, commit, f"{self.key} {self.sha256}")


class ShardRecord(DocumentPart):
    """What else is known of the games in an `.sgfs` file."""

    config: str
    """The hash in the name of the `.cfg` file that they were played under."""
    sums: GameSums


class Snapshot(DocumentPart):
    """Names an object with a lane's saved games."""

    commit: Count
    """The commit that it was written for."""
    sha256: Sha256


class CommitRef(DocumentPart):
    """Names a commit of the same job."""

    lane: Count
    number: Count


class Request(DocumentPart):
    """Tickets asked of a released lane. They are the asker's if the commit at `answer` gives them."""

    answer: CommitRef
    saved: tuple[Count, ...]
    unstarted: tuple[Count, ...]


class Commit(Document):
    """One entry of a lane's log."""

    lane: Count
    number: Count
    """Counts a lane's commits from 1."""
    time: Time
    node: str = ""
    holder: Holder | None = None
    """None once the lane is released."""
    expires: Time = 0.0
    """When others may take the lane, unless the holder commits again."""

    finished: tuple[Count, ...] = ()
    """The tickets of the games in `files`."""
    files: tuple[DataFile, ...] = ()
    results: tuple[GameResult, ...] = ()
    """In a match, one for each of `finished`."""
    precision: str = ""
    """What the worker that finished those games computed in. A match's bots may have several, between commas."""
    backend: str = ""
    device: str = ""
    """Its name."""
    gpu: str = ""
    """Which of its node's devices it is."""
    shards: tuple[ShardRecord, ...] = ()
    """In selfplay, one for each `.sgfs` file in `files`."""

    saved: tuple[Count, ...] = ()
    """The lane's open tickets whose games are in `snapshots`."""
    unstarted: tuple[Count, ...] = ()
    """Its other open tickets."""
    snapshots: tuple[Snapshot, ...] = ()
    """Where two hold the same game, the later one counts."""
    received_below: Count = 0
    """The lane has taken in all that was granted to it below this ticket."""

    request: Request | None = None
    gives_to: CommitRef | None = None
    """The commit whose request this one grants."""

    games: Count = 0
    rows: Count = 0
    """Totals of the whole lane."""
    net_tag: Tag = NO_TAG
    net_rows: Count = 0
    """The lane's rows from the net in play."""
    tally: Tally = Tally()
    """All the lane's results."""
    device_ms: Count = 0
    """How long workers have held the lane."""

    @property
    def place(self) -> CommitRef:
        return CommitRef(lane=self.lane, number=self.number)

    def following(self, time: float, **changes: Any) -> "Commit":
        """The next commit: the same tickets, saved games and totals, nothing finished, and no holder."""
        totals = ("games", "rows", "net_tag", "net_rows", "tally", "device_ms")
        carried = ("saved", "unstarted", "snapshots", "received_below", *totals)
        fields = {name: getattr(self, name) for name in carried} | changes
        return Commit(lane=self.lane, number=self.number + 1, time=time, **fields)

    def staged_key(self, job_id: int, file: DataFile) -> str:
        return file.staged_key(job_id, self.lane, self.number)

    def snapshot_keys(self, job_id: int) -> list[str]:
        return [keys.staged(job_id, self.lane, snapshot.commit, snapshot.sha256) for snapshot in self.snapshots]


def read_commit(store: Store, job_id: int, lane: int, number: int) -> Commit:
    key = keys.commit(job_id, lane, number)
    commit = Commit.read(store, key)
    if (commit.lane, commit.number) != (lane, number):
        raise DamagedObject(f"{store.url}/{key} holds another commit. Restore it from a backup")
    return commit
