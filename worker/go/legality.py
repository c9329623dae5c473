"""Finds the legal moves. Ko bans are computed only on demand, which keeps `play` cheap."""

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go.board import (
    chain_liberties,
    count_neighbors,
    hash_after,
    is_suicide,
    ko_victim,
    opponent,
    point_of,
    to_frame,
)
from katafleet.worker.go.coordinates import EMPTY, PASS
from katafleet.worker.go.history import ko_capture_event, occurrences, situation_hash
from katafleet.worker.go.keys import BAN_KEYS
from katafleet.worker.go.records import FIRST_POINT, NO_POINT, PositionRecord
from katafleet.worker.go.rules import SIMPLE_KO
from katafleet.worker.jit import inner

# Bits of a point's status. In the encore a banned capture may still be legal, as a pass for that ko.
LEGAL = 1
BANNED = 2
_UNDECIDED = 4


@inner
def _status(pos: PositionRecord, point: int) -> int:
    """Compute a point's LEGAL and BANNED bits for the player to move."""
    board, player = pos.board, pos.to_move
    if board.color[point] != EMPTY:
        # Choosing a blocked stone that could otherwise be taken is a pass for its ko.
        is_ko = pos.blocked[point] and board.size[board.head[point]] == 1 and chain_liberties(board, point) == 1
        return LEGAL if is_ko and board.color[point] == opponent(player) else 0
    if point == board.ko:
        return BANNED
    suicide = is_suicide(board, point, player)
    if suicide and not (pos.suicide_legal and count_neighbors(board, point, player) > 0):
        return 0

    if pos.encore_phase > 0:
        # A player may take each ko only once in any one position.
        victim = ko_victim(board, point, player)
        if victim != NO_POINT and occurrences(pos.events, pos.event_count, ko_capture_event(pos, point)) > 0:
            return BANNED | LEGAL if pos.blocked[victim] else BANNED
    elif pos.ko_rule != SIMPLE_KO and (suicide or pos.ever_occupied[point]):
        situation = situation_hash(pos, hash_after(board, point, player), opponent(player))
        if occurrences(pos.situations, pos.situation_count, situation) > 0:
            return BANNED
    return LEGAL


@inner
def is_legal(pos: PositionRecord, move: int) -> bool:
    return move == PASS or (0 <= move < PASS and _status(pos, point_of(move)) & LEGAL != 0)


@inner
def update_bans(pos: PositionRecord) -> None:
    """Bring `pos.status` and `pos.ban_hash` up to date."""
    if pos.bans_known:
        return
    board, status = pos.board, pos.status
    # Most points are stones, or never-occupied points with an empty neighbour. This branchless loop is vectorised.
    for point in range(FIRST_POINT, board.end):
        empty = board.color[point] == EMPTY
        plain = (pos.ever_occupied[point] == 0) & (count_neighbors(board, point, EMPTY) > 0)
        status[point] = (empty & plain) * LEGAL + ((empty & (not plain)) | (pos.blocked[point] != 0)) * _UNDECIDED
    pos.ban_hash = np.uint64(0)
    for point in range(FIRST_POINT, board.end):
        if status[point] == _UNDECIDED:
            status[point] = _status(pos, point)
            if status[point] & BANNED:
                pos.ban_hash ^= BAN_KEYS[point]
    pos.bans_known = True


@inner
def legal_moves(pos: PositionRecord, frame: int, legal: NDArray[np.uint8]) -> None:
    """Write 1 or 0 to `legal` [frame * frame + 1] for each point of a frame, row by row, and then 1 for the pass."""
    update_bans(pos)
    to_frame(pos.board, pos.status, LEGAL, frame, legal)
    legal[frame * frame] = 1
