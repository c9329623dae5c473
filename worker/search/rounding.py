"""Rounds a search's values to the fixed point of the rows. NumPy would take longer than all else in a turn."""

import math

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.jit import kernel


@kernel
def to_fixed_point(out: NDArray[np.int16], values: NDArray[np.float64], limit: int, scale: int, dither: float) -> None:
    """`out` and `values` are [C]. `dither`, uniform in [0, 1), makes the rounding unbiased."""
    for i in range(len(out)):
        out[i] = max(min(math.floor(values[i] * scale + dither), limit * scale), -limit * scale)
