"""How many games, threads and batches a worker uses on its device."""

import logging
import math
from dataclasses import dataclass

from configs import Config
from configs.errors import InputError
from nn import BackendChoice, Net
from nn.host import available_cores, memory_bytes
from nn.summary import flops_per_eval
from worker.games import most_visits
from worker.search.memory import bytes_per_cache_entry, bytes_per_game

log = logging.getLogger(__name__)

GPU_TILE = 128
"""A GPU's matrix kernels work on this many boards at a time, so it is fastest on a multiple."""
CPU_BATCH = 16
MOST_GPU_THREADS = 8
GPU_FLOPS = 350e12
"""About what a data-centre GPU sustains on a net."""
HOST_SECONDS_PER_EVAL = 80e-6
"""In the middle game, which has the most ladders to read, and with some to spare."""
CACHE_SHARE_OF_MEMORY = 0.25
GIB = 2**30


@dataclass(frozen=True)
class EnginePlan:
    games: int
    threads: int
    slots: int
    """Batches in flight, over all threads. Each has its own games."""
    cache_entries: int

    @property
    def max_batch(self) -> int:
        return math.ceil(self.games / self.slots)

    def games_of_slot(self, slot: int) -> int:
        return len(range(slot, self.games, self.slots))

    def slots_of_thread(self, thread: int) -> range:
        return range(thread, self.slots, self.threads)


def plan_engine(config: Config, choice: BackendChoice, cores: int | None = None, net: Net | None = None) -> EnginePlan:
    """Fill in what the config leaves open: the fewest games that keep the device full, since more only age the data."""
    cores = max(1, cores or available_cores())
    threads = config.engine.engine_threads or (_gpu_threads(cores, net, config.frame) if choice.on_gpu else cores)
    # A CPU runs the net in the engine thread itself, so a second batch would only wait.
    slots_each = choice.config.nn_batches_in_flight or (2 if choice.on_gpu else 1)
    largest = choice.config.nn_max_batch_size
    batch = _gpu_batch(largest, threads) if choice.on_gpu else min(largest or CPU_BATCH, CPU_BATCH)
    games = config.engine.games_in_flight or threads * slots_each * batch
    threads = min(threads, games)
    if largest:
        slots_each = max(slots_each, math.ceil(games / (threads * largest)))

    check_graphs_fit(games, most_visits(config), config.frame, remedy="lower gamesInFlight or maxVisits")
    entries = cache_entries(config, config.frame, share_of_machine=min(1.0, cores / available_cores()))
    return EnginePlan(games, threads, min(games, threads * slots_each), entries)


def _gpu_batch(largest: int | None, threads: int) -> int:
    if largest is None:  # several threads have enough batches in flight, and larger ones would mostly add games
        return GPU_TILE if threads > 1 else 2 * GPU_TILE
    return largest - largest % GPU_TILE or largest


def _gpu_threads(cores: int, net: Net | None, frame: int) -> int:
    """Enough to search as fast as the device evaluates."""
    wanted = math.ceil(HOST_SECONDS_PER_EVAL * GPU_FLOPS / flops_per_eval(net, frame)) if net else 2
    return max(1, min(wanted, cores - 1, MOST_GPU_THREADS))


def check_graphs_fit(games: int, visits: int, frame: int, *, remedy: str) -> None:
    needed, memory = games * bytes_per_game(visits, frame), memory_bytes()
    if needed > memory:
        raise InputError(
            f"{games} searches of up to {visits} visits at once need {needed / GIB:.0f} GiB of memory, and this "
            f"machine has {memory / GIB:.0f}: {remedy}"
        )


def cache_entries(config: Config, frame: int, share_of_machine: float = 1.0) -> int:
    """KataGo's configs size one cache for a whole machine, and here each worker has its own, so there is a cap."""
    power = config.evaluator.nn_cache_size_power_of_two
    room = int(math.log2(CACHE_SHARE_OF_MEMORY * share_of_machine * memory_bytes() / bytes_per_cache_entry(frame)))
    if power > room:
        log.info(f"nnCacheSizePowerOfTwo = {power} would take over a quarter of a worker's memory: using {room}")
    return 0 if power < 0 else 1 << min(power, room)
