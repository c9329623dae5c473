"""A finished game between two bots, and its result."""

from dataclasses import dataclass
from typing import Literal, Self

from katafleet.configs.schema.search import SearchConfig
from katafleet.worker.games.match.record import MatchRecord
from katafleet.worker.go import BLACK, WHITE, Position

Ending = Literal["score", "resignation", "no_result", "move_limit"]


@dataclass(frozen=True)
class FinishedMatchGame:
    """A game that is ready to be counted, and to become an SGF record."""

    record: MatchRecord
    black: int
    white: int
    """`black` and `white` are the bots' indices in the config."""
    ending: Ending
    white_score: float | None
    """White's score on the final board. None after a resignation or with no result."""
    white_points: float
    """White's share of the game, from 0 to 1, as a gatekeeper counts it. Black has the rest.

    A game at the move limit is scored as it stands.
    """

    @classmethod
    def of(cls, record: MatchRecord, position: Position, ending: Ending, search: SearchConfig) -> Self:
        assert record.match_start is not None
        white_score = None
        # As in KataGo's gatekeeper, no result is valued by the setting for draws, and a draw by that for no result.
        if ending == "resignation":
            white_points = float(position.to_move == WHITE)
        elif ending == "no_result":
            white_points = search.draw_equivalent_wins_for_white
        else:
            count = position.count()
            white_score = count.white_score
            white_points = {WHITE: 1.0, BLACK: 0.0}.get(count.winner, (1 + search.no_result_utility_for_white) / 2)
        return cls(record, record.match_start.black, record.match_start.white, ending, white_score, white_points)

    @property
    def winner(self) -> Literal["B", "W"] | None:
        """The winner as the SGF record and ratings have it. None for a draw, no result or the move limit."""
        if self.ending in ("no_result", "move_limit") or self.white_score == 0:
            return None
        return "W" if self.white_points else "B"

    @property
    def game_hash(self) -> str:
        return self.record.game_hash
