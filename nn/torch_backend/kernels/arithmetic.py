"""The few operations for which a GPU has one instruction that Triton does not choose by itself."""

import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.target_info import is_cuda

from katafleet.nn.torch_backend.kernels.options import inner

LOG2_E = tl.constexpr(1.4426950408889634)
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
# Adding this to a small FP32 number rounds it to an integer, which ends up in the lowest bits of the sum.
_ROUNDER = tl.constexpr(1.5 * 2**23)
_FOUR_TO_BYTES = tl.constexpr("""{
    .reg .s32 a, b, c, d, upper;
    cvt.rni.s32.f32 a, $1; cvt.rni.s32.f32 b, $2; cvt.rni.s32.f32 c, $3; cvt.rni.s32.f32 d, $4;
    cvt.pack.sat.s8.s32.b32 upper, d, c, 0; cvt.pack.sat.s8.s32.b32 $0, b, a, upper;
}""")


@inner
def reciprocal(x: tl.tensor) -> tl.tensor:
    """1 / x for positive x, infinity included. A true division takes about eight instructions."""
    if _INTERPRETED:
        result = 1.0 / x
    elif is_cuda():
        result = tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:
        result = libdevice.fast_dividef(1.0, x)
    return result


@inner
def shares_to_fp16(shares: tl.tensor) -> tl.tensor:
    """Round a softmax's terms. CDNA takes a third of the instructions to round toward zero, which loses 0.04%."""
    return shares.to(tl.float16, fp_downcast_rounding="rtne" if _INTERPRETED or is_cuda() else "rtz")


@inner
def one_plus_tanh(x: tl.tensor, gain: tl.tensor) -> tl.tensor:
    """Return `(1 + tanh(x)) * gain`, with an error of at most 0.0005 times `gain`."""
    if not _INTERPRETED and is_cuda():
        result = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1) * gain + gain
    else:
        result = reciprocal(1.0 + tl.exp2(x * (-2 * LOG2_E))) * (2.0 * gain)
    return result


@inner
def to_int8(x: tl.tensor) -> tl.tensor:
    """Round a block to the nearest integers, with ties to even, and clamp them to -128 to 127.

    Its columns come out in the order of `weights.in_int8_order`, in which one thread holds four neighbours.
    """
    M: tl.constexpr = x.shape[0]
    N: tl.constexpr = x.shape[1]
    x = x.reshape(M, N // 16, 2, 4, 2).permute(0, 1, 3, 2, 4).reshape(M, N)
    if not _INTERPRETED and is_cuda():
        result = tl.inline_asm_elementwise(_FOUR_TO_BYTES, "=r,f,f,f,f", [x], tl.int8, True, 4)
    else:
        result = (tl.clamp(x, -128.0, 127.0) + _ROUNDER).to(tl.int32, bitcast=True).to(tl.int8)
    return result
