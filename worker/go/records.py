"""The records that the kernels work on.

Inside this package a *point* indexes a board framed by walls, so that every neighbour can be looked at without a
bounds check. One column of wall serves both the left and the right edge. Point 0 is a wall, and stands for "none".
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from katafleet.worker.go.coordinates import MOVES, SIDE

WALL = 3

STRIDE = SIDE + 1
FIRST_POINT = STRIDE + 1
END_POINT = STRIDE * STRIDE + 1
POINTS = 424  # the frame needs 421; this is the next multiple of 8
NO_POINT = 0
STEPS = (-STRIDE, -1, 1, STRIDE)

MAX_MOVES = 4096
"""The longest game."""
HISTORY = MAX_MOVES + 512
"""Room for a search from the longest game."""

MAX_LADDER_DEPTH = SIDE * SIDE * 3 // 2
MAX_LADDER_MEMO_BITS = 18
BITMAP_WORDS = 7


def _record(*fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields), align=True)


BOARD = _record(
    ("hash", "u8"),  # of the stones and the board's shape
    ("ko", "i4"),  # the point where the last move's capture could be taken straight back
    ("area", "i4"),
    ("color", "i1", POINTS),
    # A chain is named by one of its stones, its head. Where there is no stone the head is NO_POINT.
    ("head", "u2", POINTS),
    ("next", "u2", POINTS),  # links a chain's stones in a ring
    ("liberties", "i2", POINTS),  # by head
    ("size", "i2", POINTS),  # by head
)

_SNAPSHOT = _record(("hash", "u8"), ("ko", "i8"), ("color", "i1", POINTS))

POSITION = _record(
    ("board", BOARD),
    # The set-up.
    ("width", "i8"),
    ("height", "i8"),
    ("komi", "f8"),
    ("ko_rule", "i8"),
    ("tax_rule", "i8"),
    ("territory_scoring", "?"),
    ("suicide_legal", "?"),
    ("button_rule", "?"),
    ("pass_alive_under_suicide_rules", "?"),
    ("exclude_territory_adjacent_to_atari", "?"),
    ("initial_player", "i8"),
    ("initial_encore_phase", "i8"),
    ("initial_turn_number", "i8"),
    ("initial_stones_lost", "i8", 3),  # by colour
    ("initial_color", "i1", POINTS),
    # The state of play.
    ("to_move", "i8"),
    ("turn", "i8"),
    ("encore_phase", "i8"),
    ("phase_turns", "i8"),  # how many of the last moves the net may be shown
    ("passes_in_a_row", "i8"),
    ("stones_lost", "i8", 3),
    ("white_bonus", "f8"),  # the button, and under territory scoring a point for every stone that Black has played
    ("has_button", "?"),
    ("finished", "?"),
    ("no_result", "?"),
    ("bans_known", "?"),  # whether `status` and `ban_hash` are up to date
    ("ever_occupied", "i1", POINTS),
    ("earlier", _SNAPSHOT, 2),  # the board before move t is at t % 2
    ("blocked", "i1", POINTS),  # encore: stones that took a ko, and cannot be taken before a pass for that ko
    ("blocked_hash", "u8"),
    ("second_encore_color", "i1", POINTS),  # the board as that phase began
    ("second_encore_hash", "u8"),
    ("situation_count", "i8"),
    ("event_count", "i8"),
    # From here on, a copy takes only what is in use.
    ("ban_hash", "u8"),
    ("status", "i1", POINTS),
    ("moves", "i2", HISTORY),
    ("situations", "u8", HISTORY + 1),  # those that count towards a repetition
    ("events", "u8", HISTORY),  # this phase's passes and encore ko captures, each hashed with its situation
)

_LADDER_BRANCH = _record(("board", BOARD), ("depth", "i8"), ("tried", "i8"), ("count", "i8"), ("moves", "i2", MOVES))
_LADDER_MEMO_ENTRY = _record(("key", "u8"), ("caught", "u8", BITMAP_WORDS))  # bit p is the stone at point p
_REGION = _record(("start", "i4"), ("end", "i4"), ("sound", "?"), ("has_stones", "?"), ("vital_to", "u2", 4))

SCRATCH = _record(
    ("ladder_memo_mask", "u8"),
    ("queue", "i2", POINTS),
    ("seen", "i1", POINTS),
    ("vital_regions", "i2", POINTS),  # by head
    ("regions", _REGION, MOVES),
    ("area", "i1", POINTS),
    ("independent", "i1", POINTS),
    ("owner", "i1", POINTS),
    ("planes", "i4", POINTS),
    ("earlier_board", BOARD),
    ("branches", _LADDER_BRANCH, MAX_LADDER_DEPTH + 2),
    ("ladder_memo", _LADDER_MEMO_ENTRY, 1 << MAX_LADDER_MEMO_BITS),
)


def new_scratch(ladder_memo_bits: int = MAX_LADDER_MEMO_BITS, threads: int = 1) -> NDArray[np.void]:
    """Working memory, as an array of one SCRATCH for each thread. Each remembers the ladders of 2**bits boards.

    The dtype is the same for every size, so that the kernels compile once. Pages that are never touched cost nothing.
    """
    if not 0 <= ladder_memo_bits <= MAX_LADDER_MEMO_BITS:
        raise ValueError(f"the ladder memo takes 0 to {MAX_LADDER_MEMO_BITS} bits, not {ladder_memo_bits}")
    scratch = np.zeros(threads, SCRATCH)
    scratch["ladder_memo_mask"] = (1 << ladder_memo_bits) - 1
    return scratch


def offset_in_position(field: str) -> int:
    assert POSITION.fields
    return int(POSITION.fields[field][1])


def _copy_bytes(_typing_context: Any, target: Any, source: Any, offset: Any, count: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        starts = [cgutils.pointer_add(builder, record, arguments[2], cgutils.voidptr_t) for record in arguments[:2]]
        cgutils.raw_memcpy(builder, *starts, arguments[3], 1)

    return (types.void(target, source, types.int64, types.int64), generate) if target == source else None


copy_bytes = intrinsic(_copy_bytes)
"""In a kernel, `copy_bytes(target, source, offset, count)` copies part of a record to another of the same dtype."""
