"""The status with the conclusions drawn from it. The page, `/api/status` and `katafleet status` all show this."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from coordinator.dashboard.forecast import Forecast, forecast
from coordinator.dashboard.limits import Limit, Peers
from coordinator.status import Board, Event, FleetStatus, JobStatus, NodeStatus, SetAside, WorkerStatus

STALE_SECONDS = 60.0
"""A coordinator writes its status every 10 to 20 s. The rest is room for two machines' clocks to differ."""

CoordinatorState = Literal["running", "standby", "stale", "stopped", "none"]


class WorkerOverview(WorkerStatus):
    limit: Limit | None
    slow: bool
    pace: float | None
    reason: str
    batch_fill: float | None


class Load(BaseModel):
    """Sums and means over some workers."""

    playing: int
    live_games: int
    evals_per_s: float
    moves_per_s: float
    device_busy: float | None
    host_busy: float | None
    batch_fill: float | None
    spool_rows: int
    restarts: int


class NodeOverview(Load):
    name: str
    state: str
    accelerator: str
    gpus: int
    cores: int
    slow: bool
    limit: Limit | None
    note: str
    """What is wrong, if anything is."""
    workers: list[WorkerOverview]
    set_aside: list[SetAside]


class JobOverview(JobStatus):
    evals_per_s: float
    progress: float | None
    """From 0 to 1, if the job has an end."""
    first_rows_seconds: float | None
    seconds_left: float | None
    games_per_hour: float | None
    rows_per_hour: float | None
    outlook: str
    note: str


class FleetTotals(Load):
    nodes: int
    slow_nodes: int
    gpus: int
    workers_waiting: int
    games: int
    rows: int
    """Committed by the jobs shown. So too `games`."""
    rows_per_hour: float | None


class Overview(BaseModel):
    format: Literal[1] = 1
    time: float | None
    store: str
    coordinator: CoordinatorState
    notices: list[str]
    totals: FleetTotals
    jobs: list[JobOverview]
    nodes: list[NodeOverview]
    """Those in trouble first."""
    events: list[Event]
    boards: list[Board]


def survey(status: FleetStatus, now: float) -> Overview:
    workers = [worker for node in status.nodes for worker in node.workers]
    peers, by_job = Peers(workers), defaultdict(list)
    for worker in workers:
        by_job[worker.job].append(worker)
    jobs = [_job(job, by_job[job.name]) for job in status.jobs]
    nodes = [_node(node, peers) for node in status.nodes]
    live_nodes = [node for node in nodes if node.state != "dead"]
    state, notices = _coordinator(status, now)
    return Overview(
        time=status.time,
        store=status.store,
        coordinator=state,
        notices=notices,
        totals=FleetTotals(
            **dict(_load(workers)),
            nodes=len(live_nodes),
            slow_nodes=sum(node.slow for node in live_nodes),
            gpus=sum(node.gpus for node in live_nodes),
            workers_waiting=status.workers_waiting,
            games=sum(job.games for job in jobs),
            rows=sum(job.rows for job in jobs),
            rows_per_hour=sum(job.rows_per_hour or 0 for job in jobs) or None,
        ),
        jobs=sorted(jobs, key=lambda job: job.state in ("finished", "cancelled")),
        nodes=sorted(nodes, key=lambda node: (not node.slow, not node.note, node.state == "alive")),
        events=status.events,
        boards=status.boards,
    )


def never_served(store: str) -> Overview:
    """For a store that holds no status."""
    notice = "No coordinator has run on this store. `katafleet serve` plays the jobs that `katafleet job list` shows."
    empty = survey(FleetStatus(time=0, started_at=0, store=store), 0)
    return empty.model_copy(update={"time": None, "coordinator": "none", "notices": [notice]})


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def device_name(gpu: str) -> str:
    return gpu if gpu.startswith("cpu") else "every GPU" if gpu == "all" else f"GPU {gpu}"


def _coordinator(status: FleetStatus, now: float) -> tuple[CoordinatorState, list[str]]:
    age = duration(now - status.time)
    if status.stopped:
        return "stopped", [f"No coordinator runs. The last one stopped {age} ago, and this is what it saw then."]
    if now - status.time > STALE_SECONDS:
        return "stale", [f"This status is {age} old: the coordinator is stuck, gone, or cut off from the store."]
    notices = [f"The store is out of reach: {status.store_problem}"] if status.store_problem else []
    if status.standby:
        return "standby", ["Another coordinator leads this store, and this one stands by.", *notices]
    return "running", notices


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
        live_games=sum(worker.live_games for worker in workers),
        evals_per_s=sum(worker.evals_per_s for worker in workers),
        moves_per_s=sum(worker.moves_per_s for worker in workers),
        device_busy=_mean(worker.device_busy for worker in playing),
        host_busy=_mean(worker.host_busy for worker in playing),
        batch_fill=_mean(map(_batch_fill, playing)),
        spool_rows=sum(worker.spool_rows for worker in workers),
        restarts=sum(worker.restarts for worker in workers),
    )


def _node(node: NodeStatus, peers: Peers) -> NodeOverview:
    workers = [
        WorkerOverview(**dict(worker), **vars(peers.judge(worker)), batch_fill=_batch_fill(worker))
        for worker in node.workers
    ]
    slow = sorted((worker for worker in workers if worker.slow), key=lambda worker: worker.pace or 0)
    troubled = slow or [worker for worker in workers if worker.reason]
    limits = Counter(worker.limit for worker in troubled or workers if worker.limit)
    limit = limits.most_common(1)[0][0] if limits else None
    notes = [f"{device_name(entry.gpu)} is set aside: {entry.reason}" for entry in node.set_aside]
    if alike := [worker for worker in troubled if worker.limit == limit]:
        which = device_name(alike[0].gpu) if len(alike) == 1 else f"{len(alike)} workers"
        notes.insert(0, f"{which}: {alike[0].reason}")
    return NodeOverview(
        **(dict(node) | dict(_load(node.workers)) | {"workers": workers}),
        slow=bool(slow),
        limit=limit,
        note="; ".join(notes),
    )


def _job(job: JobStatus, workers: Sequence[WorkerStatus]) -> JobOverview:
    ahead = forecast(job, workers)
    shares = [done / wanted for done, wanted in ((job.games, job.games_wanted), (job.rows, job.rows_wanted)) if wanted]
    rejected = [net for net in job.rejected_nets if net.time > (job.net_announced_at or 0)]
    notes = [job.problem, *(f"the net {net.name} was rejected: {net.reason}" for net in rejected[-1:])]
    return JobOverview(
        **dict(job),
        **asdict(ahead),
        evals_per_s=sum(worker.evals_per_s for worker in workers),
        progress=min(1.0, max(shares)) if shares else None,
        outlook=_outlook(job, ahead, {worker.phase for worker in workers}),
        note="; ".join(filter(None, notes)),
    )


def _outlook(job: JobStatus, ahead: Forecast, phases: set[str]) -> str:
    if job.state == "capped":
        return "waits for a newer net"
    if job.state == "waiting" and not job.problem:
        return "waits for a worker" if job.net else "waits for a net"
    if job.state != "running":
        return ""
    parts = []
    if ahead.first_rows_seconds is not None:
        parts.append(f"first rows in about {duration(max(1, ahead.first_rows_seconds))}")
    if ahead.seconds_left is not None:
        parts.append(f"about {duration(max(1, ahead.seconds_left))} left")
    if parts:
        return ", ".join(parts)
    if "playing" not in phases:
        return "waits for the store" if "paused" in phases else "compiling" if "compiling" in phases else "starting"
    return "measuring its speed" if job.games_wanted or job.rows_wanted or not job.rows else "runs until stopped"
