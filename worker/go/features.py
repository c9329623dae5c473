"""Version 7 of KataGo's input features, from the point of view of the player to move."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from katafleet.worker.channels import CHANNELS, KOMI_MARGIN, KOMI_SCALE, first_channels
from katafleet.worker.go.areas import count_board
from katafleet.worker.go.board import ALL_BITS, build_board, chain_liberties, opponent, point_of, to_frame
from katafleet.worker.go.coordinates import EMPTY, PASS
from katafleet.worker.go.history import is_final_phase, mover_komi, pass_would_end_phase
from katafleet.worker.go.ladders import memo_entry, memo_key, read_ladders
from katafleet.worker.go.legality import BANNED, update_bans
from katafleet.worker.go.records import (
    BITMAP_WORDS,
    FIRST_POINT,
    NO_POINT,
    WALL,
    LadderMemoEntry,
    PositionRecord,
    Scratch,
)
from katafleet.worker.go.rules import GROUP_TAX, NO_TAX, SIMPLE_KO, SITUATIONAL_KO
from katafleet.worker.jit import inner
from katafleet.worker.native import prefetch

ON_BOARD, STONES, LIBERTIES, KO_BAN, KO_BLOCK = first_channels("on_board", "stones", "liberties", "ko_ban", "ko_block")
RECENT_MOVES, LADDERED, LADDER_ATTACK = first_channels("recent_moves", "laddered", "ladder_attack")
AREA, SECOND_ENCORE_STONES = first_channels("area", "second_encore_stones")

RECENT_PASSES, KOMI, SUPERKO, SUPERKO_KIND = first_channels("recent_passes", "scaled_komi", "superko", "superko_kind")
SUICIDE, TERRITORY_SCORING, TAX, ENCORE = first_channels("suicide", "territory_scoring", "tax", "encore")
PASS_ENDS_PHASE, ADVANTAGE, BUTTON, PARITY = first_channels("pass_ends_phase", "advantage", "button", "komi_parity")

_LIBERTY_BITS = np.array([0, 1, 2, 4, 0], np.int32) << LIBERTIES
_MEMO_ENTRY_BYTES = LadderMemoEntry.dtype.itemsize
_MOVES_SHOWN = CHANNELS["recent_moves"].width


@inner
def _pair(color: int, mover: int) -> int:
    """Encode a colour as two bits: 1 for the mover, 2 for the opponent, and 0 otherwise."""
    return (color == mover) + 2 * (color == opponent(mover))


@inner
def _fill_board_planes(pos: PositionRecord, scratch: Scratch) -> None:
    """Reset `scratch.planes` to the planes that need neither the move history nor ladders."""
    board, mover, planes = pos.board, pos.to_move, scratch.planes
    update_bans(pos)
    # Under territory scoring the net is not shown the area until the phase in which it is counted.
    shows_area = is_final_phase(pos)
    if shows_area:
        count_board(pos, scratch)
    for point in range(FIRST_POINT, board.end):
        planes[point] = (
            (board.color[point] != WALL) << ON_BOARD
            | _pair(board.color[point], mover) << STONES
            | (pos.status[point] & BANNED != 0) << KO_BAN
            | pos.blocked[point] << KO_BLOCK
            | _pair(scratch.owner[point] * shows_area, mover) << AREA
            | _pair(pos.second_encore_color[point], mover) << SECOND_ENCORE_STONES
        )
    for point in range(FIRST_POINT, board.end):
        liberties = chain_liberties(board, point) * (board.head[point] != NO_POINT)
        planes[point] |= _LIBERTY_BITS[min(liberties, 4)]


@inner
def _fill_ladder_planes(pos: PositionRecord, moves_shown: int, scratch: Scratch) -> None:
    """Add the ladder planes for this board and the two before it, which usually come from the memo."""
    key = memo_key(pos.board.hash, pos.board.ko)
    for age in range(3):
        board, attacker = pos.board, pos.to_move
        # If the history shown does not reach back this far, the oldest board that it does reach is used again.
        if 0 < age <= moves_shown:
            before = pos.earlier[(pos.turn - age) & 1]
            key = memo_key(before.hash, before.ko)
            if memo_entry(key, scratch).key != key:
                board, attacker = scratch.earlier_board, EMPTY
                build_board(board, before.color)
                board.ko = before.ko
        entry = memo_entry(key, scratch)
        if age == 0 or entry.key != key:
            read_ladders(board, attacker, 1 << LADDER_ATTACK, scratch)
        for word in range(BITMAP_WORDS):
            stones = entry.caught[word]
            while stones:
                scratch.planes[64 * word + np.int64(trailing_zeros(stones))] |= 1 << (LADDERED + age)
                stones &= stones - np.uint64(1)


@inner
def _komi_parity(komi: float, area: int) -> float:
    """Compute a triangle wave of period 2 that rises through zero at each komi that allows a draw on a full board."""
    above_draw = float(np.float32((komi - area % 2) % 2.0))
    if above_draw < 0.5:
        return above_draw
    return 1.0 - above_draw if above_draw < 1.5 else above_draw - 2.0


@inner
def _fill_rule_features(pos: PositionRecord, komi: float, advantage: float, features: NDArray[np.float32]) -> None:
    area = pos.board.area
    komi = min(max(komi, -area - KOMI_MARGIN), area + KOMI_MARGIN)
    features[KOMI] = komi / KOMI_SCALE
    features[SUPERKO] = pos.ko_rule != SIMPLE_KO
    features[SUPERKO_KIND] = 0.0 if pos.ko_rule == SIMPLE_KO else -0.5 if pos.ko_rule == SITUATIONAL_KO else 0.5
    features[SUICIDE] = pos.suicide_legal
    features[TERRITORY_SCORING] = pos.territory_scoring
    features[TAX], features[TAX + 1] = pos.tax_rule != NO_TAX, pos.tax_rule == GROUP_TAX
    features[ENCORE], features[ENCORE + 1] = pos.encore_phase > 0, pos.encore_phase == 2
    features[PASS_ENDS_PHASE] = pass_would_end_phase(pos)
    features[ADVANTAGE] = advantage != 0
    features[ADVANTAGE + 1] = 0.5 * advantage + 0.0  # adding zero turns -0.0 into 0.0
    features[BUTTON] = pos.has_button
    features[PARITY] = _komi_parity(komi, area) if is_final_phase(pos) else 0.0


@inner
def fill_features(
    pos: PositionRecord,
    scratch: Scratch,
    frame: int,
    draw_equivalent_wins_for_white: float,
    mover_playout_advantage: float,
    planes: NDArray[np.int32],
    global_features: NDArray[np.float32],
) -> None:
    """Write the net's inputs to `planes` [frame * frame] and `global_features` [19]. Bit i of a point is plane i."""
    for before in (pos.earlier[0], pos.earlier[1]):
        prefetch(memo_entry(memo_key(before.hash, before.ko), scratch), _MEMO_ENTRY_BYTES)
    prefetch(memo_entry(memo_key(pos.board.hash, pos.board.ko), scratch), _MEMO_ENTRY_BYTES)
    _fill_board_planes(pos, scratch)
    moves_shown = min(pos.phase_turns, 1 if pos.finished else _MOVES_SHOWN)
    for age in range(_MOVES_SHOWN):
        global_features[RECENT_PASSES + age] = 0
        if age < moves_shown:
            move = pos.moves[pos.turn - 1 - age]
            if move == PASS:
                global_features[RECENT_PASSES + age] = 1
            else:
                scratch.planes[point_of(move)] |= 1 << (RECENT_MOVES + age)
    _fill_ladder_planes(pos, moves_shown, scratch)
    _fill_rule_features(pos, mover_komi(pos, draw_equivalent_wins_for_white), mover_playout_advantage, global_features)
    to_frame(pos.board, scratch.planes, ALL_BITS, frame, planes)
