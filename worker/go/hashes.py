"""The hashes by which a search identifies positions. Each merges exactly the positions that KataGo's hash merges."""

import numpy as np

from katafleet.worker.go.areas import leaves_out_last_liberties
from katafleet.worker.go.board import chain_liberties, point_of
from katafleet.worker.go.coordinates import EMPTY, NO_MOVE, PASS, SIDE
from katafleet.worker.go.history import mover_komi, pass_would_end_phase
from katafleet.worker.go.keys import PLAYER_KEYS, mix_hash
from katafleet.worker.go.legality import update_bans
from katafleet.worker.go.records import STEPS, STRIDE, Board, PositionRecord, Scratch
from katafleet.worker.jit import inner

_LAST_LIBERTIES_BIT = 60
_KOMI_STEPS_PER_POINT = 256
_PATTERN_RADIUS = 2


@inner
def evaluation_hash(pos: PositionRecord, draw_equivalent_wins_for_white: float) -> np.uint64:
    """Hash everything in the net's inputs except the recent moves: the stones, the mover, ko bans, rules and komi."""
    update_bans(pos)
    terms = int(mover_komi(pos, draw_equivalent_wins_for_white) * _KOMI_STEPS_PER_POINT)
    terms = ((terms * 4 + pos.ko_rule) * 4 + pos.tax_rule) * 4 + pos.encore_phase
    for flag in (
        pos.territory_scoring,
        pos.suicide_legal,
        pos.suicide_legal | pos.pass_alive_under_suicide_rules,
        pos.has_button,
        pos.finished,
        pass_would_end_phase(pos),
    ):
        terms = terms * 2 + flag
    terms ^= int(leaves_out_last_liberties(pos)) << _LAST_LIBERTIES_BIT
    kos = pos.ban_hash ^ pos.blocked_hash
    stones = pos.board.hash ^ pos.second_encore_hash
    result: np.uint64 = stones ^ kos ^ PLAYER_KEYS[pos.to_move] ^ mix_hash(np.uint64(terms))
    return result


@inner
def _is_hard_to_undo(pos: PositionRecord, bound: int, scratch: Scratch) -> bool:
    """Whether a cycle through the last move must be longer than `bound` moves.

    To repeat the position, the chain just played has to be captured and the empty regions beside it have to be filled.
    """
    if pos.turn == 0:
        return True
    if pos.moves[pos.turn - 1] == PASS:
        return False
    board, queue = pos.board, scratch.queue
    point = point_of(pos.moves[pos.turn - 1])
    queue[0] = point
    end = 1
    if board.color[point] != EMPTY:
        end = board.size[board.head[point]]
        if end + chain_liberties(board, point) > bound:
            return True
        for index in range(1, end):
            queue[index] = board.next[queue[index - 1]]
    cursor = 0
    while cursor < end <= bound:
        for step in STEPS:
            neighbor = queue[cursor] + step
            if board.color[neighbor] == EMPTY:
                queue[end] = neighbor
                index = 0
                while queue[index] != neighbor:
                    index += 1
                end += index == end
        cursor += 1
    return end > bound


@inner
def graph_hash(
    previous_hash: np.uint64,
    pos: PositionRecord,
    rep_bound: int,
    draw_equivalent_wins_for_white: float,
    scratch: Scratch,
) -> np.uint64:
    """Return a node's key in the graph, given its parent's. It depends on the path if a short cycle is possible."""
    state = evaluation_hash(pos, draw_equivalent_wins_for_white) + mix_hash(np.uint64(pos.passes_in_a_row))
    return state if _is_hard_to_undo(pos, rep_bound, scratch) else mix_hash(previous_hash) + state


@inner
def _pattern_digit(board: Board, point: int) -> int:
    """Encode a point's colour, and whether its chain is in atari, as a number below 8."""
    color: int = board.color[point]
    return color + 2 * ((color != EMPTY) & (chain_liberties(board, point) == 1))


@inner
def local_pattern_hash(pos: PositionRecord, move: int) -> np.uint64:
    """Return the key of the subtree value bias for a move that is about to be played.

    It covers the mover, this move and the previous one, the ko point, and the stones and ataris in the 5x5 square
    around the move.
    """
    board = pos.board
    last_move = pos.moves[pos.turn - 1] if pos.turn > 0 else NO_MOVE
    result = mix_hash(np.uint64(((last_move * 512 + move) * 512 + board.ko) * 4 + pos.to_move))
    if move == PASS:
        return result
    center, y, x = point_of(move), move // SIDE, move % SIDE
    for down in range(max(-_PATTERN_RADIUS, -y), min(_PATTERN_RADIUS + 1, pos.height - y)):
        row = 0
        for right in range(max(-_PATTERN_RADIUS, -x), min(_PATTERN_RADIUS + 1, pos.width - x)):
            row = row * 8 + _pattern_digit(board, center + down * STRIDE + right)
        result = mix_hash(result + np.uint64(row))
    if pos.width == 2 and x == 1 and y + 3 < pos.height:
        # On so narrow a board KataGo's square runs off the right edge, and onto the start of the next row.
        result = mix_hash(result + np.uint64(_pattern_digit(board, center + 3 * STRIDE - 1)))
    return result
