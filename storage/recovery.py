"""The steps that anyone may take on a lane's behalf: publishing, completing a transfer, taking over and cleaning up.

Each can be repeated, and run by several at once. The one rule that makes them safe: a lane's next commit is created
only after its last one is settled, which means published, and with its request answered.
"""

import logging
import time
from functools import partial

from storage import keys
from storage.base import Store
from storage.commits import Commit, Holder, Request, read_commit
from storage.documents import last_in_log
from storage.errors import DamagedObject
from storage.jobs import Job, Jobs
from storage.progress import LaneHead, ProgressReader, mark, marked_commit
from storage.snapshots import unpack_snapshot
from storage.tickets import Ledger, first_own_ticket

log = logging.getLogger(__name__)


def count_commits(store: Store, job: Job, lane: int) -> int:
    return last_in_log(store, partial(keys.commit, job.id, lane), marked_commit(store, job.id, lane))


def last_commit(store: Store, job: Job, lane: int) -> Commit:
    """For a lane that was never used, an empty commit with the number 0."""
    number = count_commits(store, job, lane)
    if number == 0:
        return Commit(lane=lane, number=0, time=0.0, received_below=0 if job.spec.games else first_own_ticket(lane))
    return read_commit(store, job.id, lane, number)


def append(store: Store, job: Job, commit: Commit) -> bool:
    """False if another commit took its place."""
    return store.create(keys.commit(job.id, commit.lane, commit.number), commit.to_bytes())


def publish(store: Store, job: Job, commit: Commit) -> None:
    """A file that is no longer staged has been published before, and is left alone."""
    for file in commit.files:
        store.move(commit.staged_key(job.id, file), file.key, commit.time)


def conclude(store: Store, job: Job, commit: Commit) -> None:
    """Publish a commit, mark it, and delete what no commit from here on can name."""
    if commit.number == 0:
        return
    publish(store, job, commit)
    mark(store, job.id, commit)
    needed = commit.snapshot_keys(job.id)
    for entry in list(store.list(keys.staging(job.id, commit.lane))):
        written_for = keys.staged_for(entry.key)
        if written_for is not None and written_for <= commit.number and entry.key not in needed:
            store.delete(entry.key)


def is_granted(store: Store, job: Job, asking: Commit, request: Request) -> bool:
    """Answer a commit's request, unless the other lane has moved on. The outcome is the same for all who ask."""
    source = read_commit(store, job.id, request.answer.lane, request.answer.number - 1)
    given = {*request.saved, *request.unstarted}
    saved = tuple(ticket for ticket in source.saved if ticket not in given)
    gift = source.following(
        asking.time,  # not the present, so that everybody who completes the transfer writes the same bytes
        saved=saved,
        unstarted=tuple(ticket for ticket in source.unstarted if ticket not in given),
        snapshots=source.snapshots if saved else (),
        gives_to=asking.place,
    )
    publish(store, job, source)
    answer = gift if append(store, job, gift) else read_commit(store, job.id, gift.lane, gift.number)
    if answer.gives_to != asking.place:
        return False
    conclude(store, job, answer)
    return True


def succeed(store: Store, job: Job, last: Commit, holder: Holder | None, lease_seconds: float = 0.0) -> Commit | None:
    """Settle a lane's last commit and write the next, which fences its holder. None if another commit came first."""
    publish(store, job, last)
    saved, unstarted = last.saved, last.unstarted
    if last.request and is_granted(store, job, last, last.request):
        saved, unstarted = saved + last.request.saved, unstarted + last.request.unstarted
    ledger = Ledger(store, job)
    ledger.refresh()
    granted = ledger.granted(last.lane, last.received_below)
    unstarted += tuple(granted)
    if job.is_over:
        saved, unstarted = (), ()
    now = time.time()
    commit = last.following(
        now,
        node=holder.node if holder else "",
        holder=holder,
        expires=now + lease_seconds if holder else 0.0,
        saved=saved,
        unstarted=unstarted,
        snapshots=last.snapshots if saved else (),
        received_below=granted[-1] + 1 if granted else last.received_below,
    )
    if not append(store, job, commit):
        return None
    conclude(store, job, commit)
    return commit


def saved_games(store: Store, job: Job, commit: Commit) -> dict[int, bytes]:
    """By ticket. Those of a snapshot that cannot be read are left out, and so are played again from their start."""
    games: dict[int, bytes] = {}
    for key in commit.snapshot_keys(job.id):
        try:
            games |= unpack_snapshot(store.get(key), f"{store.url}/{key}")
        except DamagedObject as error:
            # Otherwise the lane has moved on, and its holder has deleted the snapshot as it should.
            if not store.exists(keys.commit(job.id, commit.lane, commit.number + 1)):
                log.warning("%s. The games saved in it start again", error)
    return {ticket: games[ticket] for ticket in commit.saved if ticket in games}


def release_lane(store: Store, job: Job, lane: int, holder: str | None = None) -> None:
    """Fence the lane's holder, so that other workers take up its games without waiting for its lease.

    Given a holder's token, leave the lane alone if it has passed to another.
    """
    while True:
        last = last_commit(store, job, lane)
        if last.holder and holder in (None, last.holder.token):
            if succeed(store, job, last, None):
                return
        else:
            conclude(store, job, last)
            return


def release_if_abandoned(store: Store, job: Job, lane: int, trust_leases: bool = True) -> None:
    """Release a lane that nobody holds. If only its marker made it look so, bring the marker up to date."""
    last = last_commit(store, job, lane)
    if LaneHead.of(last).is_held(trust_leases):
        conclude(store, job, last)
    else:
        succeed(store, job, last, None)


def finish_job(store: Store, job: Job) -> Job:
    """Mark a job finished unless it is cancelled, and close the lanes that nobody holds. Holders close their own."""
    job = Jobs(store).set_state(job.id, "finished")
    for head in ProgressReader(store, job.id).read().lanes.values():
        if not head.is_held() and (head.open_tickets or not head.is_released):
            release_if_abandoned(store, job, head.lane)
    return job
