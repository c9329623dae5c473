"""The check at the end of `run`. Its lists are in a temporary database, so its memory does not grow with the job."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import PurePosixPath

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.data.index import DataIndex, Found, Unread
from katafleet.storage.errors import DamagedObject
from katafleet.storage.jobs.snapshot import JobSnapshot
from katafleet.storage.lanes.lane import CLOCK_TOLERANCE_SECONDS
from katafleet.storage.lanes.progress import Progress
from katafleet.storage.lanes.recovery import publish
from katafleet.storage.prefetch import prefetched
from katafleet.storage.records.job import Job
from katafleet.storage.records.results import Tally

_TABLES = """
create table tickets (number integer primary key);
create table files (key text primary key, size integer, lane integer, number integer) without rowid;
create table listed (key text primary key, size integer, modified real) without rowid;
create table stray_games (game blob primary key, key text) without rowid;
"""
_MAX_RECORDS_BYTES = 256 << 20
_GAME_HASH = re.compile(rb"gameHash=([0-9A-F]{32})")


def confirm_games(store: Store, job: Job) -> tuple[int, int]:
    """Returns a finished job's games and rows, without the retracted ones, after checking all its commits and files.

    Raises `DamagedObject` unless the store holds exactly the games that were asked for, each once.
    """
    with closing(sqlite3.connect("")) as database:
        database.executescript(_TABLES)
        return _Audit(DataIndex(store), job, database).run()


class _Audit:
    def __init__(self, index: DataIndex, job: Job, database: sqlite3.Connection) -> None:
        self._index, self._store, self._job, self._query = index, index.store, job, database.execute
        self._see_verify = f"`katafleet verify {index.store.url}` lists the damage: restore those files from a backup"

    def run(self) -> tuple[int, int]:
        job, played, games, rows, tally = self._job, 0, 0, 0, Tally()
        folders: set[str] = set()
        for found in self._commits():
            self._note_tickets(found.commit.finished)
            played += len(found.commit.finished)
            tally = Tally.sum([tally, Tally.of(found.commit.results)]) if found.commit.results else tally
            for shard in (it for it in found.shards if it.games and not self._index.is_retracted(it)):
                games, rows = games + shard.games, rows + shard.row_count
                for file in () if self._index.is_pruned(shard) else shard.files:
                    place = file.key, file.size, shard.lane, shard.commit
                    self._query("insert or ignore into files values (?, ?, ?, ?)", place)
                    folders.add(file.key[: file.key.rfind("/") + 1])
        is_decided = JobSnapshot(job, Progress.closed(played, 0, 0.0, tally)).verdict is not None
        if job.games_to_play not in (None, played) and not is_decided:
            raise DamagedObject(
                f"the commits of {job.name} hold {played:,} of its {job.games_to_play:,} games. {self._see_verify}"
            )
        # A net's folder may hold only files that no commit names.
        net_folders = () if job.spec.match else self._store.folders(job.folder)
        for folder in folders | {f"{it}sgfs/" for it in net_folders if it != keys.FLEET}:
            for entry in self._store.list(folder):
                self._query("insert or ignore into listed values (?, ?, ?)", (entry.key, entry.size, entry.modified))
        lacking = "select key, lane, number from files left join listed using (key) where listed.size is not files.size"
        for key, lane, number in self._query(lacking):
            self._recover(key, lane, number)
        self._check_strays()
        return games, rows

    def _commits(self) -> Iterator[Found]:
        for found in self._index.read_all(self._job):
            if isinstance(found, Unread):
                raise DamagedObject(found.problem)
            yield found

    def _note_tickets(self, tickets: tuple[int, ...]) -> None:
        for ticket in tickets:
            if not self._query("insert or ignore into tickets values (?)", (ticket,)).rowcount:
                raise DamagedObject(f"game {ticket} of {self._job.name} is committed twice. {self._see_verify}")

    def _recover(self, key: str, lane: int, number: int) -> None:
        """Publishes a file that the listing lacks. Raises `DamagedObject` if it is then still missing or damaged."""
        (found,) = self._index.read(self._job, [(lane, number)])
        if isinstance(found, Unread):
            raise DamagedObject(found.problem)
        publish(self._store, self._job, found.commit)
        shard, file = next((shard, file) for shard in found.shards for file in shard.files if file.key == key)
        try:
            self._index.fetch(shard, file)
        except DamagedObject as error:
            what = "damaged" if self._store.exists(key) else "missing"
            message = f"{self._job.name} has played its games, but {key} is {what}. {self._see_verify}"
            raise DamagedObject(message) from error

    def _check_strays(self) -> None:
        """Raises `DamagedObject` if a file that no commit of the job names repeats one of its games.

        A backup that is taken during play may have a file, and yet lack its commit. Those games are then played again.
        """
        strays = self._query(
            "select key from listed where key like '%.sgfs' and modified >= ? and key not in (select key from files)",
            (self._job.created - CLOCK_TOLERANCE_SECONDS,),
        )
        for (key,), data in prefetched(lambda row: self._store.get_start(row[0], _MAX_RECORDS_BYTES), strays):
            for game in _GAME_HASH.findall(data or b""):
                self._query("insert or ignore into stray_games values (?, ?)", (game, key))
        if not self._query("select 1 from stray_games").fetchone():
            return
        shards = (
            it for found in self._commits() for it in found.shards if it.games and not self._index.is_retracted(it)
        )
        for shard, data in prefetched(lambda it: self._index.fetch(it, it.records), shards):
            for game in _GAME_HASH.findall(data or b""):
                if stray := self._query("select key from stray_games where game = ?", (game,)).fetchone():
                    raise DamagedObject(
                        f"{stray[0]} is in no commit, and repeats a game of {shard.records.key}, as when a backup is "
                        f"taken during play. Delete it and {PurePosixPath(stray[0]).stem}.npz, and any others that "
                        f"`katafleet verify {self._store.url}` names"
                    )
