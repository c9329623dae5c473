"""Finds out whether a job has lost tickets, so that it can never end."""

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.errors import DamagedObject
from katafleet.storage.jobs.registry import Jobs
from katafleet.storage.jobs.snapshot import JobSnapshot
from katafleet.storage.lanes.commits import read_commit
from katafleet.storage.lanes.progress import LaneHead, Progress, last_commit_numbers
from katafleet.storage.lanes.tickets import Ledger


def check_tickets(store: Store, snapshot: JobSnapshot) -> None:
    """Raises `DamagedObject` if a job of N games has no game in play and has lost tickets, so that it can never end.

    It reads the lanes' commits only if the progress suggests such a loss.
    """
    job, progress = snapshot.job, snapshot.progress
    if job.games_to_play is None or progress.open_tickets:
        return
    ledger = Ledger(store, job)
    ledger.refresh()
    if _accounted_for(ledger, list(progress.lanes.values())) >= job.games_to_play:
        return
    numbers = last_commit_numbers(store, job.id)
    commits = [read_commit(store, job.id, lane, number) for lane, number in numbers.items() if number]
    heads = {commit.lane: LaneHead.of(commit) for commit in commits}
    if JobSnapshot(job, Progress(heads)).verdict:  # the workers of a decided gate drop their tickets
        return
    ledger.refresh(thorough=True)
    # A transfer that is under way may be in neither lane's tickets.
    asked = sum(len(commit.request.saved + commit.request.unstarted) for commit in commits if commit.request)
    lost = job.games_to_play - asked - _accounted_for(ledger, list(heads.values()))
    if lost <= 0 or numbers != last_commit_numbers(store, job.id):
        return
    if Jobs(store).get(job.id) == job:
        raise DamagedObject(
            f"{lost:,} games of {job.name} are in no commit and no claim, so a claim, a commit or a job record is "
            f"missing under {store.url}/{keys.FLEET}. Restore it from a backup, or keep the finished games and end "
            f"the job with `katafleet job cancel {job.name} --store {store.url}`"
        )


def _accounted_for(ledger: Ledger, heads: list[LaneHead]) -> int:
    """Counts the tickets that are unclaimed, granted, open or finished."""
    held = (head.games + head.open_tickets + len(ledger.granted(head.lane, head.received_below)) for head in heads)
    return ledger.unclaimed + sum(held)
