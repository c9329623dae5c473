"""Stores jobs' start positions by their hash, so that nodes need no shared disk."""

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import put_blob, sha256_of, unwrap_blob


def put_positions(store: Store, data: bytes) -> None:
    """Writes a set of start positions, unless an intact copy is already stored."""
    put_blob(store, keys.positions(sha256_of(data)), data)


def read_positions(store: Store, sha256: str) -> bytes:
    key = keys.positions(sha256)
    return unwrap_blob(store.get_expected(key), f"{store.url}/{key}, which holds the job's start positions,")
