"""Parses one line of KataGo's position files, which `samplesgfs`, `dataminesgfs` and `booktoposes` write."""

import re
from functools import lru_cache

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from katafleet.worker.games.packed_positions import pack_position
from katafleet.worker.go import BLACK, MAX_MOVES, MIN_SIDE, NO_MOVE, SIDE, WHITE, from_gtp

_PLAYERS = {"B": BLACK, "BLACK": BLACK, "W": WHITE, "WHITE": WHITE}
_BLACK_BITS, _WHITE_BITS, _EMPTY_BITS = (bytes.maketrans(b"XO./", bits) for bits in (b"1000", b"0100", b"0010"))
_move = lru_cache(1 << 16)(from_gtp)


class _Line(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False)

    x_size: int = Field(ge=MIN_SIDE, le=SIDE)
    y_size: int = Field(ge=MIN_SIDE, le=SIDE)
    board: str
    next_pla: str
    move_locs: list[str] = Field(max_length=MAX_MOVES - 1)
    move_plas: list[str]
    initial_turn_number: int = Field(ge=0, le=30_000)
    hint_loc: str | None = None
    weight: float = Field(1.0, ge=0, lt=1e200)
    training_weight: float = Field(1.0, ge=1e-30, lt=5)


def read_position_line(text: str) -> tuple[tuple[int, int], bytes, float]:
    """Return the board's (width, height), the packed position and its sampling weight. Raises `ValueError`."""
    try:
        line = _Line.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(": ".join([*map(str, first["loc"][:1]), first["msg"]])) from None
    size = line.x_size, line.y_size
    if len(line.move_locs) != len(line.move_plas):
        raise ValueError("moveLocs and movePlas differ in length")
    to_move, *players = (_PLAYERS.get(name.upper()) for name in (line.next_pla, *line.move_plas))
    if to_move is None or None in players:
        raise ValueError("a player is neither B nor W")
    moves = [_move(name, *size) for name in line.move_locs]
    hint = (line.hint_loc or "").strip(" '\"")
    hint_move = NO_MOVE if hint.lower() in ("", "null") else _move(hint, *size)
    for turn, player in enumerate(players):
        if (player == to_move) != (turn % 2 == 0):  # out of turn, which ends the replay as any illegal move does
            moves, hint_move = moves[:turn], NO_MOVE
            break
    bits = _stone_bits(line.board, *size)
    packed = pack_position(
        size, bits, to_move, moves, line.initial_turn_number, (0, 0), hint_move, line.training_weight
    )
    return size, packed, line.weight


@lru_cache(SIDE * SIDE)
def _board_pattern(width: int, height: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?:[XO.]{%d}/){%d}" % (width, height))


def _stone_bits(board: str, width: int, height: int) -> bytes:
    """Check a board's text, and return its stones as packed bits. Raises `ValueError`.

    Liberties are checked with one big integer as each colour's bitboard. Setting up a `Position` would take ten times
    as long.
    """
    rows = board.upper().replace(" ", "").removesuffix("/").encode() + b"/"
    if not _board_pattern(width, height).fullmatch(rows):
        raise ValueError(f"board is not {height} rows of {width} of X, O and ., each ended by /")
    empty = int(rows.translate(_EMPTY_BITS), 2)
    for bits in (_BLACK_BITS, _WHITE_BITS):
        unreached, reached = int(rows.translate(bits), 2), empty
        while unreached and reached:
            reached = unreached & (reached << 1 | reached >> 1 | reached << (width + 1) | reached >> (width + 1))
            unreached ^= reached
        if unreached:
            raise ValueError("board has a stone with no liberty")
    both = rows.translate(_BLACK_BITS, b"/") + rows.translate(_WHITE_BITS, b"/")
    return (int(both, 2) << -len(both) % 8).to_bytes((len(both) + 7) // 8)
