"""Changes an open job's spec. A change is one write, so it is whole or absent, and it leaves the job's state alone."""

import logging
from collections.abc import Callable

from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.storage.base import Store
from katafleet.storage.jobs.reader import JobReader
from katafleet.storage.jobs.reconcile import Reconciler, reconcile
from katafleet.storage.jobs.snapshot import config_of
from katafleet.storage.lanes.tickets import ABOVE_OWN_TICKETS
from katafleet.storage.records.job import MAX_AMOUNT, ConfigRevision, Job, JobSpec, Numbering, check_spec

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


class JobIsOver(InputError):
    """The job has ended, so it cannot be changed."""


def edit_job(store: Store, job_id: int, edited: Callable[[Job], JobSpec], command: JobSpec | None = None) -> Job:
    """Replaces a job's spec with `edited(latest record)`, and returns the job once the change has taken effect.

    `command` is the spec from the command line, if the change comes from `run`.
    """
    reconciler = Reconciler(store)

    def changed(job: Job) -> Job:
        spec = edited(job)
        _check_edit(job, spec)
        _check_end(reconciler.reader, job, spec)
        return _with_spec(job, spec, command)

    if (job := reconciler.reader.jobs.update(job_id, changed)).is_over:
        raise JobIsOver(f"{job.name} is {job.state}, and cannot be changed: submit a new job")
    if job.needs_count:
        log.info("%s stops while its games are counted", job.name)
    while job.needs_count and not job.is_over:
        if (snapshot := reconciler.step(reconciler.reader.read(job_id))).problem:
            break
        if (job := snapshot.job).needs_count:
            clock.sleep(_POLL_SECONDS)
    return reconcile(store, job_id).job


def _check_edit(job: Job, spec: JobSpec) -> None:
    """Raises `InputError` if the job cannot be changed to this spec."""
    check_spec(spec)
    old = job.spec
    if old.match and (spec.match, spec.games, _revision_settings(spec)) != (
        old.match,
        old.games,
        _revision_settings(old),
    ):
        raise InputError(f"{job.name} is a match, whose results all count together: only its GPUs and priority change")
    if spec.seed not in (old.seed, job.seed):
        raise InputError(f"--seed cannot change, and that of {job.name} is {job.seed}: repeat it, or start another job")
    if old.model is not None and spec.model is None:
        raise InputError(f"{job.name} plays trained nets, and cannot go on with a random one: give it a --model")
    was, now = (config_of(it.config_text).output.data_board_len for it in (old, spec))
    if was != now:
        raise InputError(
            f"dataBoardLen cannot change from {was} to {now}, since KataGo's shuffler cannot mix the rows of "
            f"{job.name} with others: keep it, or start a job in another folder"
        )


def _check_end(reader: JobReader, job: Job, spec: JobSpec) -> None:
    """Raises `InputError` if a new end is below what the job has committed."""
    for unit in ("games", "rows"):
        wanted = getattr(spec, unit)
        is_new = wanted not in (None, getattr(job.spec, unit))
        if is_new and (has := getattr(reader.snapshot(job, whole=True), unit)) > wanted:
            raise InputError(f"--{unit} is {wanted:,}, and {job.name} has {has:,} already: give more than that")


def _with_spec(job: Job, spec: JobSpec, command: JobSpec | None) -> Job:
    """Returns the job's record with a new spec, and with the other fields that change with it."""
    fields: dict[str, object] = {"spec": spec}
    if _revision_settings(job.spec) != _revision_settings(spec):
        config_revision = ConfigRevision(config_text=job.spec.config_text, had_model=job.spec.model is not None)
        fields["earlier"] = (*job.earlier, config_revision)
    is_lower = spec.games is not None and spec.games < (job.spec.games or MAX_AMOUNT + 1)
    fields["needs_count"] = spec.games is not None and (is_lower or job.needs_count)
    # Lanes that have claimed tickets have no ranges of their own to go back to, and new claims start above those.
    if not job.numbering and (is_lower or (job.spec.games and not spec.games)):
        first = 0 if job.spec.games else ABOVE_OWN_TICKETS
        fields["numbering"] = Numbering(first=first, end_above_games=first)
    if job.is_run:
        commanded = command or job.commanded or job.spec
        fields["commanded"] = None if commanded == spec else commanded
    return job.replace(**fields)


def _revision_settings(spec: JobSpec) -> tuple[dict[str, str], str | None, bool]:
    """Returns the parts of a spec whose change makes a new config revision."""
    return config_of(spec.config_text).game_settings(), spec.positions, spec.model is None
