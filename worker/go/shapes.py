"""Local checks that the search makes on a move at the root. The move must be on the board, and not a pass."""

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go.board import chain_liberties, count_neighbors, opponent, point_of
from katafleet.worker.go.coordinates import EMPTY
from katafleet.worker.go.records import NO_POINT, STEPS, STRIDE, PositionRecord
from katafleet.worker.jit import inner


@inner
def has_simple_ko(pos: PositionRecord) -> bool:
    """Whether the last move took a ko that cannot be retaken at once."""
    return pos.board.ko != NO_POINT


@inner
def would_capture(pos: PositionRecord, move: int) -> bool:
    board, point = pos.board, point_of(move)
    found = False
    for step in STEPS:
        found |= board.color[point + step] == opponent(pos.to_move) and chain_liberties(board, point + step) == 1
    return found and board.color[point] == EMPTY


@inner
def is_adjacent_to(pos: PositionRecord, move: int, player: int) -> bool:
    """Whether the move is next to one of this player's stones."""
    return count_neighbors(pos.board, point_of(move), player) > 0


@inner
def connects_unsettled_chains(pos: PositionRecord, move: int, pass_alive: NDArray[np.uint8]) -> bool:
    """Whether the move joins several of the mover's chains, at least one of which is outside `pass_alive` [MOVES].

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
            neighbor = move + step - int(step / STRIDE)  # a row of moves is one shorter than a row of points
            unsettled |= pass_alive[neighbor] == EMPTY
    return several and unsettled
