"""Builds one coordinator's status from its nodes, workers and jobs."""

from collections import Counter
from collections.abc import Mapping

from katafleet.common import clock
from katafleet.coordinator.control.health import Health
from katafleet.coordinator.control.job_watch import JobView
from katafleet.coordinator.control.live_workers import LiveWorker, LiveWorkers
from katafleet.coordinator.nets.feeds import NetFeeds
from katafleet.coordinator.reporting.device_stats import DeviceStats
from katafleet.coordinator.reporting.matches import bot_scores
from katafleet.coordinator.scheduling.machines import Machines
from katafleet.coordinator.status import FleetStatus, JobStatus, NodeStatus


class StatusBuilder:
    """Builds the status from the coordinator's components, which it only reads. Call it only from the loop."""

    def __init__(
        self, workers: LiveWorkers, machines: Machines, health: Health, feeds: NetFeeds, *, shared_nodes: bool
    ) -> None:
        """`shared_nodes` means that the nodes belong to a cluster, which other coordinators may use too."""
        self._workers, self._machines, self._health, self._feeds = workers, machines, health, feeds
        self._shared_nodes = shared_nodes
        self.device_stats = DeviceStats(workers)

    def forget_workers(self) -> None:
        self.device_stats = DeviceStats(self._workers)

    def build(self, before: FleetStatus, views: Mapping[int, JobView], now: float, **changes: object) -> FleetStatus:
        """Return `before` with current nodes, jobs and boards, and with `changes` to the coordinator's own fields.

        `now` is on the coordinator's clock.
        """
        fleet = {
            "time": clock.now(),
            "nodes": self._nodes(now),
            "jobs": [self._job(view, now) for view in views.values()],
            "boards": self.device_stats.boards(now),
        }
        return before.replace(**fleet | changes)

    def _nodes(self, now: float) -> list[NodeStatus]:
        workers, quarantined = self.device_stats.by_node(now), self._health.quarantined()
        unheard = Counter(w.node for w in self._workers if w.report is None and self._workers.is_silent(w, now))
        return [
            NodeStatus(
                name=machine.name,
                state=machine.node.state,
                accelerator=machine.node.accelerator,
                gpus=machine.node.gpus,
                cores=int(machine.node.cores),
                workers=workers.get(machine.name, []),
                set_aside=quarantined.get(machine.node.id, []),
                failures=self.device_stats.failures(machine.name),
                unheard_workers=unheard[machine.node.id],
                ray_id=machine.node.id if self._shared_nodes else "",
            )
            for machine in sorted(self._machines, key=lambda machine: machine.name)
        ]

    def _job(self, view: JobView, now: float) -> JobStatus:
        job, progress = view.job, view.progress
        workers = [worker for worker in self._workers if worker.job_id == job.id and not worker.parked]
        playing = {
            worker.report.lane.lane: worker.live_games for worker in workers if worker.report and worker.has_evaluated
        }
        saved = {number: head.saved_games for number, head in progress.lanes.items()}
        blame, feed = self._health.blame(job.id), self._feeds.get(job.id)
        announced = (view.net.name, view.net.announced) if view.net else ("", None)
        responsive = [worker for worker in workers if not self._workers.is_silent(worker, now)]
        net, net_announced_at = _net_in_play(responsive or workers) if workers else announced
        return JobStatus(
            name=job.name,
            state="running" if workers and view.state == "waiting" else view.state,
            problem="" if job.is_over else view.problem or (blame.reason if blame else self._feeds.problem(job.id)),
            priority=job.spec.priority,
            workers=len(workers),
            gpu_limit=job.spec.max_gpus,
            games_wanted=job.spec.games,
            rows_wanted=job.spec.rows,
            rows_per_net=job.spec.rows_per_net,
            commit_seconds=view.fleet.commit_seconds,
            board_areas=view.board_areas,
            games=progress.games,
            rows=progress.rows,
            live_games=sum((saved | playing).values()),
            net=net,
            net_announced_at=net_announced_at,
            next_net="" if announced[0] == net else announced[0],
            rejected_nets=list(feed.rejected) if feed else [],
            nets_rejected=feed.rejections if feed else 0,
            bots=bot_scores(job.spec.match, progress.tally),
            parent=job.summary().parent_name,
            rating_share=job.spec.rate.share if job.spec.rate else None,
        )


def _net_in_play(workers: list[LiveWorker]) -> tuple[str, float | None]:
    """Return the name of the net that most of these workers play, and when it was announced."""
    lanes = (worker.report.lane for worker in workers if worker.report)
    nets = Counter((lane.net, lane.net_announced) for lane in lanes if lane.net)
    return nets.most_common(1)[0][0] if nets else ("", None)
