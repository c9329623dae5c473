"""The formats of the objects under `_fleet/`. Each has a format version and a checksum, and none is pickled."""

import hashlib
import re
import zlib
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import ConfigDict, Field, ValidationError

from katafleet.common.errors import InputError
from katafleet.common.frozen import Frozen
from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.errors import DamagedObject

FORMAT_VERSION = 2
"""The format of documents. Format 2 only adds fields to format 1, so the same classes read both."""
BLOB_VERSION = 1
MAX_DOCUMENT_BYTES = 64 << 20

Count = Annotated[int, Field(ge=0, lt=1 << 63)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Time = Annotated[float, Field(ge=0, lt=1e11)]
"""Seconds since 1970."""

_DOCUMENT = re.compile(rb'\{"format":(\d{1,9}),(?:"crc32":"([0-9a-f]{8})","body":)?')
_BLOB = re.compile(rb"katafleet (\d{1,9}) ([0-9a-f]{64})\n")


class DocumentPart(Frozen):
    """A strictly validated record that can be nested in a `Document`."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Document(DocumentPart):
    """A record that is stored as the JSON object `{"format": 2, "crc32": ..., "body": {...}}`."""

    def to_bytes(self, *, compact: bool = False) -> bytes:
        """Returns the stored form. With `compact`, the fields that have their default values are left out."""
        body = self.model_dump_json(exclude_defaults=compact).encode()
        return b'{"format":%d,"crc32":"%08x","body":%s}\n' % (FORMAT_VERSION, zlib.crc32(body), body)

    @classmethod
    def from_bytes(cls, data: bytes, label: str) -> Self:
        """Parses a stored document. Raises `DamagedObject` if it is corrupt, or `InputError` for a newer format."""
        header = _DOCUMENT.match(data)
        if header is None or len(data) > MAX_DOCUMENT_BYTES:
            raise DamagedObject(f"{label} is damaged: it is not a katafleet document. Restore it from a backup")
        if int(header[1]) > FORMAT_VERSION:
            raise InputError(
                f"{label} has format {int(header[1])}, and this katafleet reads up to {FORMAT_VERSION}: upgrade it"
            )
        body = data[header.end() : -len(b"}\n")]
        if header[2] != b"%08x" % zlib.crc32(body):
            raise DamagedObject(f"{label} is damaged: its checksum is wrong. Restore it from a backup")
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise DamagedObject(f"{label} is damaged: {where}: {first['msg']}. Restore it from a backup") from error

    @classmethod
    def find(cls, store: Store, key: str) -> Self | None:
        """Reads a document that may be absent. Returns None if it is."""
        data = store.get(key)
        return None if data is None else cls.from_bytes(data, f"{store.url}/{key}")

    @classmethod
    def read(cls, store: Store, key: str) -> Self:
        """Reads a document that should exist. Raises `DamagedObject` if it does not."""
        return cls.from_bytes(read_expected(store, key), f"{store.url}/{key}")


def read_expected(store: Store, key: str) -> bytes:
    """Returns the content of an object that should exist. Raises `DamagedObject` if it does not."""
    if (data := store.get_expected(key, MAX_DOCUMENT_BYTES)) is None:
        raise DamagedObject(f"{store.url}/{key} is missing. Restore it from a backup")
    return data


def numbers_in(listed: Iterable[str]) -> set[int]:
    """Returns the numbers that the listed keys or folders are named by."""
    return {number for key in listed if (number := keys.number_in(key)) is not None}


def sha256_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def wrap_blob(payload: bytes) -> bytes:
    """Prefixes binary data with the header line `katafleet FORMAT SHA256`."""
    return b"".join((f"katafleet {BLOB_VERSION} {sha256_of(payload)}\n".encode(), payload))


def put_blob(store: Store, key: str, payload: bytes) -> bool:
    """Writes a blob unless an intact copy is already stored. Returns whether it wrote."""
    blob = wrap_blob(payload)
    if store.get(key) == blob:
        return False
    store.put(key, blob)
    return True


def unwrap_blob(data: bytes | None, label: str) -> bytes:
    """Returns a blob's payload. Raises `DamagedObject` if the blob is missing or corrupt."""
    if data is None:
        raise DamagedObject(f"{label} is missing")
    header = _BLOB.match(data)
    if header is None or int(header[1]) != BLOB_VERSION:
        raise DamagedObject(f"{label} is damaged, or of a format that this katafleet does not read")
    payload = data[header.end() :]
    if sha256_of(payload) != header[2].decode():
        raise DamagedObject(f"{label} is damaged: its checksum is wrong")
    return payload
