"""Mirrors a job's rows and runs KataGo's shuffler on them, in turn, so that no file changes under the shuffler."""

import json
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.coordinator.training.checkout import SHUFFLER, Checkout
from katafleet.coordinator.training.folder import TrainingFolder
from katafleet.coordinator.training.recipe import Recipe
from katafleet.coordinator.training.scripts import Script
from katafleet.storage.errors import StoreWentBack
from katafleet.storage.mirror.mirror import Mirror

log = logging.getLogger(__name__)

_WINDOW_FLAGS = ("-expand-window-per-row", 0.4, "-taper-window-exponent", 0.65)
_TAPER_ROWS = 50_000
"""With `_WINDOW_FLAGS`, the growth of the window in KataGo's loop for one machine."""
_MAX_FILE_ROWS = 70_000
_JOIN_ROWS = 20_000
_WINDOW_SHARE_KEPT = 1 / 8
"""A shuffle reads the whole window, so it keeps at least this share of it, which may serve several epochs."""


@dataclass(frozen=True)
class EpochData:
    """The shuffled rows for one epoch, and the window that they come from."""

    files: list[Path]
    row_range: tuple[int, int]
    age_nets: float
    age_seconds: float


class Shuffler:
    """Keeps a pool of shuffled files, of which each is used in one epoch."""

    def __init__(self, checkout: Checkout, recipe: Recipe, folder: TrainingFolder, mirror: Mirror, cores: int) -> None:
        self._checkout, self._recipe, self._folder, self._mirror, self._cores = checkout, recipe, folder, mirror, cores
        mirror.arrange(min(_JOIN_ROWS, recipe.min_rows), recipe.max_window)
        self.script = Script("the shuffler", folder.logs / "shuffle.log", folder.lock)
        self._scratch = folder.scratch / "shuffle"
        self._dropped_rows = 0
        self._pool: dict[Path, int] = {}
        """The rows of each file that no epoch has had."""
        self._is_untouched = False
        self._row_range, self._age = (0, 0), (0.0, 0.0)

    def update_mirror(self) -> int:
        """Copy the job's new rows, and return how many the mirror holds. The shuffler must not be running."""
        assert not self.script.is_running
        try:
            report = self._mirror.update()
        except StoreWentBack:
            raise InputError(
                f"the store was put back to an older state, and {self._folder.mirror} has games that it lacks. "
                "Move or delete that folder, and the same command carries on from its checkpoint"
            ) from None
        for problem in report.problems:
            log.warning("%s", problem)
        self._dropped_rows = report.dropped_rows
        return report.rows

    def start(self, epoch_samples: int) -> None:
        """Shuffle the mirror as it is, for at least one epoch."""
        recipe, (first, last) = self._recipe, self._row_range
        self.discard()
        (self._scratch / "tmp").mkdir(parents=True)
        file_rows = max(8 * recipe.step_samples, min(epoch_samples // 4, _MAX_FILE_ROWS))
        kept_rows = max(epoch_samples + file_rows, int((last - first) * _WINDOW_SHARE_KEPT))
        command = self._checkout.command(
            SHUFFLER,
            *(self._folder.mirror, "-out-dir", self._scratch / "out", "-out-tmp-dir", self._scratch / "tmp"),
            *("-min-rows", recipe.min_rows, "-max-rows", recipe.max_window, "-add-to-data-rows", self._dropped_rows),
            *(*_WINDOW_FLAGS, "-taper-window-scale", max(_TAPER_ROWS, recipe.min_rows)),
            *("-keep-target-rows", kept_rows, "-approx-rows-per-out-file", file_rows, "-num-processes", self._cores),
        )
        self.script.start(command, {"OMP_NUM_THREADS": "1"})

    def poll(self) -> None:
        """Take the files of a shuffle that has ended. Raises `ScriptFailed` if the shuffler keeps failing."""
        if not self.script.poll():
            return
        # It also ends well if it has found too few rows, as when somebody has deleted the mirror under it.
        files = sorted((self._scratch / "out").glob("*.npz")) if (self._scratch / "out.json").exists() else []
        pool = {path: json.loads(path.with_suffix(".json").read_bytes())["num_rows"] for path in files}
        if max(pool.values(), default=0) < self._recipe.step_samples:
            self.script.fail("wrote too few rows")
            return
        self.script.note_success()
        first, last = json.loads((self._scratch / "out.json").read_bytes())["range"]
        self._pool, self._is_untouched, self._row_range = pool, True, (first, last)
        self._age = self._mirror.mean_age(last - first, clock.now())

    def has_epoch(self, samples: int) -> bool:
        """True if the pool can serve an epoch. A whole window always can, since the trainer goes over it repeatedly."""
        return self._is_untouched or sum(self._pool.values()) >= samples

    def take(self, samples: int) -> EpochData:
        """Remove an epoch's files from the pool. The trainer uses only a file's whole batches."""
        files: list[Path] = []
        rows = 0
        while self._pool and rows < samples:
            path, count = self._pool.popitem()
            files += [path, path.with_suffix(".json")]
            rows += count - count % self._recipe.step_samples
        self._is_untouched = False
        return EpochData(files, self._row_range, *self._age)

    def discard(self) -> None:
        """End any shuffle, and empty the pool."""
        self.script.kill()
        self._pool, self._is_untouched = {}, False
        shutil.rmtree(self._scratch, ignore_errors=True)
