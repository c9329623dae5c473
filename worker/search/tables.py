"""Two lookup tables for the search. They use KataGo's grids, since the interpolation error affects its searches."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.search.records import CDF_TABLE_LENGTH, CDF_TABLE_RADIUS, SCORE_TABLE_RADIUS

SCORE_TABLE_SCALE = 19.0


@cache
def score_table() -> NDArray[np.float64]:
    """Tabulate the expectation of atan(score / 19) * 2 / pi for a normally distributed score, as [mean, stdev].

    Row i is for a mean of i - SCORE_TABLE_RADIUS - 0.5, and column j for a standard deviation of j.
    """
    # In tenths of a point every sample is an integer, so the curve is computed once and each row is a slice of it.
    deviations = np.arange(-50, 51)
    weights = np.exp(-0.5 * (deviations / 10) ** 2)
    reach = 70 * SCORE_TABLE_RADIUS
    curve = np.arctan(np.arange(-reach, reach) / 10 / SCORE_TABLE_SCALE) * (2 / np.pi)
    by_tenth = np.ascontiguousarray(curve.reshape(-1, 10).T)
    means = np.lib.stride_tricks.sliding_window_view(by_tenth, 2 * SCORE_TABLE_RADIUS, axis=1)
    lowest_mean = reach - 10 * SCORE_TABLE_RADIUS - 5
    starts = (np.divmod(lowest_mean + stdev * deviations, 10) for stdev in range(SCORE_TABLE_RADIUS))
    columns = [weights @ means[tenths, points] for points, tenths in starts]
    table: NDArray[np.float64] = np.stack(columns, axis=1) / weights.sum()
    return table


@cache
def cdf_table() -> NDArray[np.float64]:
    """Tabulate the CDF of Student's t distribution with three degrees of freedom, within CDF_TABLE_RADIUS of 0."""
    t = np.linspace(-CDF_TABLE_RADIUS, CDF_TABLE_RADIUS, CDF_TABLE_LENGTH) / np.sqrt(3)
    table: NDArray[np.float64] = 0.5 + (t / (1 + t * t) + np.arctan(t)) / np.pi
    table[0], table[-1] = 0, 1
    return table
