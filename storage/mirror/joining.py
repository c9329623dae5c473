"""Cuts and joins training files without unpacking more than a megabyte at a time."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from katafleet.storage.documents import sha256_of
from katafleet.storage.lanes.commits import DataFile

if TYPE_CHECKING:
    import numpy as np

_CHUNK_BYTES = 1 << 20


class Piece(NamedTuple):
    """A range of a file: of its rows if it is an `.npz` file, and otherwise of its bytes."""

    data: bytes
    start: int
    end: int
    length: int
    """That of the whole file."""


def length_of(part: DataFile) -> int:
    """Returns a committed file's length in the unit of a `Piece`."""
    return part.rows or part.size


def joined(pieces: Sequence[Piece], parts: Sequence[DataFile]) -> bytes:
    """Returns the file that the pieces make. Each holds one of the committed files in `parts`."""
    if not parts[0].rows:
        return b"".join(piece.data[piece.start : piece.end] for piece in pieces)
    pieces = _merged(pieces)
    if len(pieces) == 1 and pieces[0].end - pieces[0].start == pieces[0].length:
        return pieces[0].data
    from numpy.lib import format as npy  # a mirror that joins nothing starts without NumPy

    buffer = io.BytesIO()
    sources = [zipfile.ZipFile(io.BytesIO(piece.data)) for piece in pieces]
    # The lowest level takes a third of the time, for files that are a quarter larger.
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = stamp(parts)
        for name in sources[0].namelist():
            (_, *row_shape), dtype = _header(sources[0].open(name))
            shape = (sum(piece.end - piece.start for piece in pieces), *row_shape)
            with archive.open(name, "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": shape})
                for source, piece in zip(sources, pieces, strict=True):
                    _copy_rows(source.open(name), member, piece)
    return buffer.getvalue()


def stamp(parts: Iterable[DataFile]) -> bytes:
    """Returns the hash of the parts that is stored as the zip comment at the end of a joined `.npz` file."""
    return sha256_of(" ".join(part.sha256 for part in parts).encode()).encode()


def rows_in(npz: bytes) -> int | None:
    """Returns the number of rows in a training file, or None if it is damaged."""
    with suppress(zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, IndexError):
        archive = zipfile.ZipFile(io.BytesIO(npz))
        return None if archive.testzip() else _header(archive.open(archive.namelist()[0]))[0][0]
    return None


def _merged(pieces: Sequence[Piece]) -> list[Piece]:
    """Merges neighbouring pieces of one file, since each piece unpacks its file from the start."""
    merged = [pieces[0]]
    for piece in pieces[1:]:
        if piece.data is merged[-1].data and piece.start == merged[-1].end:
            merged[-1] = merged[-1]._replace(end=piece.end)
        else:
            merged.append(piece)
    return merged


def _header(array: IO[bytes]) -> tuple[tuple[int, ...], "np.dtype[Any]"]:
    from numpy.lib import format as npy

    npy.read_magic(array)
    shape, _, dtype = npy.read_array_header_1_0(array)
    return shape, dtype


def _copy_rows(source: IO[bytes], target: IO[bytes], piece: Piece) -> None:
    (_, *row_shape), dtype = _header(source)
    row_bytes = dtype.itemsize * math.prod(row_shape)
    source.seek(piece.start * row_bytes, io.SEEK_CUR)
    left = (piece.end - piece.start) * row_bytes
    while chunk := source.read(min(left, _CHUNK_BYTES)):
        target.write(chunk)
        left -= len(chunk)
