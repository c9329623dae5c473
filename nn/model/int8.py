"""A net with some layers in eight bits, as another net: their inputs have steps, and their weights are rounded.

A layer is known by the part that makes its input. That is a `NormAct` for the convolutions after it, an `RmsNorm` for
a feed-forward block's two expanding products, and the `FeedForwardBlock` itself for its last product.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from katafleet.nn.model import description as parts
from katafleet.nn.model.description import Floats

Source: TypeAlias = parts.NormAct | parts.RmsNorm | parts.FeedForwardBlock

MAX_STEPS = 127
_RANGE_SHARE, _RANGE_SHARE_BY_POINT = 0.75, 0.5
"""How much of the spread between channels the steps take up. The weights take the rest."""
_QUIETEST_CHANNEL = 1 / 8
"""Of the mean. A channel that was silent in the calibration still needs room for other positions."""


def weights_after(source: Source, block: parts.ResidualBlock | parts.FeedForwardBlock) -> Floats:
    """[N, K]. The layer's weights, with a row for each output and tap."""
    if isinstance(block, parts.FeedForwardBlock):
        return block.out.T if source is block else np.concatenate([block.activated.T, block.gate.T]) * block.norm.scale
    convs = [block.conv2] if source is block.norm2 else [block.conv1, *([block.pooling.conv] if block.pooling else [])]
    return np.concatenate([np.moveaxis(conv, 1, 3).reshape(-1, conv.shape[1]) for conv in convs])


def choose_steps(source: Source, ranges: Floats, weights: Floats) -> Floats:
    """[K], from the largest size [K] that each input has had. The scheme is that of arXiv:2211.10438."""
    share = _RANGE_SHARE_BY_POINT if isinstance(source, parts.RmsNorm) else _RANGE_SHARE
    ranges, sizes = (np.maximum(it, it.mean() * _QUIETEST_CHANNEL + 1e-9) for it in (ranges, np.abs(weights).max(0)))
    proportions = ranges**share / sizes ** (1 - share)
    return np.asarray(proportions * (ranges / proportions).max() / MAX_STEPS, np.float32)


def whole_weights(conv: parts.Conv, steps: Floats) -> tuple[parts.Conv, Floats]:
    """Whole weights for inputs that count `steps`, and what one unit of each output's sum [N] is then worth."""
    per_step = conv * steps[:, None, None]
    units = np.maximum(np.abs(per_step).max(axis=(1, 2, 3)), 1e-30) / np.float32(MAX_STEPS)
    return np.rint(per_step / units[:, None, None, None]), units


def with_int8(net: parts.Net, steps: Mapping[Source, Floats]) -> parts.Net:
    """It keeps the name and the hash of the file."""
    return replace(net, blocks=tuple(_block(block, steps) for block in net.blocks))


def _block(block: parts.Block, steps: Mapping[Source, Floats]) -> parts.Block:
    match block:
        case parts.NestedBlock():
            return replace(block, blocks=tuple(_block(inner, steps) for inner in block.blocks))
        case parts.ResidualBlock():
            first, second = steps.get(block.norm1), steps.get(block.norm2)
            return parts.ResidualBlock(
                replace(block.norm1, steps=first),
                _conv(block.conv1, first),
                block.pooling and replace(block.pooling, conv=_conv(block.pooling.conv, first)),
                replace(block.norm2, steps=second),
                _conv(block.conv2, second),
            )
        case parts.FeedForwardBlock():
            first, second = steps.get(block.norm), steps.get(block)
            activated, gate = (_matrix(it * block.norm.scale[:, None], first) for it in (block.activated, block.gate))
            norm = parts.RmsNorm(np.ones_like(block.norm.scale), block.norm.epsilon, first)
            return parts.FeedForwardBlock(norm, activated, gate, _matrix(block.out, second), second)
    return block


def _conv(conv: parts.Conv, steps: Floats | None) -> parts.Conv:
    if steps is None:
        return conv
    whole, units = whole_weights(conv, steps)
    return whole * (units[:, None] / steps)[:, :, None, None]


def _matrix(matrix: parts.Matrix, steps: Floats | None) -> parts.Matrix:
    return _conv(parts.as_conv(matrix), steps)[:, :, 0, 0].T
