"""Counts a job's started games after its `--games` was lowered, so that it still ends with exactly that many."""

import logging

from katafleet.common import clock
from katafleet.storage.base import Store
from katafleet.storage.jobs.registry import Jobs
from katafleet.storage.jobs.snapshot import JobSnapshot
from katafleet.storage.lanes.commits import Commit
from katafleet.storage.lanes.progress import last_commit_numbers
from katafleet.storage.lanes.recovery import append, conclude, last_commit, succeed
from katafleet.storage.lanes.tickets import Ledger
from katafleet.storage.prefetch import prefetched
from katafleet.storage.records.job import Job, Numbering

log = logging.getLogger(__name__)

SAVE_SECONDS = 30.0
"""How long workers get to save their games, once they have seen that the job needs a count."""


def count_games(store: Store, jobs: Jobs, snapshot: JobSnapshot) -> Job:
    """Drops the tickets beyond the job's end, and numbers the remaining ones. Returns the job's latest record.

    That still needs a count if workers are saving their games, or if another process got in the way.
    """
    job = snapshot.job
    assert job.games_to_play is not None and job.numbering is not None
    deadline = job.changed + snapshot.fleet.store_poll_seconds + SAVE_SECONDS
    if snapshot.progress.held_lanes() and clock.now() < deadline:
        return job
    lasts = _release_all(store, job)
    # Whoever counts for a later record releases every lane again, after which our changes to them are refused.
    if (latest := jobs.get(job.id)) != job or any(last.holder for last in lasts):
        return latest
    finished = sum(last.games for last in lasts)
    games = max(job.games_to_play, finished)  # its workers may have committed more as they stopped
    handed_out = finished + sum(len(last.saved) + len(last.unstarted) for last in lasts)
    ledger = Ledger(store, job)
    ledger.refresh(thorough=True)
    is_settled = not any(ledger.granted(last.lane, last.received_below) for last in lasts)
    if not is_settled or (handed_out > games and not _drop(store, job, lasts, handed_out - games)):
        return job
    spec = job.spec.replace(games=games - job.replaced_games)
    if spec != job.spec:
        log.warning(f"{job.name} has {spec.games:,} games already, and ends with those")
    next_ticket = max([ledger.next_ticket, *(last.received_below for last in lasts)])
    numbering = Numbering(first=job.numbering.first, end_above_games=max(0, next_ticket - min(handed_out, games)))
    counted = job.replace(spec=spec, numbering=numbering, needs_count=False)
    return jobs.update(job.id, lambda it: counted if it == job else it)


def _release_all(store: Store, job: Job) -> list[Commit]:
    """Releases every lane and returns their last commits, which then hold all open tickets and cannot gain more."""

    def release(lane: int) -> None:
        while not succeed(store, job, last_commit(store, job, lane), None):
            pass

    lanes = last_commit_numbers(store, job.id)
    list(prefetched(release, lanes))  # this also completes the transfers between lanes
    return [last for _, last in prefetched(lambda lane: last_commit(store, job, lane), lanes)]


def _drop(store: Store, job: Job, lasts: list[Commit], count: int) -> bool:
    """Drops the `count` open tickets with the least play. Returns False if a lane has changed meanwhile.

    The order is fixed, so processes that do this at once choose the same tickets.
    """
    unstarted = sorted(ticket for last in lasts for ticket in last.unstarted)
    newest_first = sorted((ticket for last in lasts for ticket in last.saved), reverse=True)
    dropped = set((unstarted + newest_first)[:count])
    if count > len(unstarted):
        log.warning(f"{count - len(unstarted):,} live games of {job.name} are beyond its new end, and are given up")
    is_done = True
    for last in (it for it in lasts if not dropped.isdisjoint(it.saved + it.unstarted)):
        saved, others = (tuple(it for it in tickets if it not in dropped) for tickets in (last.saved, last.unstarted))
        commit = last.following(clock.now(), saved=saved, unstarted=others, snapshots=last.snapshots if saved else ())
        if append(store, job, commit):
            conclude(store, job, commit)
        else:
            is_done = False
    return is_done
