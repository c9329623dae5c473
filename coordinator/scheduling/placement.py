"""Passes the fleet's state to the scheduler, and carries out its plan."""

import logging
import math
import secrets
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from katafleet.coordinator.cluster import Cluster, Need, Order
from katafleet.coordinator.scheduling.scheduler import Demand, Placed, Room, make_plan
from katafleet.coordinator.workers.health import WHOLE_NODE, Health
from katafleet.coordinator.workers.live_workers import LiveWorker, LiveWorkers
from katafleet.coordinator.workers.machines import Machine, Machines
from katafleet.storage import JobSnapshot
from katafleet.worker.lane.status import LaneSpec

log = logging.getLogger(__name__)

REPACK_SECONDS = 30.0
"""Workers are moved to empty a node only after this long with no starts or stops, to avoid flapping."""
GAMES_PER_NEW_WORKER = 64
"""A job with no GPU limit asks the autoscaler for at most one worker for each this many remaining games."""
_NO_GPU_YET = (
    "The cluster has no GPU, so its autoscaler is asked for some. If none comes, see `ray status`. "
    "To play on CPUs instead, start the coordinator with `--backend onnxruntime`."
)


@dataclass(frozen=True)
class Settings:
    """The command line's settings for workers."""

    backend: str = "auto"
    on_gpus: bool | None = None
    """Whether workers use GPUs. None leaves that to the cluster: see `Placement._choose_devices`."""
    total_workers: int | None = None
    cpu_workers_per_node: int | None = None
    """None means enough to reach `total_workers`, or one if that is None too."""
    niceness: int = 0


class Placement:
    """Starts and stops workers, as the scheduler plans."""

    def __init__(
        self,
        store_url: str,
        settings: Settings,
        cluster: Cluster,
        machines: Machines,
        workers: LiveWorkers,
        health: Health,
    ) -> None:
        self._store_url, self._settings = store_url, settings
        self._cluster, self._machines, self._workers, self._health = cluster, machines, workers, health
        self._on_gpus = bool(settings.on_gpus)
        self._cpu_slots = 1
        self._changed_at = 0.0
        self._logged_waiting: set[int] = set()
        self._logged_no_choice: set[int] = set()
        self._logged_cpus = False
        self.notice = ""
        """Why no job can play and what to do about it, while the fleet waits for its first GPU."""
        self.waiting = 0
        """The number of workers that the autoscaler is asked to make room for."""

    def devices(self) -> int:
        """Return the number of worker slots on live nodes, less the quarantined devices."""
        quarantined = self._health.quarantined()
        return sum(
            self._slots(machine) - len(quarantined.get(machine.node.id, ())) for machine in self._machines.alive()
        )

    def step(self, jobs: Mapping[int, JobSnapshot], stale: set[int], now: float) -> None:
        """Make a plan and carry it out. No worker is started for a job in `stale`, whose snapshot is out of date."""
        self._choose_devices()
        workers = [worker for worker in self._workers if not worker.parked]
        running = Counter(worker.job_id for worker in workers if not worker.leaving)
        # Order a gate just before its parent job. Otherwise, on a single GPU, it would never be played.
        in_turn = sorted(
            jobs.values(),
            key=lambda it: (it.job.spec.parent or it.job.id, not it.job.spec.parent),
        )
        demands = [self._demand(snapshot, running[snapshot.job.id], now) for snapshot in in_turn]
        placed = [Placed(w.name, str(w.job_id), w.node, w.leaving, idle=w.phase == "idle") for w in workers]
        plan = make_plan(self._rooms(), demands, placed, repack=now - self._changed_at > REPACK_SECONDS)

        for name in plan.stop:
            self._workers.dismiss(self._workers.by_name[name], now)
        shares = running + Counter(int(job) for job, _ in plan.start)
        for job, node in plan.start:
            if int(job) not in stale:
                self._start(jobs[int(job)], node, shares[int(job)], now)
        if plan.start or plan.stop:
            self._changed_at = now
        self._ask_for_nodes({int(job): count for job, count in plan.waiting.items()}, jobs, shares)
        self._free_parked(now)

    def _choose_devices(self) -> None:
        """Choose GPUs, for good, if the cluster has one or an autoscaler may add one.

        CPU workers would meet a job's demand, so that no GPU was ever asked for. Under an autoscaler they therefore
        play only for a user who has chosen the CPU back end or a number of CPU workers.
        """
        alive, settings = self._machines.alive(), self._settings
        if settings.on_gpus is None and not self._on_gpus:
            expects_gpus = self._cluster.autoscales and not settings.cpu_workers_per_node
            self._on_gpus = expects_gpus or any(machine.node.gpus for machine in alive)
        self._cpu_slots = settings.cpu_workers_per_node or math.ceil((settings.total_workers or 1) / max(1, len(alive)))

    def _slots(self, machine: Machine) -> int:
        if self._on_gpus:
            return machine.node.gpus - machine.others_gpus
        return self._cpu_slots if machine.node.cores else 0

    def _rooms(self) -> list[Room]:
        parked = Counter(worker.node for worker in self._workers if worker.parked)
        broken = {
            node for node, entries in self._health.quarantined().items() if WHOLE_NODE in (e.gpu for e in entries)
        }
        return [
            Room(machine.node.id, slots, machine.node.accelerator if self._on_gpus else "")
            for machine in self._machines.alive()
            if machine.node.id not in broken and (slots := self._slots(machine) - parked[machine.node.id]) > 0
        ]

    def _demand(self, snapshot: JobSnapshot, running: int, now: float) -> Demand:
        held_to = running if self._health.is_backing_off(snapshot.job.id, now) else None
        limits = (snapshot.useful_workers, self._gpu_limit(snapshot), self._settings.total_workers, held_to)
        workers = min((limit for limit in limits if limit is not None), default=None)
        return Demand(str(snapshot.job.id), workers, snapshot.priority, self._accelerators(snapshot))

    def _gpu_limit(self, snapshot: JobSnapshot) -> int | None:
        """Return our part of a job's GPU limit. Every `run` of a job would play its gate, which needs few GPUs."""
        job = snapshot.job
        if not (job.is_run and job.spec.parent and job.spec.max_gpus):
            return job.spec.max_gpus
        ours = [worker for worker in self._workers if worker.job_id == job.id]
        holders = {worker.report.lane.holder for worker in ours if worker.report}
        elsewhere = sum(bool(it.open_tickets) and it.holder not in holders for it in snapshot.progress.held_lanes())
        return max(job.spec.max_gpus - elsewhere, min(job.spec.max_gpus, sum(it.phase != "idle" for it in ours)))

    def _accelerators(self, snapshot: JobSnapshot) -> tuple[str, ...] | None:
        """Return the accelerator types that the job is limited to. The limit is ignored on one machine, and on CPUs."""
        if self._settings.on_gpus is None:
            return snapshot.fleet.accelerators
        if snapshot.fleet.accelerators and snapshot.job.id not in self._logged_no_choice:
            self._logged_no_choice.add(snapshot.job.id)
            log.info(
                "the key accelerators chooses among a cluster's GPUs, so here it does not apply to %s",
                snapshot.job.name,
            )
        return None

    def _start(self, snapshot: JobSnapshot, node_id: str, share: int, now: float) -> None:
        machine = self._machines.get(node_id)
        assert machine is not None
        cores = machine.node.cores / (machine.node.gpus if self._on_gpus else self._cpu_slots)
        cpu_slot = None
        if not self._on_gpus:
            if self._settings.on_gpus is None and not self._logged_cpus:
                self._logged_cpus = True
                log.warning("the cluster has no GPU, so its CPUs play until a node with one joins")
            taken = {worker.cpu_slot for worker in self._workers if worker.node == node_id}
            cpu_slot = next(slot for index in range(len(taken) + 1) if (slot := f"cpu{index}") not in taken)
        spec = LaneSpec(
            store_url=self._store_url,
            job_id=snapshot.job.id,
            backend=self._settings.backend,
            cores=max(1, int(cores)),
            workers=share,
            node=machine.name,
            job_uid=snapshot.job.uid,
        )
        order = Order(
            name=secrets.token_hex(6),
            node=node_id,
            spec=spec,
            cpu_slot=cpu_slot,
            cpus=0.0 if self._on_gpus else math.floor(cores * 1000) / 1000,
            avoid=frozenset(entry.gpu for entry in self._health.quarantined().get(node_id, ())),
            niceness=self._settings.niceness,
        )
        link = self._cluster.start(order)
        self._workers.add(
            LiveWorker(order.name, snapshot.job.id, node_id, link, now, now, snapshot.fleet.hang_seconds, cpu_slot)
        )
        self._machines.note_change(node_id, now)

    def _ask_for_nodes(self, waiting: dict[int, int], jobs: Mapping[int, JobSnapshot], shares: Counter[int]) -> None:
        if not self._cluster.may_grow:
            return
        needs: Counter[Need] = Counter()
        for job_id, count in waiting.items():
            snapshot = jobs[job_id]
            if snapshot.games_left is not None and not (snapshot.job.spec.max_gpus or self._settings.total_workers):
                count = min(count, math.ceil(snapshot.games_left / GAMES_PER_NEW_WORKER) - shares[job_id])
            accelerators = self._accelerators(snapshot)
            needs[Need(self._on_gpus or accelerators is not None, accelerators)] += max(0, count)
            if not shares[job_id] and job_id not in self._logged_waiting:
                devices = ["GPU"] if self._on_gpus else ["GPU", "CPU"] if self._settings.on_gpus is None else ["CPU"]
                kind = " or ".join(accelerators or devices)
                log.info("%s waits for a node with a free %s", snapshot.job.name, kind)
        self._logged_waiting = {job_id for job_id in waiting if not shares[job_id]}
        self.waiting = needs.total()
        self._cluster.set_demand(dict(needs))
        has_gpus = any(machine.node.gpus for machine in self._machines.alive())
        is_first_wait = self._cluster.autoscales and self._on_gpus and self.waiting and not has_gpus
        before, self.notice = self.notice, _NO_GPU_YET if is_first_wait else ""
        if self.notice and not before:
            log.info("%s", self.notice)

    def _free_parked(self, now: float) -> None:
        """Dismiss the parked workers that are no longer needed, so that the autoscaler can remove their nodes.

        A parked worker is needed only while its device is quarantined and other work might be placed on it.
        """
        if not (parked := [worker for worker in self._workers if worker.parked]):
            return
        busy = {worker.node for worker in self._workers if not worker.parked}
        quarantined = {(node, entry.gpu) for node, entries in self._health.quarantined().items() for entry in entries}
        wanted = self.waiting or not self._cluster.may_grow
        for worker in parked:
            if worker.device not in quarantined or not (wanted or worker.node in busy):
                self._workers.dismiss(worker, now)
