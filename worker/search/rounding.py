"""Rounds a search's values to the fixed-point format of rows. In NumPy, this would be the slowest part of a turn."""

import math

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.jit import kernel


@kernel
def to_fixed_point(out: NDArray[np.int16], values: NDArray[np.float64], limit: int, scale: int, dither: float) -> None:
    """Write `values` [C], clipped to plus or minus `limit`, multiplied by `scale` and rounded, to `out` [C].

    `dither` is uniform in [0, 1), and makes the rounding unbiased.
    """
    for i in range(len(out)):
        out[i] = max(min(math.floor(values[i] * scale + dither), limit * scale), -limit * scale)
