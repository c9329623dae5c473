"""A game between two bots that is over, and what it is worth."""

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
    """The bots' places in the config."""
    ending: Ending
    white_score: float | None
    """The board as it stands. None after a resignation, and with no result."""
    white_points: float
    """From 0 to 1, as a gatekeeper counts: a game at the move limit is scored as it stands. Black has the rest."""

    row_count = 0

    @classmethod
    def of(cls, record: MatchRecord, position: Position, ending: Ending, search: SearchConfig) -> Self:
        assert record.meeting is not None
        white_score = None
        # KataGo's gatekeeper takes the worth of no result from the draw's setting, and the other way round.
        if ending == "resignation":
            white_points = float(position.to_move == WHITE)
        elif ending == "no_result":
            white_points = search.draw_equivalent_wins_for_white
        else:
            count = position.count()
            white_score = count.white_score
            white_points = {WHITE: 1.0, BLACK: 0.0}.get(count.winner, (1 + search.no_result_utility_for_white) / 2)
        return cls(record, record.meeting.black, record.meeting.white, ending, white_score, white_points)

    @property
    def winner(self) -> Literal["B", "W"] | None:
        """As the record has it, and so as ratings count: nobody wins at the move limit."""
        if self.ending in ("no_result", "move_limit") or self.white_score == 0:
            return None
        return "W" if self.white_points else "B"

    @property
    def game_hash(self) -> str:
        return self.record.game_hash
