"""A game that is over, with all that its rows and its SGF record are made from. S is the number of its searches."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from worker.games.record import GameRecord
from worker.go import BLACK, WHITE, Count, Position


@dataclass(frozen=True)
class Outcome:
    """How a game ended."""

    count: Count | None
    """None for a game with no result. One at the move limit is counted as it stands."""
    white_values: NDArray[np.float64]
    """Win, loss, no result and score, with the worth of a draw folded in."""
    white_bonus: float
    """White's points from off the board at the end: the button, and stones played under territory scoring."""

    @classmethod
    def of(cls, position: Position, draw_equivalent_wins_for_white: float) -> Self:
        if position.no_result:
            return cls(None, np.array([0.0, 0.0, 1.0, 0.0]), position.white_bonus)
        count = position.count()
        win = {WHITE: 1.0, BLACK: 0.0}.get(count.winner, draw_equivalent_wins_for_white)
        score = count.white_score + position.white_draw_adjustment(draw_equivalent_wins_for_white)
        return cls(count, np.array([win, 1 - win, 0.0, score]), position.white_bonus)


@dataclass(frozen=True)
class FinishedGame:
    """A game that is ready to become rows and an SGF record."""

    record: GameRecord
    outcome: Outcome
    weights: NDArray[np.float64]
    """[S]. How many rows each search is worth."""
    copies: NDArray[np.int64]
    """[S]. How many it gets: its weight, rounded at random."""
    white_leads: dict[int, float]
    """By search, where it was estimated."""

    @property
    def net_name(self) -> str:
        """The last net that played. The game is filed under it."""
        return self.record.nets[-1].name

    @property
    def row_count(self) -> int:
        return int(self.copies.sum())

    @property
    def game_hash(self) -> str:
        return self.record.game_hash
