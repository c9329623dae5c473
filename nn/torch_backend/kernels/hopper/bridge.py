"""What `kernels.bridge` computes, for bottlenecks of 256 channels. Memory limits it, so no warp waits for a store.

A program takes several tiles in turn, and fetches ahead across their ends. The weights are permuted so that a thread's
part of a product comes in runs of eight channels, which it writes straight to memory.
"""

import triton.language as tl
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma, warpgroup_mma

from katafleet.nn.torch_backend.kernels.common import scale_and_activate
from katafleet.nn.torch_backend.kernels.hopper import rings
from katafleet.nn.torch_backend.kernels.hopper.options import M, inner, kernel, left_layout, sums_layout

_C = gl.constexpr(256)
_CHUNK = gl.constexpr(64)
_SUMS = sums_layout(_C)
_WIDE = sums_layout(_CHUNK)
_AFTER = left_layout(_SUMS)
_IN_MEMORY = gl.constexpr(
    gl.DistributedLinearLayout(
        reg_bases=[[0, 1], [0, 2], [0, 4], [0, 32], [8, 0]],
        lane_bases=[[0, 8], [0, 16], [1, 0], [2, 0], [4, 0]],
        warp_bases=[[16, 0], [32, 0], [64, 0]],
        block_bases=[],
        shape=[128, 64],
    )
)
"""`_WIDE` after `_permute`, with a thread's neighbouring channels first so that they move together."""


@kernel
def streaming_bridge(
    source: tma.tensor_descriptor,  # [R, C]
    widen: tma.tensor_descriptor,  # [W, C], with its rows permuted
    old_trunk: tma.tensor_descriptor,  # [R, W]
    trunk: gl.tensor,  # the same array, added to in place
    trunk_affine: gl.tensor,  # [2, W]
    narrow: tma.tensor_descriptor,  # [C, W], with its rows and columns permuted
    mask: gl.tensor,  # [R]
    raw: gl.tensor,  # [R, C]
    affine: gl.tensor,  # [2, C]
    activated: gl.tensor,  # [R, C]
    rows: gl.tensor,
    W: gl.constexpr,
    TRUNK_ACTIVATION: gl.constexpr,
    ACTIVATION: gl.constexpr,
) -> None:
    CHUNKS: gl.constexpr = W // _CHUNK
    first, stride = gl.program_id(0) * M, gl.num_programs(0) * M
    turns = gl.cdiv(rows - first, stride)
    sources, trunks = rings.allocate(1, M, _C), rings.allocate(2, M, _CHUNK)
    widens, narrows = rings.allocate(2, _CHUNK, _C), rings.allocate(2, _C, _CHUNK)
    fence_async_shared()
    rings.fetch(sources, 0, source, ((first, 0),))
    for start in gl.static_range(2):
        rings.fetch(trunks, start, old_trunk, ((first, start * _CHUNK),))
        rings.fetch(widens, start, widen, ((start * _CHUNK, 0),))
        rings.fetch(narrows, start, narrow, ((0, start * _CHUNK),))

    lines = gl.arange(0, M, gl.SliceLayout(1, _IN_MEMORY))[:, None]
    columns = gl.arange(0, _CHUNK, gl.SliceLayout(0, _IN_MEMORY))
    for turn in range(turns):
        row0 = first + turn * stride
        inside = lines < rows - row0
        sums = gl.zeros([M, _C], gl.float32, _SUMS)
        rings.wait(sources, turn)
        for chunk in range(CHUNKS):
            entry = turn * CHUNKS + chunk
            rings.wait(trunks, entry)
            old = _permute(rings.block(trunks, entry).load(_IN_MEMORY).to(gl.float32), _WIDE)
            rings.wait(widens, entry)
            wide = _permute(warpgroup_mma(rings.block(sources, 0), rings.transposed(widens, entry), old), _IN_MEMORY)
            corner = trunk + (row0.to(gl.int64) * W + chunk * _CHUNK)
            gl.store(corner + (lines * W + columns[None, :]), wide.to(gl.float16), inside)
            after = scale_and_activate(wide, trunk_affine, chunk * _CHUNK + columns, None, W, TRUNK_ACTIVATION)
            rings.wait(narrows, entry)
            sums = warpgroup_mma(_permute(after.to(gl.float16), _AFTER), rings.transposed(narrows, entry), sums)
            tl.debug_barrier()
            ahead, wanted = (chunk + 2) % CHUNKS * _CHUNK, entry + 2 < turns * CHUNKS
            rings.fetch(trunks, entry + 2, old_trunk, ((row0 + (chunk + 2) // CHUNKS * stride, ahead),), wanted)
            rings.fetch(widens, entry + 2, widen, ((ahead, 0),), wanted)
            rings.fetch(narrows, entry + 2, narrow, ((0, ahead),), wanted)
        rings.fetch(sources, turn + 1, source, ((row0 + stride, 0),), turn + 1 < turns)

        on_board = None
        if mask is not None:
            on_board = gl.load(mask + row0 + lines, inside, 0.0)
        left, right = _halves(sums)
        quarters = _halves(left) + _halves(right)
        for index in gl.static_range(4):
            block = _permute(quarters[index], _IN_MEMORY)
            if mask is not None:
                block *= on_board
            at = row0.to(gl.int64) * _C + index * _CHUNK + (lines * _C + columns[None, :])
            gl.store(raw + at, block.to(gl.float16), inside)
            result = scale_and_activate(block, affine, index * _CHUNK + columns, on_board, _C, ACTIVATION)
            gl.store(activated + at, result.to(gl.float16), inside)


@inner
def _permute(block: gl.tensor, LAYOUT: gl.constexpr) -> gl.tensor:
    """Change a chunk's columns from the products' order to memory's, or back. No number leaves its thread."""
    permuted = block.reshape(M, _CHUNK // 32, 4, 4, 2).permute(0, 1, 3, 2, 4).reshape(M, _CHUNK)
    return gl.convert_layout(permuted, LAYOUT, assert_trivial=True)


@inner
def _halves(block: gl.tensor) -> gl.tuple:
    left, right = block.reshape(M, 2, block.shape[1] // 2).permute(0, 2, 1).split()
    return left, right
