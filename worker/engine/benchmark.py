"""Measures real selfplay, with no Ray and no store."""

import itertools
import logging
import math
import platform
import resource
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from typing import Any

from katafleet.configs import Config
from katafleet.nn import BackendChoice, Net
from katafleet.worker.counters import Counters
from katafleet.worker.engine.engine import Engine
from katafleet.worker.engine.loaded_net import LoadedNet, load_net
from katafleet.worker.engine.plan import EnginePlan, plan_engine
from katafleet.worker.engine.tickets import Ticket
from katafleet.worker.games.start_positions import load_start_positions, with_room_for

log = logging.getLogger(__name__)

Json = dict[str, Any]
Loader = Callable[[str, Net, Config, BackendChoice, EnginePlan], LoadedNet]

WINDOWS = 10
"""With ten windows, the second lowest and second highest rates enclose the median with 98% confidence."""
SETTLING_SECONDS = 0.2
HOUR = 3600
FULL_SEARCHES_FOR_ROWS = 3
LIBRARIES = ("katafleet", "numpy", "numba", "onnxruntime", "torch", "triton")


@dataclass(frozen=True)
class Arm:
    """A config and back end to measure: one arm of a comparison."""

    label: str
    config: Config
    choice: BackendChoice


@dataclass(frozen=True)
class _Reading:
    seconds: float
    cpu_seconds: float
    counters: Counters


class _Runner:
    def __init__(self, arm: Arm, net: Net, load: Loader) -> None:
        starts = load_start_positions(arm.config)
        arm = replace(arm, config=with_room_for(arm.config, starts))
        self._arm, self._net = arm, net
        self._plan = plan_engine(arm.config, arm.choice, net=net)
        loaded = load(net.name, net, arm.config, arm.choice, self._plan)
        self._precision, self._rounding = loaded.evaluator.precision, loaded.evaluator.net.rounding
        self._frames = loaded.evaluator.frames
        numbers = itertools.count()
        self.engine = Engine(
            arm.config, self._plan, [loaded], lambda: Ticket(n := next(numbers), seed=n), seed=0, starts=starts
        )
        self._windows: list[tuple[_Reading, _Reading]] = []

    def _next_batch(self) -> _Reading:
        """Wait until the batch count changes, and read the counters.

        Windows begin and end at such moments, so that a slow device's rate is not rounded to whole batches.
        """
        batches = self.engine.counters().batches
        while (counters := self.engine.counters()).batches == batches:
            self.engine.check()
            time.sleep(0.001)
        return _Reading(time.perf_counter(), time.process_time(), counters)

    def warm_up(self, seconds: float, max_seconds: float) -> None:
        """Start the engine and play for `seconds`, then on until most games are set up or `max_seconds` are over.

        All games start together here, which never happens later in a run.
        """
        self.engine.start()
        deadline = self._next_batch().seconds + max_seconds
        time.sleep(seconds)
        while time.perf_counter() < deadline and not self.engine.counters().games:
            if self.engine.games_in_set_up() <= self._plan.games // 10:
                break
            time.sleep(SETTLING_SECONDS)

    def measure(self, seconds: float) -> None:
        before = self._next_batch()
        time.sleep(seconds)
        self._windows.append((before, self._next_batch()))
        self.engine.checkpoint()  # drops the finished games

    def _total(self, name: str) -> float:
        return float(sum(getattr(end.counters, name) - getattr(start.counters, name) for start, end in self._windows))

    def _rates(self, name: str) -> list[float]:
        return sorted(
            (getattr(end.counters, name) - getattr(start.counters, name)) / (end.seconds - start.seconds)
            for start, end in self._windows
        )

    def _buckets(self) -> list[Json]:
        evals: Counter[int] = Counter()
        batches: Counter[int] = Counter()
        for start, end in self._windows:
            evals += Counter(end.counters.bucket_evals) - Counter(start.counters.bucket_evals)
            batches += Counter(end.counters.bucket_batches) - Counter(start.counters.bucket_batches)
        return [
            {"size": size, "batches": count, "padding": 1 - evals[size] / (size * count)}
            for size, count in sorted(batches.items())
        ]

    def report(self) -> Json:
        seconds = sum(end.seconds - start.seconds for start, end in self._windows)
        evals, rates = self._total("evals"), self._rates("evals")
        visits = max(1.0, self._total("visits"))
        boards = self.engine.boards(self._plan.games)
        cpu_seconds = sum(end.cpu_seconds - start.cpu_seconds for start, end in self._windows)
        cpu_seconds += self._total("python_seconds") if self._plan.game_processes else 0
        sizes = Counter(f"{board.width}x{board.height}" for board in boards)
        return {
            "label": self._arm.label,
            "evals_per_s": statistics.median(rates),
            "evals_per_s_interval": [rates[1], rates[-2]],
            "visits_per_s": statistics.median(self._rates("visits")),
            "moves_per_s": self._total("moves") / seconds,
            "moves_per_hour": HOUR * self._total("moves") / seconds,
            "rows_per_hour": HOUR * self._total("rows_earned") / seconds,
            "seconds_per_full_search": self._arm.config.search.full_visits * self._plan.games * seconds / visits,
            "cache_hits_per_s": self._total("cache_hits") / seconds,
            "batch_fill": evals / self._total("batch_rows"),
            "buckets": self._buckets(),
            "device_busy": self._total("device_seconds") / seconds,
            "host_us_per_eval": 1e6 * self._total("host_seconds") / evals,
            "python_busy": self._total("python_seconds") / seconds / max(1, self._plan.game_processes),
            "cpu_cores": cpu_seconds / seconds,
            "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
            "seconds": seconds,
            "net": self._net.name,
            "backend": self._arm.choice.name,
            "device": self._arm.choice.device,
            "precision": self._precision,
            "eight_bits": self._rounding and asdict(self._rounding),
            "games_in_flight": self._plan.games,
            "engine_threads": self._plan.threads,
            "game_processes": self._plan.game_processes,
            "batches_in_flight": self._plan.slots,
            "max_batch": self._plan.max_batch,
            "frames": list(self._frames),
            "board_sizes": dict(sizes.most_common()),
            "mean_move_number": statistics.fmean([board.moves for board in boards] or [0]),
        }


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions


def run_benchmark(
    arms: Sequence[Arm], net: Net, seconds: float, warm_up_seconds: float | None = None, load: Loader = load_net
) -> Json:
    """Measure each arm, and return the first one's report with the others' under `versus`.

    Arms take turns, so that drift affects them alike.
    """
    runners: list[_Runner] = []
    try:
        for arm in arms:
            runners.append(_Runner(arm, net, load))
            runners[-1].warm_up(*((seconds / 4, 2 * seconds) if warm_up_seconds is None else (warm_up_seconds, 0)))
            if len(arms) > 1:
                runners[-1].engine.pause()
        log.info(f"measuring for {math.ceil(seconds * len(arms))} s")
        for _, runner in itertools.product(range(WINDOWS), runners):
            if len(arms) > 1:
                runner.engine.resume()
                time.sleep(SETTLING_SECONDS)
            runner.measure(seconds / WINDOWS)
            if len(arms) > 1:
                runner.engine.pause()
        first, *others = (runner.report() for runner in runners)
        return {**first, "versus": others, "versions": library_versions()}
    finally:
        for runner in runners:
            runner.engine.stop()


def format_report(report: Json) -> str:
    """Format a report from `run_benchmark` for the terminal."""
    lines = []
    for arm in (report, *report["versus"]):
        low, high = arm["evals_per_s_interval"]
        padding = ", ".join(f"{b['size']}: {b['padding']:.1%} of {b['batches']} batches" for b in arm["buckets"])
        sizes = ", ".join(f"{size} ({count})" for size, count in arm["board_sizes"].items())
        enough = math.ceil(FULL_SEARCHES_FOR_ROWS * arm["seconds_per_full_search"])
        caveat = f" (rough: these count as searches end, which takes --seconds {enough})" * (arm["seconds"] < enough)
        layers = f", in {it['layers']} of {it['possible_layers']} layers" if (it := arm["eight_bits"]) else ""
        processes = f" and {count} game processes" if (count := arm["game_processes"]) else ""
        lines += [
            f"{arm['label']}: {arm['net']} with {arm['backend']} on {arm['device']}",
            f"  precision   {arm['precision']}{layers}",
            f"  evals/s     {arm['evals_per_s']:,.0f} (median; 98% interval {low:,.0f} to {high:,.0f})",
            f"  visits/s    {arm['visits_per_s']:,.0f}",
            f"  an hour     {arm['moves_per_hour']:,.0f} moves and {arm['rows_per_hour']:,.0f} rows{caveat}",
            f"  batches     {arm['batch_fill']:.1%} full; padding by bucket: {padding}",
            f"  device      {arm['device_busy']:.0%} busy",
            f"  host        {arm['host_us_per_eval']:.1f} us per evaluation, {arm['cpu_cores']:.1f} cores in all; "
            f"the games' Python is {arm['python_busy']:.0%} busy",
            f"  games       {arm['games_in_flight']} on {arm['engine_threads']} threads{processes}, at move "
            f"{arm['mean_move_number']:.0f} on average",
            f"  boards      {sizes}",
            f"  frames      {', '.join(map(str, arm['frames']))}",
        ]
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    return "\n".join([*lines, f"peak memory {report['peak_rss_mb']:,.0f} MiB; {versions}"])
