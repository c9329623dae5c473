"""The loop of a thread that runs games' coroutines: it sends each its result and submits its next request."""

import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from katafleet.storage.records.origins import Stint
from katafleet.worker.counters import BoardView
from katafleet.worker.data.encoding import encode_game
from katafleet.worker.dispatch.links import Link, Route
from katafleet.worker.engine.messages import (
    Begin,
    Command,
    Ended,
    Event,
    LoopSetup,
    LoopTotals,
    NetReleased,
    SaveRefused,
    UseNet,
)
from katafleet.worker.games import (
    BadSave,
    FinishedGame,
    FinishedMatchGame,
    Game,
    GameMaker,
    MatchGame,
    MatchGameMaker,
)
from katafleet.worker.search.forest import ForestClient, NetTraits
from katafleet.worker.search.requests import Request, Result

IDLE_SECONDS = 0.02
"""The longest wait for results, and so the longest that a new ticket or a stop can go unnoticed."""


@dataclass(eq=False, slots=True)
class _Net:
    route: Route
    traits: Sequence[NetTraits]
    stint: Stint
    users: int = 1
    """One for each game that uses the net, and one while it is the newest."""


@dataclass(eq=False, slots=True)
class _Running:
    ticket: int
    game: Game | MatchGame
    net: _Net | None
    """The net that a selfplay game uses. None in a match, where each request names its bot."""
    coroutine: Generator[Request, Result, FinishedGame | FinishedMatchGame]
    selfplay_bot: int
    """In selfplay the forest has a bot for each config revision."""


class GameLoop:
    """Plays the games that it is told to begin, and reports their ends through `notify`. It implements `Loops`."""

    def __init__(self, setup: LoopSetup, forest: ForestClient, link: Link, notify: Callable[[Event], None]) -> None:
        self._config = config = setup.config
        self._forest, self._link, self._notify = forest, link, notify
        self._match_bots, self._revisions = setup.match_bots, [it.revision for it in config.revisions]
        self._maker: GameMaker | MatchGameMaker
        if config.match is None:
            self._maker = GameMaker(config, setup.starts)
        else:
            modes = [traits.area_modes for _, traits in setup.match_bots]
            self._maker = MatchGameMaker(config, setup.pairing_seed, modes, setup.starts)
        self._newest: _Net | None = None
        self._running: dict[int, _Running] = {}
        """The live games by their index in the forest, oldest first."""
        self._in_set_up: set[int] = set()
        self._moves, self._rows_earned, self._cpu_seconds = 0, 0.0, 0.0

    def obey(self, command: Command) -> None:
        began = time.thread_time()
        if isinstance(command, Begin):
            self._begin(command)
        else:
            self._use_net(command)
        self._cpu_seconds += time.thread_time() - began

    def play_round(self) -> None:
        """Submit the waiting requests, wait for some results, and advance those games."""
        if ready := self._link.receive(IDLE_SECONDS):
            began = time.thread_time()
            for index in ready:
                self._advance(index, self._forest.result(index))
            self._cpu_seconds += time.thread_time() - began

    def _use_net(self, command: UseNet) -> None:
        before = self._newest
        if before and before.route.queue == command.route.queue:
            before.stint = command.stint
        else:
            self._newest = _Net(command.route, command.traits, command.stint)
            self._release(before)

    def _begin(self, command: Begin) -> None:
        game = self._make(command)
        bot = self._revisions.index(game.config.revision) if isinstance(game, Game) else 0
        net = self._join_newest_net(game, bot) if isinstance(game, Game) else None
        self._running[command.index] = _Running(command.ticket.number, game, net, game.play(), bot)
        self._in_set_up.add(command.index)
        self._advance(command.index, None)

    def _make(self, command: Begin) -> Game | MatchGame:
        ticket = command.ticket
        if ticket.saved is not None:
            try:
                return self._maker.restore(ticket.saved)
            except BadSave as error:
                self._notify(SaveRefused(ticket.number, str(error)))
        if isinstance(self._maker, MatchGameMaker):
            return self._maker.new(ticket.seed, ticket.number)
        return self._maker.new(ticket.seed, command.fork)

    def _join_newest_net(self, game: Game, bot: int) -> _Net:
        net = self._newest
        assert net is not None, "a UseNet must come before the first Begin"
        net.users += 1
        game.use_net(net.stint, net.traits[bot].area_modes)
        return net

    def _release(self, net: _Net | None) -> None:
        if net is not None:
            net.users -= 1
            if net.users == 0:
                self._notify(NetReleased(net.route.queue))

    def _advance(self, index: int, result: Result | None) -> None:
        running = self._running[index]
        game = running.game
        moves, rows = game.moves_played, game.rows_earned
        try:
            request = next(running.coroutine) if result is None else running.coroutine.send(result)
        except StopIteration as end:
            self._end(index, end.value)
            return
        finally:
            self._moves += game.moves_played - moves
            self._rows_earned += game.rows_earned - rows
            if index in self._in_set_up and game.is_set_up:
                self._in_set_up.remove(index)
        route, traits = self._net_for(running, request)
        self._forest.start(index, request, traits)
        self._link.send(index, route)

    def _end(self, index: int, game: FinishedGame | FinishedMatchGame) -> None:
        encoded = encode_game(game, self._config)
        # A fork has the board and rules of its game's config revision, which no new game may have if it is an old one.
        forks = (
            game.forks if isinstance(game, FinishedGame) and encoded.config_revision == self._config.revision else ()
        )
        self._release(self._running.pop(index).net)
        self._notify(Ended(index, encoded, forks))

    def _net_for(self, running: _Running, request: Request) -> tuple[Route, NetTraits]:
        game, net = running.game, running.net
        if net is None or isinstance(game, MatchGame):
            return self._match_bots[request.bot]
        request.bot = bot = running.selfplay_bot
        if net is not self._newest and game.config.play.switch_nets_mid_game and game.may_switch_net:
            self._release(net)
            net = running.net = self._join_newest_net(game, bot)
        return net.route, net.traits[bot]

    def totals(self) -> LoopTotals:
        return LoopTotals(self._moves, self._rows_earned, self._cpu_seconds, len(self._in_set_up))

    def boards(self, count: int) -> list[BoardView]:
        views = []
        for running in list(self._running.values())[:count]:
            position = running.game.position
            stones = "".join(".BW"[colour] for colour in position.board().ravel().tolist())
            size = position.width, position.height
            views.append(BoardView(running.ticket, *size, stones, position.turn, position.komi, str(position.rules)))
        return views

    def saves(self) -> dict[int, bytes]:
        return {it.ticket: saved for it in list(self._running.values()) if (saved := it.game.save())}
