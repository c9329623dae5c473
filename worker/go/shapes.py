"""Small questions that a search asks about one move, which must be on the board."""

import numpy as np
from numpy.typing import NDArray

from worker.go.board import captures, chain_liberties, count_neighbors, point_of
from worker.go.coordinates import EMPTY, SIDE
from worker.go.records import NO_POINT, STEPS, STRIDE
from worker.jit import Record, inner


@inner
def has_simple_ko(pos: Record) -> bool:
    found: bool = pos.board.ko != NO_POINT
    return found


@inner
def color_at(pos: Record, move: int) -> int:
    color: int = pos.board.color[point_of(move)]
    return color


@inner
def liberties_at(pos: Record, move: int) -> int:
    return 0 if color_at(pos, move) == EMPTY else chain_liberties(pos.board, point_of(move))


@inner
def would_capture(pos: Record, move: int) -> bool:
    return color_at(pos, move) == EMPTY and captures(pos.board, point_of(move), pos.to_move)


@inner
def is_adjacent_to(pos: Record, move: int, player: int) -> bool:
    return count_neighbors(pos.board, point_of(move), player) > 0


@inner
def connects_unsettled_chains(pos: Record, move: int, pass_alive: NDArray[np.uint8]) -> bool:
    """Whether the move joins chains of the mover's, one of them in nobody's pass-alive area [MOVES].

    A move inside the mover's own pass-alive area does not count.
    """
    board, point = pos.board, point_of(move)
    if board.color[point] != EMPTY or pass_alive[move] == pos.to_move:
        return False
    last_chain = NO_POINT
    several = unsettled = False
    for step in STEPS:
        if board.color[point + step] == pos.to_move:
            several |= last_chain != NO_POINT and last_chain != board.head[point + step]
            last_chain = board.head[point + step]
            unsettled |= pass_alive[move + (step // STRIDE * SIDE if abs(step) == STRIDE else step)] == EMPTY
    return several and unsettled
