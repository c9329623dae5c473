"""A mirror's own database: what it holds, what it still has to fetch, and how far it has read its store.

Files change only through `swap_all`. It records their moves in the same transaction as their new contents, so a `sync`
that is killed loses no row and doubles none, and the next one completes the moves.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from katafleet.storage import keys
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.data.shards import Shard
from katafleet.storage.documents import Count, DocumentPart
from katafleet.storage.mirror.manifest import Bundle

SHARDS_PER_PAGE = 1000
_AT_ONCE = 64

_SCHEMA = """
pragma auto_vacuum = full;
pragma locking_mode = exclusive;
create table if not exists state (one integer primary key, document text);
create table if not exists jobs (
    id integer primary key, uid text, name text, seed text, games_read integer default 0, ended real, is_due default 0
);
create table if not exists lanes (job, lane, read default 0, furthest default 0, time real, primary key (job, lane));
create table if not exists gaps (job, lane, number, tries default 0, primary key (job, lane, number));
create table if not exists waiting (key text primary key, run text, time real, rows integer, document text);
create index if not exists waiting_in_order on waiting (run, time, key);
create index if not exists waiting_by_time on waiting (time, rows);
create table if not exists members (key text primary key) without rowid;
create table if not exists bundles (
    name text unique, run text, page integer, time real, rows integer, is_open, tries integer, document text
);
create index if not exists bundles_by_page on bundles (page);
create index if not exists bundles_by_time on bundles (time, rows, run);
create index if not exists open_bundles on bundles (run, time) where is_open;
create index if not exists lacking_bundles on bundles (tries) where tries is not null;
create table if not exists nets (name text, sha256 text, bundles integer, primary key (name, sha256));
create table if not exists configs (name text primary key, text text);
create table if not exists moves (source text, target text, time real);
create table if not exists stale_pages (page integer primary key);
"""


class State(DocumentPart):
    """A mirror's settings and totals."""

    store: str = ""
    data_board_len: Count | None = None
    join_rows: Count | None = None
    keep_rows: Count | None = None
    games: Count = 0
    rows: Count = 0
    files: Count = 0
    dropped_rows: int = 0
    """The rows that were read from the store's commits, and are too old or were pruned before they were fetched."""
    shards_placed: Count = 0
    newest: float = 0.0
    """The latest time given to any rows in an earlier pass."""
    last_rule: tuple[int, float] | None = None
    """The number and time of the last retraction that has been applied."""
    last_pruning: float | None = None
    """The time of the last pruning that was known."""
    is_adopting: bool = False
    """True while the folder may hold files of the store that this database does not list."""
    must_merge: bool = False


class Move(NamedTuple):
    """A change to the mirror's files. With no target, the source is deleted."""

    source: str
    target: str | None = None
    time: float = 0.0


class Swap(NamedTuple):
    """The replacement of some bundles by another, or by none."""

    old: Sequence[Bundle]
    new: Bundle | None
    moves: Sequence[Move]
    placed: Sequence[Shard] = ()
    """The shards that no longer wait."""
    dropped_rows: int = 0


def run_of(shard: Shard) -> str | None:
    """Returns what a shard has in common with those that it may be joined to. None if it is never joined or dropped."""
    return f"{shard.job_id} {keys.net_folder_of(shard.records.key)}" if shard.is_selfplay else None


class Catalog:
    """The open database. Changes last once they are saved. Only one thread at a time may use it."""

    def __init__(self, folder: LocalStore) -> None:
        # The mirror's lock keeps other processes out, and SQLite's own locks fail on some network file systems.
        uri = f"{(folder.root / keys.MIRROR_INDEX).as_uri()}?nolock=1"
        self._folder, self._database = folder, sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._database.executescript(_SCHEMA)
        stored = self.value("select document from state")
        self.is_new = stored is None
        self.state = self._saved = State() if stored is None else State.model_validate_json(stored)

    def close(self) -> None:
        self._database.close()

    def query(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        return self._database.execute(sql, parameters)

    def value(self, sql: str, *parameters: object) -> Any:
        """Returns the first value of a query's first row, or None if it has no row."""
        return next(iter(self.query(sql, *parameters).fetchone() or ()), None)

    def change(self, **changes: object) -> None:
        self.state = self.state.replace(**changes)

    def save(self) -> None:
        if self.state != self._saved or self.is_new:
            self.query("insert or replace into state values (1, ?)", self.state.model_dump_json())
        self._database.commit()
        self._saved, self.is_new = self.state, False

    def knows(self, shard: Shard) -> bool:
        key = shard.records.key
        return bool(
            self.value("select 1 from members where key = ? union all select 1 from waiting where key = ?", key, key)
        )

    def add_waiting(self, shard: Shard, time: float) -> None:
        fields = (
            shard.records.key,
            run_of(shard) or "",
            time,
            shard.row_count,
            shard.model_dump_json(exclude_defaults=True),
        )
        self.query("insert into waiting values (?, ?, ?, ?, ?)", *fields)

    def waiting(self, start: tuple[str, float, str] = ("", -1.0, "")) -> Iterator[tuple[float, Shard]]:
        """Yields the waiting shards from `start` on with their times, by run and time. They may be placed meanwhile."""
        sql = (
            "select run, time, key, document from waiting where (run, time, key) {} (?, ?, ?) order by 1, 2, 3 limit ?"
        )
        rows = self.query(sql.format(">="), *start, _AT_ONCE).fetchall()
        while rows:
            yield from ((time, Shard.model_validate_json(document)) for _, time, _, document in rows)
            rows = self.query(sql.format(">"), *rows[-1][:3], _AT_ONCE).fetchall()

    def bundles(self, clause: str = "", *parameters: object) -> Iterator[Bundle]:
        """Yields the bundles that an SQL clause picks now, except those that are removed meanwhile."""
        self.query("create temporary table if not exists picked (name text)")
        self.query("delete from picked")
        self.query(f"insert into picked select name from bundles {clause}", *parameters)
        last = 0
        while rows := self.query(
            "select picked.rowid, document from picked cross join bundles using (name) "
            "where picked.rowid > ? order by 1 limit ?",
            *(last, _AT_ONCE),
        ).fetchall():
            yield from (Bundle.model_validate_json(document) for _, document in rows)
            last = rows[-1][0]

    def open_bundle(self, run: str) -> Bundle | None:
        document = self.value("select document from bundles where is_open and run = ? order by time desc", run)
        return None if document is None else Bundle.model_validate_json(document)

    def free_name(self, shard: Shard) -> str:
        """Returns a name for a bundle that starts with this shard. Its own may be taken, if it left and came back."""
        name = PurePosixPath(keys.in_mirror(shard.records.key))
        while self.value("select 1 from bundles where name = ?", str(name)):
            name = name.with_stem(f"{name.stem}-1")
        return str(name)

    def swap_all(self, swaps: Iterable[Swap]) -> None:
        """Makes the swaps. Each is in the database before the next is taken, and in the folder a few swaps later."""
        for count, swap in enumerate(swaps, 1):
            for bundle in swap.old:
                self._count(bundle, -1)
            if swap.new:
                page = swap.old[0].page if swap.old else self.state.shards_placed // SHARDS_PER_PAGE
                self.insert(swap.new.replace(page=page))
            for shard in swap.placed:
                self.query("delete from waiting where key = ?", shard.records.key)
            placed, dropped = self.state.shards_placed + len(swap.placed), self.state.dropped_rows + swap.dropped_rows
            self.change(shards_placed=placed, dropped_rows=dropped)
            self._database.executemany("insert into moves values (?, ?, ?)", swap.moves)
            if count % _AT_ONCE == 0:
                self.finish_moves()
        self.finish_moves()

    def insert(self, bundle: Bundle) -> None:
        self._count(bundle, 1)
        run, tries = run_of(bundle.shards[0]), 0 if bundle.lacks_files else None
        fields = bundle.name, run, bundle.page, bundle.time, bundle.row_count, bool(run) and not bundle.is_full, tries
        document = bundle.model_dump_json(exclude_defaults=True)
        self.query("insert into bundles values (?, ?, ?, ?, ?, ?, ?, ?)", *fields, document)

    def finish_moves(self) -> None:
        """Saves, and carries out the recorded moves. A swap's deletions come first, so no game is ever there twice."""
        self.save()
        if not (moves := self.query("select * from moves order by rowid").fetchall()):
            return
        self._folder.put(keys.MIRROR_UNFINISHED, b"")
        targets = {target for _, target, _ in moves}
        for source, target, time in moves:
            if target is None:
                self._folder.delete(source)
            elif source not in targets or not self._folder.exists(target):  # or else it was moved before a kill
                self._folder.move(source, target, time)
        self.query("delete from moves")
        self.save()

    def _count(self, bundle: Bundle, sign: int) -> None:
        """Adds a bundle to the totals and the lists of members and nets, or with a sign of -1 removes it."""
        members = [(shard.records.key,) for shard in bundle.shards]
        if sign > 0:
            self._database.executemany("insert into members values (?)", members)
        else:
            self._database.executemany("delete from members where key = ?", members)
            self.query("delete from bundles where name = ?", bundle.name)
        for net in {(origin.net, origin.net_sha256) for shard in bundle.shards for origin in shard.origins}:
            sql = "insert into nets values (?, ?, ?) on conflict do update set bundles = bundles + excluded.bundles"
            self.query(sql, *net, sign)
        self.query("insert or ignore into stale_pages values (?)", bundle.page)
        state = self.state
        games, rows = state.games + sign * bundle.games, state.rows + sign * bundle.row_count
        self.change(games=games, rows=rows, files=state.files + sign * bool(bundle.rows))
