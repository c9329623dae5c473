"""What the coordinator needs of the machines under it. Ray provides it, and so does this process alone."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from katafleet.common.errors import KatafleetError
from katafleet.coordinator.status import Event
from katafleet.worker.lane.status import LaneSpec, LaneStatus

Fault = Literal["device", "net", "store"]
"""What a worker knows to be the cause of its error."""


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
    """Everything that starts one worker."""

    name: str
    """Unique, and the same for a coordinator that finds the worker again after a restart."""
    node: str
    spec: LaneSpec
    cpu_slot: str | None = None
    """Names a CPU worker's share of its node. None asks for a GPU."""
    cpus: float = 0.0
    """The cores to reserve."""
    avoid: frozenset[str] = frozenset()
    """Devices that are set aside. A worker that is given one holds it and does not play, so that no other gets it."""


@dataclass(frozen=True)
class Report:
    """What a worker says of itself when the coordinator asks."""

    order: Order
    gpu: str
    lane: LaneStatus
    ended: bool = False
    error: str = ""
    bad_input: bool = False
    """The error is the job's fault, so no other device would do better."""
    log: tuple[Event, ...] = ()
    """What a worker in another process has logged since its last report."""
    gpu_load: float | None = None
    gpu_watts: float | None = None
    fault: Fault | None = None

    @property
    def parked(self) -> bool:
        return self.gpu in self.order.avoid


class WorkerLost(KatafleetError):
    """The worker's process or node is gone."""


class Link(Protocol):
    """The coordinator's end of one worker. No call waits for the worker."""

    def ask(self) -> None:
        """Ask for a report, unless one is on its way."""

    def answer(self) -> Report | None:
        """The report that was asked for, once, if it has come. Raises `WorkerLost`."""

    def stop(self) -> None:
        """Tell the worker to commit, save its games and end."""

    def kill(self) -> None: ...


@dataclass(frozen=True)
class Found:
    """A worker that an earlier coordinator started."""

    name: str
    job_id: int
    node: str
    link: Link
    version: str
    """Its version of katafleet. The link works only if that is ours."""


@dataclass(frozen=True)
class Need:
    """Workers that no node has room for."""

    gpu: bool
    accelerators: tuple[str, ...] | None


class Cluster(Protocol):
    """The machines that can run workers, and the way to start and find workers on them."""

    id: str
    may_grow: bool
    """False if no node can ever be added."""

    def nodes(self) -> list[Node]: ...

    def can_add_gpus(self) -> bool:
        """Whether an autoscaler could bring nodes with GPUs."""

    def start(self, order: Order) -> Link: ...

    def find_workers(self, known: Container[str]) -> Sequence[Found]: ...

    def ask_for(self, needs: dict[Need, int]) -> None:
        """Replace the demand that the autoscaler sees."""
