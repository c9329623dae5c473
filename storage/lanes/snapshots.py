"""The saved games of a lane, as one object.

After the blob's header comes one zlib stream: the number of games, then each game's ticket and length, all as unsigned
64-bit little-endian numbers, and then the games back to back.
"""

import struct
import zlib
from collections.abc import Mapping

from katafleet.storage.documents import unwrap_blob, wrap_blob
from katafleet.storage.errors import DamagedObject

MAX_SNAPSHOT_BYTES = 2 << 30
MAX_SNAPSHOT_GAMES = 1 << 20

_COUNT = struct.Struct("<Q")
_ENTRY = struct.Struct("<QQ")


def pack_snapshot(games: Mapping[int, bytes]) -> bytes:
    index = b"".join(_ENTRY.pack(ticket, len(saved)) for ticket, saved in games.items())
    # One large call each to join, compress and hash, since those release the GIL that the engine's threads need.
    plain = b"".join((_COUNT.pack(len(games)), index, *games.values()))
    packed = zlib.compress(plain, level=1)
    if len(plain) > _max_inflated_size(packed):  # a reader would refuse it as a decompression bomb
        packed = zlib.compress(plain, level=0)
    return wrap_blob(packed)


def _max_inflated_size(packed: bytes) -> int:
    """Returns the largest decompressed size that a reader accepts for this compressed data."""
    return min(MAX_SNAPSHOT_BYTES, (64 << 20) + 50 * len(packed))


def unpack_snapshot(data: bytes | None, label: str) -> dict[int, bytes]:
    """Returns a snapshot's saved games by ticket. Raises `DamagedObject` if it is missing or corrupt.

    It decompresses no more than the index declares, so a decompression bomb is refused before it takes memory.
    """
    packed = unwrap_blob(data, label)
    stream = _Inflater(packed, label)
    (count,) = _COUNT.unpack(stream.read(_COUNT.size))
    if count > MAX_SNAPSHOT_GAMES:
        raise DamagedObject(f"{label} is damaged: it declares over {MAX_SNAPSHOT_GAMES:,} games")
    index = list(_ENTRY.iter_unpack(stream.read(count * _ENTRY.size)))
    if sum(length for _, length in index) > _max_inflated_size(packed):
        raise DamagedObject(f"{label} is damaged: it declares over {_max_inflated_size(packed) >> 20:,} MiB")
    return {ticket: stream.read(length) for ticket, length in index}


class _Inflater:
    _CHUNK = 1 << 16

    def __init__(self, packed: bytes, label: str) -> None:
        self._chunks = (packed[start : start + self._CHUNK] for start in range(0, len(packed), self._CHUNK))
        self._stream = zlib.decompressobj()
        self._label = label

    def read(self, length: int) -> bytes:
        parts = []
        while length:
            packed = self._stream.unconsumed_tail or next(self._chunks, b"")
            try:
                part = self._stream.decompress(packed, length)
            except zlib.error as error:
                raise DamagedObject(f"{self._label} is damaged: {error}") from error
            if not part and (not packed or self._stream.eof):
                raise DamagedObject(f"{self._label} is damaged: it ends early")
            parts.append(part)
            length -= len(part)
        return b"".join(parts)
