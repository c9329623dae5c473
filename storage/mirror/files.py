"""Downloads a store's files for a mirror, and joins them."""

import io
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from katafleet.storage import keys
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.base import Store
from katafleet.storage.documents import sha256_of
from katafleet.storage.errors import DamagedObject
from katafleet.storage.lanes.commits import DataFile

_TIME_TOLERANCE = 2.0
"""The coarsest resolution of modification times that a disk may have, in seconds."""
_STAMP_BYTES = 64


class Part(NamedTuple):
    """A file in the store. One or more of the same kind make a file in the mirror, under the first one's key."""

    file: DataFile
    staged_key: str
    time: float


class JustRetracted(Exception):
    """The file was retracted after the mirror last read the list of retractions."""


def download(store: Store, part: Part) -> bytes:
    """Returns a file's content, checked against its hash. Raises `DamagedObject` or `JustRetracted`."""
    key = part.file.key
    for _ in range(2):  # the data may have been corrupted in transit
        # The last read finds a file that was published between the first two.
        data = store.get(key) or store.get_expected(part.staged_key) or store.get_expected(key)
        if data is None and store.exists(keys.retracted(key)):
            raise JustRetracted
        if data is None:
            raise DamagedObject(f"{key} is committed, but missing from {store.url}")
        if sha256_of(data) == part.file.sha256:
            return data
    raise DamagedObject(f"{key} does not match the hash in its commit, and was not copied")


def is_in_place(mirror: LocalStore, parts: Sequence[Part]) -> bool:
    """True if the mirror already has the file that these parts make, judging by its time and its size or stamp."""
    first, path = parts[0].file, mirror.root / parts[0].file.key
    with suppress(OSError):
        found = path.stat()
        is_config = not (first.games or first.rows)  # every lane commits the config, each at its own time
        if not is_config and abs(found.st_mtime - parts[-1].time) > _TIME_TOLERANCE:
            return False
        if len(parts) == 1 or not first.rows:
            return found.st_size == sum(part.file.size for part in parts)
        with path.open("rb") as file:
            file.seek(-_STAMP_BYTES, io.SEEK_END)
            return file.read() == _stamp(parts)
    return False


def held_start(mirror: LocalStore, parts: Sequence[Part]) -> tuple[int, bytes]:
    """Returns how many leading parts the mirror's file already holds, and their joined content.

    This saves downloading a growing file's earlier parts again.
    """
    data, size = mirror.get(parts[0].file.key) or b"", 0
    for count in range(len(parts), 1, -1) if parts[0].file.rows else ():
        if data.endswith(_stamp(parts[:count])):
            return (count, data) if _is_sound_zip(data) else (0, b"")
    for count, part in enumerate(parts):
        if sha256_of(data[size : size + part.file.size]) != part.file.sha256:
            return count, data[:size]
        size += part.file.size
    return len(parts), data[:size]


def joined(pieces: Sequence[bytes], parts: Sequence[Part]) -> bytes:
    """Returns the file that the parts make together. Each piece holds one part, or several that are already joined."""
    if len(parts) == 1 or not parts[0].file.rows:
        return b"".join(pieces)
    from numpy.lib import format as npy  # a mirror that joins nothing starts without NumPy

    sources, buffer = [zipfile.ZipFile(io.BytesIO(piece)) for piece in pieces], io.BytesIO()
    # The lowest level takes a third of the time, for files that are a quarter larger.
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = _stamp(parts)
        for name in sources[0].namelist():
            streams = [source.open(name) for source in sources]
            headers = [(npy.read_magic(stream), npy.read_array_header_1_0(stream))[1] for stream in streams]
            (_, *row_shape), _, dtype = headers[0]
            shape = (sum(header[0][0] for header in headers), *row_shape)
            with archive.open(name, "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": shape})
                for stream in streams:
                    while chunk := stream.read(1 << 20):
                        member.write(chunk)
    return buffer.getvalue()


def _stamp(parts: Sequence[Part]) -> bytes:
    """Returns the hash of the parts that is stored as the zip comment at the end of a joined `.npz` file."""
    return sha256_of(" ".join(part.file.sha256 for part in parts).encode()).encode()


def _is_sound_zip(data: bytes) -> bool:
    with suppress(zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
        return zipfile.ZipFile(io.BytesIO(data)).testzip() is None
    return False
