"""Reads saved games and forks, with every check needed for them to continue and give valid rows."""

import math
from collections.abc import Container, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from katafleet.configs import Config
from katafleet.worker.channels import MAX_TOP_TARGET, Q_RANGE
from katafleet.worker.games import targets
from katafleet.worker.games.budget import max_playout_advantage
from katafleet.worker.games.journal import BadSave
from katafleet.worker.games.line import Line
from katafleet.worker.games.match.record import MatchRecord
from katafleet.worker.games.record import Fork, GameRecord, Start
from katafleet.worker.go import MAX_MOVES, MOVES, NO_MOVE
from katafleet.worker.search import move_targets

MAX_SIDE_POSITIONS = 4 * MAX_MOVES
MAX_SIDE_MOVES = 101
"""The length limit of a side line. One grows by two moves with probability 1/4, so no real one is this long."""

_TOLERANCE = 1e-4
_MAX_POINTS = 1e6


def read_record(saved: bytes, config: Config) -> GameRecord:
    """Read and check a saved selfplay game. Raises `BadSave`."""
    with _as_bad_save("the saved game cannot be resumed"):
        record = GameRecord.read(saved)
        if record.fork is not None:
            _check_line(record.fork.line, config)
        if record.started:
            _check_start(record.start, config)
            if record.searches:
                searches = [*record.searches, *(it.search for it in record.reanalyses.values())]
                _check_summaries(searches)
                _check_root_targets(searches, config)
            _check_komi_evals(record)
            _check_moves(record)
    return record


def read_match_record(saved: bytes, config: Config, pairs: Container[tuple[int, int]]) -> MatchRecord:
    """Read and check a saved match game, whose bots must be one of `pairs`. Raises `BadSave`."""
    with _as_bad_save("the saved game cannot be resumed"):
        record = MatchRecord.read(saved)
        assert record.match_start is not None
        _require((record.match_start.black, record.match_start.white) in pairs, "its bots do not meet here")
        _check_start(record.start, config)
        position = record.start.position()
        for turn in record.turns:
            _require(not position.finished, "it has a search after the end of the game")
            position.play(turn.move)
            chances = turn.white_win, turn.white_loss, turn.no_result
            _require(
                all(-_TOLERANCE <= chance <= 1 + _TOLERANCE for chance in chances)
                and all(abs(points) <= _MAX_POINTS for points in (turn.white_score, turn.mover_komi_bonus))
                and 0 <= turn.seconds < math.inf,
                "a search has a value out of range",
            )
    return record


def read_fork(saved: bytes, config: Config) -> Fork:
    """Read and check a stored fork. Raises `BadSave`."""
    with _as_bad_save("a stored fork cannot be played"):
        fork = Fork.model_validate_json(saved)
        _check_line(fork.line, config)
    return fork


@contextmanager
def _as_bad_save(context: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # this includes pydantic's errors and illegal moves
        raise BadSave(f"{context}: {' '.join(str(error).split())[:300]}") from error


def _require(condition: bool | np.bool_, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _check_line(line: Line, config: Config) -> None:
    fits = max(line.width, line.height) <= config.frame
    fills = line.width == line.height == config.frame
    _require(fills if config.full_frame else fits, f"this config has no room for a {line.width}x{line.height} board")
    line.last_position()


def _check_start(start: Start, config: Config) -> None:
    _check_line(start.line, config)
    _require(
        abs(start.white_playout_advantage) <= max_playout_advantage(config),
        "its playouts are more uneven than this config allows",
    )
    _require(start.hint_move == NO_MOVE or config.setup.hint_poses_prob > 0, "this config has no hints")


def _check_summaries(searches: list[bytes]) -> None:
    summaries = targets.summaries(searches)
    for name in ("white_values", "white_root_net_values"):
        chances = summaries[name][:, :3]
        _require(_all_within(chances, 0, 1), "a chance is outside 0 to 1")
        _require(_all_within(chances.sum(axis=1), 0.999, 1.001), "a search's chances do not add up to 1")
    net_win_loss, net_score, net_entropy = summaries["white_net_statistics"].T
    _require(
        _all_within(summaries["weight"], 0, 1)
        and _all_within(summaries["visits"], 1, 1 << 24)
        and _all_within(summaries["white_values"][:, 3], -_MAX_POINTS, _MAX_POINTS)
        and _all_within(summaries["search_statistics"][:, 0], 0, 1000)
        and _all_within(summaries["search_statistics"][:, 1:], 0, math.log(MOVES))
        and _all_within(net_win_loss, -1, 1)
        and _all_within(net_score, -_MAX_POINTS, _MAX_POINTS)
        and _all_within(net_entropy, 0, math.log(MOVES)),
        "a search has a value out of range",
    )


def _check_komi_evals(record: GameRecord) -> None:
    for by_komi in record.komi_evals.values():
        for lead, win_loss in by_komi.values():
            _require(abs(lead) <= _MAX_POINTS and abs(win_loss) <= 1 + _TOLERANCE, "a lead is out of range")


def _all_within(values: NDArray[np.float32], low: float, high: float) -> bool:
    """Whether all values are in the range, within the tolerance. NaN is not."""
    return bool(((values >= low - _TOLERANCE) & (values <= high + _TOLERANCE)).all())


def _check_moves(record: GameRecord) -> None:
    _require(len(record.sides) <= MAX_SIDE_POSITIONS, "it has too many side positions")
    _require(all(len(side.then) <= MAX_SIDE_MOVES for side in record.sides), "a side line is too long")
    replay = record.replay()
    for search in sorted(range(record.places), key=lambda search: record.place(search).turn):
        position = replay.at(*record.place(search))
        _require(not position.finished, "it has a search after the end of the game")
        if search < len(record.searches):
            for made in {record.searches[search], record.final_search(search)}:
                moves = targets.root_moves(made)[move_targets.MOVE]
                _require(position.legal_mask()[moves].all(), "a search has an illegal move")

    position = replay.at(len(record.moves))
    if record.hit_move_limit is False and not position.finished:
        position.end_if_all_pass_alive()
    if record.hit_move_limit is not None:
        _require(position.finished != record.hit_move_limit, "it does not end as it says")


def _check_root_targets(searches: list[bytes], config: Config) -> None:
    tables = [targets.root_moves(search) for search in searches]
    sizes = np.array([table.shape[1] for table in tables])
    _require(sizes.all(), "a search has no moves")
    table = np.concatenate(tables, axis=1)
    top_targets = np.maximum.reduceat(table[move_targets.POLICY_TARGET], sizes.cumsum() - sizes)
    lows, highs = Q_RANGE
    _require(
        (table.min(axis=1) >= (0, 0, *lows)).all()
        and (table.max(axis=1) <= (MOVES - 1, MAX_TOP_TARGET + 1, *highs)).all()
        and top_targets.all(),
        "a search has a target out of range",
    )
    # Only a Gumbel search lists unvisited moves. It gives them no values, and its top target is MAX_TOP_TARGET.
    is_gumbel = np.repeat(top_targets == MAX_TOP_TARGET, sizes) & (config.search.root_gumbel_moves > 0)
    has_value = table[[move_targets.WHITE_WIN_LOSS, move_targets.WHITE_SCORE]].any(axis=0)
    _require((is_gumbel & ~has_value)[table[move_targets.VISITS] == 0].all(), "a search has a move with no visits")
    numbered = np.sort(np.repeat(np.arange(len(tables)) * MOVES, sizes) + table[move_targets.MOVE])
    _require(np.diff(numbered).all(), "a search lists a move twice")
