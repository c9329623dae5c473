"""The layout of a mirror that joins files, or keeps only the newest rows.

A *bundle* is a sequence of one job's files for one net, in order of time, that is joined into one file of rows and one
of records. Each of the two takes the name of its first part. Bundles are written in order of time, each after the files
named for its other parts are deleted. So no game is ever in the mirror twice, whatever an earlier `sync` left and
wherever this one is killed.

The bundles are computed from the commits alone, so their index is just a temporary database, which keeps memory flat.
"""

import math
import sqlite3
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from pydantic import TypeAdapter

from katafleet.storage import keys
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.base import Store
from katafleet.storage.errors import DamagedObject
from katafleet.storage.mirror.files import JustRetracted, Part, download, held_start, is_in_place, joined
from katafleet.storage.mirror.journal import Layout
from katafleet.storage.mirror.report import RETRIES_PER_PASS, MirrorReport
from katafleet.storage.prefetch import REQUESTS_AT_ONCE, prefetched

_BUNDLES_JOINED_AT_ONCE = 2
_PARTS = TypeAdapter(list[Part])
_TABLES = """
create table shards (run text, time real, key text, is_new integer, parts blob, primary key (run, time, key));
create table bundles (
    run text, first_time real, first_key text, shards integer, time real, rows integer,
    state text default 'due', games_held integer default 0, rows_held integer default 0, tries integer default 0,
    primary key (run, first_time, first_key)
);
create table due (number integer);
create index bundles_by_time on bundles (time);
create index bundles_by_state on bundles (state, time);
"""


class _Bundle(NamedTuple):
    number: int
    is_kept: bool
    parts: list[Part]
    new_keys: set[str]
    """The keys of the parts that no earlier pass has seen."""


@dataclass
class _File:
    """The planned content of one of a bundle's two files."""

    parts: list[Part] = field(default_factory=list)
    data: bytes | None = None
    """The bytes to write. None if the file is already in place, or has no parts."""
    copied: list[Part] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class Bundles:
    """Maintains a mirror's bundles. Call `add` with each commit's files, and then `write`. Not thread-safe."""

    def __init__(self, store: Store, mirror: LocalStore, layout: Layout, retracted: Container[str]) -> None:
        self._store, self._mirror, self._layout, self._retracted = store, mirror, layout, retracted
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_TABLES)
        self._changed_from: dict[str, tuple[float, str]] = {}

    def close(self) -> None:
        self._database.close()

    def add(self, job_uid: str, parts: Sequence[Part]) -> None:
        """Adds a commit's files to the index. In `parts`, each file of records is followed by its rows, if any."""
        for _, group in groupby(parts, key=lambda part: part.file.key.rpartition("/")[2].partition(".")[0]):
            shard = list(group)
            run, place = f"{job_uid} {keys.net_folder_of(shard[0].file.key)}", (shard[0].time, shard[0].file.key)
            self._database.execute(
                "insert or ignore into shards values (?, ?, ?, 1, ?)", (run, *place, _PARTS.dump_json(shard))
            )
            self._changed_from[run] = min(place, self._changed_from.get(run, place))

    def write(self, report: MirrorReport) -> None:
        """Brings the mirror up to date, and adds its totals and what is new to `report`."""
        for run, place in self._changed_from.items():
            self._regroup(run, place)
        self._changed_from.clear()
        query, oldest = self._database.execute, self._oldest_time_kept()
        query("delete from due")
        query(
            """insert into due
            select rowid from bundles where state = 'due' union
            select rowid from bundles where state in ('held', 'failed') and time < :oldest union
            select rowid from bundles where state = 'dropped' and time >= :oldest union
            select * from (select rowid from bundles where state = 'failed' order by tries limit :retries)""",
            {"oldest": oldest, "retries": RETRIES_PER_PASS},
        )
        at_once = _BUNDLES_JOINED_AT_ONCE if self._layout.join_rows else REQUESTS_AT_ONCE
        for bundle, files in prefetched(self._make, self._due(oldest), at_once):
            self._put(bundle, files, report)
        games, rows, files_held, dropped = query(
            """select total(games_held), total(rows_held), total(rows_held > 0), total(rows * (state = 'dropped'))
            from bundles"""
        ).fetchone()
        report.games += int(games)
        report.rows += int(rows)
        report.files += int(files_held)
        report.dropped_rows = int(dropped)

    def _regroup(self, run: str, changed: tuple[float, str]) -> None:
        """Recomputes a run's bundles, from the one that the earliest new shard falls into.

        Retracted rows still count towards a bundle's size, so that a retraction moves no other file.
        """
        query = self._database.execute
        before = "select first_time, first_key from bundles where run = ? and (first_time, first_key) <= (?, ?)"
        start = query(f"{before} order by 1 desc, 2 desc limit 1", (run, *changed)).fetchone() or changed
        query("delete from bundles where run = ? and (first_time, first_key) >= (?, ?)", (run, *start))
        shards = query(
            "select parts from shards where run = ? and (time, key) >= (?, ?) order by time, key", (run, *start)
        )
        for group in _groups((_PARTS.validate_json(parts) for (parts,) in shards), self._layout.join_rows or 0):
            first, last = group[0][0], group[-1][0]
            rows = sum(part.file.rows for shard in group for part in shard if part.file.key not in self._retracted)
            query(
                "insert into bundles (run, first_time, first_key, shards, time, rows) values (?, ?, ?, ?, ?, ?)",
                (run, first.time, first.file.key, len(group), last.time, rows),
            )

    def _oldest_time_kept(self) -> float:
        if wanted := self._layout.keep_rows:
            for time, rows in self._database.execute("select time, rows from bundles order by time desc"):
                if (wanted := wanted - rows) <= 0:
                    return float(time)
        return -math.inf

    def _due(self, oldest: float) -> Iterator[_Bundle]:
        query = self._database.execute
        for number, run, first_time, first_key, count, time in query(
            """select number, run, first_time, first_key, shards, time from due cross join bundles
            where bundles.rowid = number order by first_time, first_key"""
        ):
            shards = query(
                "select is_new, parts from shards where run = ? and (time, key) >= (?, ?) order by time, key limit ?",
                (run, first_time, first_key, count),
            )
            parts = [(is_new, part) for is_new, text in shards for part in _PARTS.validate_json(text)]
            yield _Bundle(number, time >= oldest, [it for _, it in parts], {it.file.key for new, it in parts if new})

    def _make(self, bundle: _Bundle) -> tuple[_File, _File]:
        """Builds a bundle's file of records and its file of rows."""
        kept = [part for part in bundle.parts if bundle.is_kept and part.file.key not in self._retracted]
        return self._join([it for it in kept if it.file.games]), self._join([it for it in kept if it.file.rows])

    def _join(self, parts: list[Part]) -> _File:
        if not parts or is_in_place(self._mirror, parts):
            return _File(parts)
        count, start = held_start(self._mirror, parts)
        file, pieces = _File(parts[:count]), [start] if count else []
        for part, piece in prefetched(self._piece, parts[count:]):
            if isinstance(piece, bytes):
                file.parts.append(part)
                file.copied.append(part)
                pieces.append(piece)
            elif piece:
                file.problems.append(piece)
        if file.parts and not is_in_place(self._mirror, file.parts):
            file.data = joined(pieces, file.parts)
        return file

    def _piece(self, part: Part) -> bytes | str | None:
        """Returns the part's content, or an error message, or None if it is retracted."""
        is_held, data = held_start(self._mirror, [part])  # a mirror that was not joined before already has it
        try:
            return data if is_held else download(self._store, part)
        except DamagedObject as error:
            return str(error)
        except JustRetracted:
            return None

    def _put(self, bundle: _Bundle, files: tuple[_File, _File], report: MirrorReport) -> None:
        names = {file.parts[0].file.key for file in files if file.parts}
        for part in reversed(bundle.parts):
            if part.file.key not in names:
                self._mirror.delete(part.file.key)
        for file in files:
            if file.data is not None:
                self._mirror.put(file.parts[0].file.key, file.data, modified=file.parts[-1].time)
                new = [part.file for part in file.copied if part.file.key in bundle.new_keys]
                report.new_games += sum(it.games for it in new)
                report.new_rows += sum(it.rows for it in new)
                report.new_files += any(it.rows for it in new)
            report.add_problems(file.problems if bundle.new_keys else ())
        held = [part.file for file in files for part in file.parts]
        state = "failed" if any(file.problems for file in files) else "held" if bundle.is_kept else "dropped"
        self._database.execute(
            "update bundles set state = ?, games_held = ?, rows_held = ?, tries = tries + 1 where rowid = ?",
            (state, sum(it.games for it in held), sum(it.rows for it in held), bundle.number),
        )
        self._database.executemany(
            """update shards set is_new = 0
            where run = (select run from bundles where rowid = ?) and time = ? and key = ?""",
            ((bundle.number, part.time, part.file.key) for part in bundle.parts if part.file.key in bundle.new_keys),
        )


def _groups(shards: Iterator[list[Part]], rows_wanted: int) -> Iterator[list[list[Part]]]:
    group: list[list[Part]] = []
    rows = 0
    for shard in shards:
        group.append(shard)
        rows += sum(part.file.rows for part in shard)
        if rows >= rows_wanted:
            yield group
            group, rows = [], 0
    if group:
        yield group
