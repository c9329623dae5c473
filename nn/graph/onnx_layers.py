"""A net's layers as ONNX nodes, in the precision and memory layout that suit the runtime.

Only basic operators are used: MIGraphX has no Mish or RMS norm, and its Softplus overflows.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from katafleet.nn.graph.onnx_builder import OnnxBuilder
from katafleet.nn.graph.winograd import winograd_conv
from katafleet.nn.model.description import Activation, Conv, Dense, Floats, NormAct, RmsNormAct
from katafleet.nn.model.int8 import INT8_MAX
from katafleet.nn.precision import Precision

HALF_CHANNEL_MULTIPLE = 32
"""MIOpen's FP16 convolutions have given wrong results on CDNA for other numbers of output channels."""


@dataclass(frozen=True)
class GraphStyle:
    """The frame, precision and layout of the ONNX graph that is made of a net."""

    frame: int
    full_frame: bool = False
    precision: Precision = Precision.FP32
    """The precision of convolutions, products and residual streams. Norms, pooling and the last layers stay FP32."""
    winograd: bool = False
    """Keep channels last, and compute 3x3 convolutions as in `nn.graph.winograd`."""
    weights_as_inputs: bool = False
    """Make the weights inputs of the graph, which is then the same for all nets of one shape."""
    filters_channels_last: bool = False
    """Store convolutions' weights in the order that a runtime wants if it lays its convolutions out as NHWC."""
    optimistic: bool = False
    """Also output the optimistic policy: see `BackendSpec.optimistic`."""
    outer_frame: int | None = None
    """The frame of the inputs and outputs, if it is larger than the one that the net computes in."""


@dataclass(frozen=True)
class Points:
    """A value with channels at every point: [B, A, C] if `channels_last`, else [B, C, L, L]."""

    name: str
    channels: int
    channels_last: bool
    half: bool


class Layers:
    """Writes a net's layers as ONNX nodes. FP16 values are stored divided by `headroom`, FP32 values as they are."""

    def __init__(self, graph: OnnxBuilder, style: GraphStyle, mask: str, headroom: float) -> None:
        """`mask` is FP32 [B, 1, L, L]."""
        self.graph, self.style, self.headroom = graph, style, headroom
        self.area = style.frame**2
        self.half = style.precision is Precision.FP16
        self.dtype = np.float16 if self.half else np.float32
        self._mask = Points(mask, 1, channels_last=False, half=False)
        self._masks: dict[bool, str] = {}
        self._key_bias = ""
        board_share = graph.reshape(graph.reduce("Mean", mask, 2, 3), 1)
        self._frame_over_board = graph.op("Reciprocal", board_share)
        """[B, 1]. The frame's area over the board's. MIGraphX 7.1 cannot compile a pooled mean over `board_share`."""
        self.size_term = graph.affine(graph.op("Sqrt", board_share), style.frame / 10, -1.4)
        """[B, 1]. (sqrt(points) - 14) / 10."""

    def laid_out(self, x: Points, channels_last: bool) -> Points:
        """Return `x` in the requested layout, transposing it if necessary."""
        graph, side = self.graph, self.style.frame
        if x.channels_last == channels_last:
            return x
        if channels_last:
            name = graph.op("Transpose", graph.reshape(x.name, x.channels, self.area), perm=[0, 2, 1])
        else:
            name = graph.reshape(graph.op("Transpose", x.name, perm=[0, 2, 1]), x.channels, side, side)
        return replace(x, name=name, channels_last=channels_last)

    def narrow(self, x: Points) -> Points:
        """Cast `x` to the precision of convolutions and matrix products."""
        if x.half or not self.half:
            return x
        return replace(x, name=self.graph.cast(self.graph.affine(x.name, 1 / self.headroom), np.float16), half=True)

    def widen(self, x: Points) -> Points:
        """Cast `x` to FP32, undoing the division by `headroom`."""
        if not x.half:
            return x
        return replace(x, name=self.graph.affine(self.graph.cast(x.name, np.float32), self.headroom), half=False)

    def add(self, x: Points, branch: Points) -> Points:
        return replace(x, name=self.graph.op("Add", x.name, self.laid_out(branch, x.channels_last).name))

    def add_to_every_point(self, x: Points, vector: str) -> Points:
        """Add `vector`, which is FP32 [B, C], at every point. The result is FP32."""
        graph = self.graph
        shape = (1, x.channels) if x.channels_last else (x.channels, 1, 1)
        return replace(x, name=graph.op("Add", self.widen(x).name, graph.reshape(vector, *shape)), half=False)

    def product(self, vector: str, matrix: Floats) -> str:
        """Multiply `vector`, which is FP32 [B, N], by `matrix`."""
        return self.graph.op("MatMul", vector, self.graph.weight(matrix))

    def conv(self, x: Points, weights: Conv, then: NormAct | None = None) -> Points:
        """Convolve in the precision of `x`. The scale and bias of `then` are folded in, but not its activation."""
        graph, dtype = self.graph, np.float16 if x.half else np.float32
        outputs, _, height, width = weights.shape
        bias = np.zeros(outputs, np.float32)
        if then:
            weights, bias = weights * then.scale[:, None, None, None], then.bias / (self.headroom if x.half else 1)
        if self.style.winograd and height == width == 3 and x.channels_last:
            name = winograd_conv(graph, x.name, weights, self.style.frame)
            name = graph.op("Add", name, graph.weight(bias)) if then else name
            return Points(name, outputs, channels_last=True, half=False)
        if x.channels_last and height == width == 1:
            name = graph.op("MatMul", x.name, graph.weight(weights[:, :, 0, 0].T, dtype))
            name = graph.op("Add", name, graph.weight(bias, dtype)) if then else name
            return replace(x, name=name, channels=outputs)
        extra = -outputs % HALF_CHANNEL_MULTIPLE if x.half else 0
        inputs = [self.laid_out(x, False).name, self._filters(np.pad(weights, [(0, extra)] + [(0, 0)] * 3), dtype)]
        if then:
            inputs.append(graph.weight(np.pad(bias, (0, extra)), dtype))
        name = graph.op("Conv", *inputs, pads=[height // 2, width // 2] * 2)
        return Points(graph.slice(name, 1, 0, outputs) if extra else name, outputs, channels_last=False, half=x.half)

    def _filters(self, weights: Conv, dtype: DTypeLike) -> str:
        if not self.style.filters_channels_last:
            return self.graph.weight(weights, dtype)
        return self.graph.op("Transpose", self.graph.weight(weights.transpose(0, 2, 3, 1), dtype), perm=[0, 3, 1, 2])

    def conv_to_one_channel(self, x: Points, weights: Conv) -> str:
        """Convolve FP32 `x` to a single channel, and return it as [B, A].

        A 1x1 kernel becomes a product: MIOpen takes weights [1, C, 1, 1] to be NCHW, and refuses them with an NHWC
        input.
        """
        graph = self.graph
        if x.channels_last or weights.shape[2:] != (1, 1):
            name = self.conv(x, weights).name
        else:
            name = graph.op("MatMul", graph.weight(weights[:, :, 0, 0]), graph.reshape(x.name, x.channels, self.area))
        return graph.reshape(name, self.area)

    def merged_convs(self, x: Points, *convs: tuple[Conv, NormAct]) -> list[Points]:
        """Apply `conv` with each pair, in a single convolution if their kernels have the same shape."""
        if len({weights.shape[1:] for weights, _ in convs}) > 1:
            return [self.conv(x, weights, then) for weights, then in convs]
        scale, bias = np.concatenate([(then.scale, then.bias) for _, then in convs], axis=1)
        merged = self.conv(x, np.concatenate([weights for weights, _ in convs]), NormAct(scale, bias, "identity"))
        # If each part were widened separately, MIGraphX would merge the headroom factors into a constant of this size.
        merged = self.widen(merged)
        sizes = [len(weights) for weights, _ in convs]
        names = self.graph.split(merged.name, 2 if merged.channels_last else 1, sizes)
        return [replace(merged, name=name, channels=size) for name, size in zip(names, sizes, strict=True)]

    def norm_act(self, x: Points, norm: NormAct) -> Points:
        """Apply the norm's scale, bias and activation. The result is FP32."""
        shape = (-1,) if x.channels_last else (-1, 1, 1)
        scale, bias = (self.graph.weight(each.reshape(shape)) for each in (norm.scale, norm.bias))
        name = self.graph.op("Add", self.graph.op("Mul", self.widen(x).name, scale), bias)
        return self.act(replace(x, name=name, half=False), norm.activation)

    def rms_norm_act(self, x: Points, norm: RmsNormAct) -> Points:
        """Apply an RMS norm, and then its scale, bias and activation. The result is FP32."""
        graph, x = self.graph, self.widen(self.laid_out(x, True))
        if not norm.over_board:
            return self.norm_act(self.unit_rms(x, norm.epsilon), norm.after)
        on_board = self._masked(x).name
        squares = graph.reduce("Mean", graph.reduce("Mean", graph.op("Mul", on_board, on_board), 2), 1)
        squares = graph.op("Mul", squares, graph.reshape(self._frame_over_board, 1, 1))
        return self.norm_act(self._over_root(x, squares, norm.epsilon), norm.after)

    def unit_rms(self, x: Points, epsilon: float) -> Points:
        """Divide each point by the RMS of its channels. The result is FP32, with channels last."""
        x = self.widen(self.laid_out(x, True))
        return self._over_root(x, self.graph.reduce("Mean", self.graph.op("Mul", x.name, x.name), 2), epsilon)

    def _over_root(self, x: Points, mean_square: str, epsilon: float) -> Points:
        graph = self.graph
        factor = graph.op("Reciprocal", graph.op("Sqrt", graph.affine(mean_square, bias=epsilon)))
        return replace(x, name=graph.op("Mul", x.name, factor))

    def act(self, x: Points, activation: Activation) -> Points:
        """Apply the activation. The result is FP32, and zero off the board."""
        x = self.widen(x)
        return self._masked(replace(x, name=self.activation(x.name, activation)))

    def rounded(self, x: Points, quant_scales: Floats | None, *, by_point: bool = False) -> Points:
        """Simulate INT8 quantization in FP32, or return `x` unchanged if `quant_scales` is None.

        The scales are those of a `NormAct` or, with `by_point`, those of an `RmsNorm`.
        """
        if quant_scales is None:
            return x
        graph, x = self.graph, self.widen(x)
        scale = graph.weight(quant_scales.reshape((-1,) if x.channels_last else (-1, 1, 1)))
        if by_point:
            peak = graph.reduce("Max", graph.op("Abs", graph.op("Div", x.name, scale)), 2)
            scale = graph.op("Mul", scale, graph.op("Max", graph.affine(peak, 1 / INT8_MAX), graph.constant(1e-20)))
        integers = graph.op("Round", graph.op("Div", x.name, scale))
        integers = graph.op("Clip", integers, graph.constant(-INT8_MAX - 1), graph.constant(INT8_MAX))
        return replace(x, name=graph.op("Mul", integers, scale))

    def activation(self, x: str, activation: Activation) -> str:
        """Apply the activation, using only operators that rocMLIR can fuse into the convolution before it."""
        graph = self.graph
        match activation:
            case "identity":
                return x
            case "relu" if self.half:
                # MIGraphX's Relu turns NaN into 0, which would hide an overflow of FP16.
                return graph.affine(graph.op("Add", x, graph.op("Abs", x)), 0.5)
            case "relu":
                return graph.op("Relu", x)
            case "silu":
                return graph.op("Mul", x, graph.op("Sigmoid", x))
            case "mish":
                # tanh(softplus(x)) is n / (n + 2) with n = e^x (e^x + 2), and is 1 in FP32 from 20 on.
                # e^x is already 0 at the lower bound. Without one, Clip is parsed as Min, which rocMLIR cannot fuse.
                power = graph.op("Exp", graph.op("Clip", x, graph.constant(-128), graph.constant(20)))
                n = graph.op("Mul", power, graph.affine(power, bias=2))
                return graph.op("Mul", x, graph.op("Div", n, graph.affine(n, bias=2)))

    def dense(self, vector: str, layer: Dense) -> str:
        return self.finish_dense(self.product(vector, layer.matrix), layer)

    def finish_dense(self, product: str, layer: Dense) -> str:
        return self.activation(self.graph.op("Add", product, self.graph.weight(layer.bias)), layer.activation)

    def board_mean(self, x: Points) -> str:
        """Return the mean [B, C] over the board. `x` must be FP32, and zero off the board."""
        graph = self.graph
        mean = graph.reduce("Mean", x.name, 1) if x.channels_last else graph.op("GlobalAveragePool", x.name)
        return graph.op("Mul", graph.reshape(mean, x.channels), self._frame_over_board)

    def board_max(self, x: Points) -> str:
        """Return the maximum [B, C] over the board. `x` must be FP32, and zero off the board.

        Points off the board count as -1, which is below any activation.
        """
        graph, name = self.graph, x.name
        if not self.style.full_frame:
            name = graph.op("Add", name, self._mask_for(x))
        largest = graph.reduce("Max", name, 1) if x.channels_last else graph.op("GlobalMaxPool", name)
        return graph.affine(graph.reshape(largest, x.channels), bias=0 if self.style.full_frame else -1)

    def key_bias(self) -> str:
        """Return the bias [B, 1, 1, A] on attention scores that gives points off the board no weight."""
        if not self._key_bias:
            bias = self.graph.affine(self.graph.reshape(self._mask.name, 1, 1, self.area), 30000, -30000)
            self._key_bias = self.graph.cast(bias, np.float16) if self.half else bias
        return self._key_bias

    def _masked(self, x: Points) -> Points:
        return x if self.style.full_frame else replace(x, name=self.graph.op("Mul", x.name, self._mask_for(x)))

    def _mask_for(self, x: Points) -> str:
        if x.channels_last not in self._masks:
            self._masks[x.channels_last] = self.laid_out(self._mask, x.channels_last).name
        return self._masks[x.channels_last]
