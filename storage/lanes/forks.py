"""Stores the positions that future games start from, for any worker of any job with the same settings.

Positions are kept in immutable objects called *parcels*. The worker that creates a parcel's claim object gets the
parcel, and deletes it. So a failure at any step can lose positions, but can never hand one out twice.
"""

import logging
import math
import random
import secrets
from collections.abc import Sequence

from katafleet.storage import keys
from katafleet.storage.base import Entry, Store
from katafleet.storage.documents import wrap_blob
from katafleet.storage.errors import DamagedObject
from katafleet.storage.lanes.snapshots import pack_snapshot, unpack_snapshot

log = logging.getLogger(__name__)

SMALL_PARCEL_SIZE, MAX_PARCEL_SIZE = 32, 256
PARCELS_PER_PUT = 8
CLAIMS_PER_TAKE = 24
DELETIONS_PER_PUT = 4 * PARCELS_PER_PUT
PARCELS_PER_WORKER, MIN_KEPT, MAX_KEPT = 8, 64, 1024
CLAIM_SECONDS = 3600
"""How long a claim is kept. It must outlast its parcel, which a write retried after a lost reply may bring back."""

_PARCEL, _CLAIM = ".parcel", ".claim"


class StoredPositions:
    """One worker's access to the stored positions of one kind. Not thread-safe."""

    def __init__(self, store: Store, settings: str, kind: str, workers: int) -> None:
        self._store, self._folder, self._workers = store, keys.forks(settings, kind), max(1, workers)
        self._small_parcel: str | None = None

    def take(self, count: int) -> list[bytes]:
        """Removes up to `count` positions from the store, from the newest parcels, and returns them."""
        parcels = _unclaimed(list(self._store.list(self._folder)))
        # Shuffle, or workers that start together would all ask for the same parcel.
        newest = PARCELS_PER_WORKER * (self._workers - 1)
        parcels[:newest] = random.sample(parcels[:newest], len(parcels[:newest]))
        positions: list[bytes] = []
        for key in parcels[:CLAIMS_PER_TAKE]:
            if len(positions) < count:
                positions += self._take_parcel(key)
        self._write(positions[count:])
        return positions[:count]

    def put(self, positions: Sequence[bytes]) -> None:
        """Stores positions. If it raises, some may have been stored anyway, so never retry with the same ones."""
        if not positions:
            return
        # Merge with our last small parcel, or frequent commits would leave more parcels than a worker may claim.
        earlier, self._small_parcel = self._small_parcel, None
        self._write([*positions, *(self._take_parcel(earlier) if earlier else ())])
        self._delete_old()

    def _write(self, positions: Sequence[bytes]) -> None:
        size = min(max(SMALL_PARCEL_SIZE, math.ceil(len(positions) / PARCELS_PER_PUT)), MAX_PARCEL_SIZE)
        for start in range(0, len(positions), size)[:PARCELS_PER_PUT]:
            key, parcel = f"{self._folder}{secrets.token_hex(12)}{_PARCEL}", positions[start : start + size]
            self._store.put(key, pack_snapshot(dict(enumerate(parcel))))
            self._small_parcel = key if len(parcel) < SMALL_PARCEL_SIZE else None

    def _take_parcel(self, key: str) -> list[bytes]:
        # Claim before reading: if an earlier claim has been cleaned up, its parcel is then found to be gone too.
        if not self._store.create(key + _CLAIM, wrap_blob(secrets.token_bytes(16))):
            return []
        if (data := self._store.get(key)) is None:
            return []
        self._store.delete(key)
        try:
            return list(unpack_snapshot(data, f"{self._store.url}/{key}").values())
        except DamagedObject as error:
            log.warning("%s. The positions in it are not played", error)
            return []

    def _delete_old(self) -> None:
        entries = list(self._store.list(self._folder))
        now = max((entry.modified for entry in entries), default=0.0)  # by the store's clock
        kept = min(max(MIN_KEPT, PARCELS_PER_WORKER * self._workers), MAX_KEPT)
        old = _unclaimed(entries)[kept:]
        old += [entry.key for entry in entries if entry.key.endswith(_CLAIM) and entry.modified < now - CLAIM_SECONDS]
        for key in random.sample(old, min(len(old), DELETIONS_PER_PUT)):
            if key.endswith(_CLAIM):
                self._store.delete(key.removesuffix(_CLAIM))  # first, in case its taker was killed
            self._store.delete(key)


def _unclaimed(entries: list[Entry]) -> list[str]:
    """Returns the keys of the parcels that have no claim, newest first."""
    listed = {entry.key for entry in entries}
    newest_first = (entry.key for entry in sorted(entries, key=lambda entry: -entry.modified))
    return [key for key in newest_first if key.endswith(_PARCEL) and key + _CLAIM not in listed]
