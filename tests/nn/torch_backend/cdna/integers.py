"""The integer operations that scalar and vector instructions share."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tests.nn.torch_backend.cdna.memory import Array

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "lg": lambda a, b: (a < b) | (a > b),
    "neq": operator.ne,
    "o": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "u": lambda a, b: np.isnan(a) | np.isnan(b),
}


def with_carry(exact: Array) -> tuple[Array, Array]:
    """Return a 64-bit sum of unsigned words, and whether it carried or borrowed."""
    return exact, exact >> 32 != 0


def bit_field(value: Array, start: Array, width: Array) -> Array:
    """Extract a field, which is signed if `value` is INT32."""
    start, width = (start & 31).astype(np.int64), (width & 31).astype(np.int64)
    bits: Array = value.astype(np.int64) >> start & (1 << width) - 1
    return bits - (bits << 1 & 1 << width) if value.dtype == np.int32 else bits


def reverse_bits(value: Array) -> Array:
    return np.asarray(sum((value >> bit & 1) << 31 - bit for bit in range(32)))
