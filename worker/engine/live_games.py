"""Tracks an engine's live and finished games, for the engine's thread and the committing thread."""

import logging
import threading
from collections.abc import Callable

from katafleet.worker.engine.tickets import Checkpoint, Finished, Ticket
from katafleet.worker.games import BadSave, Game, GameMaker, MatchGame, MatchGameMaker

log = logging.getLogger(__name__)


class LiveGames:
    """Makes a game for each ticket, and holds it until a checkpoint has taken its result."""

    def __init__(
        self, maker: GameMaker | MatchGameMaker, next_ticket: Callable[[], Ticket | None], on_idle: Callable[[], None]
    ) -> None:
        self.games = self.rows = self.bad_saves = 0
        self.waiting_rows = 0
        """The number of rows in the finished games that no checkpoint has taken yet."""
        self._on_idle = on_idle
        self._maker = maker
        self._next_ticket = next_ticket
        self._lock = threading.Lock()
        self._live: dict[int, Game | MatchGame] = {}
        self._finished: dict[int, Finished] = {}

    def __len__(self) -> int:
        return len(self._live)

    def begin(self) -> tuple[int, Game | MatchGame] | None:
        """Start or resume the next ticket's game. Returns the ticket's number and the game, or None if none waits."""
        if (ticket := self._next_ticket()) is None:
            return None
        game = self._game_of(ticket)
        with self._lock:
            self._live[ticket.number] = game
        return ticket.number, game

    def _game_of(self, ticket: Ticket) -> Game | MatchGame:
        if ticket.saved is not None:
            try:
                return self._maker.restore(ticket.saved)
            except BadSave as error:
                log.warning(f"saved game {ticket.number} cannot be resumed, and starts again: {error}")
                self.bad_saves += 1
        if isinstance(self._maker, MatchGameMaker):
            return self._maker.new(ticket.seed, ticket.number)
        return self._maker.new(ticket.seed)

    def finish(self, ticket: int, result: Finished) -> None:
        with self._lock:
            del self._live[ticket]
            self._finished[ticket] = result
            self.games += 1
            self.rows += result.row_count
            self.waiting_rows += result.row_count
        if not self._live:
            self._on_idle()

    def checkpoint(self) -> Checkpoint:
        with self._lock:
            finished, self._finished, self.waiting_rows = self._finished, {}, 0
            unfinished = list(self._live.items())
        # A game that ends meanwhile is saved here as live, and is among the next checkpoint's finished ones.
        return Checkpoint(finished, {ticket: saved for ticket, game in unfinished if (saved := game.save())})

    @property
    def waiting_games(self) -> int:
        return len(self._finished)

    def live(self) -> list[tuple[int, Game | MatchGame]]:
        """Return the (ticket number, game) of each live game, oldest first."""
        with self._lock:
            return list(self._live.items())
