"""Reads training rows as named arrays."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from configs.errors import InputError
from katafleet.api.arguments import Location
from storage import DamagedObject, connect, is_fleet_store
from worker.data.checks import check_npz


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of one training file. `rows[name]` is one of its arrays, and `len(rows)` their first dimension."""

    file: str
    """Its path or URL."""
    arrays: dict[str, NDArray[Any]] = field(repr=False)
    """KataGo's seven arrays, by KataGo's names."""

    def __len__(self) -> int:
        return len(self.arrays["globalInputNC"])

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)


def read_rows(source: Location) -> Iterator[Rows]:
    """Each training file under a store, a mirror, KataGo's output or a folder within them, oldest first.

    The files are those that are there at the call. One that fails the checks of `verify` raises `DamagedObject`.
    """
    store = connect(os.fspath(source))
    is_fleet = is_fleet_store(store)
    files = sorted(
        (entry.modified, entry.key)
        for entry in store.list()
        if entry.key.endswith(".npz") and not PurePosixPath(entry.key).name.startswith(".")
    )
    if not (files or is_fleet):
        raise InputError(f"{store.url} is no katafleet store, and has no .npz file: check the path")
    return (_read(f"{store.url}/{key}", store.get_expected(key)) for _, key in files)


def _read(file: str, data: bytes | None) -> Rows:
    if data is None:
        raise DamagedObject(f"{file} was removed while the rows were being read: read them again")
    if problems := check_npz(data).problems:
        raise DamagedObject(f"{file}: {'; '.join(problems)}. Restore it from a backup, or move it away")
    with np.load(io.BytesIO(data)) as arrays:
        return Rows(file, dict(arrays))
