"""Checks that a job's commits and tickets add up, and reports any loss that cannot be repaired."""

from collections import defaultdict

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.errors import DamagedObject
from katafleet.storage.jobs.registry import Jobs
from katafleet.storage.jobs.snapshot import JobSnapshot
from katafleet.storage.lanes.commits import Commit, DataFile, read_commit
from katafleet.storage.lanes.progress import LaneHead, Progress, last_commit_numbers
from katafleet.storage.lanes.recovery import publish
from katafleet.storage.lanes.retraction import retracted_keys
from katafleet.storage.lanes.tickets import Ledger
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.records.job import Job
from katafleet.storage.records.results import GameResult, Tally


def confirm_games(store: Store, job: Job) -> tuple[int, int]:
    """Returns a finished job's games and rows, after reading all its commits and checking each file's size.

    Raises `DamagedObject` unless the commits hold exactly the games that were asked for, each once.
    """
    places = [(lane, n + 1) for lane, last in last_commit_numbers(store, job.id).items() for n in range(last)]
    tickets: set[int] = set()
    results: list[GameResult] = []
    by_folder: defaultdict[str, list[tuple[DataFile, int, int]]] = defaultdict(list)
    for place, commit in prefetched(lambda at: read_commit(store, job.id, *at), places, SMALL_REQUESTS_AT_ONCE):
        if twice := tickets.intersection(commit.finished):
            raise DamagedObject(f"game {min(twice)} of {job.name} is committed twice. {_see_verify(store)}")
        tickets.update(commit.finished)
        results += commit.results
        for file in commit.files:
            if file.games or file.rows:
                by_folder[file.key[: file.key.rfind("/") + 1]].append((file, *place))
    is_decided = JobSnapshot(job, Progress.closed(len(tickets), 0, 0.0, Tally.of(results))).verdict is not None
    if job.spec.games not in (None, len(tickets)) and not is_decided:
        raise DamagedObject(
            f"the commits of {job.name} hold {len(tickets):,} of its {job.spec.games:,} games. {_see_verify(store)}"
        )
    retracted = retracted_keys(store)
    for folder, files in by_folder.items():
        sizes = {entry.key: entry.size for entry in store.list(folder)}
        for file, lane, number in files:
            if sizes.get(file.key) != file.size and file.key not in retracted:
                _recover(store, job, file, read_commit(store, job.id, lane, number))
    return len(tickets), sum(file.rows for files in by_folder.values() for file, _, _ in files)


def _recover(store: Store, job: Job, file: DataFile, commit: Commit) -> None:
    """Publishes a file that the listing lacks. Raises `DamagedObject` if it is then still missing or damaged."""
    publish(store, job, commit)
    data = store.get_expected(file.key)
    if data is None or len(data) != file.size:
        what = "missing" if data is None else "damaged"
        raise DamagedObject(f"{job.name} has played its games, but {file.key} is {what}. {_see_verify(store)}")


def _see_verify(store: Store) -> str:
    return f"`katafleet verify {store.url}` lists the damage: restore those files from a backup"


def check_tickets(store: Store, snapshot: JobSnapshot) -> None:
    """Raises `DamagedObject` if a job of N games has no game in play and has lost tickets, so that it can never end.

    It reads the lanes' commits only if the progress suggests such a loss.
    """
    job, progress = snapshot.job, snapshot.progress
    if job.spec.games is None or progress.open_tickets:
        return
    ledger = Ledger(store, job)
    ledger.refresh()
    if _accounted_for(ledger, list(progress.lanes.values())) >= job.spec.games:
        return
    numbers = last_commit_numbers(store, job.id)
    commits = [read_commit(store, job.id, lane, number) for lane, number in numbers.items() if number]
    heads = {commit.lane: LaneHead.of(commit) for commit in commits}
    if JobSnapshot(job, Progress(heads)).has_all_games:  # the workers of a decided gate drop their tickets
        return
    ledger.refresh(thorough=True)
    # A transfer that is under way may be in neither lane's tickets.
    asked = sum(len(commit.request.saved + commit.request.unstarted) for commit in commits if commit.request)
    lost = job.spec.games - asked - _accounted_for(ledger, list(heads.values()))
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
