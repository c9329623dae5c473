"""A 3x3 convolution to 256 channels, whose matrix units go on to the next tile while other warps finish the last.

As in `kernels.convolve` by point, a tile is one point of M boards. A program takes several in turn. Eight warps
multiply, and leave their sums in shared memory as FP16. Four more add the residual, activate and store.
"""

from typing import NamedTuple

import triton.language as tl
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)

from katafleet.nn.torch_backend.kernels.common import scale_and_activate
from katafleet.nn.torch_backend.kernels.hopper import rings
from katafleet.nn.torch_backend.kernels.hopper.options import M, inner, kernel, sums_layout

_N = gl.constexpr(256)
_DEPTH = gl.constexpr(64)
_AHEAD = gl.constexpr(2)
"""How many steps before their use the operands are fetched, and how many pieces the residual."""
_PIECE = gl.constexpr(16)
"""The rows that are finished at a time."""
_SUMS = sums_layout(_N)
_PIECES = gl.constexpr(gl.BlockedLayout([1, 8], [1, 32], [4, 1], [1, 0]))


class _Handover(NamedTuple):
    """A tile's sums in shared memory, and two barriers that each turn completes once."""

    sums: gl.shared_memory_descriptor
    written: gl.shared_memory_descriptor
    read: gl.shared_memory_descriptor


class _Window(NamedTuple):
    """The taps of a tile that fall in the frame. Those of one line are neighbours in the source and in the weights."""

    board0: gl.tensor
    source_column: gl.tensor
    weights_column: gl.tensor
    line_length: gl.tensor
    steps: gl.tensor


@kernel
def overlapped_convolve(
    source: tma.tensor_descriptor,  # [B, A * K]
    weights: tma.tensor_descriptor,  # [N, 3 * 3 * K]
    residual: gl.tensor,  # [B, A, N], or None
    mask: gl.tensor,  # [B * A], or None
    raw: gl.tensor,  # [B, A, N], or None
    affine: gl.tensor,  # [2, N]
    activated: gl.tensor,  # [B, A, N]
    boards: gl.tensor,
    side: gl.tensor,
    K: gl.constexpr,
    ACTIVATION: gl.constexpr,
) -> None:
    signals = rings.barriers(2)
    sums = gl.allocate_shared_memory(gl.float16, [M, _N], rings.shared_layout(_N))
    handover = _Handover(sums, signals.index(0), signals.index(1))
    turns = gl.cdiv(side * side * gl.cdiv(boards, M) - gl.program_id(0), gl.num_programs(0))
    gl.warp_specialize(
        [
            (_multiply, (handover, turns, source, weights, side, K)),
            (_finish, (handover, turns, residual, mask, raw, affine, activated, boards, side, ACTIVATION)),
        ],
        worker_num_warps=[4],
        worker_num_regs=[168],
    )


@inner
def _tile(turn: gl.tensor, side: gl.tensor) -> gl.tuple:
    """Return the first board and the point (y, x) of this program's tile."""
    tile = turn * gl.num_programs(0) + gl.program_id(0)
    return tile // (side * side) * M, tile // side % side, tile % side


@inner
def _window(turn: gl.tensor, side: gl.tensor, K: gl.constexpr) -> _Window:
    board0, y, x = _tile(turn, side)
    top, left = gl.maximum(y - 1, 0), gl.maximum(x - 1, 0)
    lines, length = gl.minimum(y + 2, side) - top, (gl.minimum(x + 2, side) - left) * K
    first_tap = (top - y + 1) * 3 + left - x + 1
    return _Window(board0, (top * side + left) * K, first_tap * K, length, lines * length // _DEPTH)


@inner
def _multiply(
    handover: _Handover,
    turns: gl.tensor,
    source: tma.tensor_descriptor,
    weights: tma.tensor_descriptor,
    side: gl.tensor,
    K: gl.constexpr,
) -> None:
    sources, filters = rings.allocate(_AHEAD + 1, M, _DEPTH), rings.allocate(_AHEAD + 1, _N, _DEPTH)
    fence_async_shared()
    feeds = sources, source, filters, weights
    window = _window(0, side, K)
    for first in gl.static_range(_AHEAD):
        _fetch(feeds, first, window, gl.to_tensor(first), side, True, K)
    entry = 0
    for turn in range(turns):
        following = _window(turn + 1, side, K)
        total = warpgroup_mma_init(gl.zeros([M, _N], gl.float32, _SUMS))
        for step in range(window.steps):
            rings.wait(sources, entry)
            rings.wait(filters, entry)
            total = warpgroup_mma(rings.block(sources, entry), rings.transposed(filters, entry), total, is_async=True)
            total = warpgroup_mma_init(warpgroup_mma_wait(1, (total,)))
            tl.debug_barrier()  # all warps have finished the step before, whose slots are refilled
            if step + _AHEAD < window.steps:
                _fetch(feeds, entry + _AHEAD, window, step + _AHEAD, side, True, K)
            else:
                _fetch(feeds, entry + _AHEAD, following, step + _AHEAD - window.steps, side, turn + 1 < turns, K)
            entry += 1
        window = following
        mbarrier.wait(handover.read, (turn + 1) % 2)  # the first turn does not wait
        handover.sums.store(warpgroup_mma_wait(0, (total,)).to(gl.float16))
        _signal(handover.written)


@inner
def _fetch(
    feeds: gl.tuple,
    entry: gl.tensor,
    window: _Window,
    step: gl.tensor,
    side: gl.tensor,
    wanted: gl.tensor,
    K: gl.constexpr,
) -> None:
    sources, source, filters, weights = feeds
    k = step * _DEPTH
    line = (k >= window.line_length).to(gl.int32) + (k >= 2 * window.line_length).to(gl.int32)
    k -= line * window.line_length
    rings.fetch(sources, entry, source, ((window.board0, window.source_column + line * side * K + k),), wanted)
    rings.fetch(filters, entry, weights, ((0, window.weights_column + line * 3 * K + k),), wanted)


@inner
def _finish(
    handover: _Handover,
    turns: gl.tensor,
    residual: gl.tensor,
    mask: gl.tensor,
    raw: gl.tensor,
    affine: gl.tensor,
    activated: gl.tensor,
    boards: gl.tensor,
    side: gl.tensor,
    ACTIVATION: gl.constexpr,
) -> None:
    area = side * side
    lines = gl.arange(0, _PIECE, gl.SliceLayout(1, _PIECES))[:, None]
    columns = gl.arange(0, _N, gl.SliceLayout(0, _PIECES))
    offsets = lines * area * _N + columns[None, :]
    for turn in range(turns):
        board0, y, x = _tile(turn, side)
        row0 = board0.to(gl.int64) * area + y * side + x
        # The residual is loaded early by hand, since the compiler cannot move a load past a store to `raw`.
        added: gl.tuple = ()
        for piece in gl.static_range(-_AHEAD, M // _PIECE):
            if residual is not None and piece + _AHEAD < M // _PIECE:
                early = (piece + _AHEAD) * _PIECE
                added += (gl.load(residual + (row0 + early * area) * _N + offsets, lines < boards - board0 - early),)
            if piece == 0:
                mbarrier.wait(handover.written, turn % 2)
            if piece >= 0:
                row, inside = row0 + piece * _PIECE * area, lines < boards - board0 - piece * _PIECE
                block = handover.sums.slice(piece * _PIECE, _PIECE).load(_PIECES).to(gl.float32)
                if residual is not None:
                    block += added[piece].to(gl.float32)
                on_board = None
                if mask is not None:
                    on_board = gl.load(mask + row + lines * area, inside, 0.0)
                    block *= on_board
                if raw is not None:
                    gl.store(raw + row * _N + offsets, block.to(gl.float16), inside)
                after = scale_and_activate(block, affine, columns, on_board, _N, ACTIVATION)
                gl.store(activated + row * _N + offsets, after.to(gl.float16), inside)
        _signal(handover.read)


@inner
def _signal(barrier: gl.shared_memory_descriptor) -> None:
    tl.debug_barrier()  # one thread signals for all
    mbarrier.arrive(barrier)
