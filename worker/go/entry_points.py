"""The kernels behind `Position`.

They take arrays of one record, which Numba accepts from Python many times faster than the record itself.
"""

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go.areas import by_move, find_independent_life, is_all_pass_alive, pass_alive_area, white_score
from katafleet.worker.go.board import point_of
from katafleet.worker.go.coordinates import SIDE
from katafleet.worker.go.features import fill_features
from katafleet.worker.go.history import (
    copy_position,
    ko_at,
    mover_komi,
    play,
    start_game,
    take_button,
    white_draw_adjustment,
)
from katafleet.worker.go.legality import is_legal, legal_moves
from katafleet.worker.go.records import MAX_MOVES, POINTS, PositionRecord, Scratch
from katafleet.worker.jit import kernel
from katafleet.worker.kernel_records import RecordArray

Positions = RecordArray[PositionRecord]
Scratches = RecordArray[Scratch]


@kernel
def copy(target: Positions, source: Positions) -> None:
    copy_position(target[0], source[0])


@kernel
def replay(position: Positions, moves: NDArray[np.int16]) -> None:
    """Reset the game to its start, and play these moves, which must be legal."""
    start_game(position[0])
    for move in moves:
        play(position[0], move)


@kernel
def try_move(position: Positions, move: int, commit: bool) -> bool:
    """Return whether the move is legal. With `commit`, also play it if it is."""
    legal = is_legal(position[0], move)
    if legal and commit:
        play(position[0], move)
    return legal


@kernel
def try_moves(position: Positions, moves: NDArray[np.int64], colors: NDArray[np.int8]) -> int:
    """Play the moves up to the first illegal one, and return how many were played.

    Row i of `colors` [any length, POINTS] receives the board after move i.
    """
    pos = position[0]
    for index in range(len(moves)):
        if pos.turn >= MAX_MOVES or not is_legal(pos, moves[index]):
            return index
        play(pos, moves[index])
        if index < len(colors):
            for point in range(POINTS):
                colors[index, point] = pos.board.color[point]
    return len(moves)


@kernel
def list_legal(position: Positions, legal: NDArray[np.uint8]) -> None:
    legal_moves(position[0], SIDE, legal)


@kernel
def is_blocked_ko(position: Positions, move: int) -> bool:
    """Whether this legal move in the encore is at a blocked ko, which makes it a pass for that ko."""
    pos = position[0]
    return bool(pos.blocked[ko_at(pos, point_of(move))])


@kernel
def komi_terms(position: Positions, draw_equivalent_wins_for_white: float) -> tuple[float, float]:
    """Return the mover's total komi, and White's komi adjustment for draws."""
    pos = position[0]
    return mover_komi(pos, draw_equivalent_wins_for_white), white_draw_adjustment(pos, draw_equivalent_wins_for_white)


@kernel
def end(position: Positions) -> None:
    """Mark the game as finished. An untaken button goes to the player to move."""
    pos = position[0]
    if pos.has_button:
        take_button(pos)
    pos.finished, pos.no_result = True, False


@kernel
def features(
    position: Positions,
    scratch: Scratches,
    frame: int,
    draw_equivalent_wins_for_white: float,
    mover_playout_advantage: float,
    planes: NDArray[np.int32],
    global_features: NDArray[np.float32],
) -> None:
    fill_features(
        position[0], scratch[0], frame, draw_equivalent_wins_for_white, mover_playout_advantage, planes, global_features
    )


@kernel
def find_pass_alive(position: Positions, scratch: Scratches, area: NDArray[np.uint8]) -> None:
    pass_alive_area(position[0], scratch[0], area)


@kernel
def all_pass_alive(position: Positions, scratch: Scratches) -> bool:
    return is_all_pass_alive(position[0], scratch[0])


@kernel
def count(position: Positions, scratch: Scratches, grids: NDArray[np.uint8]) -> float:
    """Return White's score. `grids` [3, MOVES] receives the ownership, the whole area and the independent life."""
    pos = position[0]
    work = scratch[0]
    score = white_score(pos, work)
    find_independent_life(pos.board, work)
    by_move(pos.board, work.owner, grids[0])
    by_move(pos.board, work.area, grids[1])
    by_move(pos.board, work.independent, grids[2])
    return score
