"""The container of a saved game: a header, then entries that are only ever appended.

    header   "KFGAME", version (uint16), seed (16 bytes)
    entry    tag (uint8), length (uint32), payload, CRC-32 of everything before it but the other CRCs (uint32)

Numbers are little-endian. The chained CRC catches entries that are damaged, lost, swapped or from another game.
"""

import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

from katafleet.common.errors import KatafleetError
from katafleet.worker.games.rng import derived_bits

VERSION = 1
MAX_BYTES = 64 << 20
"""A game of 4,096 moves that visits every move on every turn takes 15 MB."""
MAX_ENTRIES = 200_000
"""A game of 4,096 moves, with a side position on every turn and a lead for each, has under 150,000."""

_MAGIC = b"KFGAME"
_HEADER = struct.Struct("<6sH16s")
_LEAD = struct.Struct("<BI")
_CHECKSUM = struct.Struct("<I")


class BadSave(KatafleetError):
    """A saved game is damaged, or does not fit the config."""


class Journal:
    """One thread appends, and any other may take `to_bytes` meanwhile."""

    def __init__(self, seed: int) -> None:
        self._chunks = [_HEADER.pack(_MAGIC, VERSION, seed.to_bytes(16, "little"))]
        self._checksum = zlib.crc32(self._chunks[0])

    def append(self, *entries: tuple[int, bytes]) -> None:
        """Add (tag, payload) entries. A reader sees all of them or none."""
        chunks = []
        for tag, payload in entries:
            lead = _LEAD.pack(tag, len(payload))
            self._checksum = zlib.crc32(payload, zlib.crc32(lead, self._checksum))
            chunks += [lead, payload, _CHECKSUM.pack(self._checksum)]  # the caller keeps the same payload, uncopied
        self._chunks.extend(chunks)

    def to_bytes(self) -> bytes | None:
        """None while there is no entry."""
        chunks = self._chunks.copy()  # atomic, whereas a large join lets go of the GIL
        return b"".join(chunks) if len(chunks) > 1 else None


class Journaled(ABC):
    """A game's record, which changes only by entries of its journal, so a live and a restored one cannot differ."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._journal = Journal(seed)

    @classmethod
    def read(cls, saved: bytes) -> Self:
        """Raises `BadSave` for a damaged journal, and `ValueError` for entries that make no sense."""
        record = cls(read_seed(saved))
        for count, entry in enumerate(read_entries(saved)):
            if count >= MAX_ENTRIES:
                raise ValueError(f"it has more than {MAX_ENTRIES} entries")
            record._add(entry)
        return record

    def save(self) -> bytes | None:
        return self._journal.to_bytes()

    @property
    def game_hash(self) -> str:
        """32 hexadecimal digits that identify the game. They depend on its seed alone."""
        return f"{derived_bits(self.seed, 'identity'):032X}"

    def _add(self, *entries: tuple[int, bytes]) -> None:
        for tag, payload in entries:
            self._apply(tag, payload)
        self._journal.append(*entries)

    @abstractmethod
    def _apply(self, tag: int, payload: bytes) -> None:
        """Raises `ValueError` for an entry that makes no sense here."""


def read_seed(saved: bytes) -> int:
    if len(saved) > MAX_BYTES:
        raise BadSave(f"the saved game has {len(saved)} bytes, and the limit is {MAX_BYTES}")
    if len(saved) < _HEADER.size or not saved.startswith(_MAGIC):
        raise BadSave("this is not a saved game")
    _, version, seed = _HEADER.unpack_from(saved)
    if version != VERSION:
        raise BadSave(f"the saved game has format {version}, and this release reads {VERSION}: upgrade katafleet")
    return int.from_bytes(seed, "little")


def read_entries(saved: bytes) -> Iterator[tuple[int, bytes]]:
    """The (tag, payload) entries of a journal whose header `read_seed` has accepted."""
    offset = _HEADER.size
    checksum = zlib.crc32(saved[:offset])
    while True:
        payload_start = offset + _LEAD.size
        if payload_start > len(saved):
            raise BadSave("the saved game is cut short")
        tag, length = _LEAD.unpack_from(saved, offset)
        end = payload_start + length
        checksum = zlib.crc32(saved[offset:end], checksum)
        if saved[end : end + _CHECKSUM.size] != _CHECKSUM.pack(checksum):
            raise BadSave(f"the saved game is damaged in the entry at byte {offset}")
        yield tag, saved[payload_start:end]
        offset = end + _CHECKSUM.size
        if offset == len(saved):
            return
