"""Statistics for each job on each device. They outlast a worker's restart, so their counters do not reset."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple, Self, get_args

from katafleet.common import clock
from katafleet.coordinator.cluster import Report, Throttle
from katafleet.coordinator.reporting.failures import RecentFailures
from katafleet.coordinator.status import Board, NodeFailure, Phase, Totals, WorkerStatus
from katafleet.coordinator.workers.live_workers import LiveWorker, LiveWorkers
from katafleet.coordinator.workers.machines import REMEMBER_SECONDS
from katafleet.worker.lane.status import LaneStatus

_RATE_SECONDS = 30.0
_WARM_UP_SECONDS = 10.0
_BOARDS_SHOWN = 6
_PHASES: dict[str, Phase] = {
    "starting": "starting",
    "waiting": "starting",
    "compiling": "compiling",
    "playing": "playing",
    "idle": "waiting",
    "blocked": "paused",
    "stopping": "stopping",
    "ended": "stopped",
}
_STONES = str.maketrans("BW", "XO")


def _totals(report: Report) -> Totals:
    lane = report.lane
    return Totals(
        **{key: value for key, value in vars(lane.counters).items() if key in Totals.model_fields},
        committed_games=lane.committed_games,
        committed_rows=lane.committed_rows,
        upload_errors=lane.upload_errors,
    )


class _Progress(NamedTuple):
    """The totals from which a worker's rates come. The last two are from `LaneStatus.seconds_held`."""

    evals: float
    moves: float
    device_seconds: float
    host_seconds: float
    seconds_at_games: float
    seconds_at_search: float
    packing: float
    upload: float

    @classmethod
    def of(cls, lane: LaneStatus) -> Self:
        counted = (getattr(lane.counters, name) for name in cls._fields[:-2])
        return cls._make([*counted, lane.seconds_held.get("packing", 0.0), lane.seconds_held.get("upload", 0.0)])


@dataclass
class _JobOnDevice:
    worker: LiveWorker
    """The current worker, or the last one if there is none."""
    status: WorkerStatus
    """The status as of the worker's last report."""
    earlier: Totals | None = None
    """The totals of the earlier workers of this job on this device."""
    restarts: int = 0
    left_at: float | None = None
    history: deque[tuple[float, _Progress]] = field(default_factory=deque)
    """The current worker's recent samples, each with its time."""
    has_played: bool = False
    """True once the current worker has made an evaluation."""

    def rates(self, lane: LaneStatus) -> _Progress:
        """Add a sample, and return how much each of its fields has lately grown in a second."""
        now, sample = clock.monotonic(), _Progress.of(lane)
        # Time in which it had nothing to play says nothing of its speed, unless commits were the cause.
        last = self.history[-1][1] if self.history else sample
        is_held = (sample.packing, sample.upload) != (last.packing, last.upload)
        if not sample.evals or (lane.phase in ("idle", "compiling") and sample.evals == last.evals and not is_held):
            self.history.clear()
        self.history.append((now, sample))
        while len(self.history) > 2 and now - self.history[0][0] > _RATE_SECONDS:
            self.history.popleft()
        then, first = self.history[0]
        gains = (new - old for new, old in zip(sample, first, strict=True))
        return _Progress(*(gain / (now - then) if now > then else 0.0 for gain in gains))

    def vacate(self) -> None:
        self.left_at = clock.monotonic()
        self.status = self.status.ended().replace(restarts=self.restarts)


class DeviceStats:
    """Counters and rates of each job on each device. An entry whose worker has ended shows as `stopped`."""

    def __init__(self, workers: LiveWorkers) -> None:
        self._workers = workers
        self._entries: dict[tuple[str, str, int], _JobOnDevice] = {}
        """The entries, by (node name, GPU, job id)."""
        self._failures = RecentFailures()

    def record_report(self, worker: LiveWorker, node: str, job: str) -> None:
        report = worker.report
        assert report is not None
        lane, own, key = report.lane, _totals(report), (node, report.gpu, worker.job_id)
        entry = self._entries.get(key)
        if entry is None:
            entry = self._entries[key] = _JobOnDevice(worker, WorkerStatus(job=job, gpu=report.gpu, phase="starting"))
        elif entry.worker is not worker:
            entry.worker, entry.earlier, entry.history = worker, entry.status.totals, deque()
            entry.has_played = False
        if worker.has_evaluated and not entry.has_played:
            entry.has_played = True
            self._failures.note_play(node, report.gpu, worker.job_id)
        entry.left_at = None
        rates, sensors = entry.rates(lane), report.sensors
        entry.status = WorkerStatus(
            job=job,
            gpu=report.gpu,
            phase="set-aside" if report.parked else _PHASES[lane.phase],
            backend=lane.backend,
            device=lane.device,
            threads=lane.threads,
            net=lane.net or "",
            net_announced_at=lane.net_announced,
            live_games=worker.live_games,
            totals=entry.earlier + own if entry.earlier else own,
            evals_per_s=rates.evals,
            moves_per_s=rates.moves,
            device_busy=min(1.0, rates.device_seconds / (1 if lane.on_gpu else max(1, lane.threads))),
            host_busy=min(1.0, rates.host_seconds / max(1, lane.threads)),
            games_share=min(1.0, rates.seconds_at_games),
            search_share=min(1.0, rates.seconds_at_search),
            held_for_packing=min(1.0, rates.packing),
            held_for_upload=min(1.0, rates.upload),
            spool_games=lane.spool_games,
            spool_rows=lane.spool_rows,
            store_problem=lane.store_error or "",
            last_commit_at=None if lane.seconds_since_commit is None else clock.now() - lane.seconds_since_commit,
            restarts=entry.restarts,
            gpu_load=sensors.load,
            gpu_watts=sensors.watts,
            gpu_celsius=sensors.celsius,
            gpu_throttle=", ".join(why for why in get_args(Throttle) if why in sensors.throttles),
            gpu_corrected_errors=sensors.corrected_errors,
            gpu_uncorrected_errors=sensors.uncorrected_errors,
            stalled=lane.phase == "playing" and worker.reported_at - worker.progressed_at > _RATE_SECONDS,
            warming_up=clock.monotonic() - entry.history[0][0] < _WARM_UP_SECONDS,
            in_first_moves=own.moves < worker.live_games,
        )

    def failed(self, worker: LiveWorker, node: str, reason: str) -> None:
        gpu = worker.report.gpu if worker.report else worker.cpu_slot or ""
        self._failures.add(node, gpu, worker.job_id, reason)
        if entry := self._entries.get((node, gpu, worker.job_id)):
            entry.restarts += 1
            entry.vacate()

    def failures(self, node: str) -> list[NodeFailure]:
        return self._failures.on(node)

    def by_node(self, now: float) -> dict[str, list[WorkerStatus]]:
        """Return the workers' statuses by node name, and drop expired entries. `now` is on the coordinator's clock."""
        oldest = clock.monotonic() - REMEMBER_SECONDS
        self._entries = {key: it for key, it in self._entries.items() if it.left_at is None or it.left_at > oldest}
        statuses = defaultdict(list)
        for key in sorted(self._entries, key=lambda key: (len(key[1]), key[1:])):
            entry = self._entries[key]
            if entry.left_at is None and entry.worker.name not in self._workers.by_name:
                entry.vacate()
            is_silent = self._workers.is_silent(entry.worker, now)
            statuses[key[0]].append(
                entry.status.silenced(now - entry.worker.reported_at) if is_silent else entry.status
            )
        return statuses

    def boards(self, now: float) -> list[Board]:
        """Return a few of the games in play, for display."""
        boards: list[Board] = []
        for (node, gpu, _), entry in self._entries.items():
            worker, job = entry.worker, entry.status.job
            if (
                worker.report is None
                or worker.name not in self._workers.by_name
                or self._workers.is_silent(worker, now)
            ):
                continue
            for view in worker.report.lane.boards:
                stones, width = view.stones.translate(_STONES), view.width
                rows = [stones[start : start + width] for start in range(0, len(stones), width)]
                boards.append(Board(node=node, gpu=gpu, job=job, rows=rows, moves=view.moves))
                if len(boards) == _BOARDS_SHOWN:
                    return boards
        return boards
