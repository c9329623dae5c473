"""All that must survive of a game between two bots."""

import struct
from enum import IntEnum
from typing import NamedTuple

from katafleet.worker.games.journal import Journaled
from katafleet.worker.games.line import Stored
from katafleet.worker.games.record import Start


class Turn(NamedTuple):
    """A searched move, and what its bot made of the position."""

    move: int
    visits: int
    white_win: float
    white_loss: float
    no_result: float
    white_score: float
    mover_komi_bonus: float
    """The points of komi in its own favour that the bot believed in, beyond the game's."""
    seconds: float

    @property
    def white_win_loss(self) -> float:
        return self.white_win - self.white_loss


class Meeting(Stored):
    """Two bots, by their places in the config, and their game at its first search."""

    black: int
    white: int
    start: Start


class _Tag(IntEnum):
    """None is a selfplay game's, so neither kind of game can be resumed as the other."""

    MEETING = 32
    TURN = 33


_TURN = struct.Struct("<HI6d")


class MatchRecord(Journaled):
    """A game so far. How it ended is not stored, since that follows from its turns."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.meeting: Meeting | None = None
        self.turns: list[Turn] = []

    @property
    def start(self) -> Start:
        assert self.meeting is not None
        return self.meeting.start

    @property
    def moves(self) -> list[int]:
        """The searched moves."""
        return [turn.move for turn in self.turns]

    def add_meeting(self, meeting: Meeting) -> None:
        self._add((_Tag.MEETING, meeting.model_dump_json().encode()))

    def add_turn(self, turn: Turn) -> None:
        self._add((_Tag.TURN, _TURN.pack(*turn)))

    def _apply(self, tag: int, payload: bytes) -> None:
        if tag == _Tag.TURN and self.meeting is not None and len(payload) == _TURN.size:
            self.turns.append(Turn(*_TURN.unpack(payload)))
        elif tag == _Tag.MEETING and self.meeting is None:
            self.meeting = Meeting.model_validate_json(payload)
        else:
            raise ValueError(f"an entry with tag {tag} is unknown, malformed or out of place")
