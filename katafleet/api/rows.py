"""Reads training rows as named arrays."""

import io
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from katafleet.api.arguments import Location, whole_number
from katafleet.common.errors import InputError
from katafleet.storage import DamagedObject, connect, is_fleet_store
from katafleet.storage.data.index import DataIndex
from katafleet.storage.data.retracting import unmoved_keys
from katafleet.worker.channels import CHANNELS, INPUTS, MAPS, PLANES
from katafleet.worker.data.checks import check_npz

_MAX_WORKERS = 1_000_000


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of one training file. `rows[name]` is an array or a named channel, and `len(rows)` is the row count."""

    file: str
    """The file's path or URL."""
    arrays: dict[str, NDArray[Any]] = field(repr=False)
    """KataGo's seven arrays, by KataGo's names."""

    def __len__(self) -> int:
        return len(self.arrays[INPUTS])

    def __getitem__(self, name: str) -> NDArray[Any]:
        """Return an array or a channel.

        A channel is a view, except that input planes are unpacked to uint8 [..., L, L].
        """
        if name in self.arrays:
            return self.arrays[name]
        channel = CHANNELS[name]
        values = self.arrays[channel.array][:, channel.at]
        if channel.array != PLANES:
            return values
        side = self.arrays[MAPS].shape[-1]
        return np.unpackbits(values, axis=-1, count=side**2).reshape(*values.shape[:-1], side, side)

    def __iter__(self) -> Iterator[str]:
        """Iterate over the names of the seven arrays."""
        return iter(self.arrays)


def read_rows(source: Location, *, worker: int = 0, workers: int = 1) -> Iterator[Rows]:
    """Iterate over the training files of a store, a mirror, KataGo's output or a folder within one, oldest first.

    The files are listed when this is called. A file that fails the checks of `verify` raises `DamagedObject`.
    `workers` processes that each give their own `worker`, from 0, read each file once between them.
    """
    whole_number("worker", worker, (0, (whole_number("workers", workers, (1, _MAX_WORKERS)) or 1) - 1))
    store = connect(os.fspath(source))
    is_fleet = is_fleet_store(store)
    retracted = set(unmoved_keys(DataIndex(store))) if is_fleet else set()
    files = sorted(
        (entry.modified, entry.key)
        for entry in store.list()
        if entry.key.endswith(".npz") and not PurePosixPath(entry.key).name.startswith(".")
    )
    if not (files or is_fleet):
        raise InputError(f"{store.url} is no katafleet store, and has no .npz file: check the path")
    # A file's worker follows from its name alone, since the workers may list a growing folder at different times.
    own = (
        key for _, key in files if key not in retracted and zlib.crc32(key.encode(errors="replace")) % workers == worker
    )
    return (_read(f"{store.url}/{key}", store.get_expected(key)) for key in own)


def _read(file: str, data: bytes | None) -> Rows:
    if data is None:
        raise DamagedObject(f"{file} was removed while the rows were being read: read them again")
    if problems := check_npz(data).problems:
        raise DamagedObject(f"{file}: {'; '.join(problems)}. Restore it from a backup, or move it away")
    with np.load(io.BytesIO(data)) as arrays:
        return Rows(file, dict(arrays))
