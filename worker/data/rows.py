"""A finished game as rows in KataGo's format. docs/data.md lists the channels.

N is the number of rows, T of turns, L the side of the rows' frame and A = L * L. Every target is from the side of the
player to move.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nn.batch import GLOBALS, PLANES
from worker.games import FinishedGame, targets
from worker.games.dice import derived_bits
from worker.games.weights import look_ahead
from worker.go import BLACK, EMPTY, MOVES, PASS, SIDE, WHITE, Count

Arrays = dict[str, NDArray[np.generic]]

FORMAT_VERSION = 3
_GLOBAL_TARGETS = 80
_SCORE_MARGIN = 60
"""The score distribution reaches this many points beyond the frame's area."""
_HORIZONS = np.array([0.176, 0.056, 0.016, 0.0])
"""How far ahead each blend of search values looks, in turns for each point of the board."""
_FUTURE_TURNS = (8, 32)
_SCORING_SCALE = 120
_KEEP_HISTORY_CHANCE = 0.98
_HASH_CHUNKS = ((0, 22), (22, 22), (44, 20), (64, 22), (86, 22), (108, 20))
"""First bit and length. A float32 holds each exactly."""

_WHITE_SIGN = np.zeros(3, np.int8)
_WHITE_SIGN[[WHITE, BLACK]] = 1, -1


def build_rows(game: FinishedGame, frame: int) -> Arrays:
    """The game's `row_count` rows: its turns in order, then its side positions, each as often as it has copies."""
    searches = np.flatnonzero(game.copies)
    seen = _replay(game, searches.tolist(), frame)
    policy, q_values = _move_targets(game, searches.tolist(), seen.mover_sign, frame)
    global_targets = _global_targets(game, searches, seen)
    once: Arrays = {
        "binaryInputNCHWPacked": _packed_planes(seen.planes),
        "globalInputNC": seen.global_features,
        "policyTargetsNCMove": policy,
        "globalTargetsNC": global_targets,
        "scoreDistrN": _score_distribution(global_targets[:, 20], frame),
        "valueTargetsNCHW": _point_targets(game, searches, seen, frame),
        "qValueTargetsNCMove": q_values,
    }
    rows = {name: np.repeat(array, game.copies[searches], axis=0) for name, array in once.items()}
    _draw_for_each_copy(game, rows, np.repeat(seen.mover_sign, game.copies[searches]))
    return rows


@dataclass(frozen=True)
class _Seen:
    """What a replay shows of the N positions that get rows."""

    planes: NDArray[np.int32]
    """[N, A]. Bit i is plane i."""
    global_features: NDArray[np.float32]
    mover_sign: NDArray[np.int8]
    """1 where White is to move, -1 where Black is."""
    turn: NDArray[np.int64]
    """Moves in the position's history, the unsearched opening included."""
    mover_komi: NDArray[np.float64]
    white_bonus: NDArray[np.float64]
    counts_as_area: NDArray[np.bool_]
    future_boards: NDArray[np.uint8]
    """[N, 2, height, width]. Empty for side positions."""


def _replay(game: FinishedGame, searches: list[int], frame: int) -> _Seen:
    record, start = game.record, game.record.start
    count, turns = len(searches), len(record.moves)
    draw_value = start.draw_equivalent_wins_for_white
    seen = _Seen(
        planes=np.empty((count, frame * frame), np.int32),
        global_features=np.empty((count, GLOBALS), np.float32),
        mover_sign=np.empty(count, np.int8),
        turn=np.empty(count, np.int64),
        mover_komi=np.empty(count),
        white_bonus=np.empty(count),
        counts_as_area=np.empty(count, np.bool_),
        future_boards=np.zeros((count, len(_FUTURE_TURNS), start.line.height, start.line.width), np.uint8),
    )
    replay = record.replay()
    for row, search in enumerate(searches):
        position = replay.at(*record.place(search))
        mover = position.to_move
        sign = 1 if mover == WHITE else -1
        advantage = sign * start.white_playout_advantage if search < turns else 0.0
        seen.planes[row], seen.global_features[row] = position.features(frame, draw_value, advantage)
        seen.mover_sign[row] = sign
        seen.turn[row] = position.turn
        seen.mover_komi[row] = position.self_komi(mover, draw_value)
        seen.white_bonus[row] = position.white_bonus
        seen.counts_as_area[row] = position.rules.scoring == "AREA" or position.encore_phase == 2

    in_game = [search for search in searches if search < turns]
    later_turns = np.minimum(np.add.outer(np.array(in_game, np.int64), _FUTURE_TURNS), turns)
    seen.future_boards[: len(in_game)] = replay.at(0).boards_along(record.moves)[later_turns]
    return seen


def _packed_planes(planes: NDArray[np.int32]) -> NDArray[np.uint8]:
    """[N, PLANES, ceil(A / 8)], high bit first."""
    point_bytes = planes.astype("<i4", copy=False).view(np.uint8).reshape(*planes.shape, 4)
    by_plane = np.unpackbits(point_bytes.transpose(0, 2, 1), axis=1, count=PLANES, bitorder="little")
    return np.packbits(by_plane, axis=2)


def _move_targets(
    game: FinishedGame, searches: list[int], mover_sign: NDArray[np.int8], frame: int
) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    """The policy targets [N, 2, A + 1] and the Q-value targets [N, 3, A + 1]."""
    record, area = game.record, frame * frame
    y, x = np.divmod(np.arange(MOVES), SIDE)
    column = y * frame + x
    column[PASS] = area

    policy = np.zeros((len(searches), 2, area + 1), np.int16)
    q_values = np.zeros((len(searches), 3, area + 1), np.int16)
    for row, search in enumerate(searches):
        table = targets.root_moves(record.searches[search])
        columns = column[table[targets.MOVE]]
        policy[row, 0, columns] = table[targets.POLICY_TARGET]
        q_values[row][:, columns] = table[targets.WHITE_WIN_LOSS :]
        if search + 1 < len(record.moves):
            reply = targets.root_moves(record.searches[search + 1])
            policy[row, 1, column[reply[targets.MOVE]]] = reply[targets.POLICY_TARGET]
        else:
            policy[row, 1] = 1  # it has no weight, but the trainer still divides by its sum
    q_values[:, :2] *= mover_sign[:, None, None]
    return policy, q_values


def _global_targets(game: FinishedGame, searches: NDArray[np.int64], seen: _Seen) -> NDArray[np.float32]:
    """[N, 80], but for the history masks."""
    record, start, outcome = game.record, game.record.start, game.outcome
    every_summary = targets.summaries(record.searches)
    summaries, turns, sign = every_summary[searches], len(record.moves), seen.mover_sign
    in_game = searches < turns
    scored = in_game & (outcome.count is not None)
    white_values = np.vstack([every_summary["white_values"][:turns], outcome.white_values])

    # [N, 5, 4]: the result, then the blends. A side position has no future, so its own search stands for all five.
    values = np.repeat(summaries["white_values"][:, None, :], 5, axis=1).astype(np.float64)
    values[in_game, 0] = outcome.white_values
    values[in_game, 1:] = look_ahead(white_values, _HORIZONS * start.line.width * start.line.height)[searches[in_game]]
    values[sign < 0, :, :2] = values[sign < 0, :, 1::-1]
    values[:, :, 3] = _clipped_score(values[:, :, 3] * sign[:, None])
    white_leads = np.array([game.white_leads.get(search, np.nan) for search in searches.tolist()])
    first_searches = [net.first_search for net in record.nets[1:]]
    game_hash = int(game.game_hash, 16)

    out = np.zeros((len(searches), _GLOBAL_TARGETS), np.float32)
    out[:, :20] = values.reshape(-1, 20)
    out[:, 20] = np.where(scored, sign * outcome.white_values[3], 0)
    out[:, 21] = _clipped_score(np.nan_to_num(sign * white_leads))
    out[in_game, 22] = _variance_time(white_values)[searches[in_game]]
    out[:, 25] = out[:, 26] = 1
    out[:, 27] = out[:, 34] = scored
    out[:, 28] = searches + 1 < turns
    out[:, 29] = ~np.isnan(white_leads)
    out[:, 30:33] = summaries["search_statistics"]
    out[:, 33] = in_game
    out[:, 41:47] = [(game_hash >> first) & ((1 << length) - 1) for first, length in _HASH_CHUNKS]
    out[:, 47] = seen.mover_komi
    out[:, 48] = seen.counts_as_area
    out[:, 49] = bool(first_searches)
    out[:, 50] = len(first_searches) - np.searchsorted(first_searches, searches, side="right")
    out[:, 51] = seen.turn
    out[:, 52] = bool(record.hit_move_limit)
    out[:, 53:57] = len(start.line.moves), start.extra_black_stones, start.kind, start.line.initial_turn_number
    out[:, 57:60] = summaries["white_net_statistics"]
    out[:, 57:59] *= sign[:, None]
    out[:, 60] = summaries["visits"]
    out[:, 61] = np.where(in_game, sign * (outcome.white_bonus - seen.white_bonus), 0)
    out[:, 62] = in_game & (not record.hit_move_limit)
    out[:, 63] = FORMAT_VERSION
    out[:, 68] = start.pass_alive_under_suicide_rules
    return out + np.float32(0)  # which turns -0 into 0


def _clipped_score(points: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.clip(points, -targets.SCORE_LIMIT, targets.SCORE_LIMIT)


def _variance_time(white_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """[T]. The squared swings of win minus loss that are still to come, each times the turns until it comes."""
    swings = np.diff(white_values[:, 0] - white_values[:, 1]) ** 2
    return swings[::-1].cumsum().cumsum()[::-1]


def _score_distribution(scores: NDArray[np.float32], frame: int) -> NDArray[np.int8]:
    """[N, 2A + 120]. 100 is shared between the two half-integer scores around each score."""
    middle = frame * frame + _SCORE_MARGIN
    place = np.clip(scores.astype(np.float64) + middle - 0.5, 0, 2 * middle - 1)
    lower = np.minimum(place.astype(np.int64), 2 * middle - 2)
    upper_share = np.floor(100 * (place - lower) + 0.5)
    distribution = np.zeros((len(scores), 2 * middle), np.int8)
    rows = np.arange(len(scores))
    distribution[rows, lower] = 100 - upper_share
    distribution[rows, lower + 1] = upper_share
    return distribution


def _point_targets(game: FinishedGame, searches: NDArray[np.int64], seen: _Seen, frame: int) -> NDArray[np.int8]:
    """[N, 5, L, L], but for the last channel."""
    out = np.zeros((len(searches), 5, frame, frame), np.int8)
    line = game.record.start.line
    on_board = out[:, :, : line.height, : line.width]
    if (count := game.outcome.count) is not None:
        on_board[searches < len(game.record.moves), :2] = _white_ownership_and_seki(count)
    on_board[:, 2:4] = _WHITE_SIGN[seen.future_boards]
    out *= seen.mover_sign[:, None, None, None]
    return out


def _white_ownership_and_seki(count: Count) -> NDArray[np.int8]:
    """[2, height, width]. The second marks the area that the rules did not count."""
    owners = np.stack([count.ownership, np.where(count.ownership == EMPTY, count.full_area, EMPTY)])
    return np.asarray(_WHITE_SIGN[owners])


def _draw_for_each_copy(game: FinishedGame, rows: Arrays, mover_sign: NDArray[np.int8]) -> None:
    """Fill in the two targets that are random, and so differ between the copies of a row."""
    random = np.random.default_rng(derived_bits(game.record.seed, "rows"))
    global_targets = rows["globalTargetsNC"]
    keeps_history = random.random((len(mover_sign), 5)) < _KEEP_HISTORY_CHANCE
    global_targets[:, 36:41] = np.logical_and.accumulate(keeps_history, axis=1)
    if (count := game.outcome.count) is not None:
        scored = global_targets[:, 34] == 1
        scoring = mover_sign[scored, None, None] * count.white_scoring.astype(np.float64) * _SCORING_SCALE
        height, width = count.white_scoring.shape
        rows["valueTargetsNCHW"][scored, 4, :height, :width] = np.floor(scoring + random.random(scoring.shape))
