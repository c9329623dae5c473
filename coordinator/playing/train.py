"""`train`: runs the trainer's side of a job, either beside that job's selfplay or for a job that a fleet plays."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from katafleet.common.errors import InputError
from katafleet.common.logs import stamp_stderr
from katafleet.coordinator.jobs.drafts import new_draft
from katafleet.coordinator.jobs.options import JobOptions
from katafleet.coordinator.playing.run import Display, RunOptions, play_job
from katafleet.coordinator.playing.signals import StopRequest
from katafleet.coordinator.training.options import TrainOptions, TrainSummary
from katafleet.coordinator.training.session import Plan, Training, training
from katafleet.storage import Job, Jobs, Store, open_store
from katafleet.storage.jobs.snapshot import config_of
from katafleet.storage.records.job import TRAINER_SOURCE


def train_here(
    name: str,
    job_options: JobOptions,
    where: RunOptions,
    options: TrainOptions,
    stopping: AbstractContextManager[StopRequest],
    display: AbstractContextManager[Display],
) -> TrainSummary:
    """Start or resume a job on this machine, and train for it until a limit, a stop or a failure ends both sides."""
    draft = new_draft(name, replace(job_options, model=TRAINER_SOURCE))
    plan = Plan.check(options, draft.config, where.store, name)
    ran: list[tuple[Training, Store]] = []

    @contextmanager
    def beside(store: Store, job: Job, stop: StopRequest) -> Iterator[None]:
        with training(plan, store, job, stop.__bool__, request_stop=stop.set) as running:
            ran.append((running, store))
            yield

    summary, _ = play_job(draft, replace(where, has_trainer=True), stopping, display, beside)
    if not ran:
        raise InputError(f"{summary.job} is {summary.state}, and makes no rows: {_remedy(summary.state)}")
    running, store = ran[0]
    return running.summary(store)


def train_for_job(
    store_url: str, name: str, options: TrainOptions, stopping: AbstractContextManager[StopRequest]
) -> TrainSummary:
    """Train for a job that another command plays, until a limit, a stop, a failure or the job's end."""
    store = open_store(store_url)
    job = Jobs(store).find(name)
    if job.spec.match:
        raise InputError(f"{job.name} is a match, which makes no rows: give a selfplay job as --job")
    if job.is_over:
        raise InputError(f"{job.name} is {job.state}, and makes no rows: {_remedy(job.state)}")
    plan = Plan.check(options, config_of(job.spec.config_text), store_url, job.name)
    stamp_stderr()
    with stopping as stop, training(plan, store, job, stop.__bool__) as running:
        running.wait()
    return running.summary(store)


def _remedy(state: str) -> str:
    if state == "drained":
        return "open it again with `katafleet job resume`"
    return "train for a new job, with `-- -initial-checkpoint FILE` to carry on from this one's net"
