"""Copies a store's committed data to the folder that a trainer reads."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from configs.errors import InputError
from katafleet.api.arguments import Location
from storage import open_store
from storage.mirror import Mirror, MirrorReport, open_mirror


def sync(store: Location, folder: Location, *, job: str | None = None) -> MirrorReport:
    """Copy what `folder` lacks, of all jobs or of one. A damaged file is left out, and named in `problems`."""
    with mirror_of(store, folder, job) as mirror:
        return mirror.update()


def mirror_of(store: Location, folder: Location, job: str | None) -> AbstractContextManager[Mirror]:
    """For one pass or many."""
    folder = os.fspath(folder)
    if "://" in folder or not folder:
        raise InputError(f"{folder!r} is not a folder: write `katafleet sync STORE DIR`, with DIR on a disk")
    return open_mirror(open_store(os.fspath(store)), Path(folder), job)
