"""The records that the Go kernels work on.

Inside this package a *point* is an index into a board that is surrounded by walls, so that every neighbour can be read
without a bounds check. One column of wall serves both the left and the right edge. Point 0 is a wall, and means "none".
"""

from typing import Annotated, Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from katafleet.worker.go.coordinates import MOVES, SIDE
from katafleet.worker.kernel_records import Float64, Int16, Int32, Int64, KernelRecord, RecordArray

WALL = 3

STRIDE = SIDE + 1
FIRST_POINT = STRIDE + 1
POINTS = 424  # the board and its walls need 421; this is the next multiple of 8
NO_POINT = 0
STEPS = (-STRIDE, -1, 1, STRIDE)
"""The offsets from a point to its four neighbours."""

MAX_MOVES = 4096
"""The maximum length of a game."""
HISTORY = MAX_MOVES + 512
"""The number of moves that a position can hold, which leaves room to search at the end of the longest game."""

MAX_LADDER_DEPTH = SIDE * SIDE * 3 // 2
MAX_LADDER_MEMO_BITS = 18
BITMAP_WORDS = 7
"""The number of uint64 words in a bitmap with one bit for each point."""


class Board(KernelRecord):
    """The stones and chains on a board. A chain is identified by one of its stones, called its head."""

    hash: np.uint64
    """The Zobrist hash of the stones and the board's shape."""
    ko: Int32
    """The point where the last move's capture could be retaken at once, or NO_POINT."""
    area: Int16
    """The number of points on the board."""
    end: Int16
    """The first point after the board's last row. Loops stop there, and leave a work array's later entries stale."""
    color: Annotated[NDArray[np.int8], POINTS]
    """EMPTY, BLACK, WHITE or WALL."""
    head: Annotated[NDArray[np.uint16], POINTS]
    """The head of each stone's chain, or NO_POINT where there is no stone."""
    next: Annotated[NDArray[np.uint16], POINTS]
    """The next stone of the same chain. A chain's stones form a circular list."""
    liberties: Annotated[NDArray[np.int16], POINTS]
    """Each chain's number of liberties, indexed by its head."""
    size: Annotated[NDArray[np.int16], POINTS]
    """Each chain's number of stones, indexed by its head."""


class BoardSnapshot(KernelRecord):
    """The fields of an earlier `Board` from which it can be rebuilt."""

    hash: np.uint64
    ko: Int64
    color: Annotated[NDArray[np.int8], POINTS]


class PositionRecord(KernelRecord):
    """A game's set-up, current state and history. `Position` wraps one for Python."""

    board: Board

    # The set-up, from which `start_game` initialises everything else.
    width: Int64
    height: Int64
    komi: Float64
    ko_rule: Int64
    """An index into KO_RULES."""
    tax_rule: Int64
    """An index into TAX_RULES."""
    territory_scoring: bool
    """True for territory scoring, False for area scoring."""
    suicide_legal: bool
    """Whether a chain of several stones may kill itself."""
    button_rule: bool
    """Whether the game starts with a button."""
    pass_alive_under_suicide_rules: bool
    """See `AreaModes`."""
    exclude_territory_adjacent_to_atari: bool
    """See `AreaModes`."""
    initial_player: Int64
    """The player who moves first."""
    initial_encore_phase: Int64
    """The phase in which the game starts."""
    initial_turn_number: Int64
    """The number of moves that led to the initial board, in the game that it was taken from."""
    initial_stones_lost: Annotated[NDArray[np.int64], 3]
    """The stones captured before the start, indexed by their colour."""
    initial_color: Annotated[NDArray[np.int8], POINTS]
    """The initial board, with its walls."""

    # The state of play.
    to_move: Int64
    """BLACK or WHITE."""
    turn: Int64
    """The number of moves since the initial board."""
    encore_phase: Int64
    """0 in the main phase, and 1 or 2 in the encores of territory scoring."""
    phase_turns: Int64
    """How many of the latest moves the net's inputs may include."""
    passes_in_a_row: Int64
    """The consecutive passes that count towards ending the phase."""
    stones_lost: Annotated[NDArray[np.int64], 3]
    """The stones captured so far, indexed by their colour."""
    white_bonus: Float64
    """White's points from the button and, under territory scoring, from Black's surplus of stones played."""
    has_button: bool
    """Whether the button can still be taken."""
    finished: bool
    no_result: bool
    """Whether the game ended without a result, by repetition or with a full history."""
    bans_known: bool
    """Whether `status` and `ban_hash` are up to date."""
    ever_occupied: Annotated[NDArray[np.int8], POINTS]
    """1 where a stone has stood in this game. Elsewhere, only a suicide can repeat a position."""
    earlier: Annotated[RecordArray[BoardSnapshot], 2]
    """The last two boards. The board before move t is at index t % 2."""
    blocked: Annotated[NDArray[np.int8], POINTS]
    """In the encore, 1 for a stone that took a ko. It cannot be retaken before a pass for that ko."""
    blocked_hash: np.uint64
    """The hash of `blocked`."""
    second_encore_color: Annotated[NDArray[np.int8], POINTS]
    """The board at the start of the second encore. All EMPTY before that."""
    second_encore_hash: np.uint64
    """The hash of that board, or 0 before the second encore."""
    situation_count: Int64
    """The number of entries in `situations`."""
    event_count: Int64
    """The number of entries in `events`."""

    # `copy_position` skips the next two fields, and copies only the used part of the three arrays after them.
    ban_hash: np.uint64
    """The hash of the points that a ko rule bans."""
    status: Annotated[NDArray[np.int8], POINTS]
    """Each point's LEGAL and BANNED bits, for the player to move."""
    moves: Annotated[NDArray[np.int16], HISTORY]
    """The moves since the initial board."""
    situations: Annotated[NDArray[np.uint64], HISTORY + 1]
    """The hashes of the earlier situations that count towards a repetition."""
    events: Annotated[NDArray[np.uint64], HISTORY]
    """This phase's passes and encore ko captures, each hashed with its situation."""


class LadderBranch(KernelRecord):
    """One level of the ladder search's stack."""

    board: Board
    depth: Int64
    """The number of moves from the start of the ladder. The attacker moves at odd depths."""
    tried: Int64
    """How many of `moves` have been tried."""
    count: Int64
    """The number of entries in `moves`, or a negative verdict once this level is decided."""
    moves: Annotated[NDArray[np.int16], MOVES]
    """The points to try."""


class LadderMemoEntry(KernelRecord):
    """The cached result of reading all ladders on one board."""

    key: np.uint64
    """The board's `memo_key`."""
    caught: Annotated[NDArray[np.uint64], BITMAP_WORDS]
    """A bitmap in which bit p is set if a ladder catches the stone at point p."""


class Region(KernelRecord):
    """A region in Benson's algorithm. `areas.py` defines the terms."""

    start: Int32
    """The index of its first point in `Scratch.queue`."""
    end: Int32
    """The index after its last point."""
    sound: bool
    """True while every chain around it may still be alive."""
    has_stones: bool
    """Whether it contains any of the opponent's stones."""
    vital_to: Annotated[NDArray[np.uint16], 4]
    """The heads of the chains to which it is vital. Unused entries are NO_POINT."""


class Scratch(KernelRecord):
    """One thread's working memory for scoring, ladders and features."""

    ladder_memo_mask: np.uint64
    """The number of `ladder_memo` entries in use, which is a power of two, minus one."""
    queue: Annotated[NDArray[np.int16], POINTS]
    """The points of a flood fill, in the order in which they were found."""
    seen: Annotated[NDArray[np.int8], POINTS]
    """1 for the points that the flood fill must not enter again."""
    vital_regions: Annotated[NDArray[np.int16], POINTS]
    """How many sound regions are vital to each chain, indexed by its head."""
    regions: Annotated[RecordArray[Region], MOVES]
    """The regions of one player."""
    area: Annotated[NDArray[np.int8], POINTS]
    """Each point's owner, from `find_area`."""
    independent: Annotated[NDArray[np.int8], POINTS]
    """The part of `area` that is not in seki, from `find_independent_life`."""
    owner: Annotated[NDArray[np.int8], POINTS]
    """The player who scores each point under the game's rules, from `count_board`."""
    planes: Annotated[NDArray[np.int32], POINTS]
    """The input planes being built. Bit i of a point is plane i."""
    earlier_board: Board
    """A board rebuilt from a `BoardSnapshot`, to read its ladders."""
    branches: Annotated[RecordArray[LadderBranch], MAX_LADDER_DEPTH + 2]
    """The ladder search's stack."""
    ladder_memo: Annotated[RecordArray[LadderMemoEntry], 1 << MAX_LADDER_MEMO_BITS]
    """A direct-mapped cache of ladder results."""


def new_scratch(ladder_memo_bits: int = MAX_LADDER_MEMO_BITS, threads: int = 1) -> RecordArray[Scratch]:
    """Allocate one `Scratch` for each thread. Each caches the ladders of 2**ladder_memo_bits boards.

    The dtype is the same for every size, so that the kernels compile once. Pages that are never touched cost nothing.
    """
    if not 0 <= ladder_memo_bits <= MAX_LADDER_MEMO_BITS:
        raise ValueError(f"the ladder memo takes 0 to {MAX_LADDER_MEMO_BITS} bits, not {ladder_memo_bits}")
    scratch = Scratch.zeros(threads)
    scratch["ladder_memo_mask"] = (1 << ladder_memo_bits) - 1
    return scratch


def offset_in_position(field: str) -> int:
    """Return the byte offset of a field in a `PositionRecord`."""
    assert PositionRecord.dtype.fields
    return int(PositionRecord.dtype.fields[field][1])


def _copy_bytes(_typing_context: Any, target: Any, source: Any, offset: Any, count: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        starts = [cgutils.pointer_add(builder, record, arguments[2], cgutils.voidptr_t) for record in arguments[:2]]
        cgutils.raw_memcpy(builder, *starts, arguments[3], 1)

    return (types.void(target, source, types.int64, types.int64), generate) if target == source else None


copy_bytes = intrinsic(_copy_bytes)
"""In a kernel, `copy_bytes(target, source, offset, count)` copies part of a record to another of the same dtype."""
