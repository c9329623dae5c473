"""Which games are live and which nets they use. All engine threads share this, under one lock."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from nn import Sample
from worker.engine.player import Player
from worker.engine.tickets import Checkpoint, Ticket
from worker.games import BadSave, FinishedGame, Game, GameMaker

log = logging.getLogger(__name__)


@dataclass(eq=False)
class LiveGame:
    ticket: int
    game: Game
    player: Player


@dataclass
class NetUsage:
    """The evaluators' counters, summed over every net that has played."""

    evals: Counter[int] = field(default_factory=Counter)
    batches: Counter[int] = field(default_factory=Counter)
    device_seconds: float = 0.0

    def plus(self, player: Player) -> "NetUsage":
        more = player.evaluator.counters()
        evals, batches = self.evals + Counter(more.rows), self.batches + Counter(more.batches)
        return NetUsage(evals, batches, self.device_seconds + more.device_seconds)


class Roster:
    def __init__(self, maker: GameMaker, player: Player, next_ticket: Callable[[], Ticket | None]) -> None:
        self.newest = player
        self.games = self.rows = self.bad_saves = 0
        self._maker = maker
        self._next_ticket = next_ticket
        self._lock = threading.Lock()
        self._live: dict[int, LiveGame] = {}
        self._finished: dict[int, FinishedGame] = {}
        self._players = {player}
        self._samples: dict[Player, Sample] = {}
        self._closed_usage = NetUsage()
        self._closers: list[threading.Thread] = []

    def begin(self) -> LiveGame | None:
        if (ticket := self._next_ticket()) is None:
            return None
        game = self._game_of(ticket)
        with self._lock:
            live = self._live[ticket.number] = LiveGame(ticket.number, game, self.newest)
        game.use_net(live.player.name, live.player.traits.pass_alive_under_suicide_rules)
        return live

    def _game_of(self, ticket: Ticket) -> Game:
        if ticket.saved is not None:
            try:
                return self._maker.restore(ticket.saved)
            except BadSave as error:
                log.warning(f"saved game {ticket.number} cannot be resumed, and starts again: {error}")
                with self._lock:
                    self.bad_saves += 1
        return self._maker.new(ticket.seed)

    def finish(self, live: LiveGame, result: FinishedGame) -> None:
        with self._lock:
            del self._live[live.ticket]
            self._finished[live.ticket] = result
            self.games += 1
            self.rows += result.row_count
            self._close_idle_players()

    def only_player(self) -> Player | None:
        """The net of every live game, unless a change of net is under way."""
        with self._lock:
            return self.newest if len(self._players) == 1 else None

    def move_to_newest(self, live: LiveGame) -> None:
        with self._lock:
            live.player = self.newest
            self._close_idle_players()
        live.game.use_net(live.player.name, live.player.traits.pass_alive_under_suicide_rules)

    def switch(self, player: Player) -> None:
        with self._lock:
            self.newest = player
            self._players.add(player)
            self._close_idle_players()

    def _close_idle_players(self) -> None:
        if len(self._players) > 1:
            for player in self._players - {self.newest} - {live.player for live in self._live.values()}:
                self._close(player)

    def _close(self, player: Player) -> None:
        self._players.remove(player)
        self._closed_usage = self._closed_usage.plus(player)
        # Freeing a device's memory can take long enough to leave it idle, so no engine thread waits for that.
        closer = threading.Thread(target=player.evaluator.close, name="close-net")
        closer.start()
        self._closers = [thread for thread in self._closers if thread.is_alive()] + [closer]

    def close(self) -> None:
        with self._lock:
            for player in list(self._players):
                self._close(player)
        for closer in self._closers:
            closer.join()

    def checkpoint(self) -> Checkpoint:
        with self._lock:
            finished, self._finished = self._finished, {}
            unfinished = list(self._live.values())
        # A game that ends meanwhile is saved here as live, and is among the next checkpoint's finished ones.
        return Checkpoint(finished, {live.ticket: saved for live in unfinished if (saved := live.game.save())})

    def take_samples(self) -> Iterable[Sample]:
        with self._lock:
            samples, self._samples = self._samples, {}
        return samples.values()

    def add_sample(self, player: Player, sample: Sample) -> None:
        with self._lock:
            self._samples[player] = sample

    def waiting(self) -> list[FinishedGame]:
        with self._lock:
            return list(self._finished.values())

    def live(self) -> list[LiveGame]:
        with self._lock:
            return list(self._live.values())

    def usage(self) -> NetUsage:
        with self._lock:
            total = self._closed_usage
            for player in self._players:
                total = total.plus(player)
            return total
