"""Packs the commits of an ended job into a few compressed objects, and reads a commit from either place."""

from functools import lru_cache

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import MAX_DOCUMENT_BYTES
from katafleet.storage.errors import StoreUnavailable
from katafleet.storage.lanes.commits import Commit, commit_log
from katafleet.storage.lanes.snapshots import pack_snapshot, unpack_snapshot
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched

COMMITS_PER_VOLUME = 256


class CommitReader:
    """Reads commits, archived or not. It keeps the last few volumes that it has read. Thread-safe."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._archived_jobs: set[int] = set()
        self._volume = lru_cache(maxsize=4)(self._read_volume)

    def read(self, job_id: int, lane: int, number: int) -> Commit:
        """Raises `DamagedObject` if the commit is missing or damaged."""
        log, data = commit_log(self._store, job_id, lane), self.stored(job_id, lane, number)
        return log.read(number) if data is None else log.parse(number, data)

    def stored(self, job_id: int, lane: int, number: int) -> bytes | None:
        key = keys.archive(job_id, lane, number // COMMITS_PER_VOLUME)
        if job_id in self._archived_jobs and (data := self._volume(key).get(number)):
            return data
        if (data := self._store.get_start(keys.commit(job_id, lane, number), MAX_DOCUMENT_BYTES + 1)) is not None:
            return data
        if data := self._read_volume(key).get(number):  # a volume that was absent before may be there now
            self._archived_jobs.add(job_id)
            self._volume.cache_clear()
        return data

    def _read_volume(self, key: str) -> dict[int, bytes]:
        data = self._store.get_expected(key)
        return {} if data is None else unpack_snapshot(data, f"{self._store.url}/{key}")


def archive_lane(store: Store, job_id: int, lane: int, last: int) -> None:
    """Moves a closed lane's commits into volumes, except the last, which has its totals. It is safe to repeat."""
    reader = CommitReader(store)
    for volume in range((last - 1) // COMMITS_PER_VOLUME + 1):
        numbers = range(max(1, volume * COMMITS_PER_VOLUME), min(last, (volume + 1) * COMMITS_PER_VOLUME))
        read = prefetched(lambda number: reader.stored(job_id, lane, number), numbers, SMALL_REQUESTS_AT_ONCE)
        commits = {number: data for number, data in read if data}
        if len(commits) < len(numbers):  # it may be a false "not found", and a volume must never lose a commit
            continue
        key, packed = keys.archive(job_id, lane, volume), pack_snapshot(commits)
        store.put(key, packed)
        if store.get_expected(key) != packed:
            raise StoreUnavailable(f"{store.url}/{key} was written, and yet is not found")
        for _ in prefetched(store.delete, (keys.commit(job_id, lane, it) for it in commits), SMALL_REQUESTS_AT_ONCE):
            pass
