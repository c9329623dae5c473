"""A compact, storable form of a position, and the replay of a game's positions from its moves."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from katafleet.worker.go import BLACK, MAX_KOMI, MAX_MOVES, MIN_SIDE, PASS, SIDE, WHITE, AreaModes, Position, Rules

_Side = Annotated[int, Field(ge=MIN_SIDE, le=SIDE)]
_Player = Annotated[int, Field(ge=BLACK, le=WHITE)]
_Move = Annotated[int, Field(ge=0, le=PASS)]
_Count = Annotated[int, Field(ge=0, le=30_000)]
_DEFAULT_AREA_MODES = AreaModes()


class Stored(BaseModel):
    """The base of the parts of a saved game that are stored as JSON. Their field names are part of the format."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Line(Stored):
    """A first position and the moves played from it."""

    width: _Side
    height: _Side
    rules: str = Field(max_length=100)
    komi: float = Field(ge=-MAX_KOMI, le=MAX_KOMI, multiple_of=0.5)
    stones: tuple[tuple[_Player, _Move], ...] = Field(max_length=PASS)
    stones_lost: tuple[_Count, _Count]
    first_player: _Player
    encore_phase: int = Field(ge=0, le=2)
    initial_turn_number: _Count
    moves: tuple[_Move, ...] = Field(max_length=MAX_MOVES)

    @classmethod
    def of(cls, position: Position) -> Self:
        first = position.rewound()
        return cls(
            width=first.width,
            height=first.height,
            rules=str(first.rules),
            komi=position.komi,
            stones=tuple(first.stones()),
            stones_lost=first.stones_lost,
            first_player=first.to_move,
            encore_phase=first.encore_phase,
            initial_turn_number=first.initial_turn_number,
            moves=tuple(position.moves),
        )

    def first_position(self, area_modes: AreaModes = _DEFAULT_AREA_MODES) -> Position:
        return Position(
            self.width,
            self.height,
            Rules.parse(self.rules),
            self.komi,
            stones=self.stones,
            to_move=self.first_player,
            encore_phase=self.encore_phase,
            stones_lost=self.stones_lost,
            initial_turn_number=self.initial_turn_number,
            pass_alive_under_suicide_rules=area_modes.pass_alive_under_suicide_rules,
            exclude_territory_adjacent_to_atari=area_modes.exclude_territory_adjacent_to_atari,
        )

    def last_position(self, area_modes: AreaModes = _DEFAULT_AREA_MODES) -> Position:
        position = self.first_position(area_modes)
        position.play_all(self.moves)
        return position


class Replay:
    """Reconstructs the positions of a game. Visiting its turns in order costs one pass over the moves."""

    def __init__(self, start: Position, moves: Sequence[int]) -> None:
        self._start = start
        self._moves = moves
        self._position = start.copy()
        self._turn = 0

    def at(self, turn: int, then: Sequence[int] = ()) -> Position:
        """Return the position after `turn` moves of the game and the moves `then`. The next call may change it."""
        if turn < self._turn:
            self._position, self._turn = self._start.copy(), 0
        self._position.play_all(self._moves[self._turn : turn])
        self._turn = turn
        position = self._position.copy() if then else self._position
        for move in then:
            position.play(move)
        return position
