"""Finds the job that a `run` should resume and applies the command's settings to it, or else starts a new job."""

import logging
from contextlib import suppress
from functools import partial

from katafleet.common.errors import InputError
from katafleet.coordinator.jobs import cancel_job, spec_changes
from katafleet.coordinator.nets.sources import public_source
from katafleet.storage import DamagedObject, Job, Jobs, JobSpec, NameTaken, ProgressReader, Store, finish_job
from katafleet.storage.job_edits import edit_job
from katafleet.storage.recovery import publish_all

log = logging.getLogger(__name__)

_SET_TOGETHER = (("config_text", "positions"), ("model",), ("games", "rows"))


def job_for(store: Store, command: JobSpec) -> tuple[Job, bool]:
    """Return the job for a `run` command, and whether it already existed.

    Only a named job can be returned in an ended or drained state.
    """
    jobs = Jobs(store)
    if command.name is None:
        job, resumed = _unnamed_job(store, jobs, command)
    else:
        try:
            job, resumed = jobs.submit(command), False
        except NameTaken:
            job, resumed = _named_job(store, jobs, jobs.find(command.name), command), True
    if job.is_playable:
        end = f"{job.spec.games:,} games" if job.spec.games else "until it is stopped"
        end = f"{job.spec.rows:,} rows" if job.spec.rows else end
        log.info("%s %s in %s: %s", "resuming" if resumed else "starting", job.name, store.url, end)
    return job, resumed


def _named_job(store: Store, jobs: Jobs, job: Job, command: JobSpec) -> Job:
    if not job.is_run:
        raise InputError(f"{job.name} was submitted to {store.url}, so `katafleet serve` plays it: choose another name")
    if job.is_over:
        log.info("%s is %s, so there is nothing to play", job.name, job.state)
        if changes := spec_changes(job.spec, _merged(command, job)):
            log.warning("a job that is over cannot change (%s): give another --name", "; ".join(changes))
        return job
    job = _edit(store, job, command)
    if job.state == "drained":
        log.info("%s is drained: `katafleet job resume %s --store %s` opens it again", job.name, job.name, store.url)
    return jobs.set_state(job.id, "active") if job.state == "paused" else job


def _unnamed_job(store: Store, jobs: Jobs, command: JobSpec) -> tuple[Job, bool]:
    job = jobs.unfinished_run()
    if job and not (job.spec.match or command.match):
        if _merged(command, job) != job.spec and _end_if_done_or_unplayed(store, job):
            return jobs.resume_or_start(command)
        job = _edit(store, job, command)
        return job if job.is_playable else jobs.set_state(job.id, "active"), True
    try:
        return jobs.resume_or_start(command)
    except InputError:
        if job is None or not _end_if_done_or_unplayed(store, job):
            raise
        return jobs.resume_or_start(command)


def _edit(store: Store, job: Job, command: JobSpec) -> Job:
    if job.spec.model and _merged(command, job).model is None:
        raise InputError(
            f"{store.url} holds the unfinished job {job.name}, which plays --model {public_source(job.spec.model)}. "
            f"Give a --model to finish it, or use another store, or {_how_to_cancel(store, job)}"
        )
    try:
        edited = edit_job(store, job.id, partial(_merged, command), command)
    except InputError as error:
        raise InputError(f"{error}. Or {_how_to_cancel(store, job)}") from None
    if changes := spec_changes(job.spec, edited.spec):
        log.info("%s changes %s. Its saved games finish as they began", job.name, "; ".join(changes))
    if kept := spec_changes(command, edited.spec):
        log.info("%s keeps what `job set` changed: %s", job.name, "; ".join(kept))
    return edited


def _how_to_cancel(store: Store, job: Job) -> str:
    return f"give up its live games with `katafleet job cancel {job.name} --store {store.url}`"


def _merged(command: JobSpec, job: Job) -> JobSpec:
    """Return the job's spec with the settings in which this command differs from the previous one.

    So a change made by `job set` survives running the same command again.
    """
    last = job.commanded or job.spec
    differing = [names for names in _SET_TOGETHER if any(getattr(command, it) != getattr(last, it) for it in names)]
    changes = {name: getattr(command, name) for names in differing for name in names}
    return job.spec.replace(**changes | ({} if command.seed is None else {"seed": command.seed}))


def _end_if_done_or_unplayed(store: Store, job: Job) -> bool:
    """End a job whose settings differ from the command's, if it has all its games or has never played.

    Returns True if the job has ended.
    """
    with suppress(DamagedObject):  # the job then stays open, and a later error explains how to cancel it
        publish_all(store, job)
        progress = ProgressReader(store, job.id).read_whole()
        if progress.reached_end(job):
            log.info("%s had committed all its games, and is now finished", job.name)
            return finish_job(store, job).is_over
        if not (progress.games or progress.saved_games or progress.held_lanes()):
            log.info("cancelling %s, which has other settings and never played", job.name)
            return cancel_job(store, job).is_over
    return False
