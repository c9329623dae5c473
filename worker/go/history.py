"""Plays moves and tracks a game's state: passes, the button, the encore's phases and repetitions."""

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.go.board import build_board, ko_victim, opponent, place_stone, point_of
from katafleet.worker.go.coordinates import BLACK, EMPTY, PASS, WHITE
from katafleet.worker.go.keys import BAN_KEYS, BLOCK_KEYS, PLAYER_KEYS, mix_hash
from katafleet.worker.go.records import HISTORY, NO_POINT, POINTS, PositionRecord, copy_bytes, offset_in_position
from katafleet.worker.go.rules import SIMPLE_KO, SITUATIONAL_KO, SPIGHT_KO
from katafleet.worker.jit import inner
from katafleet.worker.native import prefetch

_FIXED_BYTES, _MOVES_AT, _SITUATIONS_AT, _EVENTS_AT = map(
    offset_in_position, ("ban_hash", "moves", "situations", "events")
)


@inner
def copy_position(target: PositionRecord, source: PositionRecord) -> None:
    """Copy a position, without its ko bans and the unused parts of its history arrays."""
    copy_bytes(target, source, 0, _FIXED_BYTES)
    copy_bytes(target, source, _MOVES_AT, source.turn * 2)
    copy_bytes(target, source, _SITUATIONS_AT, source.situation_count * 8)
    copy_bytes(target, source, _EVENTS_AT, source.event_count * 8)
    target.bans_known = False


@inner
def prefetch_position(pos: PositionRecord) -> None:
    """Start to load what `copy_position` reads, but for the history."""
    prefetch(pos, _FIXED_BYTES)


@inner
def occurrences(hashes: NDArray[np.uint64], length: int, wanted: np.uint64) -> int:
    """Count how often `wanted` occurs among the first `length` hashes."""
    count = 0
    for index in range(length):
        count += hashes[index] == wanted
    return count


@inner
def situation_hash(pos: PositionRecord, board_hash: np.uint64, to_move: int) -> np.uint64:
    """Hash the state that must recur to count as a repetition under the ko rule in force."""
    situation = board_hash ^ pos.blocked_hash
    if (pos.ko_rule == SIMPLE_KO) | (pos.ko_rule == SITUATIONAL_KO) | (pos.encore_phase > 0):
        situation ^= PLAYER_KEYS[to_move]
    return situation


@inner
def ko_capture_event(pos: PositionRecord, point: int) -> np.uint64:
    """Return the entry for `pos.events` that stands for a ko capture on this point in the current position."""
    event: np.uint64 = pos.board.hash ^ PLAYER_KEYS[pos.to_move] ^ BAN_KEYS[point]
    return event


@inner
def _pass_event(pos: PositionRecord) -> np.uint64:
    event: np.uint64 = pos.board.hash ^ PLAYER_KEYS[pos.to_move] ^ pos.blocked_hash
    return event


@inner
def _passes_lift_bans(pos: PositionRecord) -> bool:
    """Whether a pass clears the repetition history.

    A game could then cycle for ever, so passing twice in the same situation ends the phase.
    """
    return (pos.ko_rule == SIMPLE_KO) | (pos.ko_rule == SPIGHT_KO) | (pos.encore_phase > 0)


@inner
def pass_would_end_phase(pos: PositionRecord) -> bool:
    if pos.passes_in_a_row > 0:
        return True
    return _passes_lift_bans(pos) and occurrences(pos.events, pos.event_count, _pass_event(pos)) > 0


@inner
def is_final_phase(pos: PositionRecord) -> bool:
    """Whether the game is scored when this phase ends."""
    return not pos.territory_scoring or pos.encore_phase == 2


@inner
def white_draw_adjustment(pos: PositionRecord, draw_equivalent_wins_for_white: float) -> float:
    """Return the value of a draw as up to half a point of White's komi, or 0 if the komi allows no draw."""
    can_draw = (int(pos.komi) == pos.komi) != pos.button_rule
    return float(np.float32(draw_equivalent_wins_for_white - 0.5)) if can_draw else 0.0


@inner
def mover_komi(pos: PositionRecord, draw_equivalent_wins_for_white: float) -> float:
    """Return the mover's komi with the bonus and the draw adjustment, rounded to float32 as in KataGo."""
    white_komi = np.float32(pos.komi + pos.white_bonus + white_draw_adjustment(pos, draw_equivalent_wins_for_white))
    return float(white_komi if pos.to_move == WHITE else -white_komi)


@inner
def _record_situation(pos: PositionRecord) -> None:
    pos.situations[pos.situation_count] = situation_hash(pos, pos.board.hash, pos.to_move)
    pos.situation_count += 1


@inner
def _record_event(pos: PositionRecord, event: np.uint64) -> None:
    pos.events[pos.event_count] = event
    pos.event_count += 1


@inner
def _begin_phase(pos: PositionRecord, phase: int) -> None:
    pos.encore_phase = phase
    pos.phase_turns = pos.passes_in_a_row = pos.situation_count = pos.event_count = 0
    pos.blocked_hash = np.uint64(0)
    pos.second_encore_hash = mix_hash(pos.board.hash) if phase == 2 else np.uint64(0)
    for point in range(POINTS):
        pos.blocked[point] = False
        pos.second_encore_color[point] = pos.board.color[point] * (phase == 2)
    _record_situation(pos)


@inner
def start_game(pos: PositionRecord) -> None:
    """Initialise the state of play from the position's set-up fields."""
    build_board(pos.board, pos.initial_color)
    pos.to_move = pos.initial_player
    pos.turn = 0
    pos.has_button = pos.button_rule
    pos.finished = pos.no_result = pos.bans_known = False
    for color in range(3):
        pos.stones_lost[color] = pos.initial_stones_lost[color]
    black_surplus = pos.stones_lost[BLACK] - pos.stones_lost[WHITE]
    for point in range(POINTS):
        color = pos.board.color[point]
        pos.ever_occupied[point] = color != EMPTY
        black_surplus += (color == BLACK) - (color == WHITE)
    # Territory is scored as area, minus a point for each stone played.
    pos.white_bonus = black_surplus if pos.territory_scoring else 0
    _begin_phase(pos, pos.initial_encore_phase)


@inner
def _toggle_block(pos: PositionRecord, point: int) -> None:
    pos.blocked[point] = not pos.blocked[point]
    pos.blocked_hash ^= BLOCK_KEYS[point]


@inner
def take_button(pos: PositionRecord) -> None:
    pos.has_button = False
    pos.white_bonus += 0.5 if pos.to_move == WHITE else -0.5


@inner
def _pass(pos: PositionRecord) -> bool:
    """Play a pass, and return whether it ends the phase."""
    pos.board.ko = NO_POINT
    if pos.has_button:
        # No earlier situation can recur, because the button was still available in all of them.
        take_button(pos)
        pos.situation_count = 0
        return False
    ends_phase = pass_would_end_phase(pos)
    if _passes_lift_bans(pos):
        pos.situation_count = 0
        _record_event(pos, _pass_event(pos))
    if pos.ko_rule != SPIGHT_KO or pos.encore_phase > 0:
        pos.passes_in_a_row += 1
    return ends_phase


@inner
def ko_at(pos: PositionRecord, point: int) -> int:
    """In the encore, return the ko stone that a legal move on this point would capture or pass for, or NO_POINT."""
    return ko_victim(pos.board, point, pos.to_move) if pos.board.color[point] == EMPTY else point


@inner
def _play_point(pos: PositionRecord, point: int) -> None:
    board, player = pos.board, pos.to_move
    pos.passes_in_a_row = 0
    pos.ever_occupied[point] = True
    if pos.encore_phase > 0:
        victim = ko_at(pos, point)
        if pos.blocked[victim]:
            _toggle_block(pos, victim)  # a pass for that ko, which does nothing else
            return
        if victim != NO_POINT:
            _record_event(pos, ko_capture_event(pos, point))
            _toggle_block(pos, point)

    captured = place_stone(board, point, player)
    pos.stones_lost[opponent(player) if captured > 0 else player] += abs(captured)
    if not is_final_phase(pos):
        pos.white_bonus += 1 if player == BLACK else -1
    if pos.encore_phase > 0 and captured != 0:
        board.ko = NO_POINT  # in the encore, blocks replace the simple ko rule
        for other in range(POINTS):
            if pos.blocked[other] and board.color[other] == EMPTY:
                _toggle_block(pos, other)


@inner
def play(pos: PositionRecord, move: int) -> None:
    """Play a legal move. As in KataGo, a move after the end resumes the game.

    Once the history is full, the game stays finished without a result, and moves are ignored.
    """
    if pos.turn == HISTORY:
        return
    board, before = pos.board, pos.earlier[pos.turn & 1]
    before.hash, before.ko = board.hash, board.ko
    for point in range(POINTS):
        before.color[point] = board.color[point]
    pos.phase_turns = (min(pos.phase_turns, 1) if pos.finished else pos.phase_turns) + 1
    pos.finished = pos.no_result = pos.bans_known = False

    ends_phase = may_repeat = False
    if move == PASS:
        ends_phase = _pass(pos)
    else:
        point = point_of(move)
        was_occupied = pos.ever_occupied[point] != 0
        _play_point(pos, point)
        may_repeat = was_occupied or board.color[point] == EMPTY

    pos.moves[pos.turn] = move
    pos.turn += 1
    pos.to_move = opponent(pos.to_move)
    _record_situation(pos)

    if ends_phase and is_final_phase(pos):
        pos.finished = True
    elif ends_phase:
        _begin_phase(pos, pos.encore_phase + 1)
    elif may_repeat and (pos.ko_rule == SIMPLE_KO or pos.encore_phase > 0):
        latest = pos.situations[pos.situation_count - 1]
        pos.finished = pos.no_result = occurrences(pos.situations, pos.situation_count, latest) >= 3
    if pos.turn == HISTORY:
        pos.finished = pos.no_result = True
