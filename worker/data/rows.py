"""Turns a finished game into training rows in KataGo's format. worker/channels.py declares the channels.

N is the number of rows, T of turns, L the side of the rows' frame and A = L * L. Every target is from the viewpoint
of the player to move.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from katafleet.worker import channels as c
from katafleet.worker.games import FinishedGame, targets
from katafleet.worker.games.rng import derived_bits
from katafleet.worker.games.weights import look_ahead
from katafleet.worker.go import BLACK, EMPTY, MOVES, PASS, SIDE, WHITE
from katafleet.worker.search import move_targets

Arrays = dict[str, NDArray[np.generic]]
Channels = dict[str, NDArray[Any]]

_HORIZONS = np.array([0.176, 0.056, 0.016, 0.0])
"""How far ahead each blend of search values looks, in turns per point of board area."""
_KEEP_HISTORY_CHANCE = 0.98

_WHITE_SIGN = np.zeros(3, np.int8)
_WHITE_SIGN[[WHITE, BLACK]] = 1, -1


def build_rows(game: FinishedGame, frame: int) -> Arrays:
    """Build the game's `row_count` rows: its turns in order, then its side positions, each repeated by `copies`."""
    searches = np.flatnonzero(game.copies)
    once = {name: np.zeros(shape, dtype) for name, (dtype, shape) in c.row_layout(len(searches), frame).items()}
    replayed = _replay(game, searches.tolist(), frame, once[c.INPUTS])
    once[c.PLANES][:] = _packed_planes(replayed.planes)
    out = c.by_name(once)
    _fill_move_targets(out, game, searches.tolist(), replayed, frame)
    _fill_global_targets(out, game, searches, replayed)
    once[c.TARGETS] += 0  # which turns -0 into 0
    _fill_score_distribution(once[c.SCORES], out["final_score"])
    _fill_point_targets(out, game, replayed)
    rows: Arrays = {name: np.repeat(array, game.copies[searches], axis=0) for name, array in once.items()}
    _draw_for_each_copy(c.by_name(rows), game, np.repeat(replayed.mover_sign, game.copies[searches]))
    return rows


@dataclass(frozen=True)
class _Replayed:
    """The data of the N positions that get rows, collected by replaying the game."""

    planes: NDArray[np.int32]
    """[N, A]. Bit i is plane i."""
    mover_sign: NDArray[np.int8]
    """1 where White is to move, -1 where Black is."""
    turn: NDArray[np.int64]
    """The number of moves in the position's history, including the unsearched opening."""
    mover_komi: NDArray[np.float64]
    white_bonus: NDArray[np.float64]
    counts_as_area: NDArray[np.bool_]
    sees_outcome: NDArray[np.bool_]
    """Whether the row gets the targets that come from later boards and moves. No side position does."""
    future_boards: NDArray[np.uint8]
    """[N, 2, height, width]. The boards `FUTURE_TURNS` later. They are empty where `sees_outcome` is False."""


def _replay(game: FinishedGame, searches: list[int], frame: int, global_features: NDArray[Any]) -> _Replayed:
    """Replay the game to the positions of `searches`. This also fills `global_features` [N, 19]."""
    record, start = game.record, game.record.start
    count, turns = len(searches), len(record.moves)
    draw_value = start.draw_equivalent_wins_for_white
    without_outcome = () if game.reanalysis_sees_outcome else record.reanalyses
    replayed = _Replayed(
        planes=np.empty((count, frame * frame), np.int32),
        mover_sign=np.empty(count, np.int8),
        turn=np.empty(count, np.int64),
        mover_komi=np.empty(count),
        white_bonus=np.empty(count),
        counts_as_area=np.empty(count, np.bool_),
        sees_outcome=np.array([search < turns and search not in without_outcome for search in searches], np.bool_),
        future_boards=np.zeros((count, len(c.FUTURE_TURNS), start.line.height, start.line.width), np.uint8),
    )
    replay = record.replay()
    for row, search in enumerate(searches):
        position = replay.at(*record.place(search))
        mover = position.to_move
        sign = 1 if mover == WHITE else -1
        advantage = sign * start.white_playout_advantage if search < turns else 0.0
        replayed.planes[row], global_features[row] = position.features(frame, draw_value, advantage)
        replayed.mover_sign[row] = sign
        replayed.turn[row] = position.turn
        replayed.mover_komi[row] = position.self_komi(mover, draw_value)
        replayed.white_bonus[row] = position.white_bonus
        replayed.counts_as_area[row] = position.rules.scoring == "AREA" or position.encore_phase == 2

    later_turns = np.minimum(np.add.outer(np.array(searches, np.int64)[replayed.sees_outcome], c.FUTURE_TURNS), turns)
    replayed.future_boards[replayed.sees_outcome] = replay.at(0).boards_along(record.moves)[later_turns]
    return replayed


def _packed_planes(planes: NDArray[np.int32]) -> NDArray[np.uint8]:
    """Pack the input planes into bits: [N, 22, ceil(A / 8)], high bit first."""
    point_bytes = planes.astype("<i4", copy=False).view(np.uint8).reshape(*planes.shape, 4)
    by_plane = np.unpackbits(point_bytes.transpose(0, 2, 1), axis=1, count=c.WIDTHS[c.PLANES], bitorder="little")
    return np.packbits(by_plane, axis=2)


def _fill_move_targets(out: Channels, game: FinishedGame, searches: list[int], replayed: _Replayed, frame: int) -> None:
    record, area = game.record, frame * frame
    y, x = np.divmod(np.arange(MOVES), SIDE)
    column = y * frame + x
    column[PASS] = area

    for row, search in enumerate(searches):
        table = targets.root_moves(record.final_search(search))
        columns = column[table[move_targets.MOVE]]
        out["policy"][row][columns] = table[move_targets.POLICY_TARGET]
        out["q_win_loss"][row][columns] = table[move_targets.WHITE_WIN_LOSS]
        out["q_score"][row][columns] = table[move_targets.WHITE_SCORE]
        out["q_visits"][row][columns] = table[move_targets.VISITS]
        if replayed.sees_outcome[row] and search + 1 < len(record.moves):
            reply = targets.root_moves(record.final_search(search + 1))
            out["next_policy"][row][column[reply[move_targets.MOVE]]] = reply[move_targets.POLICY_TARGET]
        else:
            out["next_policy"][row] = 1  # it has no weight, but the trainer still divides by its sum
    out["q_win_loss"] *= replayed.mover_sign[:, None]
    out["q_score"] *= replayed.mover_sign[:, None]


def _fill_global_targets(out: Channels, game: FinishedGame, searches: NDArray[np.int64], replayed: _Replayed) -> None:
    """Fill all the global targets except the history mask."""
    record, start, outcome = game.record, game.record.start, game.outcome
    every_summary = game.summaries
    summaries, turns, sign = every_summary[searches], len(record.moves), replayed.mover_sign
    in_game = searches < turns
    scored = replayed.sees_outcome & (outcome.count is not None)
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

    out["result"][:], out["search_values"][:] = values[:, 0], values[:, 4]
    out["blended_values"][:] = values[:, 1:4].reshape(-1, 12)
    out["final_score"][:] = np.where(scored, sign * outcome.white_values[3], 0)
    out["lead"][:] = _clipped_score(np.nan_to_num(sign * white_leads))
    out["variance_time"][in_game] = _variance_time(white_values)[searches[in_game]]
    out["row_weight"][:], out["policy_weight"][:] = start.training_weight, 1
    out["ownership_weight"][:] = out["scoring_weight"][:] = scored
    out["next_policy_weight"][:] = replayed.sees_outcome & (searches + 1 < turns)
    out["lead_weight"][:] = ~np.isnan(white_leads)
    out["search_statistics"][:] = summaries["search_statistics"]
    out["future_weight"][:] = replayed.sees_outcome
    out["game_hash"][:] = [(game_hash >> first) & ((1 << length) - 1) for first, length in c.HASH_PIECES]
    out["komi"][:], out["counts_area"][:], out["turn"][:] = replayed.mover_komi, replayed.counts_as_area, replayed.turn
    out["net_changed"][:] = bool(first_searches)
    out["nets_behind"][:] = len(first_searches) - np.searchsorted(first_searches, searches, side="right")
    out["hit_move_limit"][:] = bool(record.hit_move_limit)
    out["first_searched_turn"][:] = len(start.line.moves)
    out["extra_black_stones"][:], out["kind"][:] = start.extra_black_stones, start.kind
    out["initial_turn_number"][:] = start.line.initial_turn_number
    out["net_statistics"][:] = summaries["white_net_statistics"]
    out["net_statistics"][:, :2] *= sign[:, None]
    out["visits"][:] = summaries["visits"]
    out["bonus_to_come"][:] = np.where(in_game, sign * (outcome.white_bonus - replayed.white_bonus), 0)
    out["finished"][:] = in_game & (not record.hit_move_limit)
    out["format"][:] = c.FORMAT_VERSION
    out["pass_alive_under_suicide"][:] = start.pass_alive_under_suicide_rules
    out["no_territory_beside_atari"][:] = start.exclude_territory_adjacent_to_atari
    for row, search in enumerate(searches.tolist()):
        if search in record.reanalyses:
            out["reanalysed"][row], out["before_reanalysis"][row] = 1, game.before_reanalysis[search]
            out["nets_behind"][row] = len(first_searches) - record.reanalyses[search].net


def _clipped_score(points: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.clip(points, -c.SCORE_LIMIT, c.SCORE_LIMIT)


def _variance_time(white_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each turn's sum of the later squared swings of win minus loss, each times the turns until it. Shape [T]."""
    swings = np.diff(white_values[:, 0] - white_values[:, 1]) ** 2
    return swings[::-1].cumsum().cumsum()[::-1]


def _fill_score_distribution(distribution: NDArray[Any], scores: NDArray[np.float32]) -> None:
    """Fill `distribution` [N, 2A + 120] by splitting 100 between the two half-integers around each score."""
    middle = distribution.shape[1] // 2
    place = np.clip(scores.astype(np.float64) + middle - 0.5, 0, 2 * middle - 1)
    lower = np.minimum(place.astype(np.int64), 2 * middle - 2)
    upper_share = np.floor(100 * (place - lower) + 0.5)
    rows = np.arange(len(scores))
    distribution[rows, lower] = 100 - upper_share
    distribution[rows, lower + 1] = upper_share


def _fill_point_targets(out: Channels, game: FinishedGame, replayed: _Replayed) -> None:
    """Fill the future boards and the ownership targets. `_draw_for_each_copy` fills the scoring target."""
    height, width = replayed.future_boards.shape[2:]
    out["future_boards"][..., :height, :width] = (
        _WHITE_SIGN[replayed.future_boards] * replayed.mover_sign[:, None, None, None]
    )
    if (count := game.outcome.count) is not None:
        sign = (replayed.mover_sign * replayed.sees_outcome)[:, None, None]
        uncounted = np.where(count.ownership == EMPTY, count.full_area, EMPTY)
        out["ownership"][:, :height, :width] = sign * _WHITE_SIGN[count.ownership]
        out["uncounted_area"][:, :height, :width] = sign * _WHITE_SIGN[uncounted]


def _draw_for_each_copy(out: Channels, game: FinishedGame, mover_sign: NDArray[np.int8]) -> None:
    """Fill in the two targets that are random, and so differ between the copies of a row."""
    random = np.random.default_rng(derived_bits(game.record.seed, "rows"))
    keeps_history = random.random(out["history_mask"].shape) < _KEEP_HISTORY_CHANCE
    out["history_mask"][:] = np.logical_and.accumulate(keeps_history, axis=1)
    if (count := game.outcome.count) is not None:
        scored = out["scoring_weight"] == 1
        scoring = mover_sign[scored, None, None] * count.white_scoring.astype(np.float64) * c.SCORING_SCALE
        height, width = count.white_scoring.shape
        out["scoring"][scored, :height, :width] = np.floor(scoring + random.random(scoring.shape))
