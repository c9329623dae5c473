"""The state of a game between two bots that is saved across restarts."""

import struct
from enum import IntEnum
from typing import NamedTuple

from katafleet.worker.games.journal import Journaled
from katafleet.worker.games.line import Stored
from katafleet.worker.games.record import Start


class Turn(NamedTuple):
    """A searched move, and the values that its search found."""

    move: int
    visits: int
    white_win: float
    white_loss: float
    no_result: float
    white_score: float
    mover_komi_bonus: float
    """The extra points of komi in the mover's favour that its search assumed."""
    seconds: float

    @property
    def white_win_loss(self) -> float:
        return self.white_win - self.white_loss


class MatchStart(Stored):
    """The two bots, by their indices in the config, and the game's state at its first searched turn."""

    black: int
    white: int
    start: Start


class _Tag(IntEnum):
    """The kinds of journal entry. They differ from selfplay's, so neither kind of game resumes as the other."""

    MATCH_START = 32
    TURN = 33


_TURN = struct.Struct("<HI6d")


class MatchRecord(Journaled):
    """The record of a match game so far. How it ended is not stored, since that follows from its turns."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.match_start: MatchStart | None = None
        self.turns: list[Turn] = []

    @property
    def start(self) -> Start:
        assert self.match_start is not None
        return self.match_start.start

    @property
    def moves(self) -> list[int]:
        """The searched moves."""
        return [turn.move for turn in self.turns]

    def add_match_start(self, match_start: MatchStart) -> None:
        self._add((_Tag.MATCH_START, match_start.model_dump_json().encode()))

    def add_turn(self, turn: Turn) -> None:
        self._add((_Tag.TURN, _TURN.pack(*turn)))

    def _apply(self, tag: int, payload: bytes) -> None:
        if tag == _Tag.TURN and self.match_start is not None and len(payload) == _TURN.size:
            self.turns.append(Turn(*_TURN.unpack(payload)))
        elif tag == _Tag.MATCH_START and self.match_start is None:
            self.match_start = MatchStart.model_validate_json(payload)
        else:
            raise ValueError(f"an entry with tag {tag} is unknown, malformed or out of place")
