"""Computes White's utility for a game's outcome and score."""

import math

from katafleet.worker.jit import double, inner
from katafleet.worker.search.records import SCORE_TABLE_RADIUS, Node, Search, Workspace
from katafleet.worker.search.tables import SCORE_TABLE_SCALE

STATIC_SCALE = 2.0


@inner
def clamp_to_table(index: float, length: int) -> float:
    """Clamp a fractional index so that a table has an entry on either side of it.

    Kernels check no bounds, so even a NaN must land inside the table.
    """
    return min(index, length - 1.000001) if index > 0 else 0.0


@inner
def _squashed_score(workspace: Workspace, mean: float, stdev: float, scale: float) -> float:
    """Return the expectation of atan(score / scale) * 2 / pi, by bilinear interpolation."""
    stretch = SCORE_TABLE_SCALE / scale
    row = clamp_to_table(mean * stretch + SCORE_TABLE_RADIUS + 0.5, 2 * SCORE_TABLE_RADIUS)
    column = clamp_to_table(stdev * stretch, SCORE_TABLE_RADIUS)
    i, j = int(row), int(column)
    table = workspace.score_table
    low = table[i, j] + (column - j) * (table[i, j + 1] - table[i, j])
    high = table[i + 1, j] + (column - j) * (table[i + 1, j + 1] - table[i + 1, j])
    squashed: float = low + (row - i) * (high - low)
    return squashed


@inner
def utility_range(workspace: Workspace) -> float:
    """Return the largest possible absolute value of a utility."""
    score_range = workspace.static_score_utility_factor + workspace.dynamic_score_utility_factor
    return workspace.win_loss_utility_factor + score_range


@inner
def score_utility(workspace: Workspace, search: Search, score: float, score_sq: float, bonus: float) -> float:
    """Return the static plus the dynamic utility of a score distribution that is shifted by `bonus` points."""
    stdev = math.sqrt(max(0.0, score_sq - score * score))
    static = _squashed_score(workspace, score + bonus, stdev, STATIC_SCALE * search.board_side)
    dynamic = _squashed_score(
        workspace, score + bonus - search.score_centre, stdev, workspace.dynamic_score_center_scale * search.board_side
    )
    return static * workspace.static_score_utility_factor + dynamic * workspace.dynamic_score_utility_factor


@inner
def _squashed_slope(score: float, scale: float) -> float:
    return scale / (scale * scale + score * score) * (2.0 / math.pi)


@inner
def score_utility_slope(workspace: Workspace, search: Search, score: float) -> float:
    """Return the derivative of the score utility at a score that is certain."""
    static = _squashed_slope(score, STATIC_SCALE * search.board_side)
    dynamic = _squashed_slope(score - search.score_centre, workspace.dynamic_score_center_scale * search.board_side)
    return static * workspace.static_score_utility_factor + dynamic * workspace.dynamic_score_utility_factor


@inner
def outcome_utility(
    workspace: Workspace, search: Search, win_loss: float, no_result: float, score: float, score_sq: float
) -> float:
    """Return the total utility of these outcome probabilities and this score distribution."""
    result = win_loss * workspace.win_loss_utility_factor + no_result * search.no_result_utility
    return result + score_utility(workspace, search, double(score), double(score_sq), 0.0)


@inner
def utility_with_bonus(workspace: Workspace, search: Search, child: Node, move: int) -> float:
    """Return the utility of one of the root's children, with its move's ending bonus added to the score."""
    utility = child.utility
    bonus = double(search.white_bonus[move])
    if bonus != 0:
        with_bonus = score_utility(workspace, search, child.score, child.score_sq, bonus)
        utility += with_bonus - score_utility(workspace, search, child.score, child.score_sq, 0.0)
    return utility


@inner
def centre_score(workspace: Workspace, search: Search, expected_score: float) -> None:
    """Centre the dynamic score utility near the expected score, a little towards zero."""
    max_pull = search.board_side * workspace.dynamic_score_center_scale
    pull = expected_score * workspace.dynamic_score_center_zero_weight
    search.score_centre = expected_score - min(max(pull, -max_pull), max_pull)
    search.centred = True
