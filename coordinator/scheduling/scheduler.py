"""Decides which job plays where, with pure functions of the nodes, the jobs' demands and the running workers."""

import heapq
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

GROWTH_STEP = 16
"""A job with no limit asks the autoscaler for this many more workers, or to double its workers if that is more."""


@dataclass(frozen=True)
class Room:
    """A node that may be given work, with its number of worker slots."""

    node: str
    slots: int
    accelerator: str = ""


@dataclass(frozen=True)
class Demand:
    """What one job asks of the scheduler."""

    job: str
    workers: int | None
    """The number of workers that it can use, or None for as many as possible."""
    priority: int = 0
    accelerators: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Placed:
    """A worker that holds a slot."""

    worker: str
    job: str
    node: str
    leaving: bool = False
    """True if it has been asked to stop. It counts for no job, but its slot is not free yet."""
    idle: bool = False
    """True if it has no game. Idle workers are stopped first."""


@dataclass
class Plan:
    """The scheduler's result: which workers to start and stop, and how many have no room."""

    start: list[tuple[str, str]] = field(default_factory=list)
    """A (job, node) pair for each worker to start."""
    stop: list[str] = field(default_factory=list)
    waiting: dict[str, int] = field(default_factory=dict)
    """The number of workers that no node has room for, by job."""


def accepts(accelerators: Iterable[str] | None, label: str) -> bool:
    """Return whether an accelerator label contains one of these names as whole words. None accepts any label.

    For example, MI300X matches AMD-Instinct-MI300X-OAM, and MI300 does not.
    """
    return accelerators is None or any(_words(name) in _words(label) for name in accelerators)


def _words(text: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', text.lower()))} "


def make_plan(rooms: Sequence[Room], demands: Sequence[Demand], workers: Sequence[Placed], *, repack: bool) -> Plan:
    """Return the next starts and stops that move each job towards its share, on as few nodes as possible.

    Higher priorities are served first, and equal ones share evenly. Ties go to the job that is earlier in `demands`, so
    list older jobs first. `repack` allows stopping workers just to empty their node. Workers on a node that is not in
    `rooms` are stopped.
    """
    pool_of = {room.node: room.accelerator for room in rooms}
    plan = Plan(stop=[worker.worker for worker in workers if worker.node not in pool_of and not worker.leaving])
    pools: dict[str, list[Placed]] = {room.accelerator: [] for room in rooms}
    for worker in workers:
        if worker.node in pool_of:
            pools[pool_of[worker.node]].append(worker)

    shares = _share_out(rooms, demands, pools)
    for label, members in pools.items():
        pool = _Pool([room for room in rooms if room.accelerator == label], members)
        stop = pool.shed(shares[label])
        start = pool.fill(shares[label])
        if repack and not (stop or start or any(worker.leaving for worker in members)):
            stop = pool.vacate()
        plan.stop += stop
        plan.start += start

    for demand in demands:
        given = sum(share[demand.job] for share in shares.values())
        step = max(GROWTH_STEP, given)
        if short := step if demand.workers is None else min(demand.workers - given, 4 * step):
            plan.waiting[demand.job] = short
    return plan


def _share_out(
    rooms: Sequence[Room], demands: Sequence[Demand], pools: dict[str, list[Placed]]
) -> dict[str, Counter[str]]:
    """Return how many slots each job gets, for each accelerator type."""
    free: Counter[str] = Counter()
    largest_node: Counter[str] = Counter()
    for room in rooms:
        free[room.accelerator] += room.slots
        largest_node[room.accelerator] = max(largest_node[room.accelerator], room.slots)
    usable = {demand.job: [label for label in pools if accepts(demand.accelerators, label)] for demand in demands}
    held = {label: Counter(w.job for w in members if not w.leaving) for label, members in pools.items()}
    # A job takes first from the accelerators that the fewest other jobs are limited to.
    contested = Counter(
        label for demand in demands if len(usable[demand.job]) < len(pools) for label in usable[demand.job]
    )
    shares: dict[str, Counter[str]] = {label: Counter() for label in pools}

    def best_pool(job: str) -> str | None:
        def rank(label: str) -> tuple[int, bool, int, str]:
            return contested[label], shares[label][job] >= held[label][job], -largest_node[label], label

        return min((label for label in usable[job] if free[label]), key=rank, default=None)

    for priority in sorted({demand.priority for demand in demands}, reverse=True):
        turns = [(0, age) for age, demand in enumerate(demands) if demand.priority == priority]
        while turns:
            given, age = heapq.heappop(turns)
            demand = demands[age]
            if given != demand.workers and (label := best_pool(demand.job)) is not None:
                free[label] -= 1
                shares[label][demand.job] += 1
                heapq.heappush(turns, (given + 1, age))
    return shares


class _Pool:
    """The nodes of one accelerator type."""

    def __init__(self, rooms: Sequence[Room], workers: Sequence[Placed]) -> None:
        self.slots = {room.node: room.slots for room in rooms}
        self.taken = Counter(worker.node for worker in workers)
        self.staying: defaultdict[str, list[Placed]] = defaultdict(list)
        for worker in workers:
            if not worker.leaving:
                self.staying[worker.node].append(worker)

    def _emptiest_first(self) -> list[str]:
        return sorted(self.slots, key=lambda node: (len(self.staying[node]), self.slots[node], node))

    def _by_job(self) -> Counter[str]:
        return Counter(worker.job for worker in itertools.chain(*self.staying.values()))

    def shed(self, share: Counter[str]) -> list[str]:
        """Choose the workers above each job's share to stop: idle ones first, then so that whole nodes come free."""
        surplus = self._by_job() - share
        stopped = []
        candidates = [worker for node in self._emptiest_first() for worker in reversed(self.staying[node])]
        for worker in sorted(candidates, key=lambda worker: not worker.idle):
            if surplus[worker.job] > 0:
                surplus[worker.job] -= 1
                self.staying[worker.node].remove(worker)
                stopped.append(worker.worker)
        return stopped

    def fill(self, share: Counter[str]) -> list[tuple[str, str]]:
        """Choose a node for each worker that a job lacks, fullest nodes first. Returns (job, node) pairs."""
        free = (node for node in reversed(self._emptiest_first()) for _ in range(self.slots[node] - self.taken[node]))
        # Shares were handed out by priority, so the most urgent job comes first when slots are still being vacated.
        return list(zip((share - self._by_job()).elements(), free, strict=False))

    def vacate(self) -> list[str]:
        """Choose the emptiest nodes' workers to stop, as far as the other busy nodes have room for them."""
        busy = [node for node in self._emptiest_first() if self.staying[node]]
        spare = sum(self.slots[node] - len(self.staying[node]) for node in busy)
        stopped: list[str] = []
        for node in busy:
            if self.slots[node] <= spare:  # emptying it removes its own free slots, and its workers fill others
                spare -= self.slots[node]
                stopped += [worker.worker for worker in self.staying[node]]
        return stopped
