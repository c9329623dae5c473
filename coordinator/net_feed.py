"""Takes new nets from a job's model source to its workers: find, validate, store by hash, announce."""

import logging
import time
from collections.abc import Callable, Hashable, Mapping

import nn
from configs.errors import InputError
from coordinator.job_watch import JobView
from coordinator.repeat import Repeater
from coordinator.sources import RANDOM, Offer, open_source, public_source
from coordinator.status import RejectedNet
from storage import Job, Store, announce_net, current_net

log = logging.getLogger(__name__)

_REJECTIONS_KEPT = 5


class NetFeed:
    """Of one job. One thread at a time may look and announce."""

    def __init__(self, source: str | None, *, random_if_empty: bool = False) -> None:
        """With no source, the job plays a random net."""
        self._source = source
        self._offers: Callable[[], list[Offer]] | None = None
        self._random_if_empty = random_if_empty or source is None
        self._current: Hashable = None
        self._refused: dict[Hashable, str] = {}
        self._unannounced: tuple[str, bytes] | None = None
        self.rejected: tuple[RejectedNet, ...] = ()
        self.rejections = 0

    def look(self) -> None:
        """Take the newest valid net. Raises if there has never been one, unless random play was asked for."""
        self._offers = self._offers or (open_source(self._source) if self._source else list)
        offers = self._offers()
        known, self._refused = (
            self._refused,
            {o.stamp: self._refused[o.stamp] for o in offers if o.stamp in self._refused},
        )
        fresh = []
        for offer in offers:
            if offer.stamp == self._current:
                break
            if offer.stamp in known:
                continue
            try:
                data = offer.read()
                nn.parse_net(data, offer.label)
            except InputError as error:
                self._refused[offer.stamp] = str(error)
                fresh.append(RejectedNet(name=offer.name, time=time.time(), reason=str(error)))
            else:
                self._current, self._unannounced = offer.stamp, (offer.name, data)
                break
        for net in fresh:
            self.note_rejection(net)
        if self._current is None and offers:
            raise InputError(self._refused[offers[0].stamp])
        if self._current is None and not self._random_if_empty:
            raise InputError(f"there is no net in {public_source(self._source or '')}: add a .bin.gz, .bin or .txt.gz")
        for net in fresh:
            log.warning("rejected the net %s, so the last good one plays: %s", net.name, net.reason)

    def note_rejection(self, net: RejectedNet) -> None:
        self.rejected = (*self.rejected, net)[-_REJECTIONS_KEPT:]
        self.rejections += 1

    def announce(self, store: Store, job: Job) -> bool:
        """Hand the workers what `look` took, or else the random net if they have no other. False if nothing is new."""
        if self._unannounced:
            name, data = self._unannounced
            net = announce_net(store, job.id, name, data)
            self._unannounced = None
            log.info("%s plays the net %s (sha256 %s)", job.name, name, net.sha256[:12])
        elif self._current is None:
            playing = current_net(store, job.id) if self._source else None
            if playing is None:
                data = nn.net_bytes(nn.random_net(nn.DEFAULT_ARCHITECTURE, job.seed), compressed=False)
                playing = announce_net(store, job.id, RANDOM, data)
            self._current = RANDOM
            self._tell_of_no_net(job, playing.name)
        else:
            return False
        return True

    def _tell_of_no_net(self, job: Job, playing: str) -> None:
        where = f"there is no net in {public_source(self._source)}" if self._source else "no --model was given"
        what = f"a random, untrained net, and files its rows under {RANDOM}/" if playing == RANDOM else playing
        log.log(logging.WARNING if self._source else logging.INFO, "%s, so %s plays %s", where, job.name, what)


class NetFeeds:
    """Keeps each open job's feed running, each on its own thread, so that a slow source delays no other job."""

    def __init__(self, store: Store, feeds: dict[int, NetFeed]) -> None:
        self._store, self._feeds = store, feeds
        self._threads: dict[int, Repeater] = {}
        self._refused_by_workers: set[tuple[int, str]] = set()

    def get(self, job_id: int) -> NetFeed | None:
        return self._feeds.get(job_id)

    def problem(self, job_id: int) -> str:
        return self._threads[job_id].problem if job_id in self._threads else ""

    def follow(self, views: Mapping[int, JobView], on_announce: Callable[[], None] = lambda: None) -> None:
        open_jobs = {key: view for key, view in views.items() if not (view.job.is_over or view.problem)}
        for job_id in self._threads.keys() - open_jobs.keys():
            self._threads.pop(job_id).close()
        for job_id in open_jobs.keys() - self._threads.keys():
            self._threads[job_id] = self._start(open_jobs[job_id], on_announce)

    def note_rejections(self, job_id: int, reasons: Mapping[str, str]) -> None:
        """Count, once each, the nets that workers could not compile or that failed their self-check."""
        for name, reason in reasons.items():
            if (feed := self.get(job_id)) and (job_id, name) not in self._refused_by_workers:
                self._refused_by_workers.add((job_id, name))
                feed.note_rejection(RejectedNet(name=name, time=time.time(), reason=reason))

    def _start(self, view: JobView, on_announce: Callable[[], None]) -> Repeater:
        feed = self._feeds.setdefault(view.job.id, NetFeed(view.job.spec.model))

        def step() -> float:
            feed.look()
            if feed.announce(self._store, view.job):
                on_announce()
            return view.fleet.model_poll_seconds

        return Repeater(f"get a net for {view.job.name}", step, retry=view.fleet.model_poll_seconds)
