"""As `kernels.options`, for Gluon."""

from collections.abc import Callable
from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

M = gl.constexpr(128)
"""The rows of every tile. Each of eight warps holds 16."""


def kernel(function: Callable[..., Any]) -> Any:
    return gluon.jit(function, do_not_specialize=["boards", "side", "rows"])


def inner(function: Callable[..., Any]) -> Any:
    return gluon.jit(function)


def sums_layout(columns: gl.constexpr) -> gl.constexpr:
    """Return the layout in which the warps hold a product [M, columns]."""
    return gl.constexpr(gl.NVMMADistributedLayout([3, 0], [8, 1], [16, columns.value, 16]))


def left_layout(sums: gl.constexpr) -> gl.constexpr:
    """Return the layout of an FP16 left operand in registers, for a product whose layout is `sums`."""
    return gl.constexpr(gl.DotOperandLayout(0, sums.value, 2))
