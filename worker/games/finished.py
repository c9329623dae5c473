"""A finished game, with everything needed to build its rows and SGF record. S is the number of its searches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.games import targets
from katafleet.worker.games.record import Fork, GameRecord
from katafleet.worker.go import BLACK, NO_MOVE, WHITE, Count, Position


@dataclass(frozen=True)
class Outcome:
    """How a game ended."""

    count: Count | None
    """The final count, or None for a game with no result. A game at the move limit is counted as it stands."""
    white_values: NDArray[np.float64]
    """White's win, loss, no-result and score. The value of a draw is folded into them."""
    white_bonus: float
    """White's final points from off the board: the button, and stones played under territory scoring."""

    @classmethod
    def of(cls, position: Position, draw_equivalent_wins_for_white: float) -> Self:
        if position.no_result:
            return cls(None, np.array([0.0, 0.0, 1.0, 0.0]), position.white_bonus)
        count = position.count()
        win = {WHITE: 1.0, BLACK: 0.0}.get(count.winner, draw_equivalent_wins_for_white)
        score = count.white_score + position.white_draw_adjustment(draw_equivalent_wins_for_white)
        return cls(count, np.array([win, 1 - win, 0.0, score]), position.white_bonus)


def summaries_of(record: GameRecord, outcome: Outcome, *, reanalysed: bool = True) -> NDArray[np.void]:
    """The `targets.SUMMARY` of each search, [S]. With `reanalysed`, a turn's reanalysis replaces its search."""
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
    """[S]. Each search's training weight, in rows."""
    copies: NDArray[np.int64]
    """[S]. The number of rows that each search gets: its weight, rounded at random."""
    white_leads: dict[int, float]
    """White's lead by search number, for the searches where it was estimated."""
    before_reanalysis: dict[int, tuple[float, float, int]] = field(default_factory=dict)
    """For each reanalysed turn, the original search's policy surprise, value surprise and visits."""
    reanalysis_sees_outcome: bool = True
    """Whether the rows of reanalysed turns get the targets that come from later boards and moves."""
    forks: Sequence[Fork] = ()
    """The positions that it leaves for later games to start from."""

    @cached_property
    def summaries(self) -> NDArray[np.void]:
        return summaries_of(self.record, self.outcome)

    @property
    def net_name(self) -> str:
        """The name of the last net that played. The game is filed under it."""
        return self.record.nets[-1].name

    @property
    def row_count(self) -> int:
        return int(self.copies.sum())

    @property
    def game_hash(self) -> str:
        return self.record.game_hash
