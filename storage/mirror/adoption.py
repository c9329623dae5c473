"""Takes over a folder that has files and no database: a mirror of format 1, or one that has lost its database.

Such a folder may hold the only copy of some rows, so each file is recognized rather than fetched again.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import filterfalse, islice, takewhile

from katafleet.common.errors import InputError
from katafleet.storage import keys
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.data.index import DataIndex
from katafleet.storage.data.shards import Shard
from katafleet.storage.documents import Count, Document, Time, sha256_of
from katafleet.storage.errors import DamagedObject
from katafleet.storage.lanes.commits import DataFile
from katafleet.storage.mirror.bundles import described
from katafleet.storage.mirror.catalog import SHARDS_PER_PAGE, Catalog, Move, Swap, run_of
from katafleet.storage.mirror.joining import rows_in, stamp
from katafleet.storage.mirror.manifest import Bundle, read_bundles, read_manifest

log = logging.getLogger(__name__)

_MAX_JOINED_SHARDS = 100_000


class _JournalEntry(Document):
    """A commit that a mirror of format 1 has read."""

    job: str
    lane: Count
    commit: Count
    time: Time
    files: tuple[DataFile, ...]


class _Layout(Document):
    """The settings of a mirror of format 1."""

    join_rows: Count | None = None
    keep_rows: Count | None = None


def recall(catalog: Catalog, folder: LocalStore, index: DataIndex) -> None:
    """Fills a new database from the folder's manifest, or from the settings and journal of format 1."""
    with suppress(DamagedObject):
        if folder.exists(keys.MANIFEST) and read_manifest(folder) is None:
            raise InputError(f"{folder.url}/{keys.MANIFEST} is not katafleet's, and `sync` needs that name: move it")
    has_files = any(not it.startswith(".") for it in folder.folders())
    catalog.change(is_adopting=has_files)
    with suppress(DamagedObject):
        if layout := _Layout.find(folder, keys.MIRROR_LAYOUT_1):
            catalog.change(join_rows=layout.join_rows, keep_rows=layout.keep_rows)
    ids = {job.uid: job.id for job in index.jobs.all()} if folder.exists(keys.MIRROR_JOURNAL_1) else {}
    for entry in _journal(folder):
        if entry.job not in ids:  # it is another store's, which the first pass reports
            ids[entry.job] = -len(ids) - 1
        _note_job(catalog, ids[entry.job], entry.job, f"the job {entry.job}")
        _note_commit(catalog, ids[entry.job], entry.lane, entry.commit, entry.time)
    with suppress(DamagedObject):  # whatever the manifest no longer lists is recognized by its content
        if manifest := read_manifest(folder):
            catalog.change(**manifest.model_dump(include={"store", "data_board_len", "join_rows", "keep_rows"}))
            for job in manifest.jobs:
                _note_job(catalog, job.id, job.uid, job.name)
            for bundle in filter(lambda it: it.shards and not any(map(catalog.knows, it.shards)), read_bundles(folder)):
                catalog.insert(bundle)
                catalog.change(shards_placed=max(catalog.state.shards_placed, SHARDS_PER_PAGE * (bundle.page + 1)))
                for shard in bundle.shards:
                    _note_commit(catalog, shard.job_id, shard.lane, shard.commit, shard.time)


def _journal(folder: LocalStore) -> Iterator[_JournalEntry]:
    with suppress(FileNotFoundError), (folder.root / keys.MIRROR_JOURNAL_1).open("rb") as lines:
        for line in lines:
            with suppress(DamagedObject):
                yield _JournalEntry.from_bytes(line, keys.MIRROR_JOURNAL_1)


def _note_job(catalog: Catalog, job_id: int, uid: str, name: str) -> None:
    catalog.query("insert or ignore into jobs (id, uid, name, is_due) values (?, ?, ?, 1)", job_id, uid, name)


def _note_commit(catalog: Catalog, job_id: int, lane: int, number: int, time: float) -> None:
    catalog.query(
        """insert into lanes (job, lane, furthest, time) values (?, ?, ?, ?) on conflict
        do update set furthest = excluded.furthest, time = excluded.time where excluded.furthest > furthest""",
        *(job_id, lane, number, time),
    )


def adopt(catalog: Catalog, folder: LocalStore, index: DataIndex) -> Iterator[Swap]:
    """Yields a swap for each group of waiting shards that the folder already has. Make each before taking the next.

    A file has the name of its first shard, and holds some of the following ones, in order of time.
    """
    for time, first in catalog.waiting():
        is_named = any(folder.exists(name) for file in first.files for name in _names_of(file))
        if is_named and catalog.value("select 1 from waiting where key = ?", first.records.key):
            yield _adopted(catalog, folder, index, first, time)


def _adopted(catalog: Catalog, folder: LocalStore, index: DataIndex, first: Shard, time: float) -> Swap:
    run = run_of(first)

    def following() -> Iterator[Shard]:
        shards = (shard for _, shard in catalog.waiting((run or "", time, first.records.key)))
        return islice(takewhile(lambda it: run_of(it) == run, shards), _MAX_JOINED_SHARDS if run else 1)

    def find(files: Iterable[DataFile]) -> tuple[str, bytes]:
        key = next(filter(folder.exists, (name for file in files for name in _names_of(file))), "")
        return key, (key and folder.get(key)) or b""

    records_key, records = find([first.records])
    with_records = _in_records(records, following())
    # If the first shards have no rows, the file of rows has the name of a later one.
    rows_key, rows = find(shard.rows for shard in with_records or [first] if shard.rows)
    with_rows = _in_rows(rows, iter(with_records), following(), filterfalse(index.is_retracted, following()))

    shards = [*with_records, *(shard for shard in with_rows if shard not in with_records)]
    places = {shard.records.key: place for place, shard in enumerate(shards)}
    files, moves = {}, []
    for kind, key, data, held in (("records", records_key, records, with_records), ("rows", rows_key, rows, with_rows)):
        if held:
            files[kind] = described(key, data, {places[it.records.key]: it.files[kind == "rows"] for it in held})
        elif key:  # nobody can tell which games it holds, so they could otherwise be there twice
            log.warning("%s is not as it was written, and is moved to %s", key, keys.MIRROR_DAMAGED)
            moves.append(Move(key, f"{keys.MIRROR_DAMAGED}{key}.unknown", time))
    if not shards:
        return Swap((), None, moves)
    bundle = Bundle(
        name=keys.in_mirror(first.records.key),
        time=max(shard.time for shard in shards),
        is_full=sum(shard.row_count for shard in shards) >= (catalog.state.join_rows or math.inf),
        shards=tuple(shards),
    )
    return Swap((), bundle.replace(**files), moves, shards)


def _names_of(file: DataFile) -> tuple[str, str]:
    return file.key, keys.in_mirror(file.key)


def _in_records(data: bytes, candidates: Iterator[Shard]) -> list[Shard]:
    """Returns the candidates whose records make up the file, or none if they do not."""
    held, start = [], 0
    for shard in candidates:
        if start >= len(data):
            break
        if sha256_of(data[start : start + shard.records.size]) == shard.records.sha256:
            held.append(shard)
            start += shard.records.size
    return held if start == len(data) else []


def _in_rows(data: bytes, *orders: Iterator[Shard]) -> list[Shard]:
    """Returns the start of one of the orders of shards whose rows make up the file, or none if there is none."""
    rows = rows_in(data) or 0
    for order in orders if data else ():
        held, parts = [], []
        for shard in order:
            if shard.rows:
                held.append(shard)
                parts.append(shard.rows)
                if sum(part.rows for part in parts) >= rows:
                    break
        if parts and (sha256_of(data) == parts[0].sha256 or (rows and data.endswith(stamp(parts)))):
            return held
    return []
