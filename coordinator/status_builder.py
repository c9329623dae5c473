"""Puts what one coordinator knows of its nodes, workers and jobs into a status."""

import time
from collections import Counter
from collections.abc import Mapping

from coordinator.crew import Crew, Member
from coordinator.health import Health
from coordinator.job_watch import JobView
from coordinator.machines import Machines
from coordinator.net_feed import NetFeeds
from coordinator.seats import Seats
from coordinator.status import FleetStatus, JobStatus, NodeStatus


class StatusBuilder:
    """For the coordinator's loop alone. It reads the parts that it is given, and changes none."""

    def __init__(self, crew: Crew, machines: Machines, health: Health, feeds: NetFeeds, *, shared_nodes: bool) -> None:
        """`shared_nodes`: they are a cluster's, which other coordinators may use too."""
        self._crew, self._machines, self._health, self._feeds = crew, machines, health, feeds
        self._shared_nodes = shared_nodes
        self.seats = Seats(crew)

    def forget_workers(self) -> None:
        self.seats = Seats(self._crew)

    def build(self, before: FleetStatus, views: Mapping[int, JobView], now: float, **changes: object) -> FleetStatus:
        """`now` is on the crew's clock, and `changes` are to the fields about the coordinator itself."""
        fleet = {
            "time": time.time(),
            "nodes": self._nodes(now),
            "jobs": [self._job(view, now) for view in views.values()],
            "boards": self.seats.boards(now),
        }
        return before.model_copy(update=fleet | changes)

    def _nodes(self, now: float) -> list[NodeStatus]:
        workers, set_aside = self.seats.by_node(now), self._health.set_aside()
        unheard = Counter(m.node for m in self._crew if m.report is None and self._crew.is_silent(m, now))
        return [
            NodeStatus(
                name=machine.name,
                state=machine.node.state,
                accelerator=machine.node.accelerator,
                gpus=machine.node.gpus,
                cores=int(machine.node.cores),
                workers=workers.get(machine.name, []),
                set_aside=set_aside.get(machine.node.id, []),
                failures=self.seats.failures(machine.name),
                unheard_workers=unheard[machine.node.id],
                ray_id=machine.node.id if self._shared_nodes else "",
            )
            for machine in sorted(self._machines, key=lambda machine: machine.name)
        ]

    def _job(self, view: JobView, now: float) -> JobStatus:
        job, progress = view.job, view.progress
        members = [member for member in self._crew if member.job_id == job.id and not member.parked]
        playing = {
            member.report.lane.lane: member.live_games for member in members if member.report and member.has_evaluated
        }
        saved = {number: head.saved_games for number, head in progress.lanes.items()}
        blame, feed = self._health.blame(job.id), self._feeds.get(job.id)
        announced = (view.net.name, view.net.announced) if view.net else ("", None)
        answering = [member for member in members if not self._crew.is_silent(member, now)]
        net, net_announced_at = _net_in_play(answering or members) if members else announced
        return JobStatus(
            name=job.name,
            state="running" if members and view.state == "waiting" else view.state,
            problem="" if job.is_over else view.problem or (blame.reason if blame else self._feeds.problem(job.id)),
            priority=job.spec.priority,
            workers=len(members),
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
        )


def _net_in_play(members: list[Member]) -> tuple[str, float | None]:
    """The name of the net that most of them play, and when it was announced."""
    lanes = (member.report.lane for member in members if member.report)
    nets = Counter((lane.net, lane.net_announced) for lane in lanes if lane.net)
    return nets.most_common(1)[0][0] if nets else ("", None)
