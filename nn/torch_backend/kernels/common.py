"""What all kernels share: the storage scale, the activations and the norms."""

from typing import Any

import triton.language as tl

from katafleet.nn.model.int8 import INT8_MAX
from katafleet.nn.torch_backend.kernels.arithmetic import LOG2_E, one_plus_tanh, reciprocal
from katafleet.nn.torch_backend.kernels.options import inner

# Activations are stored divided by this, since large trained nets overflow FP16, which has range to spare near zero.
HEADROOM = tl.constexpr(8.0)
# A gated layer's weights alternate between this many gate columns and as many linear ones. Both halves of a pair then
# land in the registers of one thread.
GATE_GROUP = tl.constexpr(16)
_INT8_MAX = tl.constexpr(INT8_MAX)


def input_factor(activation: str, gain: Any = 1.0) -> Any:
    """Return what `activate` expects its input to be multiplied by. The host folds it into the weights before it."""
    return {"silu": 0.5, "mish": LOG2_E.value}.get(activation, gain)


@inner
def activate(x: tl.tensor, gain: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """Return `activation(y) * gain`, given `x = y * input_factor(ACTIVATION, gain)`."""
    if ACTIVATION == "relu":
        x = tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL)
    elif ACTIVATION == "silu":
        x *= one_plus_tanh(x, gain)
    elif ACTIVATION == "mish":
        # tanh(softplus(y)) = 1 - 1 / (e (e / 2 + 1) + 1) with e = exp(y)
        e, gain = tl.exp2(x), gain * (1.0 / LOG2_E)
        x *= gain - gain * reciprocal(e * (e * 0.5 + 1.0) + 1.0)
    else:
        tl.static_assert(ACTIVATION == "identity")
    return x


@inner
def scale_and_activate(
    stored: tl.tensor,
    affine: tl.tensor,
    columns: tl.tensor,
    on_board: tl.tensor,
    C: tl.constexpr,
    ACTIVATION: tl.constexpr,
    QUANTIZE: tl.constexpr = False,
) -> tl.tensor:
    """Apply a norm's `affine` [2, C] from `weights.scale_and_bias`, its activation and the mask `on_board` [M, 1].

    The mask may be None. Input and result are in stored units. With QUANTIZE, the result is instead divided by each
    channel's quantization scale, ready for rounding to INT8. `affine` then has a third row with the reciprocals.
    """
    x = stored * tl.load(affine + columns)[None, :] + tl.load(affine + C + columns)[None, :]
    gain = tl.load(affine + 2 * C + columns)[None, :] if QUANTIZE else 1.0 / HEADROOM
    if on_board is None:
        x = activate(x, gain, ACTIVATION)
    elif QUANTIZE or ACTIVATION == "relu" or ACTIVATION == "identity":
        x = activate(x, gain, ACTIVATION) * on_board
    else:  # one multiplication for each row, not for each number
        x = activate(x, gain * on_board, ACTIVATION)
    return x


@inner
def scale_columns(block: tl.tensor, scales: tl.tensor, first_column: tl.tensor) -> tl.tensor:
    return block.to(tl.float32) * tl.load(scales + first_column + tl.arange(0, block.shape[1]))[None, :]


@inner
def row_quant_scales(block0: tl.tensor, block1: tl.tensor) -> tl.tensor:
    """Return each row's quantization scale, which maps its largest magnitude to 127. `block1` may be None.

    The one or two blocks of columns must together hold whole rows.
    """
    peak = tl.max(tl.abs(block0), 1)
    if block1 is not None:
        peak = tl.maximum(peak, tl.max(tl.abs(block1), 1))
    return tl.maximum(peak * (1.0 / _INT8_MAX), 1e-30)


@inner
def rms_factor(squares: tl.tensor, count: tl.tensor, epsilon: tl.tensor) -> tl.tensor:
    """Return the factor that RMS-normalises `count` stored values whose squares sum to `squares`, in stored units."""
    return tl.rsqrt(squares * (HEADROOM * HEADROOM / count) + epsilon)


@inner
def rotate(block: tl.tensor, cos: tl.tensor, sin: tl.tensor) -> tl.tensor:
    """Apply the rotary embedding to each pair of neighbouring columns."""
    even, odd = block.reshape(block.shape[0], block.shape[1] // 2, 2).split()
    return tl.join(even * cos - odd * sin, even * sin + odd * cos).reshape(block.shape)


@inner
def swiglu(both: tl.tensor) -> tl.tensor:
    """Apply SwiGLU to [M, N] interleaved gate and linear columns, and return [M, N / 2] in stored units."""
    M: tl.constexpr = both.shape[0]
    N: tl.constexpr = both.shape[1]
    groups = both.reshape(M, N // (2 * GATE_GROUP), 2, GATE_GROUP).permute(0, 1, 3, 2)
    gate, linear = groups.split()
    half = gate * (HEADROOM / 2)
    return (half * one_plus_tanh(half, 1.0) * linear).reshape(M, N // 2)


@inner
def program_number(DIES: tl.constexpr) -> tl.tensor:
    """Return this program's ID, renumbered so that neighbouring IDs share a die and its cache.

    The GPU assigns programs to its dies round-robin.
    """
    number = tl.program_id(0)
    if DIES > 1:
        die, count = number % DIES, tl.num_programs(0)
        number = die * (count // DIES) + tl.minimum(die, count % DIES) + number // DIES
    return number
