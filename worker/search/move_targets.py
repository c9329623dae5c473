"""Turns a search's root moves into a row's fixed-point targets. In NumPy, this would be the slowest part of a turn."""

import math

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.channels import MAX_Q_VISITS, Q_SCORE_SCALE, Q_WIN_LOSS_SCALE, SCORE_LIMIT
from katafleet.worker.jit import inner, kernel
from katafleet.worker.kernel_records import RecordArray
from katafleet.worker.search.records import RootMove

MOVE, POLICY_TARGET, WHITE_WIN_LOSS, WHITE_SCORE, VISITS = range(5)
"""The rows of a table of targets."""


@inner
def _fixed_point(value: float, limit: int, scale: int, dither: float) -> int:
    return max(min(math.floor(value * scale + dither), limit * scale), -limit * scale)


@kernel
def fill_move_targets(table: NDArray[np.int16], moves: RecordArray[RootMove], dither: float) -> None:
    """Fill `table` [5, C] from `moves` [C]. `dither` is uniform in [0, 1), and makes the rounding unbiased."""
    for i in range(len(moves)):
        entry = moves[i]
        table[MOVE, i], table[POLICY_TARGET, i] = entry.move, entry.policy_target
        table[WHITE_WIN_LOSS, i] = _fixed_point(entry.white_win_loss, 1, Q_WIN_LOSS_SCALE, dither)
        table[WHITE_SCORE, i] = _fixed_point(entry.white_score, SCORE_LIMIT, Q_SCORE_SCALE, dither)
        table[VISITS, i] = min(entry.child_visits, MAX_Q_VISITS)
