"""Stores the status documents that coordinators publish about the fleet."""

from pathlib import PurePosixPath
from typing import Any

from katafleet.common import clock
from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Document, Time


class _Status(Document):
    written: Time
    status: dict[str, Any]


def write_status(store: Store, document: dict[str, Any], name: str = "status") -> None:
    store.put(keys.coordinator_document(name), _Status(written=clock.now(), status=document).to_bytes())


def read_status(store: Store, name: str = "status") -> tuple[dict[str, Any], float] | None:
    """Returns a status document and the time when it was written, or None if there is none."""
    found = _Status.find(store, keys.coordinator_document(name))
    return None if found is None else (found.status, found.written)


def list_statuses(store: Store) -> dict[str, float]:
    """Returns the name of each coordinator document and when it was written, by the store's clock."""
    return {PurePosixPath(entry.key).stem: entry.modified for entry in store.list(keys.COORDINATOR)}


def delete_status(store: Store, name: str) -> None:
    store.delete(keys.coordinator_document(name))
