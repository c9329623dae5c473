"""Finds the job that a command should resume and applies the command's settings to it, or else starts a new job."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial

from katafleet.common.addresses import public_address
from katafleet.common.errors import InputError, KatafleetError
from katafleet.coordinator.jobs.describing import spec_changes
from katafleet.coordinator.jobs.drafts import Draft
from katafleet.coordinator.jobs.merging import merged
from katafleet.coordinator.leadership import Leadership
from katafleet.coordinator.repeat import Repeater
from katafleet.storage import DamagedObject, Job, Jobs, JobSpec, Store, keys, reconcile
from katafleet.storage.jobs.edits import JobIsOver, edit_job
from katafleet.storage.jobs.registry import named
from katafleet.storage.jobs.snapshot import config_of
from katafleet.storage.lanes.recovery import publish_all

log = logging.getLogger(__name__)


def job_for(store: Store, command: Draft) -> AbstractContextManager[tuple[Job, bool]]:
    """Return a context manager that gives the job for a command, and whether that already existed.

    Several `run`s share one selfplay job. A match belongs to this process for the length of the block.
    """
    command.put_files(store)
    return _own_match(store, command.spec) if command.spec.match else nullcontext(_selfplay_job(store, command))


def _selfplay_job(store: Store, command: Draft) -> tuple[Job, bool]:
    jobs, name = Jobs(store), command.spec.name
    while True:
        job, existed = jobs.find_or_add(command.spec, lambda it: named(it, name) if name else _unfinished(jobs, it))
        if not existed:
            return job, False
        if not job.is_run:
            raise InputError(f"{name} was submitted to {store.url}, so `katafleet serve` plays it: choose another name")
        is_other = merged(command, job).spec != job.spec
        if not name and is_other and _end_if_done_or_unplayed(store, job):
            continue
        if not job.is_over:
            with suppress(JobIsOver):
                return _resumed(store, job, command), True
            continue
        log.info("%s is %s, so there is no selfplay left", job.name, job.state)
        if is_other:
            changes = "; ".join(spec_changes(job.spec, merged(command, job).spec))
            log.warning("a job that is over cannot change (%s): give another --name", changes)
        return job, True


def _unfinished(jobs: Jobs, listed: list[Job]) -> Job | None:
    """Return the latest unnamed selfplay job if it, or its last rating match, is open. Such jobs run in turn."""
    runs = [job for job in listed if job.spec.name is None and not job.spec.match and job.id not in jobs.problems]
    is_open = runs and any(runs[-1].id in (job.id, job.spec.parent) and job.is_playable for job in listed)
    return runs[-1] if is_open or (runs and not runs[-1].is_over) else None


def _resumed(store: Store, job: Job, command: Draft) -> Job:
    how_to_cancel = f"give up its live games with `katafleet job cancel {job.name} --store {store.url}`"
    if job.spec.model and merged(command, job).spec.model is None:
        raise InputError(
            f"{store.url} holds the unfinished job {job.name}, which plays --model {public_address(job.spec.model)}. "
            f"Give a --model to finish it, or use another store, or {how_to_cancel}"
        )

    def edited(latest: Job) -> JobSpec:
        (draft := merged(command, latest)).put_files(store)
        return draft.spec

    try:
        new = edit_job(store, job.id, edited, command.spec)
    except JobIsOver:
        raise
    except InputError as error:
        raise InputError(f"{error}. Or {how_to_cancel}") from None
    if changes := spec_changes(job.spec, new.spec):
        log.info("%s changes %s. Its saved games finish as they began", job.name, "; ".join(changes))
    if kept := spec_changes(command.spec, new.spec):
        log.info("%s keeps what `job set` changed: %s", job.name, "; ".join(kept))
    if new.state == "drained" and new.spec.name:
        log.info("%s is drained: `katafleet job resume %s --store %s` opens it again", job.name, job.name, store.url)
    elif new.state in ("paused", "drained"):
        return reconcile(store, job.id, "active").job
    return new


def _end_if_done_or_unplayed(store: Store, job: Job) -> bool:
    """End a job whose settings differ from the command's, if it has all its games or has never played.

    Returns True if the job and its matches have ended.
    """
    with suppress(DamagedObject):  # the job then stays open, and a later error explains how to cancel it
        publish_all(store, job)
        snapshot = reconcile(store, job.id)
        progress = snapshot.progress
        if snapshot.job.is_over:
            log.info("%s had committed all its games, and is %s", job.name, snapshot.job.state)
            children = [it for it in Jobs(store).all() if it.spec.parent == job.id and not it.is_over]
            return all(reconcile(store, child.id, "cancelled").job.is_over for child in children)
        if not (snapshot.problem or progress.games or progress.saved_games or progress.held_lanes()):
            log.info("cancelling %s, which has other settings and never played", job.name)
            return reconcile(store, job.id, "cancelled").job.is_over
    return False


@contextmanager
def _own_match(store: Store, command: JobSpec) -> Iterator[tuple[Job, bool]]:
    """Resume an unfinished match with the command's games that no other process plays, or else start one."""
    jobs = Jobs(store)
    taken: set[int] = set()

    def unfinished(listed: list[Job]) -> Job | None:
        free = (job for job in listed if not (job.is_over or job.id in taken or job.id in jobs.problems))
        return next((job for job in free if is_same_match(job, command)), None)

    while True:
        job, existed = jobs.find_or_add(command, unfinished)
        taken.add(job.id)
        with sole_player(store, job) as is_ours:
            if is_ours and existed:
                with suppress(JobIsOver):  # only the keys for speed can differ
                    edit_job(store, job.id, lambda it: it.spec.replace(config_text=command.config_text))
                job = jobs.get(job.id)
                job = reconcile(store, job.id, "active").job if job.state in ("paused", "drained") else job
            if is_ours:
                yield job, existed
                return


def is_same_match(job: Job, command: JobSpec) -> bool:
    """True if a job is an unnamed match that plays the very games that the command asks for."""
    spec = job.spec
    return (
        (spec.name, spec.match, spec.games, spec.positions) == (None, command.match, command.games, command.positions)
        and command.seed in (None, job.seed)
        and config_of(spec.config_text).game_settings() == config_of(command.config_text).game_settings()
    )


@contextmanager
def sole_player(store: Store, match: Job) -> Iterator[bool]:
    """Hold a match's lease for the length of the block. Yields False if another process plays the match."""
    lease = Leadership(store, partial(keys.match_lease, match.id))
    if not lease.acquire():
        yield False
        return
    heartbeat = Repeater("renew the match's lease", lease.step)
    try:
        yield True
    finally:
        heartbeat.close(wait=1)
        with suppress(KatafleetError):  # it then expires
            lease.give_up()
