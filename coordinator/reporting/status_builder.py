"""Builds one coordinator's status from its nodes, workers and jobs."""

from collections import Counter
from collections.abc import Iterable

from katafleet.common import clock
from katafleet.coordinator.matches.feeds import NetFeeds
from katafleet.coordinator.reporting.device_stats import DeviceStats
from katafleet.coordinator.status import FleetStatus, JobActivity, NodeStatus
from katafleet.coordinator.workers.health import Health
from katafleet.coordinator.workers.live_workers import LiveWorker, LiveWorkers
from katafleet.coordinator.workers.machines import Machines
from katafleet.storage import JobSnapshot
from katafleet.worker.lane.status import LaneStatus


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

    def build(self, before: FleetStatus, jobs: Iterable[JobSnapshot], now: float, **changes: object) -> FleetStatus:
        """Return `before` with current nodes, activity and boards, and with `changes` to the coordinator's own fields.

        `now` is on the coordinator's clock.
        """
        fleet = {
            "time": clock.now(),
            "nodes": self._nodes(now),
            "activity": [self._activity(snapshot, now) for snapshot in jobs],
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

    def _activity(self, snapshot: JobSnapshot, now: float) -> JobActivity:
        job = snapshot.job
        workers = [worker for worker in self._workers if worker.job_id == job.id and not worker.parked]
        reported = (it.report.lane for it in workers if it.report and (it.has_evaluated or it.live_games))
        lanes = {it.lane: it for it in reported if it.lane is not None}
        blame, feed = self._health.blame(job.id), self._feeds.get(job.id)
        net, net_announced_at = _net_in_play([it for it in workers if not self._workers.is_silent(it, now)] or workers)
        return JobActivity(
            name=job.name,
            workers=len(workers),
            live_games={number: lane.counters.live_games for number, lane in lanes.items()},
            finished={number: _finished(lane) for number, lane in lanes.items()},
            net=net,
            net_announced_at=net_announced_at,
            problem=snapshot.problem or (blame.reason if blame else self._feeds.problem(job.id)),
            rejected_nets=list(feed.rejected) if feed else [],
            nets_rejected=feed.rejections if feed else 0,
        )


def _finished(lane: LaneStatus) -> tuple[int, int]:
    return (
        lane.earlier_games + lane.committed_games + lane.spool_games,
        lane.earlier_rows + lane.committed_rows + lane.spool_rows,
    )


def _net_in_play(workers: list[LiveWorker]) -> tuple[str, float | None]:
    """Return the name of the net that most of these workers play, and when it was announced."""
    lanes = (worker.report.lane for worker in workers if worker.report)
    nets = Counter((lane.net, lane.net_announced) for lane in lanes if lane.net)
    return nets.most_common(1)[0][0] if nets else ("", None)
