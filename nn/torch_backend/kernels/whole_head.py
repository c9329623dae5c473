"""One head of one board, from the trunk to the attention's result. Its queries, keys and values never reach memory.

Its keys and values stay in shared memory, of which CDNA has too little. The board's points come in BLOCKS blocks of M.
"""

import triton.language as tl

from katafleet.nn.torch_backend.kernels import views
from katafleet.nn.torch_backend.kernels.arithmetic import reciprocal
from katafleet.nn.torch_backend.kernels.attention import attend_to_block
from katafleet.nn.torch_backend.kernels.common import rms_factor, rotate
from katafleet.nn.torch_backend.kernels.options import inner, kernel

HEAD_SIZE = tl.constexpr(32)
_BLOCKS_AT_ONCE = tl.constexpr(2)
"""Blocks that are projected together read the weights once. The sums of three would not fit the registers."""


@kernel
def whole_head(
    source: views.View,  # [B, A, C]
    source_squares: tl.tensor,  # [SOURCE_PARTS, B * A]
    query_key: views.View,  # [HEADS * 2 * HEAD_SIZE, C]: each head's queries, then its keys
    value: views.View,  # [HEADS * HEAD_SIZE, C]
    rotation: views.View,  # [HEADS, A, HEAD_SIZE]: each pair's cosine and sine
    key_bias: tl.tensor,  # as for `attend`, or None if every board fills the frame
    extent: tl.tensor,
    result: views.View,  # [B, A, HEADS * HEAD_SIZE]
    score_scale: tl.tensor,
    epsilon: tl.tensor,
    boards: tl.tensor,
    AREA: tl.constexpr,
    HEADS: tl.constexpr,
    C: tl.constexpr,
    SOURCE_CHANNELS: tl.constexpr,  # C without its padding
    SOURCE_PARTS: tl.constexpr,
    KEY_STRIDE: tl.constexpr,
    M: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    BLOCKS: tl.constexpr = (AREA + M - 1) // M
    head, board = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS

    queries: tl.tuple = ()
    keys: tl.tuple = ()
    values: tl.tuple = ()
    for first in tl.static_range(0, BLOCKS, _BLOCKS_AT_ONCE):
        pair_sums, value_sums = _project(
            source, query_key, value, board, head, first, min(_BLOCKS_AT_ONCE, BLOCKS - first), AREA, C, M, DEPTH
        )
        for i in tl.static_range(len(pair_sums)):
            point = (first + i) * M + tl.arange(0, M)
            total = tl.zeros([M], tl.float32)
            for part in tl.static_range(SOURCE_PARTS):
                total += tl.load(source_squares + (part * boards + board) * AREA + point, mask=point < AREA, other=0.0)
            factor = rms_factor(total, SOURCE_CHANNELS, epsilon)[:, None]
            turn = views.load(rotation, [head, (first + i) * M, 0], AREA).to(tl.float32) * factor
            cos, sin = turn.reshape(M, HEAD_SIZE // 2, 2).split()
            query, key = pair_sums[i].reshape(M, 2, HEAD_SIZE).permute(0, 2, 1).split()
            queries += (rotate(query, cos, sin).to(tl.float16),)
            keys += (rotate(key, cos, sin).to(tl.float16).T,)
            values += ((value_sums[i] * factor).to(tl.float16),)

    if key_bias is not None:
        first_gap = tl.load(extent + 3 * board + 2)
    # Unrolled, or with its addresses precomputed, this loop would spill registers.
    for block in tl.range(BLOCKS, disable_licm=True, num_stages=1):
        in_turn = queries[0]
        queries = queries[1:] + (in_turn,)  # noqa: RUF005 (Triton has no unpacking)
        largest, weight, mixed = None, None, None
        for j in tl.static_range(BLOCKS):
            products = tl.dot(in_turn, keys[j])
            if key_bias is None:
                if j == BLOCKS - 1:
                    products = tl.where(j * M + tl.arange(0, M)[None, :] < AREA, products, float("-inf"))
            elif j * M + M > first_gap:
                products += tl.load(key_bias + board * KEY_STRIDE + j * M + tl.arange(0, M))[None, :]
            largest, weight, mixed = attend_to_block(products, values[j], score_scale, largest, weight, mixed)
        views.store(result, [board, block * M, head * HEAD_SIZE], AREA, mixed * reciprocal(weight)[:, None])


@inner
def _project(
    source: views.View,
    query_key: views.View,
    value: views.View,
    board: tl.tensor,
    head: tl.tensor,
    FIRST: tl.constexpr,
    COUNT: tl.constexpr,
    AREA: tl.constexpr,
    C: tl.constexpr,
    M: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tuple:
    """Project COUNT blocks of points. Returns their queries and keys side by side, and their values."""
    pairs = (tl.zeros([M, 2 * HEAD_SIZE], tl.float32),) * COUNT
    values = (tl.zeros([M, HEAD_SIZE], tl.float32),) * COUNT
    for k in range(0, C, DEPTH):
        pair_weights = views.load(query_key, [head * 2 * HEAD_SIZE, k]).T
        value_weights = views.load(value, [head * HEAD_SIZE, k]).T
        next_pairs: tl.tuple = ()
        next_values: tl.tuple = ()
        for i in tl.static_range(COUNT):
            block = views.load(source, [board, (FIRST + i) * M, k], AREA)
            next_pairs += (tl.dot(block, pair_weights, pairs[i]),)
            next_values += (tl.dot(block, value_weights, values[i]),)
        pairs, values = next_pairs, next_values
    return pairs, values
