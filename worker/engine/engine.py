"""Selfplay on one device: tickets go in, finished and saved games come out."""

import itertools
import sys
import threading
from collections.abc import Callable

from configs import Config
from nn import Sample
from worker.engine.counters import BoardView, Counters
from worker.engine.plan import EnginePlan
from worker.engine.player import Player
from worker.engine.roster import Roster
from worker.engine.table import Batch, Table
from worker.engine.tickets import Checkpoint, Ticket
from worker.games import GameMaker, most_visits
from worker.games.forks import ForkPool
from worker.games.start_positions import StartPositions, load_start_positions
from worker.search.forest import Forest

IDLE_SECONDS = 0.02
GIL_TURN_SECONDS = 0.0005
"""An engine thread needs the GIL many times per batch. At Python's usual 5 ms, a commit would leave the device idle."""


class Engine:
    """It takes over the players that it is given, and closes them. `next_ticket` is called from its threads."""

    def __init__(
        self,
        config: Config,
        plan: EnginePlan,
        player: Player,
        next_ticket: Callable[[], Ticket | None],
        *,
        seed: int,
        starts: StartPositions | None = None,
        forks: ForkPool | None = None,
    ) -> None:
        self._plan = plan
        maker = GameMaker(config, seed, starts or load_start_positions(config), forks)
        self._roster = Roster(maker, player, next_ticket)
        self._batches: list[Batch] = []
        self._tables = [self._new_table(config, thread) for thread in range(plan.threads)]
        self._threads = [
            threading.Thread(target=self._play, args=(table,), name=f"engine-{number}", daemon=True)
            for number, table in enumerate(self._tables)
        ]
        self._stopping = threading.Event()
        self._paused = False
        self._failure: BaseException | None = None

    def _new_table(self, config: Config, thread: int) -> Table:
        plan = self._plan
        seats = itertools.count()
        batches = [
            Batch(slot, list(itertools.islice(seats, plan.games_of_slot(slot))))
            for slot in plan.slots_of_thread(thread)
        ]
        self._batches += batches
        forest = Forest(
            config,
            games=next(seats),
            frame=config.frame,
            most_visits=most_visits(config),
            cache_entries=-(-plan.cache_entries // plan.threads),
        )
        return Table(forest, self._roster, batches, self._has_turn, config.play.switch_nets_mid_game)

    def _has_turn(self, batch: Batch) -> bool:
        """When tickets are few, no batch takes them all and leaves the other threads without work."""
        emptiest = min(len(other.seats) for other in self._batches)
        return len(batch.seats) <= emptiest + self._plan.max_batch // 16

    def _play(self, table: Table) -> None:
        try:
            while not self._stopping.is_set():
                if self._paused or not table.play_round():
                    self._stopping.wait(IDLE_SECONDS)
            table.drain()
        except BaseException as error:
            self._failure = self._failure or error
            self._stopping.set()

    def start(self) -> None:
        sys.setswitchinterval(GIL_TURN_SECONDS)
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """End play within a batch or two, and free the device. `checkpoint` and `counters` still work afterwards."""
        self._stopping.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        self._roster.close()

    def check(self) -> None:
        """Raise what ended play, if anything did. No game has had an answer from the batch that failed."""
        if self._failure:
            raise self._failure

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False

    def switch(self, player: Player) -> None:
        """New games use this net. With `switchNetsMidGame`, live games do too, from their next turn."""
        self._roster.switch(player)

    def checkpoint(self) -> Checkpoint:
        """A ticket that was handed out and is in neither part has not got far enough to be worth saving."""
        return self._roster.checkpoint()

    def samples(self) -> list[Sample]:
        """For each net that has played since the last call, a few of its latest rows and the answers to them."""
        return list(self._roster.take_samples())

    def games_in_set_up(self) -> int:
        """How many live games are still choosing their komi or opening, with searches far shorter than a turn's."""
        return sum(not (live.game.moves_played or live.game.may_switch_net) for live in self._roster.live())

    def finished_games(self) -> int:
        """How many games wait for the next checkpoint."""
        return len(self._roster.waiting())

    def finished_rows(self) -> int:
        return sum(game.row_count for game in self._roster.waiting())

    def counters(self) -> Counters:
        usage = self._roster.usage()
        return Counters(
            evals=usage.evals.total(),
            cache_hits=sum(table.forest.cache_hits for table in self._tables),
            visits=sum(table.forest.playouts for table in self._tables),
            moves=sum(table.moves for table in self._tables),
            games=self._roster.games,
            rows=self._roster.rows,
            batches=usage.batches.total(),
            bucket_evals=dict(usage.evals),
            bucket_batches=dict(usage.batches),
            device_seconds=usage.device_seconds,
            host_seconds=sum(table.host_seconds for table in self._tables),
            live_games=sum(len(batch.seats) for batch in self._batches),
            bad_saves=self._roster.bad_saves,
        )

    def boards(self, count: int) -> list[BoardView]:
        """The games that have been live the longest."""
        views = []
        for live in self._roster.live()[:count]:
            if (position := live.game.position) is not None:
                stones = "".join(".BW"[colour] for colour in position.board().ravel().tolist())
                size = position.width, position.height
                views.append(BoardView(live.ticket, *size, stones, position.turn, position.komi, str(position.rules)))
        return views
