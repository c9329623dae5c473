"""Quantizes some of a net's layers to INT8, giving a net with scales on their inputs and with rounded weights.

A layer is identified by its `Source`, the part that produces its input. That is a `NormAct` for the convolutions after
it, an `RmsNorm` for a feed-forward block's two expanding products, and the `FeedForwardBlock` itself for its last
product.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from katafleet.nn.model import description as parts
from katafleet.nn.model.description import Floats

Source: TypeAlias = parts.NormAct | parts.RmsNorm | parts.FeedForwardBlock

INT8_MAX = 127
_RANGE_SHARE, _RANGE_SHARE_BY_POINT = 0.75, 0.5
"""How much of the spread between channels the input scales absorb (SmoothQuant's alpha). The weights get the rest."""
_MIN_SHARE_OF_MEAN = 1 / 8
"""The floor on a channel's range, relative to the mean. One that was silent in calibration may be active elsewhere."""


def weights_after(source: Source, block: parts.ResidualBlock | parts.FeedForwardBlock) -> Floats:
    """Return the weights [N, K] of the layer that reads `source`, with a row for each output and tap."""
    if isinstance(block, parts.FeedForwardBlock):
        return block.out.T if source is block else np.concatenate([block.activated.T, block.gate.T]) * block.norm.scale
    convs = [block.conv2] if source is block.norm2 else [block.conv1, *([block.pooling.conv] if block.pooling else [])]
    return np.concatenate([np.moveaxis(conv, 1, 3).reshape(-1, conv.shape[1]) for conv in convs])


def choose_quant_scales(source: Source, ranges: Floats, weights: Floats) -> Floats:
    """Return a layer's input scales [K], from each input's largest magnitude [K], by SmoothQuant (arXiv:2211.10438)."""
    share = _RANGE_SHARE_BY_POINT if isinstance(source, parts.RmsNorm) else _RANGE_SHARE
    ranges, sizes = (np.maximum(it, it.mean() * _MIN_SHARE_OF_MEAN + 1e-9) for it in (ranges, np.abs(weights).max(0)))
    proportions = ranges**share / sizes ** (1 - share)
    return np.asarray(proportions * (ranges / proportions).max() / INT8_MAX, np.float32)


def quantize_weights(conv: parts.Conv, quant_scales: Floats) -> tuple[parts.Conv, Floats]:
    """Return integer weights for inputs quantized with `quant_scales`, and the scale [N] of each output's sum."""
    scaled = conv * quant_scales[:, None, None]
    units = np.maximum(np.abs(scaled).max(axis=(1, 2, 3)), 1e-30) / np.float32(INT8_MAX)
    return np.rint(scaled / units[:, None, None, None]), units


def with_int8(net: parts.Net, quant_scales: Mapping[Source, Floats]) -> parts.Net:
    """Return the net with the layers in `quant_scales` quantized. It keeps the original's name and hash."""
    return replace(net, blocks=tuple(_block(block, quant_scales) for block in net.blocks))


def _block(block: parts.Block, quant_scales: Mapping[Source, Floats]) -> parts.Block:
    match block:
        case parts.NestedBlock():
            return replace(block, blocks=tuple(_block(inner, quant_scales) for inner in block.blocks))
        case parts.ResidualBlock():
            first, second = quant_scales.get(block.norm1), quant_scales.get(block.norm2)
            return parts.ResidualBlock(
                replace(block.norm1, quant_scales=first),
                _conv(block.conv1, first),
                block.pooling and replace(block.pooling, conv=_conv(block.pooling.conv, first)),
                replace(block.norm2, quant_scales=second),
                _conv(block.conv2, second),
            )
        case parts.FeedForwardBlock():
            first, second = quant_scales.get(block.norm), quant_scales.get(block)
            activated, gate = (_matrix(it * block.norm.scale[:, None], first) for it in (block.activated, block.gate))
            norm = parts.RmsNorm(np.ones_like(block.norm.scale), block.norm.epsilon, first)
            return parts.FeedForwardBlock(norm, activated, gate, _matrix(block.out, second), second)
    return block


def _conv(conv: parts.Conv, quant_scales: Floats | None) -> parts.Conv:
    if quant_scales is None:
        return conv
    integers, units = quantize_weights(conv, quant_scales)
    return integers * (units[:, None] / quant_scales)[:, :, None, None]


def _matrix(matrix: parts.Matrix, quant_scales: Floats | None) -> parts.Matrix:
    return _conv(parts.as_conv(matrix), quant_scales)[:, :, 0, 0].T
