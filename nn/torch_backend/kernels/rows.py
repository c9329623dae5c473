"""The epilogue of the kernels that hold whole rows. It writes their sum in the forms that later ops read."""

import triton.language as tl

from katafleet.nn.torch_backend.kernels import views
from katafleet.nn.torch_backend.kernels.common import scale_and_activate
from katafleet.nn.torch_backend.kernels.options import inner


@inner
def store_rows(
    sum0: tl.tensor,
    sum1: tl.tensor,
    mask: tl.tensor,
    raw0: views.View,
    raw1: views.View,
    squares: tl.tensor,
    affine: tl.tensor,
    activated0: views.View,
    activated1: views.View,
    row0: tl.tensor,
    rows: tl.tensor,
    C: tl.constexpr,
    ACTIVATION: tl.constexpr,
) -> None:
    """Writes whole rows, held as one or two blocks of columns, in each of the forms whose argument is not None."""
    row = row0 + tl.arange(0, sum0.shape[0])
    on_board = None
    if mask is not None:
        on_board = tl.load(mask + row, mask=row < rows, other=0.0)[:, None]
    total = _store_block(sum0, on_board, raw0, affine, activated0, row0, rows, 0, C, ACTIVATION)
    if sum1 is not None:
        total += _store_block(sum1, on_board, raw1, affine, activated1, row0, rows, sum0.shape[1], C, ACTIVATION)
    if squares is not None:
        tl.store(squares + row, total, mask=row < rows)


@inner
def _store_block(
    block: tl.tensor,
    on_board: tl.tensor,
    raw: views.View,
    affine: tl.tensor,
    activated: views.View,
    row0: tl.tensor,
    rows: tl.tensor,
    n0: tl.constexpr,
    C: tl.constexpr,
    ACTIVATION: tl.constexpr,
) -> tl.tensor:
    """Write one block of columns, and return each row's sum of squares."""
    masked = block if on_board is None else block * on_board
    if raw is not None:
        views.store(raw, [row0, n0], rows, masked)
    if activated is not None:
        columns = n0 + tl.arange(0, block.shape[1])
        block = block if raw is None else masked  # as in `conv`
        after = scale_and_activate(block, affine, columns, on_board, C, ACTIVATION, views.is_int8(activated))
        views.store(activated, [row0, n0], rows, after)
    return tl.sum(masked * masked, 1)
