"""Start positions packed into about 130 bytes each, since there may be millions. Jobs store them in this form.

head     width, height, player to move (uint8), number of moves (uint16), hint (int16),
         turn number, Black's and White's lost stones (uint32), training weight (float32)
moves    uint16 each
stones   Black's and then White's, a bit for each point, row by row and high bit first
"""

import struct
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go import BLACK, NO_MOVE, move_at

_HEAD = struct.Struct("<3BHh3If")


class RandomSource(Protocol):
    """A source of random numbers."""

    def random(self) -> float:
        """Uniform on [0, 1)."""


@dataclass(frozen=True)
class StartPosition:
    """A board, and a few moves to play on it so that the net sees a history.

    The rules of the game that starts from it may forbid one of the moves.
    """

    width: int
    height: int
    stones: tuple[tuple[int, int], ...]
    """(player, move) pairs."""
    stones_lost: tuple[int, int]
    """The numbers of Black's and White's stones that were captured before this board."""
    to_move: int
    moves: tuple[int, ...]
    initial_turn_number: int
    hint_move: int = NO_MOVE
    """A move that the first search, after `moves`, is forced to explore."""
    training_weight: float = 1.0

    @classmethod
    def unpack(cls, packed: bytes) -> "StartPosition":
        width, height, to_move, count, hint, turn, black_lost, white_lost, weight = _HEAD.unpack_from(packed)
        moves = struct.unpack_from(f"<{count}H", packed, _HEAD.size)
        bits = np.unpackbits(np.frombuffer(packed, np.uint8, offset=_HEAD.size + 2 * count), count=2 * height * width)
        found = np.argwhere(bits.reshape(2, height, width)).tolist()
        stones = tuple((BLACK + plane, move_at(x, y)) for plane, y, x in found)
        return cls(width, height, stones, (black_lost, white_lost), to_move, moves, turn, hint, weight)


def pack_position(
    size: tuple[int, int],
    stone_bits: bytes,
    to_move: int,
    moves: Sequence[int],
    turn_number: int,
    stones_lost: tuple[int, int] = (0, 0),
    hint_move: int = NO_MOVE,
    training_weight: float = 1.0,
) -> bytes:
    """Pack a position into the format that `StartPosition.unpack` reads."""
    head = _HEAD.pack(*size, to_move, len(moves), hint_move, turn_number, *stones_lost, training_weight)
    return head + struct.pack(f"<{len(moves)}H", *moves) + stone_bits


class PositionArrays(NamedTuple):
    """N packed positions and their weights, as arrays."""

    packed: NDArray[np.uint8]
    """The packed positions, concatenated."""
    bounds: NDArray[np.int64]
    """[N + 1]. The offsets in `packed` at which positions start and end."""
    cumulative_weights: NDArray[np.float64]
    """[N]. The running sum of the positions' weights."""


class PositionList:
    """Collects packed positions without keeping a Python object for each."""

    def __init__(self) -> None:
        self._packed, self._bounds, self._weights = bytearray(), array("q", [0]), array("d")

    def __len__(self) -> int:
        return len(self._weights)

    def add(self, packed: bytes, weight: float) -> None:
        self._packed += packed
        self._bounds.append(len(self._packed))
        self._weights.append(weight)

    def arrays(self) -> PositionArrays:
        """Return the positions as arrays. They share this list's memory, so nothing can be added afterwards."""
        return PositionArrays(np.asarray(self._packed), np.asarray(self._bounds), np.cumsum(self._weights))


class WeightedPositions:
    """Start positions that are drawn at random in proportion to their weights."""

    def __init__(self, arrays: PositionArrays) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(self.arrays.cumulative_weights)

    def __iter__(self) -> Iterator[StartPosition]:
        return map(self._at, range(len(self)))

    def draw(self, rng: RandomSource) -> StartPosition:
        totals = self.arrays.cumulative_weights
        return self._at(min(int(np.searchsorted(totals, rng.random() * totals[-1], side="right")), len(self) - 1))

    def boards(self) -> frozenset[tuple[int, int]]:
        """The distinct (width, height) of the positions."""
        packed, starts = self.arrays.packed, self.arrays.bounds[:-1]
        sizes = np.unique(packed[starts].astype(np.uint16) << 8 | packed[starts + 1])
        return frozenset(divmod(size, 1 << 8) for size in sizes.tolist())

    def _at(self, index: int) -> StartPosition:
        start, end = self.arrays.bounds[index : index + 2]
        return StartPosition.unpack(self.arrays.packed[start:end].tobytes())
