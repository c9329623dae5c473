"""Runs each open selfplay job's net feed, with its gates and rating matches."""

from collections.abc import Callable, Container, Mapping
from functools import partial

from katafleet.coordinator.control.job_watch import JobView
from katafleet.coordinator.control.repeat import Repeater
from katafleet.coordinator.matches.children import Children
from katafleet.coordinator.matches.gate import Gate
from katafleet.coordinator.matches.rater import Rater
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.storage import Store
from katafleet.worker.lane.status import LaneStatus


class NetFeeds:
    """Keeps each open job's feed running, each on its own thread, so that a slow source delays no other job."""

    def __init__(self, store: Store, feeds: dict[int, NetFeed]) -> None:
        self._store, self._feeds = store, feeds
        self._threads: dict[int, Repeater] = {}
        self._views: Mapping[int, JobView] = {}
        self._blocked: Container[int] = ()

    def get(self, job_id: int) -> NetFeed | None:
        return self._feeds.get(job_id)

    def problem(self, job_id: int) -> str:
        return self._threads[job_id].problem if job_id in self._threads else ""

    def follow(
        self, views: Mapping[int, JobView], on_change: Callable[[], None] = lambda: None, blocked: Container[int] = ()
    ) -> None:
        """Start and stop feeds to match the open selfplay jobs in `views`.

        `on_change` is called when a feed announces a net or submits a rating match. `blocked` has the ids of the gates
        and rating matches that no device can play.
        """
        before, self._views, self._blocked = self._views, views, blocked
        open_jobs = {key: it for key, it in views.items() if not (it.job.is_over or it.problem or it.job.spec.match)}
        for job_id in self._threads.keys() - open_jobs.keys():
            self._threads.pop(job_id).close()
        for job_id in open_jobs.keys() - self._threads.keys():
            self._threads[job_id] = self._start(open_jobs[job_id], on_change)
        for key, view in views.items():
            if key in self._threads and key in before and before[key].job.spec != view.job.spec:
                self._threads[key].wake()
            has_ended = view.job.is_over and key in before and not before[key].job.is_over
            if has_ended and (thread := self._threads.get(view.job.spec.parent or 0)):
                thread.wake()  # selfplay may be waiting for this verdict

    def note_worker(self, job_id: int, lane: LaneStatus) -> None:
        if (feed := self.get(job_id)) and feed.note_worker(lane) and (thread := self._threads.get(job_id)):
            thread.wake()

    def _start(self, first: JobView, on_change: Callable[[], None]) -> Repeater:
        store, spec, job_id = self._store, first.job.spec, first.job.id
        self._feeds.setdefault(job_id, NetFeed(spec.model))
        children = Children(store, first.job)
        gate = Gate(store, first.job, children) if spec.gate else None
        rater = Rater(store, first.job, children) if spec.rate else None

        def step() -> float:
            if (source := self._views.get(job_id, first).job.spec.model) != self._feeds[job_id].source:
                self._feeds[job_id] = NetFeed(source)
            feed = self._feeds[job_id]
            feed.poll()
            view = self._views.get(job_id, first)
            if gate or rater:
                children.refresh(self._blocked)
            admit = partial(gate.admit, view.job, is_capped=view.state == "capped") if gate else None
            if feed.announce(store, view.job, view.progress, admit):
                on_change()
            if rater and view.net and rater.step(view.job, view.net, view.progress.device_seconds):
                on_change()
            return view.fleet.model_poll_seconds

        return Repeater(f"get a net for {first.job.name}", step, retry=first.fleet.model_poll_seconds)
