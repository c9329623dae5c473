"""Mirrors a job's rows and runs KataGo's shuffler on them, in turn, so that no file changes under the shuffler."""

import itertools
import json
import logging
import math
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
_MAX_FILE_ROWS, _MAX_GROUP_ROWS = 70_000, 80_000
"""The shuffler's own defaults, which bound each process's memory."""
MAX_EPOCH_FILES = 4096
_JOIN_ROWS = 20_000
_WINDOW_SHARE_KEPT = 1 / 8
"""A shuffle reads the whole window, so it keeps at least this share of it, which may serve several epochs."""


@dataclass(frozen=True)
class EpochData:
    """The shuffled rows for one epoch, and the window that they come from."""

    files: list[Path]
    """A file comes more than once if the window is smaller than the epoch."""
    samples: int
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
        self._rows = self._dropped_rows = 0
        self._pool: dict[Path, int] = {}
        """The samples in each file that no epoch has had. The trainer uses only a file's whole batches."""
        self.planned_samples = 0
        """The size of the epoch that the last shuffle was started for. It is 0 once that epoch has begun."""
        self._row_range, self._age = (0, 0), (0.0, 0.0)
        self._began = 0.0
        self.seconds = 0.0
        """How long the last shuffle took."""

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
        self._rows, self._dropped_rows = report.rows, report.dropped_rows
        return report.rows

    def start(self, epoch_samples: int) -> None:
        """Shuffle the mirror as it is, for at least one epoch."""
        recipe, (first, last) = self._recipe, self._row_range
        self.discard()
        self.planned_samples, self._began = epoch_samples, clock.monotonic()
        (self._scratch / "tmp").mkdir(parents=True)
        # KataGo's window grows by less than the new rows, so at a run's start most of them would never be trained on.
        new_rows = min(recipe.rows_for(epoch_samples), _TAPER_ROWS, self._rows, recipe.max_window)
        min_rows = max(recipe.min_rows, new_rows)
        # One process reads each group of rows and one writes each file, so a small window needs small ones of both.
        rows_per_core = math.ceil(max(last - first, min_rows) / self._cores)
        file_rows = max(8 * recipe.step_samples, min(epoch_samples // 8, rows_per_core, _MAX_FILE_ROWS))
        kept_rows = max(epoch_samples + file_rows, int((last - first) * _WINDOW_SHARE_KEPT))
        command = self._checkout.command(
            SHUFFLER,
            *(self._folder.mirror, "-out-dir", self._scratch / "out", "-out-tmp-dir", self._scratch / "tmp"),
            *("-min-rows", min_rows, "-max-rows", recipe.max_window, "-add-to-data-rows", self._dropped_rows),
            *(*_WINDOW_FLAGS, "-taper-window-scale", max(_TAPER_ROWS, recipe.min_rows)),
            *("-keep-target-rows", kept_rows, "-approx-rows-per-out-file", file_rows, "-num-processes", self._cores),
            *("-worker-group-size", min(rows_per_core, _MAX_GROUP_ROWS)),
        )
        self.script.start(command, {"OMP_NUM_THREADS": "1"})

    def poll(self) -> None:
        """Take the files of a shuffle that has ended. Raises `ScriptFailed` if the shuffler keeps failing."""
        if not self.script.poll():
            return
        # It also ends well if it has found too few rows, as when somebody has deleted the mirror under it.
        files = sorted((self._scratch / "out").glob("*.npz")) if (self._scratch / "out.json").exists() else []
        rows = {path: json.loads(path.with_suffix(".json").read_bytes())["num_rows"] for path in files}
        step = self._recipe.step_samples
        if not (pool := {path: count - count % step for path, count in rows.items() if count >= step}):
            self.script.fail("wrote too few rows")
            return
        self.script.note_success()
        first, last = json.loads((self._scratch / "out.json").read_bytes())["range"]
        self._pool, self._row_range, self.seconds = pool, (first, last), clock.monotonic() - self._began
        self._age = self._mirror.mean_age(last - first, clock.now())

    def has_epoch(self, samples: int) -> bool:
        """True if the pool can serve an epoch. A new shuffle always can, since its files may be repeated."""
        return bool(self._pool and self.planned_samples) or sum(self._pool.values()) >= samples

    def take(self, samples: int) -> EpochData:
        """Remove the files for an epoch of about this size from the pool."""
        files: list[Path] = []
        taken = 0
        for path, count in itertools.islice(itertools.cycle(self._pool.items()), MAX_EPOCH_FILES):
            if files and taken + count / 2 > samples:
                break
            files.append(path)
            taken += count
        self._pool, self.planned_samples = {path: self._pool[path] for path in self._pool.keys() - set(files)}, 0
        return EpochData(files, taken, self._row_range, *self._age)

    def discard(self) -> None:
        """End any shuffle, and empty the pool."""
        self.script.kill()
        self._pool, self.planned_samples = {}, 0
        shutil.rmtree(self._scratch, ignore_errors=True)
