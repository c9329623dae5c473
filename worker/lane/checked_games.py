"""Keeps a worker's games as they were when its device last passed a check."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from katafleet.worker.data.encoding import EncodedGame
from katafleet.worker.engine import Checkpoint, Ticket
from katafleet.worker.games.journal import seed_only


class CheckedGames:
    """The state of the games at the last passed check. Only this is committed, and a new engine resumes from it.

    The engine gets its tickets through this object, so that it knows every game that has started.
    """

    def __init__(self, next_ticket: Callable[[], Ticket | None]) -> None:
        self._next_ticket = next_ticket
        self._lock = threading.Lock()
        self._started: dict[int, Ticket] = {}
        self._returned: deque[Ticket] = deque()
        self._finished: dict[int, EncodedGame] = {}
        self.finished_games = self.finished_rows = 0
        """The number of finished games, and of their rows, that wait for `take`."""

    @property
    def started(self) -> int:
        """The number of games that are live, or are finished and still wait for `take`."""
        return len(self._started) + self.finished_games

    def next_ticket(self) -> Ticket | None:
        with self._lock:
            if ticket := self._returned.popleft() if self._returned else self._next_ticket():
                self._started[ticket.number] = ticket
            return ticket

    def accept(self, checkpoint: Checkpoint) -> None:
        """Takes in a checkpoint that has passed the check."""
        with self._lock:
            for number, saved in checkpoint.live.items():
                self._started[number] = replace(self._started[number], saved=saved)
            for number in checkpoint.finished:
                del self._started[number]
        self._finished |= checkpoint.finished
        self.finished_games = len(self._finished)
        self.finished_rows += sum(game.row_count for game in checkpoint.finished.values())

    def take(self, size: int) -> Checkpoint:
        """Removes and returns the first finished games, together with the latest saves of the live ones.

        It takes games until their number and their rows add up to `size`.
        """
        finished: dict[int, EncodedGame] = {}
        rows = 0
        for number in list(self._finished):
            if len(finished) + rows >= size:
                break
            finished[number] = self._finished.pop(number)
            rows += finished[number].row_count
        self.finished_games, self.finished_rows = len(self._finished), self.finished_rows - rows
        with self._lock:
            # A game in its opening keeps its seed. With a new one, kinds of game with slow openings would be rarer.
            return Checkpoint(
                finished, {number: it.saved or seed_only(it.seed) for number, it in self._started.items()}
            )

    def start_over(self) -> None:
        """Queues the unfinished games for the next engine, after the current one has stopped."""
        with self._lock:
            self._returned = deque(self._started.values())
