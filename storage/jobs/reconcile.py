"""The one step that changes a job's state. Coordinators, workers and commands all take it.

It compares a job's snapshot with what should be, and removes the difference. It is idempotent, several processes may
take it at once, and the next one completes whatever a killed one left undone.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from katafleet.common import clock
from katafleet.storage.base import Store
from katafleet.storage.errors import DamagedObject, StoreUnavailable
from katafleet.storage.jobs.counting import count_games
from katafleet.storage.jobs.ended import save_ended
from katafleet.storage.jobs.lost_tickets import check_tickets
from katafleet.storage.jobs.reader import JobReader
from katafleet.storage.jobs.snapshot import JobSnapshot
from katafleet.storage.lanes.recovery import close_abandoned, publish_all, restore_markers
from katafleet.storage.prefetch import prefetched
from katafleet.storage.records.job import Allowance, Job, JobState, Numbering
from katafleet.storage.records.match_specs import BrokenNet
from katafleet.storage.records.results import BASELINE

Wish = Literal["active", "paused", "draining", "cancelled"] | BrokenNet
"""The state that a user asks for, or the broken net because of which a worker cancels a match."""

_POLLS_PER_CHECK = 10
"""An open job is checked for lost markers and tickets once in this many polls."""


def due_state(snapshot: JobSnapshot) -> JobState:
    """Returns the state that a job should be in, given its progress and its parent."""
    job, parent = snapshot.job, snapshot.parent
    if job.is_over or snapshot.problem:
        return job.state
    if parent and not _is_wanted_by(parent, job):
        return "cancelled"
    if job.needs_count or snapshot.awaits_retraction:
        return job.state
    is_quiet = not snapshot.progress.lanes_with_live_games
    if snapshot.has_all_games or (snapshot.has_all_rows and is_quiet):
        return "finished"
    return "drained" if job.state == "draining" and is_quiet else job.state


def _is_wanted_by(parent: Job, child: Job) -> bool:
    """True if a gate or rating match should go on. A rating is still useful once its job has finished."""
    if child.spec.purpose == "gate":
        return parent.spec.gate is not None and not parent.is_over
    return parent.spec.rate is not None and parent.state != "cancelled"


def reconcile(store: Store, job_id: int, wish: Wish | None = None, *, quick: bool = False) -> JobSnapshot:
    """Brings a job up to date, and then its gates and rating matches. Returns the job as it is afterwards.

    `quick` is for workers, of which a thousand may end at once. It leaves repairs and other jobs to the coordinator.
    """
    reconciler = Reconciler(store, quick=quick)
    snapshot = reconciler.step(reconciler.reader.read(job_id), wish)
    if not quick:
        reconciler.step_all([] if snapshot.job.spec.match else reconciler.reader.read_all(_children_of(job_id)))
    return snapshot


def _children_of(job_id: int) -> Callable[[Job], bool]:
    return lambda job: job.spec.parent == job_id


class Reconciler:
    """Reconciles a store's jobs. What it remembers only saves requests. Not thread-safe."""

    def __init__(self, store: Store, *, quick: bool = False) -> None:
        self.reader = JobReader(store)
        self._store, self._jobs, self._quick = store, self.reader.jobs, quick
        self._checks_due: dict[int, float] = {}
        self._published: set[int] = set()
        self._closed: set[int] = set()
        self._uncached: list[JobSnapshot] = []

    def step_all(self, snapshots: Iterable[JobSnapshot]) -> dict[int, JobSnapshot]:
        """Takes the step for each job, and caches those that have ended. Returns the new snapshots by id."""
        by_id = {it.job.id: it for it in snapshots}
        due = [it for job_id, it in by_id.items() if job_id not in self._closed and job_id not in self._jobs.ended]
        by_id |= {after.job.id: after for _, after in prefetched(self.step, due)}
        if self._uncached:
            with suppress(StoreUnavailable):  # it is only a cache, and the next call retries
                save_ended(self._store, self._uncached)
                self._uncached = []
        return by_id

    def step(self, snapshot: JobSnapshot, wish: Wish | None = None) -> JobSnapshot:
        """Grants the wish, repairs the job, moves it to its due state, and closes it if it is over.

        Damage becomes the result's `problem`. It does not stop a wish, since cancelling is the remedy for it.
        """
        if snapshot.job.id in self._jobs.problems:
            return snapshot
        if wish:
            changes = {"state": "cancelled", "broken_net": wish} if isinstance(wish, BrokenNet) else {"state": wish}
            snapshot = self.reader.snapshot(self._jobs.update(snapshot.job.id, lambda job: job.replace(**changes)))
        try:
            if not (snapshot.job.is_over or snapshot.problem or self._quick):
                snapshot = self._repair(snapshot)
            if due_state(snapshot) != snapshot.job.state:
                snapshot = self._move_on(snapshot.job.id)
            return self._close(snapshot) if snapshot.job.is_over else snapshot
        except DamagedObject as error:
            return replace(self.reader.read(snapshot.job.id), problem=str(error))

    def _repair(self, snapshot: JobSnapshot) -> JobSnapshot:
        job = snapshot.job
        if snapshot.games_to_replace != job.replaced_games:
            snapshot = self.reader.snapshot(job := self._jobs.update(job.id, self._with_replacements))
        if job.needs_count and not job.is_over:
            return self.reader.snapshot(count_games(self._store, self._jobs, snapshot))
        if clock.monotonic() >= self._checks_due.get(job.id, 0):
            restore_markers(self._store, job)
            snapshot = self.reader.snapshot(job, began=snapshot.read_at)
            check_tickets(self._store, snapshot)
            self._checks_due[job.id] = clock.monotonic() + _POLLS_PER_CHECK * snapshot.fleet.store_poll_seconds
        return snapshot

    def _with_replacements(self, job: Job) -> Job:
        """Returns a job's record with one more game to play for each retracted one, or fewer after a restore."""
        games = self.reader.snapshot(job, whole=True).games_to_replace
        if games >= job.replaced_games:
            return job.replace(replaced_games=games)
        numbering = job.numbering or Numbering(first=0, end_above_games=0)
        return job.replace(replaced_games=games, needs_count=True, numbering=numbering)

    def _move_on(self, job_id: int) -> JobSnapshot:
        """Writes the job's due state. That is judged anew from the very record that the write replaces."""
        job = self._jobs.update(job_id, lambda it: it.replace(state=due_state(self.reader.snapshot(it, whole=True))))
        return self.reader.snapshot(job)

    def _close(self, snapshot: JobSnapshot) -> JobSnapshot:
        """Publishes what an ended job has committed, and drops the tickets of the lanes that nobody holds."""
        job = snapshot.job
        if self._quick:
            close_abandoned(self._store, job, snapshot.progress)
            return snapshot
        if job.id in self._published and snapshot.progress.held_lanes():  # their workers are leaving
            return snapshot
        publish_all(self._store, job, snapshot.progress)
        snapshot = self.reader.snapshot(job)
        if job.spec.purpose == "gate" and job.spec.parent and snapshot.verdict != "passed":
            self._jobs.update(job.spec.parent, lambda parent: self._with_allowance(parent, job))
        self._published.add(job.id)
        if snapshot.is_closed:
            self._closed.add(job.id)
            self._uncached.append(snapshot)
        return snapshot

    def _with_allowance(self, job: Job, gate: Job) -> Job:
        """Returns a job's record with more rows allowed for the net that a gate's candidate has failed to replace.

        Otherwise the job would wait for a net, and its trainer for rows.
        """
        assert gate.spec.match is not None
        if not job.spec.rows_per_net or (job.allowance and job.allowance.gate >= gate.id):
            return job
        snapshot = JobReader(self._store).snapshot(job)  # another thread may be reading this job with our reader
        if (net := snapshot.net) is None or net.sha256 != gate.spec.match.nets[BASELINE].sha256:
            return job
        above_rows = max(int(snapshot.row_cap), snapshot.net_rows)
        return job.replace(allowance=Allowance(gate=gate.id, net_tag=net.tag, above_rows=above_rows))
