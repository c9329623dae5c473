"""The one thread that runs the games' Python: it gives each its result, and sends off its next request."""

import heapq
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from katafleet.worker.dispatch.dispatcher import Dispatcher
from katafleet.worker.engine.live_games import LiveGames
from katafleet.worker.engine.open_nets import OpenNet, OpenNets
from katafleet.worker.engine.tickets import Finished
from katafleet.worker.games import Game, MatchGame
from katafleet.worker.search.forest import Forest, NetTraits
from katafleet.worker.search.requests import Request, Result

IDLE_SECONDS = 0.02
"""How long a new ticket, or the call to stop, may go unnoticed while no result comes."""


@dataclass(eq=False, slots=True)
class _Running:
    ticket: int
    game: Game | MatchGame
    net: OpenNet | None
    """None between two bots, where each request names its bot."""
    script: Generator[Request, Result, Finished]
    selfplay_bot: int


class GameLoop:
    """Keeps every place of a forest in play."""

    def __init__(
        self,
        forest: Forest,
        dispatcher: Dispatcher,
        games: LiveGames,
        nets: OpenNets,
        revisions: Sequence[int],
        bot_traits: Sequence[NetTraits],
    ) -> None:
        """In selfplay the forest has a bot for each of `revisions`. In a match its bots have `bot_traits`."""
        self.moves = 0
        self.rows_earned = 0.0
        self.cpu_seconds = 0.0
        self._forest, self._dispatcher, self._games, self._nets = forest, dispatcher, games, nets
        self._revisions, self._bot_traits = revisions, bot_traits
        self._running: dict[int, _Running] = {}
        self._ready: list[int] = []
        self._free = list(range(forest.games))
        """A heap. The lowest places are spread evenly over the search threads."""

    def play_round(self) -> None:
        """Run on the games whose results have come, start games in the free places, and get the next results."""
        began = time.thread_time()
        for place in self._ready:
            self._run_on(place, self._forest.result(place))
        self._start_games()
        self.cpu_seconds += time.thread_time() - began
        self._ready = self._dispatcher.receive(IDLE_SECONDS)

    def _start_games(self) -> None:
        while self._free and (begun := self._games.begin()):
            ticket, game = begun
            place = heapq.heappop(self._free)
            bot = self._revisions.index(game.config.revision) if isinstance(game, Game) else 0
            net = self._use_newest_net(game, bot) if isinstance(game, Game) else None
            self._running[place] = _Running(ticket, game, net, game.play(), bot)
            self._run_on(place, None)

    def _use_newest_net(self, game: Game, bot: int) -> OpenNet:
        net = self._nets.use_newest()
        game.use_net(net.player.name, *net.player.traits_of(bot).area_modes)
        return net

    def _run_on(self, place: int, result: Result | None) -> None:
        running = self._running[place]
        game = running.game
        moves, rows = game.moves_played, game.rows_earned
        try:
            request = next(running.script) if result is None else running.script.send(result)
        except StopIteration as end:
            del self._running[place]
            heapq.heappush(self._free, place)
            self._games.finish(running.ticket, end.value)
            if running.net is not None:
                self._nets.release(running.net)
            return
        finally:
            self.moves += game.moves_played - moves
            self.rows_earned += game.rows_earned - rows
        net, traits = self._net_for(running, request)
        self._forest.start(place, request, traits)
        self._dispatcher.send(place, net.batches)

    def _net_for(self, running: _Running, request: Request) -> tuple[OpenNet, NetTraits]:
        game, net = running.game, running.net
        if net is None or isinstance(game, MatchGame):
            return self._nets.of_bots[request.bot], self._bot_traits[request.bot]
        request.bot = bot = running.selfplay_bot
        if net is not self._nets.newest and game.config.play.switch_nets_mid_game and game.may_switch_net:
            self._nets.release(net)
            net = running.net = self._use_newest_net(game, bot)
        return net, net.player.traits_of(bot)
