"""A net's arrays in the layouts that the kernels read. Channels are padded with zeros, which stay zero."""

import numpy as np

from katafleet.nn.model.description import AttentionBlock, Conv, FeedForwardBlock, Floats, Matrix, NormAct, as_conv
from katafleet.nn.torch_backend.kernels import GATE_GROUP, HEAD_SIZE, HEADROOM, input_factor

CHANNEL_MULTIPLE = 32


def padded(channels: int) -> int:
    """Round a channel count up to a multiple of `CHANNEL_MULTIPLE`."""
    return channels + -channels % CHANNEL_MULTIPLE


def padded_head(size: int) -> int:
    """Round a head size up to a power of two that is at least `CHANNEL_MULTIPLE`."""
    return max(CHANNEL_MULTIPLE, 1 << (size - 1).bit_length())


def pad_to(array: Floats, *shape: int) -> Floats:
    if array.shape == shape:
        return array
    return np.pad(array, [(0, wanted - length) for wanted, length in zip(shape, array.shape, strict=True)])


def conv_weights(conv: Conv) -> Floats:
    """Return the weights padded, as [N, taps in y, taps in x, K]."""
    outputs, inputs, taps_y, taps_x = conv.shape
    return pad_to(conv.transpose(0, 2, 3, 1), padded(outputs), taps_y, taps_x, padded(inputs))


def in_int8_order(filters: Floats) -> Floats:
    """Permute each 16 inputs (the last axis) into the order in which the kernels store INT8 activations."""
    return filters.reshape(-1, 2, 4, 2).swapaxes(1, 2).reshape(filters.shape)


def matrix_weights(matrix: Matrix) -> Floats:
    """Return the matrix as padded convolution weights [N, 1, 1, K]."""
    return conv_weights(as_conv(matrix))


def scale_and_bias(norm: NormAct) -> Floats:
    """Return the scale and bias [2, C] that turn stored values into the input of the kernels' `activate`.

    For INT8, a third row has the reciprocals of the norm's quantization scales.
    """
    gains = [] if norm.quant_scales is None else [np.reciprocal(norm.quant_scales)]
    factor = input_factor(norm.activation, gains[0] if gains else 1 / HEADROOM.value)
    rows = [norm.scale * HEADROOM.value * factor, norm.bias * factor, *gains]
    return pad_to(np.stack(rows), len(rows), padded(len(norm.scale)))


def pooled_matrix(matrix: Matrix, outputs: int) -> Matrix:
    """Pad a matrix whose input is three pooled vectors, each of which is padded separately."""
    by_kind = matrix.reshape(3, len(matrix) // 3, -1)
    return pad_to(by_kind, 3, padded(by_kind.shape[1]), outputs).reshape(-1, outputs)


def query_key_value(block: AttentionBlock) -> Matrix:
    """Return the three projections side by side, with the norm's scale folded in."""
    parts = (block.query, block.heads), (block.key, block.kv_heads), (block.value, block.kv_heads)
    merged: Matrix = np.concatenate([_pad_heads(matrix, heads) for matrix, heads in parts], axis=1)
    return merged * block.norm.scale[:, None]


def whole_head_weights(block: AttentionBlock) -> tuple[Floats, Floats]:
    """Return `query_key` and `value` for `kernels.whole_head`. Heads that share keys each get a copy."""
    channels, sharers = padded(len(block.query)), block.heads // block.kv_heads
    merged = pad_to(query_key_value(block).T, (block.heads + 2 * block.kv_heads) * HEAD_SIZE.value, channels)
    query, shared = np.split(merged.reshape(-1, HEAD_SIZE.value, channels), [block.heads])
    key, value = np.split(shared.repeat(sharers, axis=0), 2)
    return np.stack([query, key], axis=1).reshape(-1, channels), value.reshape(-1, channels)


def whole_head_rotation(block: AttentionBlock, frame: int) -> Floats:
    """Return `rotation` for `kernels.whole_head`."""
    shape = block.kv_heads, frame * frame, HEAD_SIZE.value // 2
    angles = np.zeros(shape, np.float32) if block.rotary is None else pad_to(block.angles(frame), *shape)
    turns = np.stack([np.cos(angles), np.sin(angles)], axis=3).reshape(*shape[:2], -1)
    return turns.repeat(block.heads // block.kv_heads, axis=0)


def attention_output(block: AttentionBlock) -> Matrix:
    return _pad_heads(block.out.T, block.heads).T


def rotation(block: AttentionBlock, frame: int) -> Floats:
    """Return cosines and sines [A, 2, N / 2] for the columns of `query_key_value`. The values' angles are zero."""
    area = frame * frame
    keys = pad_to(block.angles(frame).transpose(1, 0, 2), area, block.kv_heads, padded_head(block.key_size) // 2)
    queries = np.repeat(keys, block.heads // block.kv_heads, axis=1)
    values = np.zeros((area, block.kv_heads * padded_head(block.value_size) // 2), np.float32)
    angles = np.concatenate([queries.reshape(area, -1), keys.reshape(area, -1), values], axis=1)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def gated_expansion(block: FeedForwardBlock) -> Matrix:
    """Return both expanding matrices in `gate_order`, with the norm's scale folded in."""
    return gate_order(block.activated, block.gate) * block.norm.scale[:, None]


def gate_order(activated: Matrix, linear: Matrix) -> Matrix:
    """Pad the two matrices, and interleave their columns in groups of `GATE_GROUP`."""
    rows, hidden = linear.shape
    groups = [pad_to(it, rows, padded(hidden)).reshape(rows, -1, GATE_GROUP.value) for it in (activated, linear)]
    return np.stack(groups, axis=2).reshape(rows, -1)


def _pad_heads(matrix: Matrix, heads: int) -> Matrix:
    by_head = matrix.reshape(len(matrix), heads, -1)
    return pad_to(by_head, len(matrix), heads, padded_head(by_head.shape[2])).reshape(len(matrix), -1)
