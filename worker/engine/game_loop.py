"""The loop of the one thread that runs the games' coroutines: it sends each its result and submits its next request."""

import heapq
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from katafleet.storage.records.origins import Origin, Stint
from katafleet.worker.dispatch.dispatcher import Dispatcher
from katafleet.worker.engine.live_games import LiveGames
from katafleet.worker.engine.open_nets import OpenNet, OpenNets
from katafleet.worker.engine.tickets import Finished
from katafleet.worker.games import Game, MatchGame
from katafleet.worker.search.forest import Forest, NetTraits
from katafleet.worker.search.requests import Request, Result

IDLE_SECONDS = 0.02
"""The longest wait for results, and so the longest that a new ticket or a stop can go unnoticed."""


@dataclass(eq=False, slots=True)
class _Running:
    ticket: int
    game: Game | MatchGame
    net: OpenNet | None
    """The net that a selfplay game uses. None in a match, where each request names its bot."""
    coroutine: Generator[Request, Result, Finished]
    selfplay_bot: int


class GameLoop:
    """Keeps a game running at every game index of a forest, for as long as there are tickets."""

    def __init__(
        self,
        forest: Forest,
        dispatcher: Dispatcher,
        games: LiveGames,
        nets: OpenNets,
        revisions: Sequence[int],
        bot_traits: Sequence[NetTraits],
        stint_of: Callable[[Origin], Stint],
    ) -> None:
        """In selfplay the forest has a bot for each of `revisions`. In a match its bots have `bot_traits`."""
        self.moves = 0
        self.rows_earned = 0.0
        self.cpu_seconds = 0.0
        self._forest, self._dispatcher, self._games, self._nets = forest, dispatcher, games, nets
        self._revisions, self._bot_traits = revisions, bot_traits
        self._stint_of = stint_of
        self._running: dict[int, _Running] = {}
        self._ready: list[int] = []
        self._free = list(range(forest.games))
        """A heap of the unused game indices. The lowest ones are spread evenly over the search threads."""

    def play_round(self) -> None:
        """Advance the games whose results are ready, start new games at free indices, and wait for more results."""
        began = time.thread_time()
        for index in self._ready:
            self._advance(index, self._forest.result(index))
        self._start_games()
        self.cpu_seconds += time.thread_time() - began
        self._ready = self._dispatcher.receive(IDLE_SECONDS)

    def _start_games(self) -> None:
        while self._free and (begun := self._games.begin()):
            ticket, game = begun
            index = heapq.heappop(self._free)
            bot = self._revisions.index(game.config.revision) if isinstance(game, Game) else 0
            net = self._use_newest_net(game, bot) if isinstance(game, Game) else None
            self._running[index] = _Running(ticket, game, net, game.play(), bot)
            self._advance(index, None)

    def _use_newest_net(self, game: Game, bot: int) -> OpenNet:
        net = self._nets.use_newest()
        game.use_net(self._stint_of(net.loaded.origin), net.loaded.traits[bot].area_modes)
        return net

    def _advance(self, index: int, result: Result | None) -> None:
        running = self._running[index]
        game = running.game
        moves, rows = game.moves_played, game.rows_earned
        try:
            request = next(running.coroutine) if result is None else running.coroutine.send(result)
        except StopIteration as end:
            del self._running[index]
            heapq.heappush(self._free, index)
            self._games.finish(running.ticket, end.value)
            if running.net is not None:
                self._nets.release(running.net)
            return
        finally:
            self.moves += game.moves_played - moves
            self.rows_earned += game.rows_earned - rows
        net, traits = self._net_for(running, request)
        self._forest.start(index, request, traits)
        self._dispatcher.send(index, net.batches)

    def _net_for(self, running: _Running, request: Request) -> tuple[OpenNet, NetTraits]:
        game, net = running.game, running.net
        if net is None or isinstance(game, MatchGame):
            return self._nets.of_bots[request.bot], self._bot_traits[request.bot]
        request.bot = bot = running.selfplay_bot
        if net is not self._nets.newest and game.config.play.switch_nets_mid_game and game.may_switch_net:
            self._nets.release(net)
            net = running.net = self._use_newest_net(game, bot)
        return net, net.loaded.traits[bot]
