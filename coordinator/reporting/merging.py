"""Merges the statuses that several coordinators wrote at different times, without showing stale data as current."""

from collections.abc import Sequence

from katafleet.coordinator.status import FleetStatus, JobActivity, NodeFailure, NodeStatus
from katafleet.coordinator.workers.machines import REMEMBER_SECONDS

STALE_SECONDS = 25.0
"""A status older than this is stale. One is written every 5 to 10 s, and the rest allows for clock skew."""
_STARTING_SECONDS = 60.0
"""The same limit for a starting coordinator, which writes nothing while it starts Ray."""


def is_current(status: FleetStatus, now: float) -> bool:
    """Return whether the status is recent, and its coordinator has neither stopped nor died."""
    limit = _STARTING_SECONDS if status.starting else STALE_SECONDS
    return not (status.stopped or status.died) and now - status.time <= limit


def as_of(status: FleetStatus, now: float) -> FleetStatus:
    """Return the status as it should be shown at the time `now`. Applying this twice is safe.

    If the status is not current, its workers show as silent, or as stopped if they ended with their `run`.
    """
    if is_current(status, now):
        return status
    age = max(0.0, now - status.time)
    took_workers = status.of_run and (status.died or status.stopped)  # the workers of `serve` may outlive it
    death = [NodeFailure(gpu=None, time=status.time, reason="its process died")] if status.died else []
    nodes = [
        node.replace(
            workers=[worker.ended() if took_workers else worker.silenced(age) for worker in node.workers],
            failures=node.failures + [failure for failure in death if failure not in node.failures],
        )
        for node in status.nodes
    ]
    activity = [] if took_workers else status.activity
    return status.replace(nodes=nodes, activity=activity, boards=[], workers_waiting=0)


def merge(statuses: Sequence[FleetStatus], now: float, own: FleetStatus | None = None) -> FleetStatus:
    """Merge all coordinators' statuses into one for the whole store.

    The base is `own` if it is given, and otherwise the best of `statuses` by `_rank`.
    """
    if own is None:
        own = min(statuses, key=lambda status: _rank(status, now))
    others = sorted(
        (status for status in statuses if _adds_to(own, status, statuses, now)), key=lambda status: status.started_at
    )
    merged = as_of(own, now)
    if own.standby and any(not status.of_run for status in others):
        merged = merged.replace(nodes=[], activity=[])  # for a standby, these come from the leader's status
    for other in others:
        merged = _joined(merged, as_of(other, now), is_current(other, now))
    return merged


def _rank(status: FleetStatus, now: float) -> tuple[float, ...]:
    """Return a sort key that puts current statuses first, and among them those that have started and are of `serve`."""
    if is_current(status, now):
        return 0, status.starting, status.of_run, status.started_at
    return 1, -status.time


def _adds_to(own: FleetStatus, other: FleetStatus, statuses: Sequence[FleetStatus], now: float) -> bool:
    """Return whether `other` is from another coordinator whose nodes and jobs should be merged into `own`."""
    is_own = (other.machine, other.pid, other.started_at) == (own.machine, own.pid, own.started_at)
    is_former_leader = not (other.of_run or own.of_run or own.standby)
    is_replaced = other.died and any(
        (status.machine, status.of_run) == (other.machine, other.of_run) and status.started_at > other.time
        for status in (own, *statuses)
    )
    return not (is_own or is_former_leader or is_replaced or other.stopped or now - other.time > REMEMBER_SECONDS)


def _joined(first: FleetStatus, second: FleetStatus, second_is_current: bool) -> FleetStatus:
    nodes = {node.name: node for node in first.nodes}
    by_ray_id = {node.ray_id: node.name for node in first.nodes if node.ray_id}
    names = {}
    for node in second.nodes:
        if node.ray_id in by_ray_id:
            name = by_ray_id[node.ray_id]
            nodes[name] = _same_node(nodes[name], node, second.pid)
        else:
            name = _free_name(node.name, second.pid, set(nodes))
            nodes[name] = node.replace(name=name, own=False)
        names[node.name] = name
    jobs = {job.name: job for job in first.activity}
    for job in second.activity:
        if second_is_current or job.name not in jobs:
            jobs[job.name] = _same_job(jobs[job.name], job) if job.name in jobs else job
    boards = [board.replace(node=names.get(board.node, board.node)) for board in second.boards]
    return first.replace(
        nodes=list(nodes.values()),
        activity=list(jobs.values()),
        workers_waiting=first.workers_waiting + second.workers_waiting,
        boards=first.boards or boards,
    )


def _free_name(name: str, pid: int, taken: set[str]) -> str:
    """Return `name`, with the pid appended if it is taken.

    Coordinators on one host would otherwise give their nodes, or their CPU workers, the same name.
    """
    while name in taken:
        name = f"{name}-pid{pid}"
    return name


def _same_node(first: NodeStatus, second: NodeStatus, pid: int) -> NodeStatus:
    workers = list(first.workers)
    for worker in second.workers:
        taken = {other.gpu for other in workers if other.job == worker.job}
        workers.append(worker.replace(gpu=_free_name(worker.gpu, pid, taken)))
    return first.replace(
        workers=workers,
        set_aside=first.set_aside + second.set_aside,
        failures=sorted(first.failures + second.failures, key=lambda failure: failure.time),
        unheard_workers=first.unheard_workers + second.unheard_workers,
    )


def _same_job(first: JobActivity, second: JobActivity) -> JobActivity:
    """Merge the activity of a job that several `run`s play."""
    return (first if first.workers or not second.workers else second).replace(
        workers=first.workers + second.workers,
        live_games=first.live_games | second.live_games,
        finished=first.finished | second.finished,
        rejected_nets=first.rejected_nets or second.rejected_nets,
    )
