"""Stones, chains and captures, with no history beyond the simple ko point."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go.coordinates import BLACK, EMPTY, SIDE, WHITE
from katafleet.worker.go.keys import COLOR_KEYS
from katafleet.worker.go.records import FIRST_POINT, NO_POINT, POINTS, STEPS, STRIDE, WALL, Board, copy_bytes
from katafleet.worker.jit import inner

ALL_BITS = -1
_BOARD_BYTES = Board.dtype.itemsize


@inner
def opponent(player: int) -> int:
    return BLACK + WHITE - player


@inner
def point_of(move: int) -> int:
    """Convert a move on the board to its point."""
    return FIRST_POINT + move + move // SIDE


@inner
def copy_board(target: Board, source: Board) -> None:
    copy_bytes(target, source, 0, _BOARD_BYTES)


@inner
def chain_liberties(board: Board, stone: int) -> int:
    """Return the number of liberties of the chain that contains this stone."""
    liberties: int = board.liberties[board.head[stone]]
    return liberties


@inner
def count_neighbors(board: Board, point: int, wanted: int) -> int:
    """Return how many of the point's four neighbours have the colour `wanted`."""
    color = board.color
    count = 0
    for step in STEPS:
        count += color[point + step] == wanted
    return count


@inner
def touches_chain(board: Board, point: int, chain: int) -> bool:
    """Whether the point is next to a stone of the chain whose head is `chain`."""
    head = board.head
    touches = False
    for step in STEPS:
        touches |= head[point + step] == chain
    return touches


@inner
def is_suicide(board: Board, point: int, player: int) -> bool:
    """Whether a stone on this empty point would capture nothing and leave its own chain without liberties."""
    for step in STEPS:
        color = board.color[point + step]
        # The stone survives if it joins a chain that has another liberty, or captures a chain in atari.
        if color == EMPTY or (color != WALL and (color == player) == (chain_liberties(board, point + step) > 1)):
            return False
    return True


@inner
def ko_victim(board: Board, point: int, player: int) -> int:
    """Return the stone that a move on this empty point would capture as a ko, or NO_POINT."""
    victim = NO_POINT
    for step in STEPS:
        neighbor = point + step
        color = board.color[neighbor]
        if color == WALL:
            continue
        if color != opponent(player):
            return NO_POINT
        if chain_liberties(board, neighbor) == 1:
            if victim != NO_POINT or board.size[board.head[neighbor]] > 1:
                return NO_POINT
            victim = neighbor
    return victim


@inner
def _add_liberty_around(board: Board, point: int, change: int) -> None:
    # Neighbours without a stone all update the head NO_POINT, whose liberties are never used.
    head, liberties = board.head, board.liberties
    up, left, right, down = head[point - STRIDE], head[point - 1], head[point + 1], head[point + STRIDE]
    liberties[up] += change
    liberties[left] += change * (left != up)
    liberties[right] += change * ((right != up) & (right != left))
    liberties[down] += change * ((down != up) & (down != left) & (down != right))


@inner
def _join(board: Board, kept: int, absorbed: int) -> None:
    """Merge the chain with the head `absorbed` into the chain with the head `kept`."""
    following = board.next
    stone = absorbed
    gained = 0
    for _ in range(board.size[absorbed]):
        for step in STEPS:
            if board.color[stone + step] == EMPTY:
                gained += not touches_chain(board, stone + step, kept)
        board.head[stone] = kept
        stone = following[stone]
    board.liberties[kept] += gained
    board.size[kept] += board.size[absorbed]
    following[kept], following[absorbed] = following[absorbed], following[kept]


@inner
def _remove(board: Board, chain: int) -> int:
    """Remove a chain from the board, and return its number of stones."""
    size: int = board.size[chain]
    stone = chain
    for _ in range(size):
        board.hash ^= COLOR_KEYS[board.color[stone], stone]
        board.color[stone] = EMPTY
        board.head[stone] = NO_POINT
        _add_liberty_around(board, stone, 1)
        stone = board.next[stone]
    return size


@inner
def place_stone(board: Board, point: int, player: int) -> int:
    """Play on an empty point. Returns the number of stones captured, or minus the number lost by suicide."""
    color, head, size, liberties = board.color, board.head, board.size, board.liberties
    _add_liberty_around(board, point, -1)
    board.hash ^= COLOR_KEYS[player, point]
    color[point] = player
    head[point] = point
    board.next[point] = point
    size[point] = 1
    liberties[point] = count_neighbors(board, point, EMPTY)

    captured = 0
    victim = NO_POINT
    for step in STEPS:
        own, other = head[point], head[point + step]
        if color[point + step] == player and other != own:
            kept, absorbed = (own, other) if size[own] > size[other] else (other, own)
            _join(board, kept, absorbed)
        elif color[point + step] == opponent(player) and liberties[other] == 0:
            captured += _remove(board, other)
            victim = point + step

    own = head[point]
    board.ko = victim if captured == 1 and size[own] == 1 and liberties[own] == 1 else NO_POINT
    return captured if liberties[own] > 0 else -_remove(board, own)


@inner
def build_board(board: Board, colors: NDArray[np.int8]) -> None:
    """Set up walls and stones from `colors` [POINTS]. A chain without liberties is removed."""
    board.hash = np.uint64(0)
    board.ko = NO_POINT
    board.area = 0
    for point in range(POINTS):
        board.head[point] = NO_POINT
        if colors[point] == WALL:
            board.color[point] = WALL
            board.hash ^= COLOR_KEYS[WALL, point]
        else:
            board.color[point] = EMPTY
            board.area += 1
            board.end = FIRST_POINT + point // STRIDE * STRIDE
    for point in range(POINTS):
        if BLACK <= colors[point] <= WHITE:
            place_stone(board, point, colors[point])


@inner
def to_frame(board: Board, by_point: NDArray[Any], bits: int, side: int, grid: NDArray[Any]) -> None:
    """Copy these `bits` of an array [POINTS] to the first side * side entries of `grid`, which are its rows in turn."""
    height = (board.end - FIRST_POINT) // STRIDE
    for y in range(height):
        for x in range(side):
            grid[np.uint64(y * side + x)] = by_point[FIRST_POINT + y * STRIDE + x] & bits
    for index in range(height * side, side * side):
        grid[np.uint64(index)] = 0


@inner
def hash_after(board: Board, point: int, player: int) -> np.uint64:
    """Return the hash that the board would have after a move on this empty point."""
    suicide = is_suicide(board, point, player)
    loser = player if suicide else opponent(player)
    result: np.uint64 = board.hash if suicide else board.hash ^ COLOR_KEYS[player, point]
    first = second = third = NO_POINT
    for step in STEPS:
        chain = board.head[point + step]
        counted = (chain == first) | (chain == second) | (chain == third)
        if board.color[point + step] == loser and board.liberties[chain] == 1 and not counted:
            first, second, third = chain, first, second
            stone = chain
            for _ in range(board.size[chain]):
                result ^= COLOR_KEYS[loser, stone]
                stone = board.next[stone]
    return result
