"""Adds forecasts, bottlenecks and notes to the status. The page, `/api/status` and `katafleet status` show this."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import count
from statistics import fmean
from typing import Literal, get_args

from katafleet import __version__
from katafleet.common.frozen import Frozen
from katafleet.coordinator.dashboard.job_overview import JobOverview, job_overview
from katafleet.coordinator.dashboard.limits import Peers
from katafleet.coordinator.dashboard.wording import device_name, duration
from katafleet.coordinator.reporting.job_status import with_jobs
from katafleet.coordinator.reporting.merging import as_of, is_current
from katafleet.coordinator.status import (
    Board,
    Event,
    FleetStatus,
    JobStatus,
    Limit,
    NodeFailure,
    NodeStatus,
    QuarantinedDevice,
    WorkerStatus,
)
from katafleet.storage import JobSnapshot

_ENDED_JOBS_LISTED = 50
_REPEATED_FAILURES = 3
"""A device with this many recent failures stays in trouble, even while a worker plays on it."""

CoordinatorState = Literal["starting", "running", "standby", "stale", "stopped", "none"]
Trouble = Literal["silent", "failed", "slow", "uploads fail", "set-aside"]


class WorkerOverview(WorkerStatus):
    """A worker's status, with its bottleneck and its speed relative to its peers."""

    limit: Limit | None
    slow: bool
    pace: float | None
    reason: str
    batch_fill: float | None


class Load(Frozen):
    """Sums and means over a set of workers."""

    playing: int
    silent: int
    live_games: int
    evals_per_s: float
    moves_per_s: float
    device_busy: float | None
    host_busy: float | None
    batch_fill: float | None
    spool_rows: int
    restarts: int


class NodeOverview(Load):
    """A node's line on the dashboard: its workers, their load and any trouble."""

    name: str
    state: str
    accelerator: str
    gpus: int
    cores: int
    slow: bool
    trouble: Trouble | None
    """The most serious of the problems in `note` that are not over."""
    limit: Limit | None
    note: str
    """A description of the node's problems, or empty if it has none."""
    workers: list[WorkerOverview]
    set_aside: list[QuarantinedDevice]
    failures: list[NodeFailure]
    unheard_workers: int


class FleetTotals(Load):
    """The figures at the top of the dashboard."""

    nodes: int
    slow_nodes: int
    gpus: int
    workers_waiting: int
    games: int
    rows: int
    """`games` and `rows` count every job in the store, including the unlisted ones."""
    rows_per_hour: float | None
    match_games: int
    """The part of `games` that matches, gates and rating matches played."""
    unlisted_jobs: int
    """The ended jobs that are too old to be listed. Gates and rating matches are not counted."""


class Overview(Frozen):
    """Everything that the dashboard's page and `katafleet status` show."""

    format: Literal[1] = 1
    time: float | None
    store: str
    version: str
    """The version of katafleet that made this overview."""
    coordinator_version: str
    """The coordinator's version. Empty if no coordinator has run, or if it was version 0.1.0."""
    coordinator: CoordinatorState
    notices: list[str]
    store_reachable: bool
    hint: str
    """A suggested command that submits a job, if the fleet has no work."""
    totals: FleetTotals
    jobs: list[JobOverview]
    nodes: list[NodeOverview]
    """The nodes, with those in trouble first."""
    events: list[Event]
    boards: list[Board]


def build_overview(status: FleetStatus, now: float) -> Overview:
    """Build the overview of a status as of the time `now`."""
    status = as_of(status, now)
    workers = [worker for node in status.nodes for worker in node.workers]
    peers, by_job = Peers(workers), defaultdict(list)
    for worker in workers:
        by_job[worker.job].append(worker)
    jobs = [
        job_overview(job, by_job[job.name], now, in_outage=bool(status.store_problem))
        for job in listed_jobs(status.jobs)
    ]
    nodes = [_node(node, peers, now) for node in status.nodes]
    live_nodes = [node for node in nodes if node.state != "dead"]
    state, notices = _coordinator(status, now)
    return Overview(
        time=status.time,
        store=status.store,
        version=__version__,
        coordinator_version=status.version,
        coordinator=state,
        notices=notices + _version_notices(status, state) + status.unread,
        store_reachable=not status.store_problem,
        hint=_hint(status, state),
        totals=FleetTotals(
            **dict(_load(workers)),
            nodes=len(live_nodes),
            slow_nodes=sum(node.slow for node in live_nodes),
            gpus=sum(node.gpus for node in live_nodes),
            workers_waiting=status.workers_waiting,
            games=sum(job.games for job in status.jobs),
            rows=sum(job.rows for job in status.jobs),
            rows_per_hour=sum(job.rows_per_hour or 0 for job in jobs) or None,
            match_games=sum(job.games for job in status.jobs if job.bots),
            unlisted_jobs=sum(not job.parent for job in status.jobs) - sum(not job.parent for job in jobs),
        ),
        jobs=jobs,
        nodes=sorted(nodes, key=_urgency),
        events=status.events,
        boards=status.boards,
    )


def never_served(store: str, jobs: Collection[JobSnapshot] = ()) -> Overview:
    """Return the overview of a store to which no coordinator has written a status."""
    notice = f"No coordinator has run on this store. `{_serve_command(store)}` plays its jobs."
    empty = build_overview(with_jobs(FleetStatus(time=0, started_at=0, store=store, stopped=True), jobs, 0), 0)
    return empty.replace(time=None, coordinator="none", notices=[notice])


def listed_jobs(jobs: Sequence[JobStatus]) -> list[JobStatus]:
    """Return the jobs to list: the open ones, and then those that ended most recently.

    Ended gates and rating matches are left out, since their results are shown with their parent job.
    """
    ended = [job for job in jobs if job.is_over and not job.parent]
    return [job for job in jobs if not job.is_over] + ended[-_ENDED_JOBS_LISTED:]


def submit_command(store: str, name: str = "NAME") -> str:
    """Return an example `job submit` command for this store."""
    return f"katafleet job submit {name} --store {shlex.quote(store)} --config quick --games 100"


def _serve_command(store: str) -> str:
    return f"katafleet serve --store {shlex.quote(store)}"


def _hint(status: FleetStatus, state: CoordinatorState) -> str:
    # A job that waits for `run` is no work for `serve`: only running that command again resumes it.
    has_work = any(not job.is_over and job.waits_for != "run" for job in status.jobs)
    if state == "starting" or status.store_problem or status.of_run or has_work:
        return ""
    taken = {job.name.casefold() for job in status.jobs}
    return submit_command(status.store, next(name for n in count(1) if (name := f"trial-{n}") not in taken))


def _urgency(node: NodeOverview) -> tuple[int, bool]:
    order = (*get_args(Trouble), None)
    return order.index(node.trouble), node.state == "alive"


def _coordinator(status: FleetStatus, now: float) -> tuple[CoordinatorState, list[str]]:
    age = duration(now - status.time)
    if status.stopped:
        return "stopped", [f"No coordinator runs. The last one stopped {age} ago."]
    if status.died:
        return "stale", [f"This status is {age} old: the coordinator's process has died."]
    if not is_current(status, now):
        return "stale", [f"This status is {age} old: the coordinator is stuck, gone, or cut off from the store."]
    notices = [outage_notice(status.store_problem)] if status.store_problem else []
    if status.starting:
        return "starting", notices
    if status.standby:
        return "standby", ["Another coordinator leads this store, and this one stands by.", *notices]
    return "running", [*notices, *filter(None, [status.placement_notice])]


def _version_notices(status: FleetStatus, state: CoordinatorState) -> list[str]:
    notices = []
    if state in ("running", "standby") and status.version != __version__:
        notices.append(f"The coordinator runs katafleet {status.version or '0.1.0'}, and this is {__version__}.")
    if state == "running" and status.version_problem:
        notices.append(status.version_problem)
    return notices


def outage_notice(problem: str) -> str:
    return f"The store is out of reach, so the jobs are as they were last read: {problem}"


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _batch_fill(worker: WorkerStatus) -> float | None:
    places = sum(bucket * batches for bucket, batches in worker.totals.bucket_batches.items())
    return sum(worker.totals.bucket_evals.values()) / places if places else None


def _load(workers: Sequence[WorkerStatus]) -> Load:
    playing = [worker for worker in workers if worker.phase == "playing"]
    return Load(
        playing=len(playing),
        silent=sum(worker.phase == "silent" for worker in workers),
        live_games=sum(worker.live_games for worker in workers),
        evals_per_s=sum(worker.evals_per_s for worker in workers),
        moves_per_s=sum(worker.moves_per_s for worker in workers),
        device_busy=_mean(worker.device_busy for worker in playing),
        host_busy=_mean(worker.host_busy for worker in playing),
        batch_fill=_mean(map(_batch_fill, playing)),
        spool_rows=sum(worker.spool_rows for worker in workers),
        restarts=sum(worker.restarts for worker in workers),
    )


def _node(node: NodeStatus, peers: Peers, now: float) -> NodeOverview:
    workers = [
        WorkerOverview(**dict(worker), **vars(peers.judge(worker)), batch_fill=_batch_fill(worker))
        for worker in node.workers
    ]
    slow = sorted((worker for worker in workers if worker.slow), key=lambda worker: worker.pace or 0)
    troubled = slow or [worker for worker in workers if worker.reason and worker.store_problem]
    limits = Counter(worker.limit for worker in troubled or workers if worker.limit)
    limit = limits.most_common(1)[0][0] if limits else None
    notes: list[tuple[Trouble | None, str]] = []
    if silent := [worker for worker in workers if worker.phase == "silent"]:
        notes.append(("silent", f"{_which(silent)}: silent for {duration(silent[0].silent_seconds)}"))
    if node.unheard_workers:
        notes.append(("silent", f"workers that have never answered: {node.unheard_workers}"))
    if standing := _standing_failures(node):
        notes.append(("failed", _failure_note(standing[-1], node, now)))
    if alike := [worker for worker in troubled if worker.limit == limit]:
        notes.append(("slow" if slow else "uploads fail", f"{_which(alike)}: {alike[0].reason}"))
    notes += [("set-aside", f"{device_name(entry.gpu)} is set aside: {entry.reason}") for entry in node.set_aside]
    if node.failures and not standing:
        notes.append((None, _failure_note(node.failures[-1], node, now)))
    return NodeOverview(
        **(dict(node) | dict(_load(node.workers)) | {"workers": workers}),
        slow=bool(slow),
        trouble=notes[0][0] if notes else None,
        limit=limit,
        note="; ".join(text for _, text in notes),
    )


def _which(workers: Sequence[WorkerStatus]) -> str:
    return device_name(workers[0].gpu) if len(workers) == 1 else f"{len(workers)} workers"


def _standing_failures(node: NodeStatus) -> list[NodeFailure]:
    """Return the node's failures that still need attention."""
    counts = Counter(failure.gpu for failure in node.failures)
    return [
        it for it in node.failures if not it.replaced or node.state == "dead" or counts[it.gpu] >= _REPEATED_FAILURES
    ]


def _failure_note(last: NodeFailure, node: NodeStatus, now: float) -> str:
    who = (
        "its coordinator" if last.gpu is None else f"the worker on {device_name(last.gpu)}" if last.gpu else "a worker"
    )
    more = f", as did {len(node.failures) - 1} more on this node" if len(node.failures) > 1 else ""
    plays = any(worker.gpu == last.gpu and worker.phase == "playing" for worker in node.workers)
    since = "" if not last.replaced else ", and is playing again" if plays else ", and was replaced"
    return f"{who} failed {duration(now - last.time)} ago{more}{since}: {last.reason}"
