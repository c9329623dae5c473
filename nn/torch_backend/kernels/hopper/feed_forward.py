"""What `kernels.feed_forward` computes, for a trunk of C = 384 channels.

The sums of M rows take three quarters of the registers, so the normed rows stay in shared memory. Both come as three
blocks of columns. R = B * A counts rows.
"""

import triton.language as tl
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma, warpgroup_mma, warpgroup_mma_wait

from katafleet.nn.torch_backend.kernels.common import rms_factor, scale_and_activate, swiglu
from katafleet.nn.torch_backend.kernels.hopper import rings
from katafleet.nn.torch_backend.kernels.hopper.options import M, inner, kernel, left_layout, sums_layout

_BLOCKS = gl.constexpr(3)
_WIDTH = gl.constexpr(128)
_CHUNK = gl.constexpr(32)
"""The hidden channels that are computed and consumed at a time."""
_LINES = gl.constexpr(64)
"""The rows of `projection` or `expand` that are fetched at a time. They pass through one ring, in that order."""
_STEPS = gl.constexpr(6)
"""The entries of that ring that `projection` takes."""
_SUMS = sums_layout(_WIDTH)
_GATES = sums_layout(_LINES)
_HIDDEN = left_layout(_SUMS)
_ROWS = gl.constexpr(gl.SliceLayout(1, _SUMS.value))


@kernel
def wide_feed_forward(
    attended: tma.tensor_descriptor,  # [R, C]
    projection: tma.tensor_descriptor,  # [C, C], with a row for each input
    residual: tma.tensor_descriptor,  # [R, C]
    expand: tma.tensor_descriptor,  # [2 * HIDDEN, C], gate and linear rows interleaved
    contract: tma.tensor_descriptor,  # [C, HIDDEN]
    mask: gl.tensor,  # [R]
    result: tma.tensor_descriptor,  # [R, C]: the sum, after `affine` and ACTIVATION if they are given
    squares: gl.tensor,  # [2, R]
    affine: gl.tensor,  # [2, C]
    epsilon: gl.tensor,
    rows: gl.tensor,
    HIDDEN: gl.constexpr,
    CHANNELS: gl.constexpr,  # C without its padding
    ACTIVATION: gl.constexpr,
) -> None:
    CHUNKS: gl.constexpr = HIDDEN // _CHUNK
    row0 = gl.program_id(0) * M
    own = rings.allocate(_BLOCKS, M, _WIDTH)  # the rows in turn: attended, residual, normed and finished
    wide = rings.allocate(2, _LINES, _WIDTH, _BLOCKS)
    narrow = rings.allocate(1, _WIDTH, _CHUNK, _BLOCKS)
    fence_async_shared()
    for j in gl.static_range(_BLOCKS):
        rings.fetch(own, j, attended, ((row0, j * _WIDTH),))
        if j < 2:
            rings.fetch(wide, j, projection, _across(j * _LINES))
    rings.fetch(narrow, 0, contract, _down(0))

    sums = (gl.zeros([M, _WIDTH], gl.float32, _SUMS),) * _BLOCKS
    for step in gl.static_range(_STEPS):
        rings.wait(own, step // 2)
        rings.wait(wide, step)
        left = rings.block(own, step // 2).slice(step % 2 * _LINES, _LINES, 1)
        pending: gl.tuple = ()
        for j in gl.static_range(_BLOCKS):
            pending += (warpgroup_mma(left, rings.block(wide, step, j), sums[j], use_acc=step > 0, is_async=True),)
        sums = _finished(pending)
        tl.debug_barrier()
        if step % 2 == 1:
            rings.fetch(own, _BLOCKS + step // 2, residual, ((row0, step // 2 * _WIDTH),))
        if step + 2 < _STEPS:
            rings.fetch(wide, step + 2, projection, _across((step + 2) * _LINES))
        else:
            rings.fetch(wide, step + 2, expand, _across((step + 2 - _STEPS) * _LINES))
    sums = _add_residual(sums, own)

    halves = _squares(sums)
    factor = rms_factor(halves[0] + halves[1], CHANNELS, epsilon)[:, None]
    for j in gl.static_range(_BLOCKS):
        rings.block(own, j).store((sums[j] * factor).to(gl.float16))
    fence_async_shared()
    tl.debug_barrier()

    for chunk in range(CHUNKS):
        entry, zero = _STEPS + chunk, _opaque_zero(chunk)
        rings.wait(wide, entry)
        both = gl.zeros([M, _LINES], gl.float32, _GATES)
        for j in gl.static_range(_BLOCKS):
            weights = rings.transposed(wide, entry, j)
            both = warpgroup_mma(own.blocks.index(j + zero), weights, both, use_acc=j > 0, is_async=True)
            # The slots of the chunk before are refilled while these products run.
            if j == 0:
                tl.debug_barrier()
                rings.fetch(narrow, chunk, contract, _down(chunk * _CHUNK), chunk > 0)
            elif j == 1:
                rings.fetch(wide, entry + 1, expand, _across((chunk + 1) * _LINES), (chunk > 0) & (chunk + 1 < CHUNKS))
        hidden = swiglu(warpgroup_mma_wait(0, (both,))).to(gl.float16)
        sums = _contract(gl.convert_layout(hidden, _HIDDEN, assert_trivial=True), narrow, chunk, zero, sums)

    _store(sums, own, mask, result, squares, affine, row0, rows, ACTIVATION)


@inner
def _opaque_zero(chunk: gl.tensor) -> gl.tensor:
    """Return 0. The compiler cannot hoist addresses that depend on it out of the loop, where they would spill."""
    return gl.inline_asm_elementwise("shr.u32 $0, $1, 30;", "=r,r", [chunk], gl.int32, True, 1)


@inner
def _across(row: gl.tensor) -> gl.tuple:
    return (row, 0), (row, _WIDTH), (row, 2 * _WIDTH)


@inner
def _down(column: gl.tensor) -> gl.tuple:
    return (0, column), (_WIDTH, column), (2 * _WIDTH, column)


@inner
def _finished(pending: gl.tuple) -> gl.tuple:
    sums = warpgroup_mma_wait(0, pending)
    return sums[0], sums[1], sums[2]


@inner
def _add_residual(sums: gl.tuple, own: rings.Ring) -> gl.tuple:
    added: gl.tuple = ()
    for j in gl.static_range(_BLOCKS):
        rings.wait(own, _BLOCKS + j)
        added += (sums[j] + rings.block(own, j).load(_SUMS).to(gl.float32),)
    return added


@inner
def _squares(sums: gl.tuple) -> gl.tuple:
    """Return each row's sums of squares over its two halves, as `convolve` writes them."""
    left, right = gl.sum((sums[1] * sums[1]).reshape(M, 2, _WIDTH // 2), 2).split()
    return (
        gl.sum(sums[0] * sums[0], 1) + gl.convert_layout(left, _ROWS, assert_trivial=True),
        gl.sum(sums[2] * sums[2], 1) + gl.convert_layout(right, _ROWS, assert_trivial=True),
    )


@inner
def _contract(hidden: gl.tensor, narrow: rings.Ring, chunk: gl.tensor, zero: gl.tensor, sums: gl.tuple) -> gl.tuple:
    rings.wait(narrow, chunk)
    pending: gl.tuple = ()
    for j in gl.static_range(_BLOCKS):
        pending += (warpgroup_mma(hidden, rings.transposed(narrow, chunk, j + zero), sums[j], is_async=True),)
    return _finished(pending)


@inner
def _store(
    sums: gl.tuple,
    own: rings.Ring,
    mask: gl.tensor,
    result: tma.tensor_descriptor,
    squares: gl.tensor,
    affine: gl.tensor,
    row0: gl.tensor,
    rows: gl.tensor,
    ACTIVATION: gl.constexpr,
) -> None:
    row = row0 + gl.arange(0, M, _ROWS)
    on_board = None
    if mask is not None:
        on_board = gl.load(mask + row, mask=row < rows, other=0.0)[:, None]
        sums = sums[0] * on_board, sums[1] * on_board, sums[2] * on_board
    if squares is not None:
        halves = _squares(sums)
        for half in gl.static_range(2):
            gl.store(squares + half * rows + row, halves[half], mask=row < rows)
    for j in gl.static_range(_BLOCKS):
        block = sums[j]
        if affine is not None:
            columns = j * _WIDTH + gl.arange(0, _WIDTH, gl.SliceLayout(0, _SUMS))
            block = scale_and_activate(block, affine, columns, on_board, _BLOCKS * _WIDTH, ACTIVATION)
        rings.block(own, j).store(block.to(gl.float16))
        fence_async_shared()
        tl.debug_barrier()
        rings.copy_out(result, [row0, j * _WIDTH], rings.block(own, j))
    tma.store_wait(0)
