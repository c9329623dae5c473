"""What all kernels share: the compile options, the storage scale and the activations."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

# The trunks of large trained nets outgrow FP16, whose small end has range to spare.
HEADROOM = tl.constexpr(8.0)
# A gated layer's weights alternate between this many gate columns and as many linear ones. Both halves of a pair then
# land in the registers of one thread.
GATE_GROUP = tl.constexpr(16)
LOG2_E = tl.constexpr(1.4426950408889634)


def kernel(function: Callable[..., Any]) -> Any:
    """Triton would otherwise compile anew whenever one of these sizes is 1 or a multiple of 16."""
    return triton.jit(function, do_not_specialize=["boards", "side", "rows"])


def inner(function: Callable[..., Any]) -> Any:
    return triton.jit(function)


@inner
def reciprocal(x: tl.tensor) -> tl.tensor:
    """1 / x for positive x, infinity included, in two instructions. A true division takes about eight."""
    root = tl.rsqrt(x)
    return root * root


@inner
def activate(x: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "relu":
        x = tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL)
    elif ACTIVATION == "silu":
        x = x * reciprocal(1.0 + tl.exp2(x * -LOG2_E))
    elif ACTIVATION == "mish":
        # tanh(softplus(x)) = 1 - 2 / (e (e + 2) + 2) with e = exp(x)
        e = tl.exp2(x * LOG2_E)
        x = x * (1.0 - 2.0 * reciprocal(e * (e + 2.0) + 2.0))
    else:
        tl.static_assert(ACTIVATION == "identity")
    return x


@inner
def scale_and_activate(
    stored: tl.tensor, affine: tl.tensor, columns: tl.tensor, C: tl.constexpr, ACTIVATION: tl.constexpr
) -> tl.tensor:
    """A norm's scale and bias, `affine` [2, C], and its activation, from stored units to stored units."""
    scale = tl.load(affine + columns) * HEADROOM
    bias = tl.load(affine + C + columns)
    return activate(stored * scale[None, :] + bias[None, :], ACTIVATION) * (1.0 / HEADROOM)


@inner
def rms_factor(squares: tl.tensor, count: tl.tensor, epsilon: tl.tensor) -> tl.tensor:
    """What RMS-normalises `count` stored values whose squares sum to `squares`, leaving them in stored units."""
    return tl.rsqrt(squares * (HEADROOM * HEADROOM / count) + epsilon)


@inner
def swiglu(both: tl.tensor) -> tl.tensor:
    """[M, N] of interleaved gate and linear columns to [M, N / 2], in stored units."""
    M: tl.constexpr = both.shape[0]
    N: tl.constexpr = both.shape[1]
    groups = both.reshape(M, N // (2 * GATE_GROUP), 2, GATE_GROUP).permute(0, 1, 3, 2)
    gate, linear = groups.split()
    return (activate(gate * HEADROOM, "silu") * linear).reshape(M, N // 2)


@inner
def program_number(DIES: tl.constexpr) -> tl.tensor:
    """Programs are dealt to a GPU's dies in turn. Renumbered so, neighbours share a die, and so its cache."""
    number = tl.program_id(0)
    if DIES > 1:
        die, count = number % DIES, tl.num_programs(0)
        number = die * (count // DIES) + tl.minimum(die, count % DIES) + number // DIES
    return number
