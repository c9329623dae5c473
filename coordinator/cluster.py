"""The interface between the coordinator and the machines that run its workers.

It has two implementations: `RayCluster`, and `ThisProcess` for `--no-ray`.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from katafleet.common.errors import KatafleetError
from katafleet.coordinator.status import Event
from katafleet.worker.lane.status import LaneSpec, LaneStatus

Fault = Literal["device", "net", "store"]
"""The cause of a worker's error, if the worker can identify it."""
QUARANTINE_SECONDS = 1800.0
Throttle = Literal["temperature", "hardware slowdown", "power cap", "clock setting", "unknown cause"]
"""A reason for which a driver holds a GPU's clocks down. The first two are faults, and the others may be normal."""


@dataclass(frozen=True)
class Node:
    """A machine of the cluster, as the cluster itself describes it."""

    id: str
    host: str
    state: Literal["alive", "draining", "dead"]
    cores: float
    gpus: int = 0
    accelerator: str = ""
    free_gpus: int = 0


@dataclass(frozen=True)
class Order:
    """Everything that is needed to start one worker."""

    name: str
    """A unique name, by which a restarted coordinator finds the worker again."""
    node: str
    spec: LaneSpec
    cpu_slot: str | None = None
    """A CPU worker's slot on its node, such as `cpu0`. None requests a GPU."""
    cpus: float = 0.0
    """The number of cores to reserve."""
    avoid: frozenset[str] = frozenset()
    """The node's quarantined devices. A worker that is given one is parked: see `Report.parked`."""
    niceness: int = 0
    """How far the worker's threads and processes give way to others on its node, as for the `nice` command."""


@dataclass(frozen=True)
class GpuReading:
    """What a GPU's driver says of it. A figure is None if the driver does not give it."""

    load: float | None = None
    """The utilisation, from 0 to 1."""
    watts: float | None = None
    celsius: float | None = None
    throttles: frozenset[Throttle] = frozenset()
    corrected_errors: int | None = None
    """This and the next count the ECC errors since the driver was loaded."""
    uncorrected_errors: int | None = None


@dataclass(frozen=True)
class Report:
    """A worker's state, which it returns when the coordinator polls it."""

    order: Order
    gpu: str
    lane: LaneStatus
    ended: bool = False
    error: str = ""
    bad_input: bool = False
    """True if the job's input caused the error, so it would fail on any other device too."""
    log: tuple[Event, ...] = ()
    """The messages that the worker has logged since its last report, if it runs in another process."""
    sensors: GpuReading = GpuReading()
    fault: Fault | None = None

    @property
    def parked(self) -> bool:
        """True if the worker got a quarantined device. It holds the device idle, so that no other worker gets it."""
        return self.gpu in self.order.avoid


class PrivateRayDied(KatafleetError):
    """The one node of a command's own Ray is gone, with its workers."""


class WorkerLost(KatafleetError):
    """The worker's process or node is gone."""


class Link(Protocol):
    """The coordinator's handle on one worker. No call waits for the worker's reply."""

    def request_report(self) -> None:
        """Request a report, unless a request is already pending."""

    def take_report(self) -> Report | None:
        """Return the requested report once, or None if it has not arrived. Raises `WorkerLost`."""

    def stop(self) -> None:
        """Ask the worker to commit, save its games and exit."""

    def kill(self) -> None:
        """End the worker and let go of its memory, since the status keeps an ended worker's link for a while."""


@dataclass(frozen=True)
class Found:
    """A worker that an earlier coordinator started."""

    name: str
    job_id: int
    node: str
    link: Link
    version: str
    """The worker's version of katafleet. The link works only if the coordinator has the same version."""


@dataclass(frozen=True)
class Need:
    """A kind of worker that the autoscaler is asked to make room for."""

    gpu: bool
    accelerators: tuple[str, ...] | None


class Cluster(Protocol):
    """The machines that can run workers, and the way to start and find workers on them."""

    id: str
    may_grow: bool
    """False if no node can ever be added."""
    autoscales: bool
    """True if an autoscaler manages the nodes, so that the present ones say nothing of those that may come."""

    def nodes(self) -> list[Node]: ...

    def start(self, order: Order) -> Link: ...

    def find_workers(self, known: Container[str]) -> Sequence[Found]: ...

    def set_demand(self, needs: dict[Need, int]) -> None:
        """Replace the demand that the autoscaler sees: the number of workers of each kind that have no node."""
