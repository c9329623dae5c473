"""Selfplay or a match on one device: tickets go in, finished and saved games come out."""

import gc
import threading
from collections import Counter
from collections.abc import Callable, Sequence

from katafleet.configs import Config
from katafleet.nn import Sample
from katafleet.storage.records.origins import Origin, Stint
from katafleet.worker.counters import BoardView, Counters
from katafleet.worker.dispatch.dispatcher import Dispatcher
from katafleet.worker.engine.game_loop import IDLE_SECONDS, GameLoop
from katafleet.worker.engine.live_games import LiveGames
from katafleet.worker.engine.loaded_net import LoadedNet
from katafleet.worker.engine.open_nets import OpenNets
from katafleet.worker.engine.plan import EnginePlan, trees_per_game
from katafleet.worker.engine.tickets import Checkpoint, Ticket
from katafleet.worker.games import GameMaker, MatchGameMaker, max_search_visits
from katafleet.worker.games.forks import ForkPool
from katafleet.worker.games.start_positions import StartPositions, load_start_positions
from katafleet.worker.search.forest import Forest, NetTraits


class Engine:
    """Plays games on one device, on its own threads. It owns the loaded nets that it is given, and closes them."""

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
        on_idle: Callable[[], None] = lambda: None,
        stint_of: Callable[[Origin], Stint] = lambda origin: Stint(origin=origin),
    ) -> None:
        """Selfplay takes one net. A match takes one for each bot, the same object where bots share a net, and a
        `pairing_seed` that is the same on all its workers.

        `next_ticket` is called from one of the engine's threads. `on_idle` is called when the last live game ends and
        when play stops, and must not block.
        """
        self._plan, self._on_idle, self._is_match = plan, on_idle, config.match is not None
        if len(nets) != (needed := len(config.match.bots) if config.match else 1):
            raise ValueError(f"this config needs {needed} nets, and {len(nets)} were given")
        # Bots that share a net may still differ in how they judge pass-alive groups.
        traits = [NetTraits.of(it.evaluator.net, config.for_bot(bot)) for bot, it in enumerate(nets) if config.match]
        starts = load_start_positions(config) if starts is None else starts
        maker: GameMaker | MatchGameMaker
        if config.match is None:
            maker = GameMaker(config, seed, starts, forks)
        else:
            maker = MatchGameMaker(config, pairing_seed, [it.area_modes for it in traits], starts)
        self._games = LiveGames(maker, next_ticket, on_idle)
        self._forest = forest = Forest(
            config,
            games=plan.games,
            threads=plan.search_threads,
            frame=config.frame,
            max_visits=max_search_visits(config),
            cache_entries=plan.cache_entries,
            bots=config.searches,
            trees=trees_per_game(config),
        )
        self._dispatcher = Dispatcher(forest, slots=plan.slots, max_batch=plan.max_batch)
        self._nets = OpenNets(self._dispatcher, nets)
        revisions = [it.revision for it in config.revisions]
        self._loop = GameLoop(forest, self._dispatcher, self._games, self._nets, revisions, traits, stint_of)
        self._thread = threading.Thread(target=self._play, name="engine-games", daemon=True)
        self._stopping = threading.Event()
        self._paused = False
        self._failure: BaseException | None = None

    def _play(self) -> None:
        # A full garbage collection would walk all that torch and Numba have loaded, and stop every game meanwhile.
        gc.freeze()
        try:
            if not self._plan.is_repeatable:
                self._dispatcher.start_threads()
            while not (self._stopping.is_set() or self._dispatcher.failure):
                self._dispatcher.set_paused(paused := self._paused)
                if paused:
                    self._stopping.wait(IDLE_SECONDS)
                else:
                    self._loop.play_round()
        except BaseException as error:
            self._failure = error
        finally:
            self._dispatcher.stop()
            gc.unfreeze()
            self._on_idle()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """End play within a batch or two, and free the device. `checkpoint` and `counters` still work afterwards."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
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
        return self._games.checkpoint()

    def samples(self) -> list[Sample]:
        """Take a few recent inputs and outputs from each net that has played since the last call."""
        return self._nets.take_samples()

    def take_evals(self) -> Counter[Origin]:
        """Return how many positions each net has evaluated since the last call."""
        return self._nets.take_evals()

    def games_in_set_up(self) -> int:
        """How many live games are still choosing their komi or opening, with searches far shorter than a turn's."""
        return sum(not game.is_set_up for _, game in self._games.live())

    def finished_games(self) -> int:
        """The number of finished games that are waiting for the next checkpoint."""
        return self._games.waiting_games

    def finished_rows(self) -> int:
        """The number of rows in the finished games that are waiting for the next checkpoint."""
        return self._games.waiting_rows

    def counters(self) -> Counters:
        evals, batches = self._nets.evals_and_batches()
        return Counters(
            evals=evals.total(),
            cache_hits=self._forest.cache_hits,
            visits=self._forest.playouts,
            moves=self._loop.moves,
            games=self._games.games,
            rows=self._games.rows,
            batches=batches.total(),
            bucket_evals=dict(evals),
            bucket_batches=dict(batches),
            device_seconds=self._dispatcher.batch_seconds if self._plan.on_cpu else self._dispatcher.busy_seconds,
            host_seconds=self._dispatcher.search_seconds + self._loop.cpu_seconds,
            live_games=len(self._games),
            bad_saves=self._games.bad_saves,
            python_seconds=self._loop.cpu_seconds,
            rows_earned=self._loop.rows_earned,
            open_nets=len(self._nets),
        )

    def boards(self, count: int) -> list[BoardView]:
        """Return views of the `count` oldest live games."""
        views = []
        for ticket, game in self._games.live()[:count]:
            position = game.position
            stones = "".join(".BW"[colour] for colour in position.board().ravel().tolist())
            size = position.width, position.height
            views.append(BoardView(ticket, *size, stones, position.turn, position.komi, str(position.rules)))
        return views
