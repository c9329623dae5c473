"""Takes files out of the training data, and puts them back. They wait under `_fleet/`, and their commits stay."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from katafleet.storage import keys
from katafleet.storage.base import ASKS, Store
from katafleet.storage.commits import CommitRef, DataFile
from katafleet.storage.documents import Document
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched


class CommittedShard(NamedTuple):
    """A file of records and any file of their rows, in that order, with the commit that names them."""

    job_id: int
    commit: CommitRef
    time: float
    files: Sequence[DataFile]

    def staged_key(self, file: DataFile) -> str:
        return file.staged_key(self.job_id, self.commit.lane, self.commit.number)


class _Mark(Document):
    """Written anew after each change, so that a mirror learns of one with a single request."""

    token: str


def retracted_keys(store: Store) -> set[str]:
    return {keys.retracted_from(entry.key) for entry in store.list(keys.RETRACTED)}


def retract(store: Store, shards: Iterable[CommittedShard]) -> None:
    """Safe to repeat."""

    def take_out(shard: CommittedShard) -> None:
        # Rows go before their records, as they came after them. A file may be published at any moment.
        for file in reversed(shard.files):
            if not _gather(store, (shard.staged_key(file), file.key), keys.retracted(file.key), shard.time):
                store.put_if_absent(keys.retracted(file.key), b"")  # the store has lost it, and a mirror may have it

    _change(store, take_out, shards)


def restore(store: Store, shards: Iterable[CommittedShard]) -> None:
    """Safe to repeat."""
    lost = {entry.key for entry in store.list(keys.RETRACTED) if not entry.size}

    def put_back(shard: CommittedShard) -> None:
        for file in shard.files:
            if keys.retracted(file.key) in lost:
                store.delete(keys.retracted(file.key))
            else:
                _gather(store, [keys.retracted(file.key)], file.key, shard.time)

    _change(store, put_back, shards)


def _gather(store: Store, sources: Sequence[str], target: str, modified: float) -> bool:
    for _ in range(ASKS):
        moved = [store.move(source, target, modified) for source in sources]
        if any(moved):
            return True
    return store.exists(target)


def _change(store: Store, move: Callable[[CommittedShard], None], shards: Iterable[CommittedShard]) -> None:
    try:
        for _ in prefetched(move, shards, SMALL_REQUESTS_AT_ONCE):
            pass
    finally:
        store.put(keys.RETRACTION_MARK, _Mark(token=secrets.token_hex(8)).to_bytes())
