"""`verify`: checks every file of a store, a mirror or a folder of KataGo's output, and finds repeated games.

The lists of files and games are kept in a temporary database on disk, so memory use does not grow with them.
"""

import hashlib
import io
import logging
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from katafleet.common.errors import InputError
from katafleet.storage import DamagedObject, Store, connect, is_fleet_store, keys
from katafleet.storage.data.index import DataIndex, Found, Unread
from katafleet.storage.mirror.manifest import Manifest, read_bundles, read_manifest
from katafleet.storage.prefetch import prefetched
from katafleet.worker.data.checks import check_npz, check_sgfs, row_game_hashes

log = logging.getLogger(__name__)

MAX_PROBLEMS = 1000
MAX_FILE_BYTES = 2 << 30
_HALF_RETRACTED = "is half retracted: repeat the `data retract` or `data restore` that was stopped"

_TABLES = """
create table files (
    key text primary key, size integer, sha256 text, games integer, rows integer, staged text, state text
);
create table tickets (job integer, ticket integer);
create table records (game blob, file integer);
create table row_runs (game blob, file integer, part blob);
"""


@dataclass
class VerifyReport:
    """What `verify` found."""

    games: int = 0
    """The number of distinct games."""
    rows: int = 0
    files: int = 0
    """The number of training files."""
    record_files: int = 0
    duplicate_games: int = 0
    foreign_files: int = 0
    """Files that no commit or manifest names, such as KataGo's own. They are checked like the others."""
    unpublished_files: int = 0
    """Committed files that the next worker has yet to move to their final keys. They are not counted or checked."""
    problems: list[str] = field(default_factory=list)
    retracted_files: int = 0
    """Files that were retracted. Their games and rows are not counted or checked."""
    pruned_files: int = 0
    """Files that `data prune` has deleted."""


class _File(NamedTuple):
    number: int
    key: str
    size: int
    sha256: str | None
    """This and the following fields come from the commit or manifest that names the file, and are otherwise None."""
    games: int | None
    rows: int | None
    staged: str | None
    state: str | None
    """`retracted` or `pruned`, if it is."""


def verify(url: str) -> VerifyReport:
    """Check all the data at `url`. Raises `InputError` if it is not a store and has no data files."""
    store = connect(url)
    with closing(sqlite3.connect("")) as database:
        database.executescript(_TABLES)
        return _Audit(store, database).run()


class _Audit:
    def __init__(self, store: Store, database: sqlite3.Connection) -> None:
        self._store, self._database = store, database
        self._is_fleet = is_fleet_store(store)
        self._report = VerifyReport()
        self._manifest: Manifest | None = None
        self._source = "its commit" if self._is_fleet else "the manifest"
        self._is_changing = False
        self._retractions_seen = self._prunings_seen = self._unlisted_problems = 0
        self._board_lens: dict[tuple[str, ...], tuple[int, str]] = {}

    def run(self) -> VerifyReport:
        # List files before reading commits. A file is published after its commit, so none of a running job looks stray.
        has_files = self._list_files()
        if not (self._is_fleet or self._read_manifest() or has_files):
            raise InputError(f"{self._store.url} is no katafleet store, and has no .npz or .sgfs file: check the path")
        if self._is_fleet:
            self._read_jobs()
        files = map(_File._make, self._database.execute("select rowid, * from files order by key"))
        for file, data in prefetched(self._fetch, files):
            self._check_file(file, data)
        self._compare_games()
        if self._unlisted_problems:
            self._report.problems.append(f"and {self._unlisted_problems:,} more problems")
        return self._report

    def _problem(self, text: str) -> None:
        if len(self._report.problems) < MAX_PROBLEMS:
            self._report.problems.append(text)
        else:
            self._unlisted_problems += 1

    def _list_files(self) -> int:
        entries = (
            (entry.key, entry.size)
            for entry in self._store.list()
            if entry.key.endswith((".npz", ".sgfs")) and not PurePosixPath(entry.key).name.startswith(".")
        )
        return self._database.executemany("insert or ignore into files (key, size) values (?, ?)", entries).rowcount

    def _read_manifest(self) -> bool:
        """Take in a mirror's manifest. Returns whether the folder is a mirror."""
        store, totals = self._store, Counter[str]()
        try:
            if (manifest := read_manifest(store)) is None:
                if is_mirror := store.exists(keys.MIRROR_INDEX) or any(store.list(keys.MANIFEST_PAGES)):
                    self._manifest_problem(f"{keys.MANIFEST} is missing: `sync` writes it again")
                return is_mirror
            for bundle in read_bundles(store):
                for file in bundle.files:
                    totals.update(games=file.games, rows=file.rows)
                    self._note_file(file.key, file.size, file.sha256, file.games, file.rows, None, None)
        except DamagedObject as error:
            self._problem(str(error))
            return True
        self._manifest = manifest
        if (totals["games"], totals["rows"]) != (manifest.games, manifest.rows):
            self._manifest_problem(
                f"{keys.MANIFEST} counts {manifest.rows:,} rows of {manifest.games:,} games, and the pages in "
                f"{keys.MANIFEST_PAGES} have {totals['rows']:,} of {totals['games']:,}"
            )
        return True

    def _manifest_problem(self, text: str) -> None:
        """Report a mismatch with the manifest, unless a `sync` may have changed the mirror since that was read."""
        with suppress(DamagedObject):
            if self._store.exists(keys.MIRROR_UNFINISHED) or read_manifest(self._store) != self._manifest:
                if not self._is_changing:
                    log.warning("a `sync` is under way or was stopped, so the manifest could not be checked in full")
                self._is_changing = True
                return
        self._problem(text)

    def _read_jobs(self) -> None:
        index = DataIndex(self._store)
        self._retractions_seen, self._prunings_seen = index.retractions.known.number, len(index.prunings)
        jobs = {job.id: job for job in index.jobs.all(trust_cache=False)}
        for job in jobs.values():
            if problem := index.jobs.problems.get(job.id):
                self._problem(problem)
            games = 0
            for found in index.read_all(job):
                if isinstance(found, Unread):
                    self._problem(found.problem)
                else:
                    self._note_commit(index, found)
                    games += len(found.commit.finished)
            wanted = job.games_to_play
            if wanted is not None and not (job.needs_count or job.min_games <= games <= wanted):
                self._problem(f"the job {job.name} is {job.state} with {games} games committed, of {wanted} asked for")
        repeats = "select job, ticket from tickets group by job, ticket having count(*) > 1"
        for job_id, ticket in self._database.execute(repeats):
            self._problem(f"game {ticket} of the job {jobs[job_id].name} is committed more than once")

    def _note_commit(self, index: DataIndex, found: Found) -> None:
        tickets = ((found.job.id, game) for game in found.commit.finished)
        self._database.executemany("insert into tickets values (?, ?)", tickets)
        for shard in found.shards:
            state = "pruned" if index.is_pruned(shard) else "retracted" if index.is_retracted(shard) else None
            for file in shard.files:
                self._note_file(file.key, file.size, file.sha256, file.games, file.rows, shard.staged_key(file), state)

    def _note_file(self, *fields: object) -> None:
        self._database.execute("insert or replace into files values (?, ?, ?, ?, ?, ?, ?)", fields)

    def _fetch(self, file: _File) -> bytes | str:
        """Return the file's bytes, or else its state or a description of its problem."""
        store = self._store
        if file.state:
            return _HALF_RETRACTED if file.state == "retracted" and store.exists(file.key) else file.state
        if file.size > MAX_FILE_BYTES:
            return f"is over {MAX_FILE_BYTES >> 30} GiB, and was not checked"
        data = store.get_start(file.key, file.size + 1)
        if data is None and file.staged and store.get_expected(file.staged, 0) is not None:
            return "unpublished"
        if data is None:
            data = store.get_expected(file.key, file.size)  # it may have been published just now
        if data is None and self._is_fleet:
            return self._state_now(file)
        return "is missing" if data is None else data

    def _state_now(self, file: _File) -> str:
        """Describe a committed file that is not in its place, which it may have left since its commit was read."""
        index = DataIndex(self._store)
        if self._store.exists(keys.retracted(file.key)):
            return "retracted" if index.retractions.known.number > self._retractions_seen else _HALF_RETRACTED
        return "pruned" if len(index.prunings) > self._prunings_seen else "is missing"

    def _check_file(self, file: _File, data: bytes | str) -> None:
        report = self._report
        if data in ("retracted", "pruned", "unpublished"):
            report.retracted_files += data == "retracted"
            report.pruned_files += data == "pruned"
            report.unpublished_files += data == "unpublished"
            return
        mismatch = self._manifest_problem if self._manifest else self._problem
        if isinstance(data, str):
            mismatch(f"{file.key} {data}")
            return
        if file.sha256 is None:
            self._report.foreign_files += self._is_fleet or self._manifest is not None
        elif hashlib.sha256(data).hexdigest() != file.sha256:
            mismatch(f"{file.key} does not match the hash in {self._source}")
            if self._is_changing:
                return
        if file.key.endswith(".npz"):
            self._check_rows(file, data)
        elif file.key.endswith(".sgfs"):
            self._check_records(file, data)

    def _check_records(self, file: _File, data: bytes) -> None:
        checked = check_sgfs(data)
        self._report.record_files += 1
        for problem in checked.problems:
            self._problem(f"{file.key}: {problem}")
        if file.games not in (None, checked.games):
            self._problem(f"{file.key} has {checked.games} games, and {self._source} says {file.games}")
        records = ((bytes.fromhex(game), file.number) for game in checked.game_hashes)
        self._database.executemany("insert into records values (?, ?)", records)

    def _check_rows(self, file: _File, data: bytes) -> None:
        checked = check_npz(data)
        self._report.files += 1
        self._report.rows += checked.rows
        for problem in checked.problems:
            self._problem(f"{file.key}: {problem}")
        if checked.board_len is None:
            return
        if file.rows not in (None, checked.rows):
            self._problem(f"{file.key} has {checked.rows} rows, and {self._source} says {file.rows}")
        job_folder = () if self._manifest else PurePosixPath(file.key).parts[:-3]
        board_len, other = self._board_lens.setdefault(job_folder, (checked.board_len, file.key))
        if board_len != checked.board_len:
            self._problem(f"{file.key} has dataBoardLen = {checked.board_len}, and {other} has {board_len}")
        if not checked.problems:
            parts = {} if file.sha256 else _parts_at_ends(data)
            runs = ((bytes.fromhex(game), file.number, parts.get(game)) for game in checked.game_hashes)
            self._database.executemany("insert into row_runs values (?, ?, ?)", runs)

    def _compare_games(self) -> None:
        query, report = self._database.execute, self._report
        query("create index records_by_game on records (game)")
        query(
            """create table repeats as
            select game, min(file) first, max(file) last from records group by game having count(*) > 1 union all
            select game, min(file), max(file) from row_runs group by game
            having count(*) > max(1, count(distinct part))"""
        )
        (report.duplicate_games,) = query("select count(distinct game) from repeats").fetchone()
        (report.games,) = query(
            "select count(*) from (select game from records union select game from row_runs)"
        ).fetchone()
        for first, last, count in query(
            """select a.key, b.key, count(*) from repeats join files a on a.rowid = first join files b on b.rowid = last
            group by first, last"""
        ):
            where = f"twice in {first}" if first == last else f"in both {first} and {last}"
            self._problem(f"{count} {'game is' if count == 1 else 'games are'} {where}")
        if not (report.record_files or self._is_fleet or self._manifest):
            log.warning("there is no .sgfs file, so rows were not matched with their games' records")
            return
        for key, count in (
            ()
            if self._is_changing
            else query(
                """select key, count(*) from row_runs join files on files.rowid = file
            where game not in (select game from records) group by file"""
            )
        ):
            self._problem(f"{key} has rows of {count} game{'s' * (count > 1)} with no record in any .sgfs file")


def _parts_at_ends(npz: bytes) -> dict[str, bytes]:
    """Return digests of the rows of a valid file's first and last games, by game hash.

    KataGo ends a file in mid-game, so those two may continue in other files. Rows that differ are not a repeat.
    """
    with np.load(io.BytesIO(npz)) as arrays:
        targets = arrays["globalTargetsNC"]
    games = np.array(row_game_hashes(targets))
    return {str(game): hashlib.sha256(targets[games == game].tobytes()).digest() for game in games[[0, -1]]}
