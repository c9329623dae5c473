"""The training loop. It alone counts rows, and decides when to mirror, shuffle, train and export.

Each epoch spends the new rows that earn its samples. It may start once the job has played those of the smallest epoch,
and grows with the rows that there are by then. The job may play the largest epoch's rows beyond that mark before it
waits. Both sides compare the same total with those two marks, so one of them always has work.
"""

import logging
import os
from dataclasses import dataclass

from katafleet.common import clock
from katafleet.coordinator.training.checkout import Checkout
from katafleet.coordinator.training.exporter import BadEpoch, Export, Exporter
from katafleet.coordinator.training.folder import Epoch, State, TrainingFolder
from katafleet.coordinator.training.recipe import Recipe
from katafleet.coordinator.training.scripts import ScriptFailed
from katafleet.coordinator.training.shuffler import Shuffler
from katafleet.coordinator.training.trainer import Trainer
from katafleet.nn.machine.host import available_cores
from katafleet.storage import BotNet, JobSnapshot, StoreUnavailable
from katafleet.storage.mirror.mirror import Mirror
from katafleet.storage.records.trainer import Learning, TrainerPhase, TrainerRecord

log = logging.getLogger(__name__)

_POLLS_PER_MIRROR = 10
"""The mirror is also updated every this many `storePollSeconds`, so that a shuffle has little to wait for."""
_RETRY_SECONDS = 2.0
_MAX_SCRIPT_CORES = 16


@dataclass(frozen=True)
class _NextEpoch:
    samples: int
    starts_at: int
    """The job's total of rows at which it may start."""
    row_limit: int


class TrainingLoop:
    """One thread calls `step` repeatedly, and finally `close`."""

    def __init__(
        self, checkout: Checkout, recipe: Recipe, folder: TrainingFolder, mirror: Mirror, state: State
    ) -> None:
        self._recipe, self._folder, self.state = recipe, folder, state
        cores = max(1, min(_MAX_SCRIPT_CORES, available_cores() // 2))  # selfplay may need the others
        self._shuffler = Shuffler(checkout, recipe, folder, mirror, cores)
        threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(cores))}
        self._trainer = Trainer(checkout, recipe, folder, threads)
        self._exporter = Exporter(checkout, folder)
        self._played = 0
        self._window_fills_at = 0
        """The job's total of rows at which the mirror will hold enough for a shuffle, if it last had too few."""
        self._last_rule: int | None = None
        self._epoch_began = self._mirror_due = self._retry_at = 0.0

    def step(self, snapshot: JobSnapshot, *, may_begin: bool) -> None:
        """Do what is due. Without `may_begin`, only an epoch that has begun goes on.

        Raises `ScriptFailed` if training cannot go on. The checkpoint is then that of the last good epoch.
        """
        if not snapshot.problem:  # its totals may then be too low
            self._count_rows(snapshot)
        try:
            self._finish_epoch()
            self._shuffler.poll()
        except ScriptFailed:
            if not self._folder.trained_weights():
                self._undo_epoch()
            raise
        if may_begin:
            if self._trainer.script.may_start:  # now, so that it starts up while the rows are being played
                self._trainer.start()
            self._shuffle(_POLLS_PER_MIRROR * snapshot.fleet.store_poll_seconds)
            self._begin_epoch()

    def close(self) -> None:
        """End the scripts. The next `train` exports or repeats an epoch that is unfinished."""
        self._trainer.kill()
        self._exporter.script.kill()
        self._shuffler.discard()

    def record(self, phase: TrainerPhase | None = None, problem: str = "") -> TrainerRecord:
        """Return what the job should be told. Its time is left to be set."""
        upcoming = self._next_epoch()
        return TrainerRecord(
            time=0,
            phase=phase or self._phase(upcoming),
            problem=problem,
            net=self.state.net,
            rows_needed=upcoming.starts_at,
            row_limit=upcoming.row_limit,
            learning=self.state.learning,
        )

    def _phase(self, upcoming: _NextEpoch) -> TrainerPhase:
        if self.state.epoch:
            return "training" if self._trainer.is_training else "exporting"
        if self._played < upcoming.starts_at:
            return "waiting"
        return "starting" if self._shuffler.has_epoch(upcoming.samples) else "shuffling"

    def _next_epoch(self) -> _NextEpoch:
        state, recipe = self.state, self._recipe
        spent = state.rows_spent + (state.epoch.rows if state.epoch else 0)
        fewest, most = recipe.epoch_sizes((state.epoch or state.learning).window_rows)
        earned = min(max(fewest, int((self._played - spent) * recipe.samples_per_row)), most)
        starts_at = max(spent + recipe.rows_for(fewest), self._window_fills_at)
        return _NextEpoch(earned, starts_at, starts_at + recipe.rows_for(most))

    def _save(self, **changes: object) -> None:
        if (state := self.state.replace(**changes)) != self.state:
            self._folder.write_state(state)
            self.state = state

    def _count_rows(self, snapshot: JobSnapshot) -> None:
        """Take in the job's total. Retracted rows earn no more samples, and no more training is done on them."""
        self._played, retracted = snapshot.progress.rows, snapshot.retracted.rows
        rules = [it for it in snapshot.retractions.rules if it.selection.takes_job(snapshot.job.name)]
        last_rule = max((rule.number for rule in rules if not rule.restores), default=-1)
        if self._last_rule is not None and last_rule > self._last_rule:
            self._shuffler.discard()
            if self._trainer.is_training:
                log.info("data has been retracted, so the epoch starts again without it")
                self._undo_epoch()
        self._last_rule = last_rule
        spent = self.state.rows_spent
        forfeited = max(0, min(retracted - self.state.retracted_rows, self._played - spent))
        self._save(rows_spent=spent + forfeited, retracted_rows=retracted)

    def _shuffle(self, mirror_seconds: float) -> None:
        upcoming, now = self._next_epoch(), clock.monotonic()
        # If a shuffle would end before the trainer needs it, wait for newer rows, until the job may play no more.
        due_at = upcoming.row_limit if self._is_busy_at(now + self._shuffler.seconds) else upcoming.starts_at
        is_due = self._played >= due_at and not self._shuffler.has_epoch(upcoming.samples)
        if not (self._shuffler.script.may_start and now >= (self._retry_at if is_due else self._mirror_due)):
            return
        try:
            lacking = self._recipe.min_rows - self._shuffler.update_mirror()
        except StoreUnavailable as error:
            if not self._retry_at:
                log.warning("cannot copy the new rows: %s. Trying again until it works", error)
            self._retry_at = self._mirror_due = clock.monotonic() + _RETRY_SECONDS
            return
        self._retry_at, self._mirror_due = 0.0, clock.monotonic() + mirror_seconds
        # Rows that were retracted, pruned or damaged count in the total, and cannot be shuffled.
        self._window_fills_at = self._played + lacking if lacking > 0 else 0
        if is_due and lacking <= 0:
            self._shuffler.start(upcoming.samples)

    def _is_busy_at(self, time: float) -> bool:
        """True if the running epoch should still be training at `time`, judging by the last epoch's speed."""
        epoch, speed = self.state.epoch, self.state.learning.samples_per_s
        if not (epoch and self._trainer.is_training) or self._folder.has_exports():
            return False
        return not speed or time < self._epoch_began + epoch.samples / speed

    def _begin_epoch(self) -> None:
        upcoming = self._next_epoch()
        is_due = not self.state.epoch and self._played >= upcoming.starts_at
        if not (is_due and self._trainer.is_ready and self._shuffler.has_epoch(upcoming.samples)):
            return
        data = self._shuffler.take(self._shuffler.planned_samples or upcoming.samples)
        self._folder.keep_checkpoint()
        epoch = Epoch(
            samples=data.samples,
            rows=self._recipe.rows_for(data.samples),
            window_rows=data.row_range[1] - data.row_range[0],
            data_age_nets=data.age_nets,
            data_age_seconds=data.age_seconds,
        )
        self._save(epoch=epoch)
        self._epoch_began = clock.monotonic()
        self._trainer.train(data)
        self._exporter.prepare()

    def _finish_epoch(self) -> None:
        """Export the epoch that has begun once it is trained, or undo it if its trainer has died."""
        was_training = self._trainer.is_training
        self._trainer.poll()
        if (epoch := self.state.epoch) is None or self._trainer.is_training:
            return
        if (weights := self._folder.trained_weights()) is None:
            if self._trainer.is_ready:
                self._trainer.script.fail("saved no net after its epoch")
            self._undo_epoch()
            return
        if was_training:
            self._save(epoch=epoch.replace(seconds=clock.monotonic() - self._epoch_began))
        try:
            if export := self._exporter.poll(weights):
                self._commit(export)
        except BadEpoch as error:
            self._undo_epoch()
            remedy = "That epoch is undone. Try again, perhaps with a lower -lr-scale or with -use-bf16"
            raise self._trainer.script.error(f"{error}. {remedy}") from None
        except ScriptFailed:
            self._undo_epoch()  # its weights may be the cause
            raise

    def _undo_epoch(self) -> None:
        self._trainer.kill()
        if self.state.epoch:
            self._folder.undo_epoch()
            self._save(epoch=None)

    def _commit(self, export: Export) -> None:
        state, epoch = self.state, self.state.epoch
        assert epoch is not None
        self._folder.flush_checkpoint()
        self._folder.put_net(export.name, export.data)
        learning = Learning(
            nets=state.learning.nets + 1,
            samples=export.samples,
            seconds=state.learning.seconds + (epoch.seconds or 0.0),
            samples_per_s=epoch.samples / epoch.seconds if epoch.seconds else state.learning.samples_per_s,
            policy_loss=export.policy_loss,
            value_loss=export.value_loss,
            window_rows=epoch.window_rows,
            data_age_nets=epoch.data_age_nets,
            data_age_seconds=epoch.data_age_seconds,
        )
        net = BotNet.of(export.name, export.data)
        self._save(epoch=None, rows_spent=state.rows_spent + epoch.rows, net=net, learning=learning)
        self._folder.clear_exports()
        self._trainer.script.note_success()
        losses = f"policy loss {export.policy_loss:.3f}, value loss {export.value_loss:.3f}"
        log.info("trained net %d, %s: %s, on the newest %d rows", learning.nets, net.name, losses, epoch.window_rows)
