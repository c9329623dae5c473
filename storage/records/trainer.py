"""What `katafleet train` tells the job that it trains for: its newest net, the rows that it wants, and its progress."""

import logging
from typing import Literal

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import MAX_DOCUMENT_BYTES, Count, Document, DocumentPart, Time
from katafleet.storage.errors import DamagedObject
from katafleet.storage.records.job import Job
from katafleet.storage.records.match_specs import BotNet

log = logging.getLogger(__name__)

TrainerPhase = Literal["starting", "waiting", "shuffling", "training", "exporting", "stopped", "failed"]


class Learning(DocumentPart):
    """How far a trainer has come, as of its last epoch. A figure is None until there has been one."""

    nets: Count = 0
    samples: Count = 0
    seconds: float = 0.0
    """The time that all its epochs have taken."""
    samples_per_s: float | None = None
    policy_loss: float | None = None
    value_loss: float | None = None
    """The losses are the trainer's own moving averages over its training batches."""
    window_rows: Count = 0
    """The number of newest rows that the epoch's samples were drawn from."""
    data_age_nets: float | None = None
    data_age_seconds: float | None = None
    """The mean age of those rows when they were shuffled: in nets that have played since, and in time."""


class TrainerRecord(Document):
    """The one object that a job's trainer writes. It is rewritten every few seconds, so losing it does no harm."""

    time: Time
    phase: TrainerPhase
    problem: str = ""
    net: BotNet | None = None
    """The newest trained net, whose file is in the store."""
    rows_needed: Count
    """The job's total of rows at which the next epoch can start. Both totals include retracted rows."""
    row_limit: Count
    """The total at which the job waits for the trainer. It is above `rows_needed`, so they never both wait."""
    learning: Learning = Learning()


def read_trainer(store: Store, job: Job, known: TrainerRecord | None = None) -> TrainerRecord | None:
    """Returns the record of a job's trainer, or `known` if it is missing or damaged. The trainer soon rewrites it."""
    key = keys.trainer(job.id)
    try:
        data = store.get_expected(key, MAX_DOCUMENT_BYTES)
        return known if data is None else TrainerRecord.from_bytes(data, f"{store.url}/{key}")
    except DamagedObject as error:
        log.debug("%s", error)
        return known


def write_trainer(store: Store, job: Job, record: TrainerRecord) -> None:
    store.put(keys.trainer(job.id), record.to_bytes())
