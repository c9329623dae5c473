"""Runs KataGo's trainer as one long-lived process, and gives it one epoch at a time.

Left to itself, the trainer sleeps for minutes when it lacks data, or exits and loses its compiled kernels. Before each
epoch it follows `-datadir`, and reads `train.json` if that leads to a new folder. So each epoch gets a new folder, in
which that file is a named pipe. The trainer waits on the pipe until the epoch's rows exist, and its arrival there shows
that it has saved the epoch before.

The trainer's size of an epoch is fixed when it starts, but it uses that only to choose files, by the counts of rows in
the `.json` beside each. So the files of every epoch get counts that add up to that size, and it trains on each once.
"""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from katafleet.coordinator.training.checkout import TRAINER, Checkout
from katafleet.coordinator.training.folder import TrainingFolder
from katafleet.coordinator.training.recipe import Recipe
from katafleet.coordinator.training.scripts import Script, trim_log
from katafleet.coordinator.training.shuffler import MAX_EPOCH_FILES, EpochData

_NOMINAL_STEPS = MAX_EPOCH_FILES
"""The size of an epoch that the trainer is told. Each file must count for at least one step."""


class Trainer:
    """The trainer's process. It is stopped, starting, ready for an epoch, or training."""

    def __init__(self, checkout: Checkout, recipe: Recipe, folder: TrainingFolder, threads: Mapping[str, str]) -> None:
        self._checkout, self._recipe, self._folder = checkout, recipe, folder
        # The Muon optimizer would compile its kernels even with -no-compile.
        self._environment = {**threads, **({} if recipe.compiles else {"TORCHDYNAMO_DISABLE": "1"})}
        self._log = folder.logs / "train.log"
        self.script = Script("the trainer", self._log, folder.lock)
        self._epochs = folder.scratch / "epochs"
        self._next_link = self._epochs / "next"
        self._pipe: int | None = None
        self._epoch_folder: Path | None = None

    @property
    def is_ready(self) -> bool:
        return self._pipe is not None

    @property
    def is_training(self) -> bool:
        return self._epoch_folder is not None

    def start(self) -> None:
        shutil.rmtree(self._epochs, ignore_errors=True)
        self._prepare_next_epoch()
        recipe, folder = self._recipe, self._folder
        step = (recipe.model_kind, recipe.data_board_len, recipe.step_samples, recipe.precision)
        command = self._checkout.launcher_command(
            TRAINER,
            *("-traindir", folder.train, "-datadir", self._next_link, "-exportdir", folder.exports),
            *("-exportprefix", recipe.model_kind, "-model-kind", recipe.model_kind, "-pos-len", recipe.data_board_len),
            *(*recipe.trainer_flags, "-samples-per-epoch", _NOMINAL_STEPS * recipe.step_samples),
            warm_up=step if self._can_warm_up() else (),
        )
        self.script.start(command, self._environment)

    def poll(self) -> None:
        """Notice that the trainer is ready for an epoch, or has ended. Raises `ScriptFailed` if it keeps ending."""
        if self.script.poll(is_idle=self.is_ready):
            self.script.fail("ended by itself")
        if not self.script.is_running:
            self.kill()
        elif self._pipe is None:
            try:
                self._pipe = os.open(self._next_link / "train.json", os.O_WRONLY | os.O_NONBLOCK)
            except OSError as error:
                if error.errno != errno.ENXIO:  # which means that the trainer has not opened its end yet
                    raise
                return
            self._end_epoch()
            for path in (self._log, *self._folder.train.glob("*.log"), *self._folder.train.glob("metrics_*.json")):
                trim_log(path)

    def train(self, data: EpochData) -> None:
        """Let a ready trainer train one epoch. The data's files are moved, and deleted afterwards."""
        assert self._pipe is not None
        self._epoch_folder = self._next_link.resolve()
        for number, path in enumerate(data.files):
            steps = len(range(number, _NOMINAL_STEPS, len(data.files)))  # dealt out in turn, so that they add up
            own = self._epoch_folder / f"train/{number}.npz"
            own.hardlink_to(path)
            own.with_suffix(".json").write_text(json.dumps({"num_rows": steps * self._recipe.step_samples}))
        for path in set(data.files):
            path.unlink()
        self._prepare_next_epoch()
        with suppress(BrokenPipeError):  # it has just died, which the next `poll` finds
            os.write(self._pipe, json.dumps({"range": data.row_range}).encode())
        self._close_pipe()

    def kill(self) -> None:
        self.script.kill()
        self._close_pipe()
        self._end_epoch()

    def _can_warm_up(self) -> bool:
        """True if the net's kind is known, and the trainer's first process runs it on a GPU without compiling it."""
        is_usual = self._checkout.given.keys().isdisjoint(("-multi-gpus", "-initial-checkpoint"))
        return self._checkout.has_gpu and is_usual and not self._recipe.compiles

    def _prepare_next_epoch(self) -> None:
        # The trainer remembers the paths that it has trained on, also over restarts, so no name may come twice.
        folder = self._epochs / secrets.token_hex(8)
        (folder / "train").mkdir(parents=True)
        os.mkfifo(folder / "train.json")
        self._next_link.unlink(missing_ok=True)
        self._next_link.symlink_to(folder)

    def _close_pipe(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None

    def _end_epoch(self) -> None:
        if self._epoch_folder:
            shutil.rmtree(self._epoch_folder, ignore_errors=True)
            self._epoch_folder = None
