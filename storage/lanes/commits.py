"""The commit document, which records the whole state of a lane at one instant."""

import os
import secrets
import socket
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Self

import psutil
from pydantic import AfterValidator, Field

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Count, Document, DocumentPart, Sha256, Time, sha256_of
from katafleet.storage.lanes.game_sums import GameSums
from katafleet.storage.log import Log
from katafleet.storage.records.origins import Origin
from katafleet.storage.records.results import GameResult, Tally

Tag = Annotated[str, Field(pattern=r"^[0-9a-f]{8}$")]
NO_TAG = "00000000"


class Holder(DocumentPart):
    """Identifies the worker that holds a lane. Each new worker gets a new token."""

    token: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    node: str
    machine: Tag
    pid: Annotated[int, Field(ge=0, lt=1 << 31)]

    @classmethod
    def new(cls, node: str = "") -> Self:
        return cls(token=secrets.token_hex(8), node=node or socket.gethostname(), machine=_machine(), pid=os.getpid())


@cache
def _machine() -> str:
    """Returns a tag that is the same for all processes that share a machine, a boot and a PID namespace."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return sha256_of(" ".join(parts).encode())[:8]


def has_ended(machine: str, pid: int) -> bool:
    """True if the holder is known to be dead. A restart on the same machine then need not wait for its lease."""
    if machine != _machine():
        return False
    with suppress(psutil.Error):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return not psutil.pid_exists(pid)


def _data_key(key: str) -> str:
    if not keys.is_data_key(key):
        raise ValueError("not the key of a data file")
    return key


DataKey = Annotated[str, AfterValidator(_data_key)]


class DataFile(DocumentPart):
    """A commit's entry for one file of rows, game records or settings."""

    key: DataKey
    sha256: Sha256
    size: Count
    net: str
    games: Count = 0
    """The number of games, if it is an `.sgfs` file."""
    rows: Count = 0
    """The number of rows, if it is an `.npz` file."""

    def staged_key(self, job_id: int, lane: int, commit: int) -> str:
        """Returns the key under which the file waits until it is published."""
        return keys.staged(job_id, lane, commit, f"{self.key} {self.sha256}")


class ShardRecord(DocumentPart):
    """The config, statistics and origins of the games in one `.sgfs` file."""

    config: str
    """The hash in the name of the `.cfg` file that they were played under."""
    sums: GameSums | None = None
    origins: tuple[Origin, ...] = ()
    """Every net and device that searched each of the games. The last one finished them."""


class NetEvals(DocumentPart):
    """How many positions a net has evaluated since the lane's previous commit."""

    net: str
    sha256: str
    evals: Count


class Snapshot(DocumentPart):
    """Refers to an object that holds a lane's saved games."""

    commit: Count
    """The number of the commit that it was written for."""
    sha256: Sha256


class CommitRef(DocumentPart):
    """Refers to a commit of the same job."""

    lane: Count
    number: Count


class Request(DocumentPart):
    """Asks a released lane for some of its tickets. They change lanes only if the commit at `answer` grants them."""

    answer: CommitRef
    saved: tuple[Count, ...]
    unstarted: tuple[Count, ...]


class Commit(Document):
    """One entry of a lane's log."""

    lane: Count
    number: Count
    """The commit's position in its lane, from 1."""
    time: Time
    node: str = ""
    holder: Holder | None = None
    """The worker that holds the lane, or None if the lane is released."""
    expires: Time = 0.0
    """The end of the lease: others may take the lane after this time, unless the holder commits again."""

    finished: tuple[Count, ...] = ()
    """The tickets of the games in `files`."""
    files: tuple[DataFile, ...] = ()
    results: tuple[GameResult, ...] = ()
    """In a match, the result of each game in `finished`."""
    precision: str = ""
    """The precision in which those games were finished. If a match's bots differ, a comma-separated list."""
    backend: str = ""
    device: str = ""
    """The device's name."""
    gpu: str = ""
    """Which of the node's devices the worker used."""
    shards: tuple[ShardRecord, ...] = ()
    """In selfplay, one record for each `.sgfs` file in `files`."""
    config: str = ""
    """The hash of the config that the worker's new games use."""
    net_evals: tuple[NetEvals, ...] = ()
    retractions_seen: Count = 0
    """The number of the last retraction that the worker has applied to its games. Later ones apply to this commit."""

    saved: tuple[Count, ...] = ()
    """The lane's open tickets whose games are in `snapshots`."""
    unstarted: tuple[Count, ...] = ()
    """The lane's open tickets that have no saved game."""
    snapshots: tuple[Snapshot, ...] = ()
    """The objects with the saved games. If two hold the same game, the later one counts."""
    received_below: Count = 0
    """The lane has received every ticket below this number that was granted to it."""

    request: Request | None = None
    """The tickets that this commit asks another lane for, if any."""
    gives_to: CommitRef | None = None
    """The commit whose request this one grants."""

    games: Count = 0
    rows: Count = 0
    """`games` and `rows` are totals over all the lane's commits so far."""
    net_tag: Tag = NO_TAG
    net_rows: Count = 0
    """The lane's rows from the net in play, which `net_tag` identifies."""
    tally: Tally = Tally()
    """All the lane's match results so far."""
    device_ms: Count = 0
    """The total time for which workers have held the lane."""

    @property
    def place(self) -> CommitRef:
        return CommitRef(lane=self.lane, number=self.number)

    def following(self, time: float, **changes: Any) -> "Commit":
        """Returns the lane's next commit, with `changes` applied.

        By default it keeps the tickets, saved games and totals, and has no finished games and no holder.
        """
        totals = ("games", "rows", "net_tag", "net_rows", "tally", "device_ms")
        carried = ("saved", "unstarted", "snapshots", "received_below", "retractions_seen", *totals)
        fields = {name: getattr(self, name) for name in carried} | changes
        return Commit(lane=self.lane, number=self.number + 1, time=time, **fields)

    def staged_key(self, job_id: int, file: DataFile) -> str:
        return file.staged_key(job_id, self.lane, self.number)

    def snapshot_keys(self, job_id: int) -> list[str]:
        return [keys.staged(job_id, self.lane, snapshot.commit, snapshot.sha256) for snapshot in self.snapshots]


def commit_log(store: Store, job_id: int, lane: int) -> Log[Commit]:
    return Log(store, Commit, partial(keys.commit, job_id, lane), lambda it: keys.commit(job_id, it.lane, it.number))


def read_commit(store: Store, job_id: int, lane: int, number: int) -> Commit:
    return commit_log(store, job_id, lane).read(number)
