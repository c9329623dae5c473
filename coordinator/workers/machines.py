"""Tracks the cluster's nodes: their readable names, their states, and the GPUs that other users hold."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from katafleet.coordinator.cluster import Node
from katafleet.coordinator.events import about

log = logging.getLogger(__name__)

REMEMBER_SECONDS = 900.0
"""How long a dead node or a stopped worker stays in the status."""
_SETTLE_SECONDS = 5.0
"""An upper bound on how long Ray's count of free GPUs lags behind a worker's start or end."""


@dataclass
class Machine:
    """A node, with its display name and the times of its last changes."""

    node: Node
    name: str
    died_at: float | None = None
    changed_at: float = -math.inf
    """When one of our workers last started or ended here."""
    others_gpus: int = 0
    """The number of its GPUs that other users of the cluster hold."""


class Machines:
    """Every node that is alive or died recently."""

    def __init__(self, *, announce: bool) -> None:
        self._announce = announce
        self._by_id: dict[str, Machine] = {}

    def __iter__(self) -> Iterator[Machine]:
        return iter(self._by_id.values())

    def get(self, node_id: str) -> Machine | None:
        return self._by_id.get(node_id)

    def name(self, node_id: str) -> str:
        return machine.name if (machine := self.get(node_id)) else node_id[:8]

    def alive(self) -> list[Machine]:
        return [machine for machine in self if machine.node.state == "alive"]

    def note_change(self, node_id: str, now: float) -> None:
        if machine := self.get(node_id):
            machine.changed_at = now

    def update(self, nodes: Sequence[Node], our_gpus: Counter[str], now: float) -> None:
        """Update the nodes from the cluster's list. `our_gpus` counts the GPUs that our workers hold, by node id."""
        # Handle dead nodes first, so that a node that comes back under a new id gets its old name.
        for node in sorted(nodes, key=lambda node: node.state != "dead"):
            machine = self.get(node.id)
            if machine is None:
                if node.state == "dead" or not (node.gpus or node.cores):
                    continue
                machine = self._add(node)
            elif node.state != machine.node.state:
                state, fields = "gone" if node.state == "dead" else node.state, about("message", machine.name)
                log.info("the node %s is %s", machine.name, state, extra=fields)
                machine.died_at = now if node.state == "dead" else None
            if node.state != "dead":  # Ray drops a dead node's resources, so keep the last known ones
                machine.node = node
            else:
                machine.node = replace(machine.node, state="dead")
            if now - machine.changed_at > _SETTLE_SECONDS:
                machine.others_gpus = max(0, node.gpus - node.free_gpus - our_gpus[node.id])
        self._by_id = {
            key: machine
            for key, machine in self._by_id.items()
            if machine.died_at is None or now - machine.died_at < REMEMBER_SECONDS
        }

    def _add(self, node: Node) -> Machine:
        namesake = next((machine for machine in self if machine.name == node.host), None)
        if namesake and namesake.node.state == "dead":
            del self._by_id[namesake.node.id]
            namesake = None
        machine = self._by_id[node.id] = Machine(node, f"{node.host}-{node.id[-6:]}" if namesake else node.host)
        if self._announce:
            has = f"{node.gpus} GPUs and {node.cores:g} cores"
            log.info("the node %s is here, with %s", machine.name, has, extra=about("message", machine.name))
        return machine
