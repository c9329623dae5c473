"""The steps that any process may take for a lane: publishing, completing a transfer, taking over and cleaning up.

Each is idempotent, and several processes may run it at once. One rule makes that safe: a lane's next commit is created
only after its last one is settled, which means that it is published and its request is granted or refused.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress

from katafleet.common import clock
from katafleet.storage import keys
from katafleet.storage.base import MAX_ATTEMPTS, Store
from katafleet.storage.errors import DamagedObject
from katafleet.storage.lanes.commits import Commit, DataFile, Holder, Request, commit_log, read_commit
from katafleet.storage.lanes.progress import (
    LaneHead,
    Progress,
    last_commit_number,
    mark,
    marked_commit,
    marked_commits,
    used_lanes,
)
from katafleet.storage.lanes.snapshots import unpack_snapshot
from katafleet.storage.lanes.tickets import Ledger, first_own_ticket
from katafleet.storage.prefetch import prefetched
from katafleet.storage.records.job import Job

log = logging.getLogger(__name__)


def count_commits(store: Store, job: Job, lane: int) -> int:
    return last_commit_number(store, job.id, lane, marked_commit(store, job.id, lane))


def last_commit(store: Store, job: Job, lane: int) -> Commit:
    """Returns a lane's last commit. For a lane that was never used, that is an empty commit with the number 0."""
    number = count_commits(store, job, lane)
    if number == 0:
        received_below = first_own_ticket(lane) if job.tickets is None else 0
        return Commit(lane=lane, number=0, time=0.0, received_below=received_below)
    return read_commit(store, job.id, lane, number)


def append(store: Store, job: Job, commit: Commit) -> bool:
    """Creates a commit. Returns False if another took its number."""
    return commit_log(store, job.id, commit.lane).append(commit.number, commit)


def publish(store: Store, job: Job, commit: Commit) -> list[DataFile]:
    """Moves a commit's staged files to their final keys. Returns the files that cannot be found anywhere."""

    def is_published(file: DataFile) -> bool:
        moved = store.move(commit.staged_key(job.id, file), file.key, commit.time)
        return moved or store.exists(file.key) or store.exists(keys.retracted(file.key))

    return [file for file in commit.files if not any(is_published(file) for _ in range(MAX_ATTEMPTS))]


def conclude(store: Store, job: Job, commit: Commit, staged: Mapping[str, bytes] | None = None) -> None:
    """Publishes a commit, writes its marker, and deletes the staged objects that are no longer needed.

    The commit's writer passes what it `staged`, by key, so that a file that the store has lost is written again.
    """
    if commit.number == 0:
        return
    for file in publish(store, job, commit):
        if staged:
            store.put(file.key, staged[commit.staged_key(job.id, file)])
        elif marked_commit(store, job.id, commit.lane) < commit.number:  # or else it was published, and may be pruned
            log.warning("%s is committed, but missing from %s. Restore it from a backup", file.key, store.url)
    mark(store, job.id, commit)
    needed = commit.snapshot_keys(job.id)
    for entry in list(store.list(keys.staging(job.id, commit.lane))):
        written_for = keys.staged_for(entry.key)
        if written_for is not None and written_for <= commit.number and entry.key not in needed:
            with suppress(DamagedObject):  # without its commit nobody can tell what the file is, so it stays
                _clear_staged(store, job, entry.key, read_commit(store, job.id, commit.lane, written_for))


def _clear_staged(store: Store, job: Job, key: str, commit: Commit) -> None:
    """Publishes a staged object if the commit lists it. Otherwise deletes it, as an old snapshot or a fenced upload."""
    if file := next((file for file in commit.files if commit.staged_key(job.id, file) == key), None):
        store.move(key, file.key, commit.time)
    else:
        store.delete(key)


def is_granted(store: Store, job: Job, asking: Commit, request: Request) -> bool:
    """Completes the transfer that a commit requests, unless the other lane has moved on. Returns whether it happened.

    Every caller gets the same result.
    """
    source = read_commit(store, job.id, request.answer.lane, request.answer.number - 1)
    given = {*request.saved, *request.unstarted}
    saved = tuple(ticket for ticket in source.saved if ticket not in given)
    transfer = source.following(
        asking.time,  # not the current time, so that all who complete the transfer write the same bytes
        saved=saved,
        unstarted=tuple(ticket for ticket in source.unstarted if ticket not in given),
        snapshots=source.snapshots if saved else (),
        gives_to=asking.place,
    )
    publish(store, job, source)
    answer = transfer if append(store, job, transfer) else read_commit(store, job.id, transfer.lane, transfer.number)
    if answer.gives_to != asking.place:
        return False
    conclude(store, job, answer)
    return True


def succeed(store: Store, job: Job, last: Commit, holder: Holder | None, lease_seconds: float = 0.0) -> Commit | None:
    """Settles a lane's last commit and writes the next one for `holder`, which fences the previous holder.

    A `holder` of None releases the lane. Returns the new commit, or None if another commit came first.
    """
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
    now = clock.now()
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
    """Returns a commit's saved games by ticket. Those in an unreadable snapshot are left out, and so start again."""
    games: dict[int, bytes] = {}
    for key in commit.snapshot_keys(job.id):
        try:
            games |= unpack_snapshot(store.get_expected(key), f"{store.url}/{key}")
        except DamagedObject as error:
            # If the lane has a later commit, its holder has rightly deleted the snapshot, so there is no warning.
            if not commit_log(store, job.id, commit.lane).has(commit.number + 1):
                log.warning("%s. The games saved in it start again", error)
    return {ticket: games[ticket] for ticket in commit.saved if ticket in games}


def release_lane(store: Store, job: Job, lane: int, holder: str | None = None) -> None:
    """Fences the lane's holder, so that other workers can adopt its games without waiting for its lease.

    Given a holder's token, it leaves the lane alone if another worker now holds it.
    """
    while True:
        last = last_commit(store, job, lane)
        if last.holder and holder in (None, last.holder.token):
            if succeed(store, job, last, None):
                return
        else:
            conclude(store, job, last)
            return


def release_if_abandoned(
    store: Store, job: Job, lane: int, trust_leases: bool = True, seen: LaneHead | None = None
) -> None:
    """Releases a lane whose holder is gone. If the lane proves to be held, it only brings the marker up to date.

    `seen` is the lane's head from a `ProgressReader`, whose lease is on the caller's clock.
    """
    last = last_commit(store, job, lane)
    if _head_of(last, seen).is_held(trust_leases):
        conclude(store, job, last)
    else:
        succeed(store, job, last, None)


def _head_of(commit: Commit, seen: LaneHead | None) -> LaneHead:
    return seen if seen and seen.commit == commit.number else LaneHead.of(commit)


def restore_markers(store: Store, job: Job) -> None:
    """Rewrites lost markers. Without its marker, nobody would count a lane's games or adopt its tickets."""
    for lane in used_lanes(store, job.id) - marked_commits(store, job.id).keys():
        conclude(store, job, last_commit(store, job, lane))


def rebuild_claims(store: Store, job: Job, ledger: Ledger, own_lane: int) -> None:
    """Repairs a log of claims that has lost its last entries, from the tickets that the commits show.

    Other holders are fenced first, since they may have tickets from the lost claims that no commit shows yet.
    """
    log.warning("a claim is missing from %s/%s: rebuilding it from the commits", store.url, keys.claims(job.id))
    lanes = used_lanes(store, job.id) | marked_commits(store, job.id).keys()
    for lane in lanes - {own_lane}:
        release_lane(store, job, lane)
    ledger.skip_to(max(last_commit(store, job, lane).received_below for lane in lanes | {own_lane}))


def publish_all(store: Store, job: Job, seen: Progress | None = None) -> None:
    """Publishes every lane's last commit, held or not. If the job is over, also closes the lanes that nobody holds."""
    marked = marked_commits(store, job.id)

    def settle(lane: int) -> DamagedObject | None:
        try:
            last = last_commit(store, job, lane)
            head = _head_of(last, seen.lanes.get(lane) if seen else None)
            if job.is_over and _is_to_be_closed(head):
                succeed(store, job, last, None)
            elif marked.get(lane) != last.number:
                conclude(store, job, last)
        except DamagedObject as error:  # raised once the other lanes are done
            return error
        return None

    if errors := [error for _, error in prefetched(settle, used_lanes(store, job.id) | marked.keys()) if error]:
        raise errors[0]


def _is_to_be_closed(head: LaneHead) -> bool:
    return not head.is_held() and bool(head.open_tickets or not head.is_released)


def close_abandoned(store: Store, job: Job, progress: Progress) -> None:
    """Closes the lanes of an ended job that nobody holds. Unlike `publish_all`, it trusts the markers."""
    for head in filter(_is_to_be_closed, progress.lanes.values()):
        release_if_abandoned(store, job, head.lane)
