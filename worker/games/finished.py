"""A game that is over, with all that its rows and its SGF record are made from. S is the number of its searches."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.games import targets
from katafleet.worker.games.record import GameRecord
from katafleet.worker.go import BLACK, NO_MOVE, WHITE, Count, Position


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


def summaries_of(record: GameRecord, outcome: Outcome, *, reanalysed: bool = True) -> NDArray[np.void]:
    """[S] of `targets.SUMMARY`, as they count for rows, or else as they stood before any reanalysis."""
    numbers = range(len(record.searches))
    summaries = targets.summaries([record.final_search(it) for it in numbers] if reanalysed else record.searches).copy()
    if record.start.hint_move != NO_MOVE and record.moves:  # the visits that were forced on the hint bias that search
        values = summaries["white_values"]
        values[0] = values[1] if len(record.moves) > 1 else outcome.white_values
    return summaries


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
    before_reanalysis: dict[int, tuple[float, float, int]] = field(default_factory=dict)
    """By turn, where it was searched again: the first search's policy surprise, value surprise and visits."""
    reanalysis_sees_outcome: bool = True
    """Whether the rows of those turns get the targets that come from later boards and moves."""

    @cached_property
    def summaries(self) -> NDArray[np.void]:
        return summaries_of(self.record, self.outcome)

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
