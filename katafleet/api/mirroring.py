"""Copies a store's committed data to the folder that a trainer reads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from katafleet.api.arguments import JOIN_ROWS, MAX_JOIN_ROWS, Location, whole_number
from katafleet.common.errors import InputError
from katafleet.storage import open_store
from katafleet.storage.mirror.mirror import Mirror, open_mirror
from katafleet.storage.mirror.report import MirrorReport
from katafleet.storage.records.job import MAX_AMOUNT


def sync(
    store: Location,
    folder: Location,
    *,
    job: str | None = None,
    matches: bool = False,
    join: bool | int = False,
    keep_rows: int | None = None,
) -> MirrorReport:
    """Copy the committed data that `folder` lacks, from all jobs, or from one and with `matches` its matches.

    A damaged file is skipped, and named in the report's `problems`. `join` joins small files into files of that many
    rows, or of `JOIN_ROWS` if it is True. `keep_rows` keeps only the files with the newest rows. The folder remembers
    both settings for later calls.
    """
    with arranged_mirror(store, folder, job, matches, join, keep_rows) as mirror:
        return mirror.update()


@contextmanager
def arranged_mirror(
    store: Location, folder: Location, job: str | None, matches: bool, join: bool | int, keep_rows: int | None
) -> Iterator[Mirror]:
    """Open the mirror at `folder`, apply `join` and `keep_rows` to it, and yield it for one or more passes."""
    join_rows = None if isinstance(join, bool) else whole_number("--join-rows", join, (1, MAX_JOIN_ROWS))
    keep_rows = whole_number("--keep-rows", keep_rows, (1, MAX_AMOUNT))
    folder = os.fspath(folder)
    if "://" in folder or not folder:
        raise InputError(f"{folder!r} is not a folder: write `katafleet sync STORE DIR`, with DIR on a disk")
    with open_mirror(open_store(os.fspath(store)), Path(folder), job, with_matches=matches) as mirror:
        mirror.arrange(join_rows, keep_rows, default_join_rows=JOIN_ROWS if join is True else None)
        yield mirror
