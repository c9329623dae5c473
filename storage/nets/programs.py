"""Shares compiled programs between the workers of a fleet."""

import logging

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import unwrap_blob, wrap_blob
from katafleet.storage.errors import DamagedObject, StoreUnavailable

log = logging.getLogger(__name__)


class StoredPrograms:
    """The fleet's shared cache of compiled programs. A failure only costs a compilation, so it is only logged."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def get(self, key: str) -> bytes | None:
        try:
            data = self._store.get(keys.program(key))
            return None if data is None else unwrap_blob(data, f"{self._store.url}/{keys.program(key)}")
        except (StoreUnavailable, DamagedObject) as error:
            log.warning("compiling instead of using the stored program: %s", error)
            return None

    def put(self, key: str, data: bytes) -> None:
        try:
            self._store.put(keys.program(key), wrap_blob(data))
        except StoreUnavailable as error:
            log.warning("the compiled program was not shared: %s", error)
