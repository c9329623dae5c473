"""The store's side of a trainer: it holds the job's one lease for a trainer, reads the job, and hands over nets."""

import logging
from contextlib import suppress
from functools import partial

from katafleet.common import clock
from katafleet.common.errors import InputError, KatafleetError
from katafleet.coordinator.leadership import Leadership
from katafleet.coordinator.repeat import Repeater
from katafleet.coordinator.training.folder import TrainingFolder, net_path
from katafleet.storage import Job, JobReader, Store, keys, repair_net
from katafleet.storage.documents import sha256_of
from katafleet.storage.nets.files import NamedNet
from katafleet.storage.records.job import TRAINER_SOURCE
from katafleet.storage.records.trainer import TrainerRecord, write_trainer

log = logging.getLogger(__name__)

_MAX_POLL_SECONDS = 1.0
_HEARTBEAT_SECONDS = 5.0
_CHECK_NETS_SECONDS = 600.0
_CLOSE_SECONDS = 5.0


class JobLink:
    """Makes all its requests on a thread of its own once it is started, so an outage holds up no epoch."""

    def __init__(self, store: Store, job: Job, folder: TrainingFolder) -> None:
        """Take the lease and read the job. Raises `InputError` if the job has another trainer."""
        self._store, self._folder, self._reader = store, folder, JobReader(store)
        self._lease = Leadership(store, partial(keys.trainer_lease, job.id))
        self.snapshot = self._reader.snapshot(job)
        if not self._lease.acquire():
            raise InputError(f"{self._rival()}: stop that one first")
        self._record: TrainerRecord | None = None
        self._written: TrainerRecord | None = None
        self._lease_due = self._heartbeat_due = self._check_due = 0.0
        self._thread: Repeater | None = None
        self._is_unanswered = False
        """True if the last step has failed, or still hangs."""

    def start(self, record: TrainerRecord) -> None:
        """Write the first record now, so that the job can play at once, and then carry on in the background."""
        self._record = record
        self._step()
        self._thread = Repeater("keep in touch with the job", self._step)

    def tell(self, record: TrainerRecord) -> None:
        """Replace the record to be written, whose time is set as it is written. Raises if the lease has been lost."""
        if self._lease.rival:
            raise KatafleetError(f"{self._rival()}, since this one was out of touch with the store for too long")
        before, self._record = self._record, record
        if record != before and self._thread:
            self._thread.wake()

    def close(self, last_record: TrainerRecord | None) -> None:
        """Write the last record and give up the lease. During an outage the next `train` makes up for both."""
        if self._thread:
            self._thread.close(wait=_CLOSE_SECONDS)
        if not (self._lease.rival or self._is_unanswered):
            with suppress(KatafleetError):
                if last_record:
                    self._write(last_record)
                self._lease.give_up()
                self.snapshot = self._reader.read(self.snapshot.job.id)

    def _rival(self) -> str:
        where = f" on {self._lease.rival.holder.node}" if self._lease.rival else ""
        return f"another `katafleet train`{where} is the trainer of {self.snapshot.job.name}"

    def _step(self) -> float:
        self._is_unanswered = True
        if clock.monotonic() >= self._lease_due:
            self._lease_due = clock.monotonic() + self._lease.step()
        record, is_due = self._record, clock.monotonic() >= self._heartbeat_due
        if self._lease.leads and record and (record != self._written or is_due):
            self._write(record)
        before, self.snapshot = self.snapshot, self._reader.read(self.snapshot.job.id)
        job, self._is_unanswered = self.snapshot.job, False
        if not (job.spec.has_trainer or job.is_over) and (before.job.spec.has_trainer or not self._thread):
            log.warning(
                "%s has another model source, and ignores this trainer until `katafleet job set %s --model %s`",
                *(job.name, job.name, TRAINER_SOURCE),
            )
        return min(_MAX_POLL_SECONDS, self.snapshot.fleet.store_poll_seconds)

    def _write(self, record: TrainerRecord) -> None:
        now = clock.monotonic()
        if now >= self._check_due:  # a job whose net is damaged makes no rows, so no newer net would ever come
            self._store_net(self.snapshot.net)
        if now >= self._check_due or not self._written or self._written.net != record.net:
            self._store_net(record.net)
            self._check_due = now + _CHECK_NETS_SECONDS
        write_trainer(self._store, self.snapshot.job, record.replace(time=clock.now()))
        self._written, self._heartbeat_due = record, now + _HEARTBEAT_SECONDS

    def _store_net(self, net: NamedNet | None) -> None:
        """Write a net to the store, if the folder has it and the store lacks a sound copy."""
        if net and (path := net_path(self._folder.root, net.name)).is_file():
            data = path.read_bytes()
            if sha256_of(data) == net.sha256:
                repair_net(self._store, data)
