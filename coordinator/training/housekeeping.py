"""Bounds the space that a long training run takes: it thins old nets and checkpoints, and can prune old rows."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from katafleet.common import clock
from katafleet.coordinator.training.folder import NET_FILE, TrainingFolder
from katafleet.coordinator.training.options import TrainOptions
from katafleet.storage import Job, JobReader, Store, keys
from katafleet.storage.data.pruning import prune
from katafleet.storage.data.unused_nets import unneeded
from katafleet.storage.documents import sha256_of
from katafleet.storage.records.origins import Selection

KEPT_CHECKPOINTS = 8
"""Of the checkpoints that the trainer archives twice a day."""
_THIN_SECONDS = 10.0
_PRUNE_SECONDS = 6 * 3600.0


def least_missed_first(times: list[float], keep: int) -> Iterator[int]:
    """Yield the places in the ascending `times` to drop, so that `keep` are left with gaps that grow with their age."""
    left = list(range(len(times)))

    def gap_for_its_age(at: int) -> float:
        before, after = times[left[at - 1]], times[left[at + 1]]
        return (after - before) / (times[-1] - before or 1.0)

    while len(left) > keep:
        yield left.pop(min(range(1, len(left) - 1), key=gap_for_its_age, default=0))


def _surplus(files: Iterable[Path], keep: int) -> list[Path]:
    dated = sorted((path.stat().st_mtime, path) for path in files)
    return [dated[place][1] for place in least_missed_first([time for time, _ in dated], keep)]


class Housekeeping:
    """Its `step` is repeated on a thread of its own, since pruning a large store takes minutes."""

    def __init__(self, store: Store, job: Job, folder: TrainingFolder, options: TrainOptions) -> None:
        self._store, self._job, self._folder, self._options = store, job, folder, options
        self._reader = JobReader(store)
        self._hashes: dict[Path, str] = {}
        self._prune_due = 0.0

    def step(self) -> float:
        for path in _surplus(self._folder.train.glob("longterm_checkpoints/*.ckpt"), KEPT_CHECKPOINTS):
            path.unlink()
        self._thin_nets()
        if (days := self._options.prune_days) and clock.monotonic() >= self._prune_due:
            prune(self._store, Selection(job=self._job.name, until=max(0.0, clock.now() - days * 86_400)), acts=True)
            self._prune_due = clock.monotonic() + _PRUNE_SECONDS
        return _THIN_SECONDS

    def _thin_nets(self) -> None:
        """Delete the surplus nets, from the store and then from the folder. One that a job still needs stays."""
        surplus = _surplus(self._folder.nets.glob(f"*/{NET_FILE}"), self._options.keep_nets)
        self._hashes = {path: self._hashes.get(path) or sha256_of(path.read_bytes()) for path in surplus}
        free = unneeded(self._reader, self._hashes.values()) if surplus else []
        for path, sha256 in self._hashes.items():
            if sha256 in free:
                self._store.delete(keys.net(sha256))
                shutil.rmtree(path.parent)
