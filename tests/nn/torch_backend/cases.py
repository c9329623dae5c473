"""Nets and rows that reach every path of the torch back end."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from katafleet.configs.schema.evaluator import EvaluatorConfig
from katafleet.nn import random_net, read_net
from katafleet.nn.backend import BackendSpec, host_buffers
from katafleet.nn.batch import GLOBALS, PLANES, SYMMETRIES
from katafleet.nn.model import description as parts
from katafleet.nn.model.int8 import choose_quant_scales, weights_after, with_int8
from katafleet.nn.precision import Precision
from katafleet.nn.torch_backend.fusion import layers_for_int8
from katafleet.nn.torch_backend.plain import PlainNet
from tests.support import DATA

TINY_NETS = sorted(path.name for path in (DATA / "nets").iterdir())
LARGE_NETS = "b18c384nbt", "b10c384h6nbttflrs", "b28c512nbt", "b11c768h12nbt3tflrs-fson-silu"


def load(name):
    made = {"odd": odd_net, "wide": wide_net, "wide layers": wide_layers_net}
    made |= {"hopper layers": hopper_layers_net, "hopper bottlenecks": hopper_bottlenecks_net}
    return made[name]() if name in made else read_net(DATA / "nets" / name)


@cache
def first_blocks(architecture, count=3):
    net = random_net(architecture)
    return replace(net, blocks=net.blocks[:count])


def in_int8(net, frame, layers=slice(None)):
    """Quantize the `layers` slice of the layers that can be INT8, whatever the error. Some inputs get clipped."""
    blocks, ranges, rows = layers_for_int8(net), {}, samples(frame)

    def observe(source, values):
        ranges[source] = 0.8 * values.abs().flatten(0, -2).amax(0).numpy()

    plain = PlainNet(net, frame, torch.device("cpu"), observe=observe)
    plain(*map(torch.from_numpy, (rows.symmetry, rows.global_features, rows.planes)))
    chosen = list(blocks)[layers]
    assert chosen
    return with_int8(net, {it: choose_quant_scales(it, ranges[it], weights_after(it, blocks[it])) for it in chosen})


def spec_for(net, frame, full_frame=False, precision=Precision.FP32, optimistic=False):
    return BackendSpec(
        net, frame, full_frame, (SYMMETRIES + 1,), 1, False, precision, EvaluatorConfig(), None, optimistic
    )


def samples(frame, full_frame=False):
    random = np.random.default_rng(frame)
    inputs = host_buffers(SYMMETRIES, frame)[0]
    for planes in inputs.planes.reshape(-1, frame, frame):
        size = (frame, frame) if full_frame else random.integers(2, frame + 1, 2)
        planes[: size[0], : size[1]] = np.bitwise_and.reduce(random.integers(1 << PLANES, size=(2, *size))) | 1
    inputs.global_features[:] = random.uniform(-1, 1, inputs.global_features.shape)
    return inputs


def every_kind_net():
    """Return a small net with every kind of block and activation, which needs every kernel but few variants of each."""
    make = _Maker()

    first = make.norm(32, "relu"), make.conv(32, 32, 3, 3), make.pooling(32, 32)
    residual = parts.ResidualBlock(*first, make.norm(32, "silu"), make.conv(32, 32, 3, 3))
    layer = make.attention(32, 2, 1, 16, 16), make.feed_forward(32, 64)
    blocks = make.nested(64, 32, residual), make.nested(64, 32, *layer), make.feed_forward(64, 32)
    return make.net(64, blocks, over_board=False)


def odd_net():
    """Return a net with irregular widths, non-square kernels and sequences of blocks that trained nets do not use."""
    make = _Maker()
    inner = make.attention(37, 6, 2, 10, 40), make.residual(37, 9), make.feed_forward(37, 5)
    nested = parts.NestedBlock(make.norm(70), make.conv(70, 37, 3, 1), inner, make.norm(37), make.conv(37, 70, 1, 3))
    layer = make.attention(70, 1, 1, 3, 7, rotated=False), make.feed_forward(70, 33)
    return make.net(70, (nested, *layer, make.residual(70, 100)), over_board=False)


def wide_net():
    """Return a net that is too wide for one tile, and whose trunk values are too large for FP16."""
    make = _Maker()
    layer = make.attention(290, 2, 2, 8, 8), make.feed_forward(290, 20)
    return make.net(290, layer, over_board=True, gain=3e4)


def wide_layers_net():
    """Return a net whose feed-forward block is too wide to share a kernel, and whose query heads share keys."""
    make = _Maker()
    return make.net(370, (make.attention(370, 4, 2, 30, 9), make.feed_forward(370, 70)), over_board=False)


def hopper_layers_net():
    """Return a net with two layers for `wide_feed_forward`, of which the second is followed by an activation."""
    make = _Maker()
    layers = [block for _ in range(2) for block in (make.attention(370, 12, 2, 8, 8), make.feed_forward(370, 90))]
    return make.net(32, (make.nested(32, 370, *layers),), over_board=False)


def hopper_bottlenecks_net():
    """Return a net for `streaming_bridge`, and for `overlapped_convolve` with each form of result."""
    make = _Maker()

    def residual(middle):
        first = make.norm(256), make.conv(256, middle, 3, 3), None
        return parts.ResidualBlock(*first, make.norm(middle, "relu"), make.conv(middle, 256, 3, 3))

    blocks = make.nested(384, 256, residual(256), residual(64)), make.nested(384, 256, residual(256))
    return make.net(384, blocks, over_board=False)


class _Maker:
    def __init__(self):
        self.random = np.random.default_rng(0)

    def floats(self, *shape, over=1):
        return (self.random.standard_normal(shape) / np.sqrt(over)).astype(np.float32)

    def matrix(self, inputs, outputs):
        return self.floats(inputs, outputs, over=inputs)

    def conv(self, inputs, outputs, height=1, width=1):
        return self.floats(outputs, inputs, height, width, over=inputs * height * width)

    def dense(self, inputs, outputs, activation="identity"):
        return parts.Dense(self.matrix(inputs, outputs), self.floats(outputs), activation)

    def norm(self, channels, activation="mish"):
        return parts.NormAct(1 + self.floats(channels, over=9), self.floats(channels, over=9), activation)

    def rms(self, channels):
        return parts.RmsNorm(1 + self.floats(channels, over=9), 0.3)

    def pooling(self, inputs, outputs):
        return parts.Pooling(self.conv(inputs, 5), self.norm(5, "identity"), self.matrix(15, outputs))

    def residual(self, channels, middle):
        first = self.norm(channels, "relu"), self.conv(channels, middle, 5, 3), self.pooling(channels, middle)
        return parts.ResidualBlock(*first, self.norm(middle, "silu"), self.conv(middle, channels))

    def nested(self, wide, narrow, *blocks):
        into = self.norm(wide), self.conv(wide, narrow)
        return parts.NestedBlock(*into, blocks, self.norm(narrow), self.conv(narrow, wide))

    def attention(self, channels, heads, kv_heads, key_size, value_size, rotated=True):
        widths = heads * key_size, kv_heads * key_size, kv_heads * value_size
        matrices = [*(self.matrix(channels, width) for width in widths), self.matrix(heads * value_size, channels)]
        rotary = self.floats(kv_heads, key_size // 2, 2) if rotated else None
        return parts.AttentionBlock(heads, kv_heads, self.rms(channels), *matrices, rotary)

    def feed_forward(self, channels, hidden):
        matrices = self.matrix(channels, hidden), self.matrix(channels, hidden), self.matrix(hidden, channels)
        return parts.FeedForwardBlock(self.rms(channels), *matrices)

    def net(self, channels, blocks, over_board, gain=1):
        pass_layers = self.dense(15, 7, "mish"), self.dense(7, 2)
        policy = self.conv(channels, 7), self.pooling(channels, 7), self.norm(7), self.conv(7, 2, 3, 3), pass_layers
        value = self.conv(channels, 35), self.norm(35), self.dense(105, 3, "silu"), self.dense(3, 3), self.dense(3, 4)
        return parts.Net(
            name="made-up",
            version=17,
            sha256="0" * 64,
            scales=parts.Scales(),
            pass_alive_under_suicide_rules=False,
            conv_in=self.conv(PLANES, channels, 1, 3),
            global_in=self.matrix(GLOBALS, channels) * gain,
            blocks=blocks,
            tip=parts.RmsNormAct(0.2, over_board, self.norm(channels)),
            policy=parts.PolicyHead(*policy),
            value=parts.ValueHead(*value, self.conv(35, 1, 3, 1)),
        )
