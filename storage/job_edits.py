"""Changes an open job: its settings, its model source, its limits and its end."""

import logging
from collections.abc import Callable
from contextlib import suppress

from katafleet import configs
from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.storage.base import Store
from katafleet.storage.commits import Commit
from katafleet.storage.errors import StoreUnavailable
from katafleet.storage.job_record import MAX_AMOUNT, ConfigRevision, Job, JobSpec, Numbering, check_spec
from katafleet.storage.jobs import Jobs
from katafleet.storage.prefetch import prefetched
from katafleet.storage.progress import ProgressReader, last_commit_numbers
from katafleet.storage.recovery import append, conclude, last_commit, succeed
from katafleet.storage.tickets import ABOVE_OWN_TICKETS, Ledger

log = logging.getLogger(__name__)

SAVE_SECONDS = 30.0
"""How long workers get to save their games, once they have seen a pause."""
_POLL_SECONDS = 0.2


def edit_job(store: Store, job_id: int, edited: Callable[[Job], JobSpec], command: JobSpec | None = None) -> Job:
    """Replaces a job's spec with `edited(latest record)`, and returns the job. A job that is over is not changed.

    `command` is the spec from the command line, if the change comes from `run`. If the new number of games may be lower
    than the number already started, the job is paused while they are counted.
    """
    jobs, state_before = Jobs(store), None
    try:
        while not (job := jobs.get(job_id)).is_over:
            spec = edited(job)
            _check_edit(job, spec)
            if spec.games is None or spec.games >= (job.spec.games or MAX_AMOUNT + 1):
                fields = _fields(job, spec, command)
            elif not state_before and (has := ProgressReader(store, job.id).read_whole().games) > spec.games:
                raise InputError(f"--games is {spec.games:,}, and {job.name} has {has:,} already: give more than that")
            elif job.is_playable:
                state_before = job.state
                log.info("pausing %s to count its games", job.name)
                jobs.revise(job, state="paused")
                continue
            elif counted := _counted(store, jobs, job, spec.games):
                games, numbering = counted
                fields = _fields(job, spec.replace(games=games), command) | {"numbering": numbering}
            else:
                continue
            if revised := jobs.revise(job, **fields, state=state_before or job.state):
                return revised
    except BaseException:
        if state_before:
            with suppress(StoreUnavailable):
                jobs.set_state(job_id, state_before)
        raise
    return job


def _check_edit(job: Job, spec: JobSpec) -> None:
    """Raises `InputError` if the job cannot be changed to this spec."""
    check_spec(spec)
    old = job.spec
    if old.match and spec.replace(priority=old.priority, max_gpus=old.max_gpus) != old:
        raise InputError(f"{job.name} is a match, whose results all count together: only its GPUs and priority change")
    if spec.seed not in (old.seed, job.seed):
        raise InputError(f"--seed cannot change, and that of {job.name} is {job.seed}: repeat it, or start another job")
    if old.model is not None and spec.model is None:
        raise InputError(f"{job.name} plays trained nets, and cannot go on with a random one: give it a --model")
    was, now = (configs.parse_config(it.config_text).output.data_board_len for it in (old, spec))
    if was != now:
        raise InputError(
            f"dataBoardLen cannot change from {was} to {now}, since KataGo's shuffler cannot mix the rows of "
            f"{job.name} with others: keep it, or start a job in another folder"
        )


def _fields(job: Job, spec: JobSpec, command: JobSpec | None) -> dict[str, object]:
    """Returns the fields of the job's record that change with the new spec."""
    fields: dict[str, object] = {"spec": spec}
    if _revision_settings(job.spec) != _revision_settings(spec):
        config_revision = ConfigRevision(config_text=job.spec.config_text, had_model=job.spec.model is not None)
        fields["earlier"] = (*job.earlier, config_revision)
    if job.spec.games is not None and spec.games is None:  # its lanes have no ranges of their own to go back to
        fields["numbering"] = job.numbering or Numbering(first=0, end_above_games=0)
    if job.is_run:
        commanded = command or job.commanded or job.spec
        fields["commanded"] = None if commanded == spec else commanded
    return fields


def _revision_settings(spec: JobSpec) -> tuple[dict[str, str], str | None, bool]:
    """Returns the parts of a spec whose change makes a new config revision."""
    return configs.parse_config(spec.config_text).game_settings(), spec.positions, spec.model is None


def _counted(store: Store, jobs: Jobs, job: Job, games: int) -> tuple[int, Numbering] | None:
    """Counts a paused job's games. Returns the number that it will end with, and a numbering that gives exactly that.

    If too many tickets are open, it takes one step towards dropping them and returns None. The caller must then read
    the job again.
    """
    lasts = _release_all(store, job)
    finished = sum(last.games for last in lasts)
    handed_out = finished + sum(len(last.saved) + len(last.unstarted) for last in lasts)
    surplus = handed_out - max(games, finished)
    if surplus > 0:
        if job.spec.games is None:
            _give_up(store, job, lasts, surplus)
        else:  # remove the old limit first, or a crash would leave one that the job can never reach
            jobs.revise(job, **_fields(job, job.spec.replace(games=None), None))
        return None
    if finished > games:  # its workers committed them as they stopped
        log.warning(f"{job.name} has {finished:,} games already, and ends with those")
    first = next_ticket = ABOVE_OWN_TICKETS
    if job.tickets is not None:
        ledger = Ledger(store, job)
        ledger.refresh(thorough=True)
        first, next_ticket = job.tickets.start, max([ledger.next_ticket, *(last.received_below for last in lasts)])
    return max(games, finished), Numbering(first=first, end_above_games=max(0, next_ticket - handed_out))


def _release_all(store: Store, job: Job) -> list[Commit]:
    """Releases every lane and returns their last commits, which then hold all open tickets and cannot gain more."""
    reader = ProgressReader(store, job.id)
    deadline = clock.monotonic() + configs.parse_config(job.spec.config_text).fleet.store_poll_seconds + SAVE_SECONDS
    while reader.read().held_lanes() and clock.monotonic() < deadline:
        clock.sleep(_POLL_SECONDS)

    def release(lane: int) -> Commit:
        while not (commit := succeed(store, job, last_commit(store, job, lane), None)):
            pass
        return commit

    lanes = last_commit_numbers(store, job.id)
    list(prefetched(release, lanes))  # this also completes the transfers between lanes
    return [last for _, last in prefetched(lambda lane: last_commit(store, job, lane), lanes)]


def _give_up(store: Store, job: Job, lasts: list[Commit], count: int) -> None:
    """Drops `count` open tickets, choosing those with the least play: unstarted ones, then the newest saved games."""
    unstarted = [ticket for last in lasts for ticket in last.unstarted]
    newest_first = sorted((ticket for last in lasts for ticket in last.saved), reverse=True)
    given_up = set((unstarted + newest_first)[:count])
    if count > len(unstarted):
        log.warning(f"{count - len(unstarted):,} live games of {job.name} are beyond its new end, and are given up")
    for last in lasts:
        saved, others = (tuple(it for it in tickets if it not in given_up) for tickets in (last.saved, last.unstarted))
        commit = last.following(clock.now(), saved=saved, unstarted=others, snapshots=last.snapshots if saved else ())
        if last.holder is None and append(store, job, commit):
            conclude(store, job, commit)
