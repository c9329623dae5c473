"""A worker's games as they stood at the last good check of its device."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from katafleet.worker.engine import Checkpoint, Finished, Ticket


class CheckedGames:
    """Nothing else is ever committed, and a new engine goes on from here. Its engine gets tickets through it."""

    def __init__(self, next_ticket: Callable[[], Ticket | None]) -> None:
        self._next_ticket = next_ticket
        self._lock = threading.Lock()
        self._started: dict[int, Ticket] = {}
        self._returned: deque[Ticket] = deque()
        self._finished: dict[int, Finished] = {}
        self.finished_games = self.finished_rows = 0
        """That wait for `take`."""

    @property
    def started(self) -> int:
        """How many tickets have gone to an engine and not come back finished."""
        return len(self._started)

    def next_ticket(self) -> Ticket | None:
        with self._lock:
            if ticket := self._returned.popleft() if self._returned else self._next_ticket():
                self._started[ticket.number] = ticket
            return ticket

    def accept(self, checkpoint: Checkpoint) -> None:
        with self._lock:
            for number, saved in checkpoint.live.items():
                self._started[number] = replace(self._started[number], saved=saved)
            for number in checkpoint.finished:
                del self._started[number]
        self._finished |= checkpoint.finished
        self.finished_games = len(self._finished)
        self.finished_rows += sum(game.row_count for game in checkpoint.finished.values())

    def take(self) -> Checkpoint:
        finished, self._finished = self._finished, {}
        self.finished_games = self.finished_rows = 0
        with self._lock:
            return Checkpoint(finished, {number: it.saved for number, it in self._started.items() if it.saved})

    def start_over(self) -> None:
        """The engine has stopped, so hand its games to the next."""
        with self._lock:
            self._returned = deque(self._started.values())
