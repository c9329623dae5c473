"""Selfplay or a match on one device: tickets go in, finished and saved games come out."""

import gc
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from weakref import WeakSet

from katafleet.configs import Config
from katafleet.nn import Sample
from katafleet.storage.records.origins import Origin, Stint
from katafleet.worker.counters import BoardView, Counters
from katafleet.worker.dispatch.dispatcher import Dispatcher
from katafleet.worker.engine.game_loop import IDLE_SECONDS, GameLoop
from katafleet.worker.engine.game_processes import GameProcesses
from katafleet.worker.engine.live_games import LiveGames
from katafleet.worker.engine.loaded_net import LoadedNet
from katafleet.worker.engine.messages import Loops, LoopSetup
from katafleet.worker.engine.open_nets import OpenNets
from katafleet.worker.engine.plan import EnginePlan, trees_per_game
from katafleet.worker.engine.tickets import Checkpoint, Ticket
from katafleet.worker.games import max_search_visits
from katafleet.worker.games.forks import ForkPool
from katafleet.worker.games.start_positions import StartPositions, load_start_positions
from katafleet.worker.search.forest import Forest, NetTraits

CENSUS_SECONDS = 0.01
"""How often the engine counts where its games are."""

_ended_engines: "WeakSet[Engine]" = WeakSet()
"""The engines that have stopped playing and are not yet freed. A first engine finds none, and skips a collection."""


class Engine:
    """Plays games on one device, on its own threads. It owns the nets and processes that it is given."""

    def __init__(
        self,
        config: Config,
        plan: EnginePlan,
        nets: Sequence[LoadedNet],
        next_ticket: Callable[[], Ticket | None],
        *,
        seed: int,
        pairing_seed: int = 0,
        starts: StartPositions | None = None,
        forks: ForkPool | None = None,
        processes: GameProcesses | None = None,
        on_idle: Callable[[], None] = lambda: None,
        stint_of: Callable[[Origin], Stint] = lambda origin: Stint(origin=origin),
    ) -> None:
        """Selfplay takes one net. A match takes one for each bot, the same object where bots share a net, and a
        `pairing_seed` that is the same on all its workers.

        `next_ticket` is called from one of the engine's threads. `on_idle` is called when the last live game ends and
        when play stops, and must not block. `processes` are the plan's game processes, if they were started early.
        """
        self._plan, self._on_idle, self._is_match = plan, on_idle, config.match is not None
        if len(nets) != (needed := len(config.match.bots) if config.match else 1):
            raise ValueError(f"this config needs {needed} nets, and {len(nets)} were given")
        starts = load_start_positions(config) if starts is None else starts
        self._processes = processes = processes or (GameProcesses(plan.game_processes) if plan.game_processes else None)
        self._forest = forest = Forest(
            config,
            games=plan.games,
            threads=plan.search_threads,
            frame=config.frame,
            max_visits=max_search_visits(config),
            cache_entries=plan.cache_entries,
            bots=config.searches,
            trees=trees_per_game(config),
            shared_file=processes.shared_file if processes else None,
        )
        self._dispatcher = Dispatcher(forest, slots=plan.slots, max_batch=plan.max_batch, polls=not plan.on_cpu)
        self._nets = OpenNets(self._dispatcher, nets)
        pool = None if config.match else forks or ForkPool.empty(config, seed)
        self._games = LiveGames(plan.games, self._nets, pool, next_ticket, stint_of, on_idle)
        # Bots that share a net may still differ in how they judge pass-alive groups.
        match_bots = [
            (net.batches.route, NetTraits.of(net.loaded.evaluator.net, config.for_bot(bot)))
            for bot, net in enumerate(self._nets.of_bots if config.match else ())
        ]
        self._setup = LoopSetup(config, starts, pairing_seed, match_bots)
        self._loops: Loops = processes or GameLoop(self._setup, forest, self._dispatcher, self._games.note)
        self._thread = threading.Thread(target=self._play, name="engine-games", daemon=True)
        self._stopping = threading.Event()
        self._ending = threading.Lock()
        self._paused = False
        self._failure: BaseException | None = None
        self._counted_at = self._seconds_at_games = self._seconds_at_search = 0.0

    def _play(self) -> None:
        # An ended engine has reference cycles, so only a full collection frees its gigabytes of arrays. Python starts
        # one by the number of objects and not by their size, and the freeze below would hide them from it.
        if _ended_engines:
            gc.collect()
        # A full garbage collection would walk all that torch and Numba have loaded, and stop every game meanwhile.
        gc.freeze()
        try:
            if not self._plan.is_repeatable:
                self._dispatcher.start_threads()
            if self._processes:
                self._processes.connect(self._setup, self._forest.shape, self._dispatcher, self._games.note)
            self._counted_at = time.monotonic()
            while not (self._stopping.is_set() or self._dispatcher.failure):
                self._dispatcher.set_paused(paused := self._paused)
                self._games.follow_net(self._loops)
                if paused:
                    self._stopping.wait(IDLE_SECONDS)
                else:
                    self._games.begin_games(self._loops)
                    self._loops.play_round()
                self._take_census(paused)
        except BaseException as error:
            self._failure = error
        finally:
            self._end_play()
            gc.unfreeze()
            _ended_engines.add(self)
            self._on_idle()

    def _take_census(self, paused: bool) -> None:
        """Note where the live games are. They pile up before the slowest stage, however busy the others look."""
        if (seconds := time.monotonic() - self._counted_at) >= CENSUS_SECONDS:
            self._counted_at += seconds
            if not paused and (live := len(self._games)):
                requests, searching = self._dispatcher.queued_games()
                self._seconds_at_games += seconds * max(0, live - requests) / live
                self._seconds_at_search += seconds * searching / live

    def _end_play(self) -> None:
        with self._ending:
            processes, self._processes = self._processes, None
            if processes:
                processes.stop()
            self._dispatcher.stop()
            if processes:
                processes.close()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """End play within a batch or two, and free the device. `checkpoint` and `counters` still work afterwards."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        self._end_play()  # for an engine that was never started
        self._nets.close()

    def check(self) -> None:
        """Raise the error that ended play, if there is one. No game has received a result from the failed batch."""
        if failure := self._failure or self._dispatcher.failure:
            raise failure

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False

    def switch(self, net: LoadedNet) -> None:
        """Use this net for new games. With `switchNetsMidGame`, live games use it too, from their next turn."""
        if self._is_match:
            raise ValueError("the bots of a match keep their nets")
        self._nets.switch(net)

    def checkpoint(self) -> Checkpoint:
        """Take the games that finished since the last call, and save the live ones.

        A game that has no state beyond its seed yet is in neither part.
        """
        return self._games.checkpoint(self._loops)

    def samples(self) -> list[Sample]:
        """Take a few recent inputs and outputs from each net that has played since the last call."""
        return self._nets.take_samples()

    def take_evals(self) -> Counter[Origin]:
        """Return how many positions each net has evaluated since the last call."""
        return self._nets.take_evals()

    def games_in_set_up(self) -> int:
        """How many live games are still choosing their komi or opening, with searches far shorter than a turn's."""
        return self._loops.totals().games_in_set_up

    def finished_games(self) -> int:
        """The number of finished games that are waiting for the next checkpoint."""
        return self._games.waiting_games

    def finished_rows(self) -> int:
        """The number of rows in the finished games that are waiting for the next checkpoint."""
        return self._games.waiting_rows

    def counters(self) -> Counters:
        evals, batches = self._nets.evals_and_batches()
        totals = self._loops.totals()
        return Counters(
            evals=evals.total(),
            cache_hits=self._forest.cache_hits,
            visits=self._forest.playouts,
            moves=totals.moves,
            games=self._games.games,
            rows=self._games.rows,
            batches=batches.total(),
            bucket_evals=dict(evals),
            bucket_batches=dict(batches),
            device_seconds=self._dispatcher.batch_seconds if self._plan.on_cpu else self._dispatcher.busy_seconds,
            host_seconds=self._dispatcher.search_seconds + totals.cpu_seconds,
            live_games=len(self._games),
            bad_saves=self._games.bad_saves,
            python_seconds=totals.cpu_seconds,
            rows_earned=totals.rows_earned,
            open_nets=len(self._nets),
            seconds_at_games=self._seconds_at_games,
            seconds_at_search=self._seconds_at_search,
        )

    def boards(self, count: int) -> list[BoardView]:
        """Return views of up to `count` live games, among the oldest."""
        return self._loops.boards(count)
