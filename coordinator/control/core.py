"""The coordinator's loop: poll the workers, handle their failures, and start and stop workers."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from katafleet import __version__
from katafleet.common import clock
from katafleet.common.errors import KatafleetError
from katafleet.configs.schema.fleet import FleetConfig
from katafleet.coordinator.cluster import Cluster, PrivateRayDied, Report
from katafleet.coordinator.control.job_watch import JobWatch
from katafleet.coordinator.control.recording import Recorder
from katafleet.coordinator.events import EventLog, about
from katafleet.coordinator.leadership import Leadership
from katafleet.coordinator.matches.feeds import NetFeeds
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.coordinator.repeat import Repeater
from katafleet.coordinator.reporting.published import Publisher, starting_status
from katafleet.coordinator.reporting.status_builder import StatusBuilder
from katafleet.coordinator.scheduling.placement import Placement, Settings
from katafleet.coordinator.status import FleetStatus
from katafleet.coordinator.workers.health import Failure, Health
from katafleet.coordinator.workers.live_workers import SILENT_SECONDS, Ending, LiveWorker, LiveWorkers
from katafleet.coordinator.workers.machines import Machines
from katafleet.storage import JobSnapshot, Store, keys
from katafleet.storage.data.retracting import settle

log = logging.getLogger(__name__)

_PLAN_SECONDS = 0.5
_FIND_SECONDS = 10.0
_MAX_STEP_SECONDS = 5.0
"""The most that one step advances the coordinator's clock.

A longer gap between steps means that this process was frozen, which must not count against the workers.
"""
_STUCK_SECONDS = 30.0
_SETTLE_SECONDS = 5.0
_PROVEN_COMMITS = 10
"""A device's strikes are cleared once a worker has played on it for this many commit intervals."""


class Coordinator:
    """Keeps jobs supplied with workers and nets.

    One thread calls `step` repeatedly, then optionally `dismiss_all`, and finally `close`.
    """

    def __init__(
        self,
        store: Store,
        cluster: Cluster,
        settings: Settings,
        events: EventLog,
        run: tuple[int, NetFeed | None] | None = None,
        on_jobs_read: Callable[[], None] = lambda: None,
    ) -> None:
        """Serve the store's submitted jobs or, if `run` is given as (job id, net feed), that job and its children."""
        self.store, self._cluster, self._events, self._is_run = store, cluster, events, run is not None
        self._run_id = run[0] if run else None
        self._workers, self._health = LiveWorkers(), Health()
        self._machines = Machines(announce=cluster.may_grow)
        self._placement = Placement(store.url, settings, cluster, self._machines, self._workers, self._health)
        self._feeds = NetFeeds(store, {run[0]: run[1]} if run and run[1] else {})
        self._watch = JobWatch(store, events, run[0] if run else None)
        if run:  # so that the first step can start its worker
            with suppress(KatafleetError):
                self._watch.refresh()
        self._leadership = None if run else Leadership(store, keys.coordinator_term, cluster.id)
        self._on_jobs_read = on_jobs_read
        self._closed = False
        self._version_problem = ""
        self._logged_backends: set[str] = set()
        self._left_at: dict[int, float] = {}
        self._now, self._stepped_at = 0.0, clock.monotonic()
        self._planned_at = self._found_at = float("-inf")
        self._reading_since: float | None = None
        self._awaited: list[LiveWorker] = []
        """Workers adopted from an earlier coordinator. The status would undercount until they have reported."""
        self._builder = StatusBuilder(
            self._workers, self._machines, self._health, self._feeds, shared_nodes=cluster.may_grow
        )
        self._status = starting_status(store.url, of_run=self._is_run)
        self._publisher = Publisher(store, of_run=self._is_run)
        self._recorder = Recorder(store, events, self.status)
        self.archive = self._recorder.archive
        self._reader = Repeater("read the jobs", self._read_jobs)
        self._threads = [self._reader, Repeater("write the status", self._publish, retry=0.5)]
        self._threads.append(Repeater("carry out a retraction", self._settle_retractions, retry=_SETTLE_SECONDS))
        if self._leadership:
            self._threads.append(Repeater("renew the lease", self._keep_leading))
        self.unsaved: list[str] = []
        """The errors of the workers that were asked to stop and did not save their games."""

    def status(self) -> FleetStatus:
        """Return the latest status, without its jobs. Any thread may call this."""
        return self._status

    @property
    def jobs(self) -> dict[int, JobSnapshot]:
        """The latest snapshots of this coordinator's jobs, by id. Any thread may read them."""
        return self._watch.jobs

    def blame(self, job_id: int) -> Failure | None:
        """Return the failure that is attributed to the job rather than to a device, if there is one."""
        return self._health.blame(job_id)

    def step(self) -> float:
        """Poll the workers and reschedule if that is due. Returns the seconds to wait before the next step."""
        ended = self._poll_workers()
        if ended or self._now - self._planned_at >= _PLAN_SECONDS or (self._is_run and not self._workers):
            self._plan()
        return max(0.1, len(self._workers) / 1000)

    def dismiss_all(self) -> None:
        """Stop every worker, and wait until each has saved its games and exited, or has timed out."""
        self.unsaved.clear()
        for worker in self._workers:
            self._workers.dismiss(worker, self._now)
        self._cluster.set_demand({})
        self._poll_workers()
        while self._workers:
            clock.sleep(0.05)
            self._poll_workers()
            if self._now - self._planned_at >= _PLAN_SECONDS:
                self._planned_at = self._now
                self._update_status()

    def close(self) -> None:
        """Stop the background threads, publish the final status and release the lease. Workers are not stopped."""
        self._closed = True
        self._feeds.follow({})
        for thread in self._threads:
            thread.close(wait=1)
        if not self._reader.problem:
            with suppress(KatafleetError):
                self._watch.refresh()
                self._update_status()
                if self._leads:
                    self._publisher.write(self._status)
                if self._leadership:
                    self._leadership.give_up()
        with suppress(KatafleetError):
            self._recorder.close(store_works=not self._store_problem())
        self._update_status()

    @property
    def _leads(self) -> bool:
        return self._leadership is None or self._leadership.leads

    def _keep_leading(self) -> float:
        assert self._leadership is not None
        # If the loop is stuck, as when Ray has lost its head, let the lease expire so that a standby takes over.
        if clock.monotonic() - self._stepped_at > _STUCK_SECONDS:
            return 1.0
        before, wait = self._leadership.rival, self._leadership.step()
        if (rival := self._leadership.rival) and not before:
            log.warning("a coordinator on %s leads this store: standing by until it is gone", rival.holder.node)
        elif before and not rival:
            log.info("the other coordinator is gone: taking over", extra=about("start"))
        return wait

    def _settle_retractions(self) -> float:
        """Complete what `data retract` has left, because it was killed or a worker did not know of its rule yet."""
        if not self._leads or all(rule.is_settled for rule in self._watch.retractions.rules):
            return 1.0
        settle(self.store)
        return _SETTLE_SECONDS

    def _publish(self) -> float | None:
        return self._publisher.write_if_due(self._status) if self._leads and self._watch.has_read else None

    def _poll_workers(self) -> bool:
        """Advance the clock, and handle new reports and ended workers. Returns True if a worker has ended."""
        before, self._stepped_at = self._stepped_at, clock.monotonic()
        self._now += min(self._stepped_at - before, _MAX_STEP_SECONDS)
        reported, endings = self._workers.poll(self._now, store_works=not self._store_problem())
        for worker in reported:
            self._handle_report(worker)
        for ending in endings:
            self._handle_ending(ending)
        return bool(endings)

    def _names(self, worker: LiveWorker) -> tuple[str, str]:
        snapshot = self.jobs.get(worker.job_id)
        return self._machines.name(worker.node), snapshot.job.name if snapshot else f"job {worker.job_id}"

    def _label(self, worker: LiveWorker) -> str:
        gpu = worker.report.gpu if worker.report else worker.cpu_slot
        return self._machines.name(worker.node) + (f" {gpu}" if worker.cpu_slot else f" GPU {gpu}" if gpu else "")

    def _handle_report(self, worker: LiveWorker) -> None:
        assert worker.report is not None
        node, job = self._names(worker)
        self._builder.device_stats.record_report(worker, node, job)
        where = (
            "" if self._is_run and len(self._workers) < 2 and not self._cluster.may_grow else f"{self._label(worker)}: "
        )
        for event in worker.report.log:
            level = logging.getLevelNamesMapping()[event.level.upper()]
            log.log(level, "%s%s", where, event.text, extra=about(event.kind, node, event.time))
        self._log_backend(worker.report)
        snapshot = self.jobs.get(worker.job_id)
        self._feeds.note_worker((snapshot and snapshot.job.spec.parent) or worker.job_id, worker.report.lane)
        if snapshot and worker.playing_since is not None and worker.phase == "playing":
            for_long = self._now - worker.playing_since > _PROVEN_COMMITS * snapshot.fleet.commit_seconds
            self._health.plays(worker.job_id, worker.device, for_long=for_long)

    def _log_backend(self, report: Report) -> None:
        lane = report.lane
        wastes_gpu = report.order.cpu_slot is None and not lane.on_gpu
        text = f"back end: {lane.backend} on {lane.device} ({lane.backend_reason})"
        if lane.backend and text not in self._logged_backends:
            self._logged_backends.add(text)
            if wastes_gpu:
                log.warning(
                    "a worker that Ray gave a GPU does not use one, which `katafleet doctor` explains. %s", text
                )
            else:
                log.info("%s", text)

    def _handle_ending(self, ending: Ending) -> None:
        worker, label = ending.worker, self._label(ending.worker)
        if ending.reason:
            self._builder.device_stats.failed(worker, self._machines.name(worker.node), ending.reason)
        self._machines.note_change(worker.node, self._now)
        lane = worker.report.lane if worker.report else None
        if ending.killed and lane and lane.lane is not None and lane.holder:
            self._watch.worker_died(worker.job_id, lane.lane, lane.holder)
        if not ending.reason:  # its job may have ended, paused or reached a cap since we last read it
            self._left_at[worker.job_id] = clock.monotonic()
        self._reader.wake()
        if not ending.reason or worker.parked:
            return
        fault = worker.report.fault if worker.report else None
        if worker.leaving:
            log.warning("the worker on %s did not stop cleanly: %s", label, ending.reason)
            self.unsaved.append(ending.reason)
            if fault != "device":
                return
        bad_input = worker.report is not None and worker.report.bad_input
        fine_elsewhere = any(
            other.job_id == worker.job_id and (other.has_evaluated or self._health.has_clean_record(other.device))
            for other in self._workers
        )
        node = self._machines.name(worker.node)
        self._health.failed(
            Failure(worker.job_id, worker.device, label, ending.reason, ending.strikes, bad_input, fault, node),
            self._now,
            fine_elsewhere=fine_elsewhere,
            other_devices=self._placement.devices() > 1,
        )
        blame = self.blame(worker.job_id)
        if blame and blame.reason is ending.reason and worker.job_id != self._run_id:
            log.error("%s cannot play, and will be tried again later: %s", self._names(worker)[1], ending.reason)

    def _plan(self) -> None:
        self._planned_at = self._now
        has_read, leads = self._watch.has_read, self._leads  # until the jobs are read, every worker looks jobless
        rival = self._leadership and self._leadership.rival
        if rival and rival.cluster == self._cluster.id:  # the leader is on our cluster, and manages these workers
            self._workers.by_name.clear()
            self._builder.forget_workers()
            self._found_at = float("-inf")
        elif self._leadership and (leads or rival) and has_read and self._now - self._found_at > _FIND_SECONDS:
            self._adopt_workers()
        our_gpus = Counter(worker.node for worker in self._workers if worker.cpu_slot is None)
        self._machines.update(self._cluster.nodes(), our_gpus, self._now)
        if not (self._cluster.may_grow or self._machines.alive()):
            raise PrivateRayDied("the private Ray has died. The same command resumes from the last commit")
        if rival:
            self._placement.step({}, set(), self._now)
            self._feeds.follow({})
        elif leads and has_read:
            jobs = self._watch.open_jobs
            stale = {key for key, it in jobs.items() if it.read_at < self._left_at.get(key, 0)}
            # Start none until every adopted worker has reported its CPU slot, or two could get the same one.
            is_unsure = self._reader.problem or any(worker.report is None for worker in self._awaited)
            self._placement.step(jobs, set(jobs) if is_unsure else stale, self._now)
            blocked = {key for key, it in jobs.items() if it.job.spec.parent and (it.problem or self.blame(key))}
            self._feeds.follow(self.jobs, self._reader.wake, blocked)
        self._update_status()

    def _adopt_workers(self) -> None:
        """Take over the running workers that an earlier coordinator started on this cluster."""
        is_first, self._found_at = self._found_at == float("-inf"), self._now
        unknown = self._cluster.find_workers(self._workers.by_name)
        self._note_versions([worker.version for worker in unknown if worker.version != __version__])
        found = [worker for worker in unknown if worker.version == __version__]
        for worker in found:
            snapshot = self.jobs.get(worker.job_id)
            hang_seconds = (snapshot.fleet if snapshot else FleetConfig()).hang_seconds
            self._workers.add(
                LiveWorker(worker.name, worker.job_id, worker.node, worker.link, self._now, self._now, hang_seconds)
            )
        if is_first:
            self._awaited = list(self._workers)
        if found:
            log.info("found %d workers of an earlier coordinator", len(found))

    def _note_versions(self, other_versions: list[str]) -> None:
        """Report workers of another version. They are left alone, since their reports cannot be read."""
        before, self._version_problem = self._version_problem, ""
        if other_versions:
            self._version_problem = (
                f"Workers of katafleet {' and '.join(sorted(set(other_versions)))} play on this cluster, and this "
                f"coordinator is {__version__}. Pause the jobs, install one version on every node, and resume them."
            )
            if self._version_problem != before:
                log.error("%s", self._version_problem)

    def _update_status(self) -> None:
        standby = self._leadership is not None and self._leadership.rival is not None
        is_finding = self._leadership is not None and self._found_at == float("-inf")
        # A worker's speed is known only from its second report on.
        self._awaited = [worker for worker in self._awaited if worker.reports < 2 and self._may_report(worker)]
        busy = {worker.job_id for worker in self._workers}
        self._status = self._builder.build(
            self._status,
            (it for key, it in self.jobs.items() if not it.job.is_over or key in busy or self._feeds.get(key)),
            self._now,
            starting=not self._watch.has_read or (not standby and (is_finding or bool(self._awaited))),
            standby=standby,
            stopped=self._closed,
            store_problem=self._store_problem(),
            version_problem=self._version_problem,
            placement_notice=self._placement.notice,
            workers_waiting=self._placement.waiting,
            events=self._events.recent(),
        )

    def _may_report(self, worker: LiveWorker) -> bool:
        return worker.name in self._workers.by_name and not self._workers.is_silent(worker, self._now)

    def _read_jobs(self) -> float:
        self._reading_since = self._now
        try:
            return self._watch.refresh()
        finally:
            self._reading_since = None
            self._on_jobs_read()

    def _store_problem(self) -> str:
        return self._reader.problem or self._store_silence()

    def _store_silence(self) -> str:
        """Describe a store read that is hanging, or return "". A lost NFS server hangs without raising an error."""
        since = self._reading_since
        is_silent = since is not None and self._watch.has_read and self._now - since > SILENT_SECONDS
        return f"{self.store.url} has not answered for over {SILENT_SECONDS:g} s" if is_silent else ""
