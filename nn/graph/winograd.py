"""A 3x3 convolution as matrix products, by Winograd's F(4x4, 3x3): https://arxiv.org/abs/1509.09308

ONNX Runtime has only direct convolutions, which need nearly four times the multiplications. This is for FP32 alone,
because the transforms magnify rounding errors.
"""

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.graph.onnx_builder import OnnxBuilder
from katafleet.nn.model.description import Conv

_TILE, _TERMS = 4, 6
# A tile's terms are its polynomial's values at these points and at infinity.
# These points give smaller rounding errors than the usual 0, 1, -1, 2, -2.
_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])


def winograd_pays(channels: int, side: int) -> bool:
    """True if Winograd's form should be faster than a direct convolution of this size.

    Its multiplications count double, since its many small products run at about half a direct convolution's speed.
    """
    wide = _TERMS * -(-side // _TILE)
    transforms = 2 * channels * wide * side * (wide + side)
    return 2 * (transforms + (wide * channels) ** 2) < 9 * (side * channels) ** 2


def _evaluation(coefficients: int) -> NDArray[np.float64]:
    """Return the matrix [terms, coefficients] that maps a polynomial's coefficients to its terms."""
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


def winograd_conv(graph: OnnxBuilder, x: str, weights: Conv, side: int) -> str:
    """Add a 3x3 convolution from [B, A, in] to [B, A, out], and return its output's name."""
    outputs, inputs = weights.shape[:2]
    tiles = -(-side // _TILE)
    # Each transform acts on a whole row or column of the frame at once, with the padding and the tiling built in.
    into = np.zeros((_TERMS, tiles, tiles * _TILE + 2))
    back = np.zeros((tiles, _TILE, _TERMS, tiles))
    for tile in range(tiles):
        into[:, tile, tile * _TILE : tile * _TILE + _TERMS] = np.linalg.inv(_evaluation(_TERMS)).T
        back[tile, :, :, tile] = _evaluation(_TILE).T
    wide = _TERMS * tiles
    to_terms = graph.constant(into.reshape(wide, -1)[:, 1 : side + 1])
    to_points = graph.constant(back.reshape(-1, wide)[:side])
    kernel = np.kron(_evaluation(3), _evaluation(3)) @ weights.transpose(2, 3, 1, 0).reshape(9, -1)

    def reshaped(value: str, *shape: int) -> str:
        return graph.op("Reshape", value, graph.constant(shape, np.int64))

    x = graph.op("MatMul", to_terms, graph.reshape(x, side, side * inputs))
    x = graph.op("MatMul", to_terms, graph.reshape(x, wide, side, inputs))
    x = graph.op("Transpose", graph.reshape(x, _TERMS, tiles, _TERMS, tiles * inputs), perm=[1, 3, 0, 2, 4])
    x = graph.op("MatMul", reshaped(x, _TERMS**2, -1, inputs), graph.weight(kernel.reshape(-1, inputs, outputs)))
    x = graph.op("Transpose", reshaped(x, _TERMS, _TERMS, -1, tiles, tiles * outputs), perm=[2, 0, 3, 1, 4])
    x = graph.op("MatMul", to_points, graph.reshape(x, wide, wide, outputs))
    x = graph.op("MatMul", to_points, graph.reshape(x, wide, side * outputs))
    return graph.reshape(x, side * side, outputs)
