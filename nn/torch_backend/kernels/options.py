"""How kernels, and the functions inside them, are compiled."""

from collections.abc import Callable
from typing import Any

import triton


def kernel(function: Callable[..., Any]) -> Any:
    """Make a Triton kernel that is not specialised on its run-time sizes.

    Triton would otherwise compile again whenever one of them is 1 or a multiple of 16.
    """
    return triton.jit(function, do_not_specialize=["boards", "side", "outer_side", "rows"])


def inner(function: Callable[..., Any]) -> Any:
    return triton.jit(function)
