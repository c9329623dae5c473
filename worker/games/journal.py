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
"""The size limit of a saved game. One of 4,096 moves that visits every move on every turn takes 15 MB."""
MAX_ENTRIES = 200_000
"""The entry limit. A game of 4,096 moves, with a side position on every turn and all leads, has under 150,000."""

_MAGIC = b"KFGAME"
_HEADER = struct.Struct("<6sH16s")
_LEAD = struct.Struct("<BI")
_CHECKSUM = struct.Struct("<I")


class BadSave(KatafleetError):
    """A saved game is damaged, or does not fit the config."""


class Journal:
    """An append-only log of checksummed entries. One thread appends, and others may call `to_bytes` meanwhile."""

    def __init__(self, seed: int) -> None:
        self._chunks = [seed_only(seed)]
        self._checksum = zlib.crc32(self._chunks[0])

    def append(self, *entries: tuple[int, bytes]) -> None:
        """Add (tag, payload) entries. A reader sees all of them or none."""
        chunks = []
        for tag, payload in entries:
            lead = _LEAD.pack(tag, len(payload))
            self._checksum = zlib.crc32(payload, zlib.crc32(lead, self._checksum))
            chunks += [lead, payload, _CHECKSUM.pack(self._checksum)]  # the payload is shared with the caller
        self._chunks.extend(chunks)

    def to_bytes(self) -> bytes | None:
        """Return the header and the entries so far, or None if there is no entry yet."""
        chunks = self._chunks.copy()  # atomic, whereas a large join releases the GIL
        return b"".join(chunks) if len(chunks) > 1 else None


class Journaled(ABC):
    """The base of game records. All state changes by journal entries, so a restored record equals the live one."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._journal = Journal(seed)

    @classmethod
    def read(cls, saved: bytes) -> Self:
        """Rebuild a record from a save. Raises `BadSave` if it is corrupt, and `ValueError` for invalid entries."""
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
        """Update the record with one entry. Raises `ValueError` if the entry is malformed or out of place."""


def seed_only(seed: int) -> bytes:
    """Return the save of a game that has no entry yet, as while it plays its opening."""
    return _HEADER.pack(_MAGIC, VERSION, seed.to_bytes(16, "little"))


def is_seed_only(saved: bytes) -> bool:
    return len(saved) == _HEADER.size and saved == seed_only(int.from_bytes(saved[-16:], "little"))


def read_seed(saved: bytes) -> int:
    """Check a saved game's size and header, and return its seed. Raises `BadSave`."""
    if len(saved) > MAX_BYTES:
        raise BadSave(f"the saved game has {len(saved)} bytes, and the limit is {MAX_BYTES}")
    if len(saved) < _HEADER.size or not saved.startswith(_MAGIC):
        raise BadSave("this is not a saved game")
    _, version, seed = _HEADER.unpack_from(saved)
    if version != VERSION:
        raise BadSave(f"the saved game has format {version}, and this release reads {VERSION}: upgrade katafleet")
    return int.from_bytes(seed, "little")


def read_entries(saved: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the (tag, payload) entries of a journal whose header `read_seed` has accepted. Raises `BadSave`."""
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
