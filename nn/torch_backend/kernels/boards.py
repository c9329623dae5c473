"""The light kernels at a net's two ends and around its poolings. Each program works on one board, or on a few.

A batch enters and leaves in an outer frame of O points, which may be larger than the A that the net computes.
"""

import triton.language as tl

from katafleet.nn.torch_backend.kernels.common import HEADROOM, activate, rms_factor, scale_and_activate
from katafleet.nn.torch_backend.kernels.options import kernel


@kernel
def unpack(
    planes: tl.tensor,  # [B, O], one bit per plane
    symmetry: tl.tensor,  # [B]
    turn: tl.tensor,  # [8, A]
    features: tl.tensor,  # [B, A, 32]
    mask: tl.tensor,  # [B, A]
    key_bias: tl.tensor,  # [B, POINTS]
    extent: tl.tensor,  # [B, 3]
    side: tl.tensor,
    outer_side: tl.tensor,
    POINTS: tl.constexpr,  # a power of two that is at least O
) -> None:
    board = tl.program_id(0)
    area = side * side
    point = tl.arange(0, POINTS)
    inside = point < area
    origin = tl.load(turn + tl.load(symmetry + board) * area + point, mask=inside, other=0)
    bits = tl.load(planes + board * outer_side * outer_side + origin, mask=inside, other=0)

    plane = tl.arange(0, 32)[None, :]
    stored = tl.where((bits[:, None] >> plane) & 1 == 1, 1.0 / HEADROOM, 0.0).to(tl.float16)
    tl.store(features + (board * area + point[:, None]) * 32 + plane, stored, mask=inside[:, None])

    on_board = bits & 1 == 1
    tl.store(mask + board * area + point, on_board.to(tl.float32), mask=inside)
    tl.store(key_bias + board * POINTS + point, tl.where(on_board, 0.0, float("-inf")))
    tl.store(extent + 3 * board, tl.min(tl.where(on_board, point, POINTS)))
    tl.store(extent + 3 * board + 1, tl.max(tl.where(on_board, point + 1, 0)))
    tl.store(extent + 3 * board + 2, tl.min(tl.where(on_board, POINTS, point)))


@kernel
def pool(
    source: tl.tensor,  # [B, A, C]
    mask: tl.tensor,  # [B, A]
    pooled: tl.tensor,  # [B, 3, C], FP32 and in true units
    side: tl.tensor,
    C: tl.constexpr,
    WITH_MAXIMUM: tl.constexpr,  # the value head has a third kind of mean instead
    POINTS: tl.constexpr,
) -> None:
    board = tl.program_id(0) // (C // 32)
    column = tl.program_id(0) % (C // 32) * 32 + tl.arange(0, 32)
    point = tl.arange(0, POINTS)
    inside = point < side * side
    row = (board * side * side + point).to(tl.int64)
    on_board = tl.load(mask + row, mask=inside, other=0.0)
    block = tl.load(source + row[:, None] * C + column[None, :], mask=inside[:, None], other=0.0).to(tl.float32)

    count = tl.sum(on_board)
    size = (tl.sqrt(count) - 14.0) * 0.1
    mean = tl.sum(block, 0) * (HEADROOM / count)
    if WITH_MAXIMUM:
        third = tl.max(block * HEADROOM + tl.where(inside, on_board - 1.0, -1e30)[:, None], 0)
    else:
        third = mean * (size * size - 0.1)
    target = pooled + board * 3 * C + column
    tl.store(target, mean)
    tl.store(target + C, mean * size)
    tl.store(target + 2 * C, third)


@kernel
def dense(
    source: tl.tensor,  # [B, K], all FP32
    matrix: tl.tensor,  # [K, N]
    bias: tl.tensor,  # [N]. It and the matrix include the activation's `input_factor`.
    result: tl.tensor,  # [B, N]
    K: tl.int32,
    N: tl.int32,
    ACTIVATION: tl.constexpr,
) -> None:
    """Apply a dense layer in FP32 without the matrix units, since it is a few thousandths of a net's arithmetic."""
    board = tl.program_id(0) // tl.cdiv(N, 32)
    column = tl.program_id(0) % tl.cdiv(N, 32) * 32 + tl.arange(0, 32)
    products = tl.zeros([64, 32], tl.float32)
    for k0 in range(0, K, 64):
        k = k0 + tl.arange(0, 64)
        vector = tl.load(source + board * K + k, mask=k < K, other=0.0)
        wanted = (k < K)[:, None] & (column < N)[None, :]
        products += vector[:, None] * tl.load(matrix + k[:, None] * N + column[None, :], mask=wanted, other=0.0)
    total = tl.sum(products, 0) + tl.load(bias + column, mask=column < N, other=0.0)
    tl.store(result + board * N + column, activate(total, 1.0, ACTIVATION), mask=column < N)


@kernel
def normalize(
    source: tl.tensor,  # [B, A, C]
    squares: tl.tensor,  # [PARTS, B * A]
    mask: tl.tensor,  # [B, A]
    affine: tl.tensor,  # [2, C]
    result: tl.tensor,  # [B, A, C]
    epsilon: tl.tensor,
    boards: tl.tensor,
    side: tl.tensor,
    C: tl.constexpr,
    CHANNELS: tl.constexpr,  # C without its padding
    PARTS: tl.constexpr,
    OVER_BOARD: tl.constexpr,
    ACTIVATION: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    """Apply the trunk's last RMS norm. An activation follows it, so it cannot be folded into the heads' products."""
    board = tl.program_id(0) // (C // 32)
    column = tl.program_id(0) % (C // 32) * 32 + tl.arange(0, 32)
    point = tl.arange(0, POINTS)
    inside = point < side * side
    row = (board * side * side + point).to(tl.int64)
    on_board = tl.load(mask + row, mask=inside, other=0.0)
    total = tl.zeros([POINTS], tl.float32)
    for part in tl.static_range(PARTS):
        total += tl.load(squares + part * boards * side * side + row, mask=inside, other=0.0)
    if OVER_BOARD:
        factor = rms_factor(tl.sum(total), tl.sum(on_board) * CHANNELS, epsilon)
    else:
        factor = rms_factor(total, CHANNELS, epsilon)[:, None]

    offsets = row[:, None] * C + column[None, :]
    block = tl.load(source + offsets, mask=inside[:, None], other=0.0).to(tl.float32)
    block = scale_and_activate(block * factor, affine, column, on_board[:, None], C, ACTIVATION)
    tl.store(result + offsets, block.to(tl.float16), mask=inside[:, None])


@kernel
def read_out(
    point_logits: tl.tensor,  # [B, A, 32], of which the first POLICIES columns count
    pass_logit: tl.tensor,  # [B, POLICIES]
    point_ownership: tl.tensor,  # [B, A, 32], of which column 0 counts
    symmetry: tl.tensor,  # [B]
    turn_back: tl.tensor,  # [8, O]
    policy: tl.tensor,  # [B, POLICIES, O + 1], FP32 and in true units
    ownership: tl.tensor,  # [B, O], likewise
    side: tl.tensor,
    outer_side: tl.tensor,
    POINTS: tl.constexpr,
    POLICIES: tl.constexpr = 1,
) -> None:
    board = tl.program_id(0)
    area = outer_side * outer_side
    point = tl.arange(0, POINTS)
    inside = point < area
    origin = tl.load(turn_back + tl.load(symmetry + board) * area + point, mask=inside, other=0)
    origin = (board * side * side + origin) * 32
    for channel in tl.static_range(POLICIES):
        row = board * POLICIES + channel
        logits = policy + row * (area + 1)
        tl.store(logits + point, tl.load(point_logits + origin + channel).to(tl.float32) * HEADROOM, mask=inside)
        tl.store(logits + area, tl.load(pass_logit + row))
    tl.store(ownership + board * area + point, tl.load(point_ownership + origin).to(tl.float32) * HEADROOM, mask=inside)
