"""How kernels, and the functions inside them, are compiled."""

from collections.abc import Callable
from typing import Any

import triton


def kernel(function: Callable[..., Any]) -> Any:
    """Triton would otherwise compile anew whenever one of these sizes is 1 or a multiple of 16."""
    return triton.jit(function, do_not_specialize=["boards", "side", "rows"])


def inner(function: Callable[..., Any]) -> Any:
    return triton.jit(function)
