"""Turns a policy's logits into probabilities, in loops that the compiler can vectorise.

A branch on each move's legality would be mispredicted too often, and libm's `exp` takes one number at a time.
"""

import math

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.jit import inner

_SIGN_MASK = 0x7FFFFFFF
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_LOWEST = np.float32(-87)
"""Below this, the exponential is not a normal FP32 number."""
_LOG2_E = np.float32(1 / math.log(2))
_LN2_HIGH = np.float32(355 / 512)
"""The first few bits of ln 2, so that a product with a small integer is exact."""
_LN2_LOW = np.float32(math.log(2) - 355 / 512)
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))
_SUM_UNIT = 2.0**-29
"""The terms are summed as integers in this unit, because a sum of floats must be taken in order."""


@inner
def _ordered(bits: np.int32) -> np.int32:
    """Map a float's bits to an integer that sorts as the float does, or such an integer back to the bits."""
    return np.int32(bits ^ (bits >> 31 & _SIGN_MASK))


@inner
def _exp(x: np.float32) -> np.float32:
    """Return exp(x) for `_LOWEST` <= x <= 0, to within two ulps."""
    doublings = np.int32(x * _LOG2_E - np.float32(0.5))
    rest = x - np.float32(doublings) * _LN2_HIGH - np.float32(doublings) * _LN2_LOW
    series = np.float32(0)
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    return series * np.int32(doublings + _EXPONENT_BIAS << _MANTISSA_BITS).view(np.float32)


@inner
def softmax(
    logits: NDArray[np.float32], legal: NDArray[np.uint8], sharpness: float, policy: NDArray[np.float32]
) -> None:
    """Write the softmax of the finite `logits` [P] times `sharpness` to `policy`, with -1 for each illegal move."""
    largest = np.int32(-_SIGN_MASK)
    for index in range(len(logits)):
        key = _ordered(np.float32(logits[index]).view(np.int32))
        largest = max(largest, key if legal[index] else np.int32(-_SIGN_MASK))
    top, units = np.int32(_ordered(largest)).view(np.float32), 0
    for index in range(len(logits)):
        term = _exp(min(max((logits[index] - top) * np.float32(sharpness), _LOWEST), np.float32(0)))
        policy[index] = term = term if legal[index] else np.float32(0)
        units += int(np.int32(term * np.float32(1 / _SUM_UNIT) + np.float32(0.5)))
    share = np.float32(1 / (units * _SUM_UNIT))
    for index in range(len(logits)):
        policy[index] = policy[index] * share if legal[index] else np.float32(-1)
