"""A queue in shared memory that the copy engine fills. Entry `number` lies in slot `number % slots`."""

from typing import NamedTuple

from triton.experimental.gluon import constexpr_function
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from katafleet.nn.torch_backend.kernels.hopper.options import inner

# Triton 3.9 has only the shorter names, and 3.6 only the longer.
_copy_in = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
copy_out = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


class Ring(NamedTuple):
    blocks: gl.shared_memory_descriptor
    """[slots * blocks in an entry, rows, columns]"""
    filled: gl.shared_memory_descriptor
    """A barrier for each slot."""


@constexpr_function  # type: ignore[untyped-decorator]
def shared_layout(columns: int) -> gl.NVMMASharedLayout:
    """Return the layout in which products read an FP16 block from shared memory without bank conflicts."""
    return gl.NVMMASharedLayout(min(128, 2 * columns), 16)


@inner
def barriers(COUNT: gl.constexpr) -> gl.shared_memory_descriptor:
    allocated = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(COUNT):
        mbarrier.init(allocated.index(index), count=1)
    return allocated


@inner
def allocate(SLOTS: gl.constexpr, ROWS: gl.constexpr, COLUMNS: gl.constexpr, BLOCKS: gl.constexpr = 1) -> Ring:
    """Return a ring whose entries have BLOCKS blocks each. `fence_async_shared` must come before its first `fetch`."""
    blocks = gl.allocate_shared_memory(gl.float16, [SLOTS * BLOCKS, ROWS, COLUMNS], shared_layout(COLUMNS))
    return Ring(blocks, barriers(SLOTS))


@inner
def fetch(
    ring: Ring, number: gl.tensor, view: tma.tensor_descriptor, corners: gl.tuple, wanted: gl.tensor = True
) -> None:
    """Start to fill an entry with the blocks at `corners`. A barrier must show that all warps have left its slot."""
    filled = ring.filled.index(_place(ring, number)[0])
    mbarrier.expect(filled, len(corners) * view.block_type.nbytes, pred=wanted)
    for index in gl.static_range(len(corners)):
        _copy_in(view, corners[index], filled, block(ring, number, index), pred=wanted)


@inner
def wait(ring: Ring, number: gl.tensor) -> None:
    slot, parity = _place(ring, number)
    mbarrier.wait(ring.filled.index(slot), parity)


@inner
def block(ring: Ring, number: gl.tensor, index: gl.tensor = 0) -> gl.shared_memory_descriptor:
    BLOCKS: gl.constexpr = ring.blocks.shape[0] // ring.filled.shape[0]
    return ring.blocks.index(_place(ring, number)[0] * BLOCKS + index)


@inner
def transposed(ring: Ring, number: gl.tensor, index: gl.tensor = 0) -> gl.shared_memory_descriptor:
    return block(ring, number, index).permute((1, 0))


@inner
def _place(ring: Ring, number: gl.tensor) -> gl.tuple:
    """Return an entry's slot, and the parity of the number of entries that the slot has held before."""
    SLOTS: gl.constexpr = ring.filled.shape[0]
    unsigned = gl.to_tensor(number).to(gl.uint32)
    return (unsigned % SLOTS).to(gl.int32), (unsigned // SLOTS % 2).to(gl.int32)
