"""Retracts files from the training data, and restores them. Retracted files move under `_fleet/`; commits stay."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from katafleet.storage import keys
from katafleet.storage.base import MAX_ATTEMPTS, Store
from katafleet.storage.documents import Document
from katafleet.storage.lanes.commits import CommitRef, DataFile
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched


class CommittedShard(NamedTuple):
    """A file of records and its file of rows, if any, in that order, with the commit that lists them."""

    job_id: int
    commit: CommitRef
    time: float
    files: Sequence[DataFile]

    def staged_key(self, file: DataFile) -> str:
        return file.staged_key(self.job_id, self.commit.lane, self.commit.number)


class _Mark(Document):
    """A token that is rewritten after each retraction or restore, so that a mirror detects one in one request."""

    token: str


def retracted_keys(store: Store) -> set[str]:
    """Returns the original keys of all retracted files."""
    return {keys.retracted_from(entry.key) for entry in store.list(keys.RETRACTED)}


def retract(store: Store, shards: Iterable[CommittedShard]) -> None:
    """Moves the shards' files out of the training data. It is safe to repeat."""

    def take_out(shard: CommittedShard) -> None:
        # Remove rows first, so that none is left without its game. A staged file may be published at any moment.
        for file in reversed(shard.files):
            if not _gather(store, (shard.staged_key(file), file.key), keys.retracted(file.key), shard.time):
                store.put_if_absent(keys.retracted(file.key), b"")  # lost here, but a mirror may still have it

    _change(store, take_out, shards)


def restore(store: Store, shards: Iterable[CommittedShard]) -> None:
    """Moves the shards' retracted files back into the training data. It is safe to repeat."""
    lost = {entry.key for entry in store.list(keys.RETRACTED) if not entry.size}

    def put_back(shard: CommittedShard) -> None:
        for file in shard.files:
            if keys.retracted(file.key) in lost:
                store.delete(keys.retracted(file.key))
            else:
                _gather(store, [keys.retracted(file.key)], file.key, shard.time)

    _change(store, put_back, shards)


def _gather(store: Store, sources: Sequence[str], target: str, modified: float) -> bool:
    """Moves whichever of `sources` exist to `target`. Returns whether `target` then exists."""
    for _ in range(MAX_ATTEMPTS):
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
