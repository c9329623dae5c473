"""Remembers the recent failures of workers, and which of them the fleet has recovered from."""

from collections import defaultdict, deque
from dataclasses import dataclass

from katafleet.common import clock
from katafleet.coordinator.status import NodeFailure
from katafleet.coordinator.workers.machines import REMEMBER_SECONDS

_FAILURES_KEPT = 16


@dataclass
class _Entry:
    job_id: int
    failure: NodeFailure


class RecentFailures:
    """The latest failures on each node."""

    def __init__(self) -> None:
        self._by_node: defaultdict[str, deque[_Entry]] = defaultdict(lambda: deque(maxlen=_FAILURES_KEPT))

    def add(self, node: str, gpu: str, job_id: int, reason: str) -> None:
        self._by_node[node].append(_Entry(job_id, NodeFailure(gpu=gpu, time=clock.now(), reason=reason)))

    def note_play(self, node: str, gpu: str, job_id: int) -> None:
        """Record that a new worker has begun to play.

        It makes up for the failures on its own device or, if there are none, for its job's oldest failure elsewhere.
        """
        unmet = [(name, it) for name in self._by_node for it in self._recent(name) if not it.failure.replaced]
        here = [it for name, it in unmet if name == node and it.failure.gpu in (gpu, "")]
        elsewhere = sorted((it for _, it in unmet if it.job_id == job_id), key=lambda it: it.failure.time)
        for entry in here or elsewhere[:1]:
            entry.failure = entry.failure.replace(replaced=True)

    def on(self, node: str) -> list[NodeFailure]:
        return [entry.failure for entry in self._recent(node)]

    def _recent(self, node: str) -> list[_Entry]:
        return [it for it in self._by_node.get(node, ()) if clock.now() - it.failure.time < REMEMBER_SECONDS]
