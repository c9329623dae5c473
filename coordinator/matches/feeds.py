"""Runs each open selfplay job's net feed, with its gates and rating matches."""

from collections.abc import Callable, Container, Mapping
from functools import partial

from katafleet.coordinator.matches.children import Children
from katafleet.coordinator.matches.gate import Gate
from katafleet.coordinator.matches.rater import rate_net
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.coordinator.repeat import Repeater
from katafleet.storage import JobSnapshot, Store
from katafleet.worker.lane.status import LaneStatus


class NetFeeds:
    """Keeps each open job's feed running, each on its own thread, so that a slow source delays no other job."""

    def __init__(self, store: Store, feeds: dict[int, NetFeed]) -> None:
        self._store, self._feeds = store, feeds
        self._threads: dict[int, Repeater] = {}
        self._jobs: Mapping[int, JobSnapshot] = {}
        self._blocked: Container[int] = ()

    def get(self, job_id: int) -> NetFeed | None:
        return self._feeds.get(job_id)

    def problem(self, job_id: int) -> str:
        return self._threads[job_id].problem if job_id in self._threads else ""

    def follow(
        self,
        jobs: Mapping[int, JobSnapshot],
        on_change: Callable[[], None] = lambda: None,
        blocked: Container[int] = (),
    ) -> None:
        """Start and stop feeds to match the open selfplay jobs among `jobs`.

        `on_change` is called when a feed announces a net or submits a rating match. `blocked` has the ids of the gates
        and rating matches that no device can play.
        """
        before, self._jobs, self._blocked = self._jobs, jobs, blocked
        if jobs is before:
            return
        fed = {key: it for key, it in jobs.items() if not (it.job.is_over or it.problem or it.job.spec.match)}
        for job_id in self._threads.keys() - fed.keys():
            self._threads.pop(job_id).close()
        for job_id in fed.keys() - self._threads.keys():
            self._threads[job_id] = self._start(fed[job_id], on_change)
        for key, it in jobs.items():
            has_changed = key in before and _feed_inputs(before[key]) != _feed_inputs(it)
            if has_changed and (thread := self._threads.get(it.job.spec.parent or key)):
                thread.wake()

    def note_worker(self, job_id: int, lane: LaneStatus) -> None:
        if (feed := self.get(job_id)) and feed.note_worker(lane) and (thread := self._threads.get(job_id)):
            thread.wake()

    def _start(self, first: JobSnapshot, on_change: Callable[[], None]) -> Repeater:
        store, job_id, gate = self._store, first.job.id, Gate(self._store)

        def step() -> float:
            job = self._jobs.get(job_id, first).job
            if (feed := self.get(job_id)) is None or not feed.is_for(job.spec):
                feed = self._feeds[job_id] = NetFeed.of(store, job)
            feed.poll()
            jobs = self._jobs
            snapshot = jobs.get(job_id, first)
            children = Children(store, [it for it in jobs.values() if it.job.spec.parent == job_id], self._blocked)
            admit = partial(gate.admit, snapshot.job, children) if snapshot.job.spec.gate else None
            # After an announcement the snapshot's net is no longer the one to rate.
            if feed.announce(store, snapshot.job, snapshot.progress, admit) or rate_net(store, snapshot, children):
                on_change()
            return snapshot.fleet.model_poll_seconds

        return Repeater(f"get a net for {first.job.name}", step, retry=first.fleet.model_poll_seconds)


def _feed_inputs(snapshot: JobSnapshot) -> object:
    """Return what a feed should act on at once: another source, the end of a gate, or a net to announce or rate."""
    return snapshot.job.revision, snapshot.net, snapshot.trainer and snapshot.trainer.net
