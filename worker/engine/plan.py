"""Chooses how many games, threads and batches a worker uses on its device."""

import logging
import math
import statistics
from dataclasses import dataclass, replace

from katafleet.common.errors import InputError
from katafleet.configs import Config
from katafleet.nn import BackendChoice, Net
from katafleet.nn.frames import OWN_PROGRAMS, SHARED_KERNELS, FramePrice, mean_flops, smaller_frames
from katafleet.nn.machine.host import available_cores, memory_bytes
from katafleet.nn.model.summary import flops_per_eval
from katafleet.worker.games import max_search_visits
from katafleet.worker.search.memory import bytes_per_cache_entry, bytes_per_game

log = logging.getLogger(__name__)

GPU_TILE = 128
"""A GPU's matrix kernels work on this many boards at a time, so it is fastest on a multiple."""
CPU_BATCH = 16
CPU_CORES_PER_SEARCH_THREAD = 4
GPU_FLOPS = 350e12
"""Roughly the FLOP/s that a data-centre GPU sustains on a net."""
GPU_SECONDS_PER_BATCH = 300e-6
"""Roughly what a batch costs a GPU beyond its arithmetic."""
HOST_SECONDS_PER_EVAL = 80e-6
"""The host's CPU time per evaluation, with a margin, in the middle game, which has the most ladders to read."""
MIN_HOST_SECONDS_PER_EVAL = 25e-6
"""The same with no margin, on a small board."""
PYTHON_SECONDS_PER_MOVE = 200e-6
"""The games' CPU time for a move, with its share of the game's set-up and rows, on a server's core."""
MAX_PYTHON_LOAD = 0.4
"""A thread that runs games is planned to be at most this busy. Beyond it, games begin to queue for the thread."""
MIN_CORES_FOR_PROCESSES = 4
GAMES_PER_BUSY_CORE = 256
MIN_GPU_GAMES = 512
MAX_GPU_GAMES = 2048
MAX_GPU_THREADS = 16
MAX_GAME_PROCESSES = 8
MAX_NETS_WITH_FULL_BATCHES = 4
CACHE_SHARE_OF_MEMORY = 0.25
TREES_SHARE_OF_MEMORY = 0.6
GIB = 2**30
AMPLE_CACHE_BYTES = 9 * GIB // 2
CACHED_SEARCHES_PER_GAME = 1.5


@dataclass(frozen=True)
class EnginePlan:
    """How many games, threads and batches an engine has."""

    games: int
    threads: int
    slots: int
    """The number of batches in flight at once."""
    cache_entries: int
    max_batch: int
    """The largest number of positions in a batch."""
    on_cpu: bool = False
    """True if the net runs on the CPU. Then `threads` mostly run batches, and only a few of them search."""
    game_processes: int = 0
    """The child processes that run the games. With none, the engine's own thread runs them."""

    @property
    def search_threads(self) -> int:
        return math.ceil(self.threads / CPU_CORES_PER_SEARCH_THREAD) if self.on_cpu else self.threads

    @property
    def is_repeatable(self) -> bool:
        """True if one thread does everything, so that the same tickets give the same games."""
        return self.on_cpu and self.threads == 1 and not self.game_processes


def plan_engine(config: Config, choice: BackendChoice, cores: int | None = None, net: Net | None = None) -> EnginePlan:
    """Choose the sizes that the config leaves open. Raises `InputError` if the search graphs exceed memory.

    It picks the fewest games that keep the device busy, since more games only make the data older.
    """
    cores = max(1, cores or available_cores())
    share_of_machine = min(1.0, cores / available_cores())
    largest, in_flight = choice.config.nn_max_batch_size, choice.config.nn_batches_in_flight
    processes = config.engine.game_processes
    if choice.on_gpu:
        flops: float | None = flops_per_eval(net, config.frame) if net else None
        games, threads, slots, batch = _gpu_sizes(config, choice, cores, flops, more_frames=0)
        # The sizes are those for the cheapest frames on every back end, so that their timings stay comparable.
        if net and (frames := _frames_on_gpu(config, net, games, SHARED_KERNELS)):
            flops = mean_flops(net, (*frames, config.frame), config.setup.board_chances)
            games, threads, slots, batch = _gpu_sizes(config, choice, cores, flops, len(frames))
        processes = _game_processes(config, cores, flops) if processes is None else processes
    else:
        slots = threads = config.engine.engine_threads or cores
        batch = min(largest or CPU_BATCH, CPU_BATCH)
        games = threads * (in_flight or 1) * batch
    if config.match:  # a batch holds one net's positions, and match results do not go stale as rows do
        games = min(games * min(len(config.match.playing_bots), MAX_NETS_WITH_FULL_BATCHES), max(games, MAX_GPU_GAMES))
        # A bot's trees may be far larger than selfplay's, and KataGo's configs say nothing of `gamesInFlight`.
        per_game = trees_per_game(config) * bytes_per_game(max_search_visits(config), config.frame)
        games = max(1, min(games, int(TREES_SHARE_OF_MEMORY * share_of_machine * memory_bytes() / per_game)))
    games = config.engine.games_in_flight or games
    threads, slots, processes = min(threads, games), min(slots, games), min(processes or 0, games)

    searches = games * trees_per_game(config)
    check_graphs_fit(searches, max_search_visits(config), config.frame, remedy="lower gamesInFlight or maxVisits")
    entries = cache_entries(config, config.frame, share_of_machine)
    entries = _useful_cache_entries(entries, games, config)
    if choice.on_gpu:
        return EnginePlan(games, threads, slots, entries, min(batch, games), game_processes=processes)
    batch = min(largest or games, math.ceil(games / slots))
    return EnginePlan(games, threads, slots, entries, batch, on_cpu=True, game_processes=processes)


def trees_per_game(config: Config) -> int:
    """The number of search trees that a game needs: one in selfplay, and one for each colour in a match."""
    return 1 if config.match is None else 2


def plan_frames(config: Config, choice: BackendChoice, net: Net, games: int) -> tuple[int, ...]:
    """Return the frames below the config's own in which to evaluate small boards."""
    if not choice.on_gpu:
        return smaller_frames(net, config.frame, config.setup.board_chances, OWN_PROGRAMS)
    return _frames_on_gpu(config, net, games, SHARED_KERNELS if choice.name == "torch" else OWN_PROGRAMS)


def _frames_on_gpu(config: Config, net: Net, games: int, price: FramePrice) -> tuple[int, ...]:
    """A frame adds about one batch to each turn of all the games, which for a small net can outweigh its saving."""
    one_batch = GPU_SECONDS_PER_BATCH * GPU_FLOPS / (games * flops_per_eval(net, config.frame))
    price = replace(price, min_saving=max(price.min_saving, one_batch))
    return smaller_frames(net, config.frame, config.setup.board_chances, price)


def _gpu_sizes(
    config: Config, choice: BackendChoice, cores: int, flops: float | None, more_frames: int
) -> tuple[int, int, int, int]:
    """Return the games, threads, slots and largest batch for evaluations of `flops`, which is None if unknown."""
    # The cores that it takes to search as fast as the device evaluates.
    busy_cores = math.ceil(HOST_SECONDS_PER_EVAL * GPU_FLOPS / flops) if flops else 2
    # Threads sleep when they have nothing to search, and with more of them a batch's games are back sooner.
    threads = config.engine.engine_threads or max(1, min(2 * busy_cores, cores - 1, MAX_GPU_THREADS))
    if largest := choice.config.nn_max_batch_size:
        batch = largest - largest % GPU_TILE or largest
    else:  # the largest nets gain a few percent from a second tile; otherwise it would mostly add games
        batch = GPU_TILE if busy_cores > 1 or more_frames else 2 * GPU_TILE
    slots = choice.config.nn_batches_in_flight or (2 if busy_cores <= 2 else 3)
    for_cores = min(GAMES_PER_BUSY_CORE * min(busy_cores, threads), MAX_GPU_GAMES)
    return max(for_cores, MIN_GPU_GAMES, (slots + more_frames) * batch), threads, slots, batch


def _game_processes(config: Config, cores: int, flops: float | None) -> int:
    """Return how many processes it takes to make moves as fast as the device and the search threads could."""
    if flops is None or cores < MIN_CORES_FOR_PROCESSES:
        return 0
    if config.match:
        visits = statistics.fmean(search.full_visits for search in config.playing_searches)
    else:
        cheap = config.play.cheap_search_prob
        visits = cheap * config.play.cheap_search_visits + (1 - cheap) * config.search.full_visits
    moves_per_second = min(GPU_FLOPS / flops, cores / MIN_HOST_SECONDS_PER_EVAL) / visits
    needed = math.ceil(moves_per_second * PYTHON_SECONDS_PER_MOVE / MAX_PYTHON_LOAD)
    return min(needed, cores // 2, MAX_GAME_PROCESSES) if needed > 1 else 0


def _useful_cache_entries(entries: int, games: int, config: Config) -> int:
    """Cap the cache's size at what the games can use. Their hits come mostly from their own last searches."""
    for_games = int(games * CACHED_SEARCHES_PER_GAME * max(search.full_visits for search in config.playing_searches))
    useful = max(for_games, AMPLE_CACHE_BYTES // bytes_per_cache_entry(config.frame))
    if entries > useful:
        log.info(f"nnCacheSizePowerOfTwo is more than {games:,} games can use: keeping {useful:,} evaluations")
    return min(entries, useful)


def check_graphs_fit(games: int, visits: int, frame: int, *, remedy: str) -> None:
    """Raise `InputError`, which suggests `remedy`, if this many search graphs exceed the machine's memory."""
    needed, memory = games * bytes_per_game(visits, frame), memory_bytes()
    if needed > memory:
        raise InputError(
            f"{games} searches of up to {visits} visits at once need {needed / GIB:.0f} GiB of memory, and this "
            f"machine has {memory / GIB:.0f}: {remedy}"
        )


def cache_entries(config: Config, frame: int, share_of_machine: float = 1.0) -> int:
    """The number of entries in the evaluation cache, capped at a quarter of this worker's share of memory.

    KataGo's configs size one cache for a whole machine, whereas here each worker has its own.
    """
    power = config.evaluator.nn_cache_size_power_of_two
    room = int(math.log2(CACHE_SHARE_OF_MEMORY * share_of_machine * memory_bytes() / bytes_per_cache_entry(frame)))
    if power > room:
        log.info(f"nnCacheSizePowerOfTwo = {power} would take over a quarter of a worker's memory: using {room}")
    return 0 if power < 0 else 1 << min(power, room)
