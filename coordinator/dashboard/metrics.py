"""Exports the status as Prometheus metrics.

This module keeps no counters: every scrape reads the status, whose totals outlive a worker's process. The job's label
is `job_name`, because Prometheus reserves `job` for the scrape itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar, get_args

from prometheus_client.core import Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from katafleet.common import clock
from katafleet.coordinator.cluster import Throttle
from katafleet.coordinator.dashboard.limits import Peers, Verdict
from katafleet.coordinator.dashboard.overview import listed_jobs
from katafleet.coordinator.reporting.merging import as_of
from katafleet.coordinator.status import (
    FleetStatus,
    JobStatus,
    Limit,
    NodeStatus,
    TrainerStatus,
    WaitingSide,
    WorkerStatus,
)

_Subject = TypeVar("_Subject")
_Labels = dict[str, str]
_Value = float | None | list[tuple[_Labels, float]]
"""A metric's value: one sample, no sample, or several samples with extra labels."""


@dataclass(frozen=True)
class _Family(Generic[_Subject]):
    name: str
    """A name that ends in `_total` is a counter, and any other a gauge."""
    help: str
    read: Callable[[_Subject], _Value]

    def collect(self, subjects: list[tuple[_Labels, _Subject]]) -> Metric:
        name = f"katafleet_{self.name}"
        metric = Metric(name.removesuffix("_total"), self.help, "counter" if name.endswith("_total") else "gauge")
        for labels, subject in subjects:
            value = self.read(subject)
            for more, number in value if isinstance(value, list) else [] if value is None else [({}, value)]:
                metric.add_sample(name, labels | more, float(number))
        return metric


def _info(**labels: str) -> _Value:
    return [(labels, 1)]


def _age(moment: float | None) -> float | None:
    return None if moment is None else max(0.0, clock.now() - moment)


def _by_bucket(counts: dict[int, int], *, times_size: bool = False) -> _Value:
    return [({"bucket": str(size)}, count * (size if times_size else 1)) for size, count in sorted(counts.items())]


def _throttles(worker: WorkerStatus) -> _Value:
    if worker.gpu_celsius is None and not worker.gpu_throttle:  # its driver says nothing of its health
        return None
    return [({"reason": why}, why in worker.gpu_throttle) for why in get_args(Throttle)]


_COORDINATOR: list[_Family[FleetStatus]] = [
    _Family(
        "coordinator_leading", "1 if this coordinator leads its store, 0 if it stands by.", lambda s: not s.standby
    ),
    _Family(
        "coordinator_starting", "1 until it has read the jobs and the workers have reported.", lambda s: s.starting
    ),
    _Family("coordinator_start_time_seconds", "When the coordinator started.", lambda s: s.started_at),
    _Family("status_age_seconds", "Time since the coordinator's loop last ran.", lambda s: _age(s.time)),
    _Family("store_reachable", "1 if the coordinator can read the store.", lambda s: not s.store_problem),
    _Family("workers_waiting", "Workers that the autoscaler is asked to make room for.", lambda s: s.workers_waiting),
]
_NODE: list[_Family[NodeStatus]] = [
    _Family("node_info", "A node's state and GPU type.", lambda n: _info(state=n.state, accelerator=n.accelerator)),
    _Family("node_gpus", "GPUs of a node that is not dead.", lambda n: 0 if n.state == "dead" else n.gpus),
    _Family("node_set_aside_gpus", "Devices that get no work because they kept failing.", lambda n: len(n.set_aside)),
    _Family("node_recent_failures", "Workers that failed here in the last 15 minutes.", lambda n: len(n.failures)),
    _Family(
        "node_silent_workers",
        "Workers that give no answer.",
        lambda n: n.unheard_workers + sum(worker.phase == "silent" for worker in n.workers),
    ),
    _Family("node_own", "1 for this coordinator's node, 0 for one of another on the same store.", lambda n: n.own),
]
_EVERY_JOB: list[_Family[JobStatus]] = [
    _Family("job_games_total", "Games of the job in the store.", lambda j: j.games),
    _Family("job_rows_total", "Rows of the job in the store.", lambda j: j.rows),
]
_LISTED_JOB: list[_Family[JobStatus]] = [
    _Family("job_info", "A job's state and the net in play.", lambda j: _info(state=j.state, net=j.net)),
    _Family("job_games_wanted", "Games at which the job ends.", lambda j: j.games_wanted),
    _Family("job_rows_wanted", "Rows at which the job ends.", lambda j: j.rows_wanted),
    _Family("job_workers", "Workers that the job has.", lambda j: j.workers),
    _Family("job_blocked", "1 if a problem keeps the job from playing.", lambda j: bool(j.problem) and not j.is_over),
    _Family(
        "job_gates_failed",
        "Candidates in a row that have not passed the gate.",
        lambda j: j.gates_failed if j.gates else None,
    ),
    _Family("job_waits_for_gate", "1 while the job is at its row cap and candidates fail.", lambda j: j.waits_for_gate),
    _Family(
        "job_elo",
        "The last rated net's Elo above the job's first.",
        lambda j: j.elo_curve[-1].elo if j.elo_curve else None,
    ),
    _Family(
        "job_elo_error", "The standard error of job_elo.", lambda j: j.elo_curve[-1].elo_error if j.elo_curve else None
    ),
    _Family(
        "job_anchor_elo", "The anchor's Elo above the job's first net.", lambda j: j.anchor.elo if j.anchor else None
    ),
    _Family("job_rejected_nets_total", "Nets that could not be read or failed a check.", lambda j: j.nets_rejected),
    _Family(
        "job_net_rejected", "1 until a rejected net file is replaced or removed.", lambda j: bool(j.standing_rejections)
    ),
]
_TRAINER: list[_Family[TrainerStatus]] = [
    _Family("trainer_info", "What a job's trainer is doing.", lambda t: _info(state=t.state)),
    _Family("trainer_running", "1 unless the trainer is absent, stopped, failed or silent.", lambda t: t.is_running),
    _Family(
        "training_waiting",
        "1 for the side that waits for the other: selfplay or trainer.",
        lambda t: [({"side": side}, side == t.waiting) for side in get_args(WaitingSide)],
    ),
    _Family("trainer_nets_total", "Nets trained.", lambda t: t.nets),
    _Family("trainer_samples_total", "Samples trained on.", lambda t: t.samples),
    _Family("trainer_samples_per_second", "The speed of the last epoch.", lambda t: t.samples_per_s),
    _Family("trainer_policy_loss", "The policy loss on recent training batches.", lambda t: t.policy_loss),
    _Family("trainer_value_loss", "The value loss on recent training batches.", lambda t: t.value_loss),
    _Family("trainer_window_rows", "The newest rows that the last epoch drew on.", lambda t: t.window_rows),
    _Family("trainer_data_age_nets", "The mean age of those rows, in nets.", lambda t: t.data_age_nets),
    _Family("trainer_data_age_seconds", "The mean age of those rows when shuffled.", lambda t: t.data_age_seconds),
]
_WORKER: list[_Family[WorkerStatus]] = [
    _Family(
        "worker_info",
        "A worker's phase, back end, device and the net in play.",
        lambda w: _info(phase=w.phase, backend=w.backend, device=w.device, net=w.net),
    ),
    _Family("worker_playing", "1 while the worker should be making evaluations.", lambda w: w.phase == "playing"),
    _Family("worker_silent", "1 while the worker gives no answer.", lambda w: w.phase == "silent"),
    _Family("worker_restarts_total", "Workers that failed here and were replaced.", lambda w: w.restarts),
    _Family("evals_total", "Positions sent to the net, without padding or cache hits.", lambda w: w.totals.evals),
    _Family("cache_hits_total", "Evaluations that the cache answered.", lambda w: w.totals.cache_hits),
    _Family("visits_total", "Playouts made.", lambda w: w.totals.visits),
    _Family("moves_total", "Moves searched and played.", lambda w: w.totals.moves),
    _Family("games_total", "Games finished, committed or not.", lambda w: w.totals.games),
    _Family("rows_total", "Rows of finished games, committed or not.", lambda w: w.totals.rows),
    _Family("committed_games_total", "Games committed to the store.", lambda w: w.totals.committed_games),
    _Family("committed_rows_total", "Rows committed to the store.", lambda w: w.totals.committed_rows),
    _Family("live_games", "Games in play.", lambda w: w.live_games),
    _Family("batches_total", "Batches run, by bucket.", lambda w: _by_bucket(w.totals.bucket_batches)),
    _Family("batch_evals_total", "Real positions in the batches.", lambda w: _by_bucket(w.totals.bucket_evals)),
    _Family(
        "batch_capacity_total",
        "Places in the batches, padding included.",
        lambda w: _by_bucket(w.totals.bucket_batches, times_size=True),
    ),
    _Family("device_busy_seconds_total", "Time that the device had work.", lambda w: w.totals.device_seconds),
    _Family("host_seconds_total", "The engine threads' CPU time outside the net.", lambda w: w.totals.host_seconds),
    _Family("engine_threads", "Engine threads.", lambda w: w.threads),
    _Family("net_age_seconds", "Time since the net in play was announced.", lambda w: _age(w.net_announced_at)),
    _Family("spool_games", "Finished games that wait for a commit.", lambda w: w.spool_games),
    _Family("spool_rows", "Finished rows that wait for a commit.", lambda w: w.spool_rows),
    _Family("upload_errors_total", "Failed attempts to reach the store.", lambda w: w.totals.upload_errors),
    _Family(
        "commit_age_seconds",
        "Time since a running worker's last commit.",
        lambda w: None if w.phase == "stopped" else _age(w.last_commit_at),
    ),
    _Family("bad_saves_total", "Saved games that could not be read and began again.", lambda w: w.totals.bad_saves),
    _Family("gpu_load_ratio", "The GPU's load from 0 to 1, if the driver gives it.", lambda w: w.gpu_load),
    _Family("gpu_power_watts", "The GPU's power, if the driver gives it.", lambda w: w.gpu_watts),
    _Family("gpu_temperature_celsius", "The GPU's temperature, if the driver gives it.", lambda w: w.gpu_celsius),
    _Family("gpu_throttled", "1 for each reason for which the GPU's clocks were lately held down.", _throttles),
    _Family("gpu_corrected_errors_total", "ECC errors that the GPU corrected.", lambda w: w.gpu_corrected_errors),
    _Family("gpu_uncorrected_errors_total", "Uncorrectable ECC errors.", lambda w: w.gpu_uncorrected_errors),
]
_VERDICT: list[_Family[Verdict]] = [
    _Family("worker_pace_ratio", "Speed as a share of that of the worker's peers.", lambda v: v.pace),
    _Family(
        "worker_limit",
        "1 for what limits the worker: device, host or upload.",
        lambda v: [({"limit": limit}, limit == v.limit) for limit in get_args(Limit)],
    ),
]


class _Snapshot(Collector):
    def __init__(self, status: FleetStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        yield from (family.collect([({}, status)]) for family in _COORDINATOR)
        # A standby would duplicate the leader's fleet metrics. At start-up, counters would read 0 and then seem to
        # jump.
        if status.standby or status.starting:
            return
        nodes = [({"node": node.name}, node) for node in status.nodes]
        jobs = [({"job_name": job.name}, job) for job in status.jobs if not job.parent]
        listed = [({"job_name": job.name}, job) for job in listed_jobs(status.jobs)]
        trainers = [(labels, job.trainer) for labels, job in listed if job.trainer]
        workers = [
            ({"node": node.name, "gpu": worker.gpu, "job_name": worker.job}, worker)
            for node in status.nodes
            for worker in node.workers
        ]
        peers = Peers(worker for _, worker in workers)
        verdicts = [(labels, peers.judge(worker)) for labels, worker in workers]
        yield from (family.collect(nodes) for family in _NODE)
        yield from (family.collect(jobs) for family in _EVERY_JOB)
        yield from (family.collect(listed) for family in _LISTED_JOB)
        yield from (family.collect(trainers) for family in _TRAINER)
        yield from (family.collect(workers) for family in _WORKER)
        yield from (family.collect(verdicts) for family in _VERDICT)


def exposition(status: FleetStatus) -> bytes:
    """Return the metrics in Prometheus's text format, version 0.0.4."""
    return generate_latest(_Snapshot(as_of(status, clock.now())))
