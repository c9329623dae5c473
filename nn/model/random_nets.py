"""Randomly initialised nets in the shapes of KataGo's named architectures."""

import difflib
import hashlib
import math
from dataclasses import dataclass, replace

import numpy as np

from katafleet.common.errors import InputError
from katafleet.nn.batch import GLOBALS, NO_RESULT, PLANES
from katafleet.nn.model import description as parts

DEFAULT_ARCHITECTURE = "tiny"


@dataclass(frozen=True)
class Architecture:
    """The sizes of one of KataGo's named nets."""

    blocks: int
    channels: int
    policy_channels: int
    value_channels: int
    value_hidden: int
    activation: parts.Activation
    pooling_channels: int = 0
    pooling_blocks: tuple[int, ...] = ()
    inner_blocks: int = 0
    """If not 0, each block is a half-width bottleneck around this many residual blocks or transformer layers."""
    attention_heads: int = 0
    feed_forward_channels: int = 0
    rms_tip: bool = False


def _convnet(blocks: int, channels: int, pooling: int, where: range, *heads: int) -> Architecture:
    return Architecture(blocks, channels, heads[0], heads[1], heads[2], "relu", pooling, tuple(where))


def _nested(plain: Architecture) -> Architecture:
    return replace(plain, activation="mish", inner_blocks=2)


def _transformer(
    blocks: int, channels: int, layers: int, hidden: int, value_hidden: int, rms_tip: bool
) -> Architecture:
    plain = Architecture(blocks, channels, channels // 8, channels // 4, value_hidden, "silu", rms_tip=rms_tip)
    return replace(plain, inner_blocks=layers, attention_heads=channels // 64, feed_forward_channels=hidden)


ARCHITECTURES = {
    "tiny": _convnet(2, 16, 16, range(1, 2), 16, 16, 16),
    "b6c96": _convnet(6, 96, 32, range(2, 5, 2), 32, 32, 64),
    "b10c128": _convnet(10, 128, 32, range(4, 8, 3), 32, 32, 80),
    "b15c192": _convnet(15, 192, 64, range(6, 12, 5), 32, 32, 96),
    "b20c256": _convnet(20, 256, 64, range(6, 17, 5), 48, 48, 112),
    "b40c256": _convnet(40, 256, 64, range(5, 36, 5), 48, 96, 128),
    "b18c384nbt": _nested(_convnet(18, 384, 64, range(2, 15, 3), 48, 96, 128)),
    "b28c512nbt": _nested(_convnet(28, 512, 64, range(2, 27, 3), 64, 128, 144)),
    "b10c384h6nbttflrs": _transformer(10, 384, 2, 512, 96, rms_tip=True),
    "b10c512h8nbt3tflrs-fson-silu-rsnh": _transformer(10, 512, 3, 768, 128, rms_tip=True),
    "b11c768h12nbt3tflrs-fson-silu": _transformer(11, 768, 3, 1152, 192, rms_tip=False),
}

_AFTER_ACTIVATION = math.sqrt(2)
"""The gain of a layer that follows an activation, which passes only about half of the variance."""
_OUTPUT_GAIN = 0.1
"""The gain of the output layers. It is small, to keep the policy nearly flat and the values nearly even."""


def random_net(architecture: str, seed: int = 0) -> parts.Net:
    """Return a random net, the same for the same arguments. Every layer's values stay near 1, so it is safe in FP16."""
    if architecture not in ARCHITECTURES:
        near = difflib.get_close_matches(architecture, ARCHITECTURES, n=1)
        hint = f" (did you mean {near[0]}?)" if near else ""
        raise InputError(f"there is no architecture '{architecture}'{hint}: choose from {', '.join(ARCHITECTURES)}")
    digest = hashlib.sha256(f"random {architecture} {seed}".encode()).hexdigest()
    return _Maker(ARCHITECTURES[architecture], np.random.default_rng(int(digest, 16))).net(architecture, digest)


@dataclass
class _Maker:
    shape: Architecture
    random: np.random.Generator

    def net(self, architecture: str, digest: str) -> parts.Net:
        shape, channels = self.shape, self.shape.channels
        return parts.Net(
            name=f"random-{architecture}-{digest[:8]}",
            version=17 if shape.attention_heads else 15,
            sha256=digest,
            scales=parts.Scales(score_error=150.0),
            pass_alive_under_suicide_rules=False,
            conv_in=self.conv(PLANES, channels, 3, gain=2),  # few planes are set at any point
            global_in=self.matrix(GLOBALS, channels, gain=0.5),
            blocks=tuple(self.block(index in shape.pooling_blocks) for index in range(shape.blocks)),
            tip=parts.RmsNormAct(1e-6, True, self.norm(channels)) if shape.rms_tip else self.norm(channels),
            policy=self.policy_head(),
            value=self.value_head(),
        )

    def block(self, pooled: bool) -> parts.Block:
        shape, outer, inner = self.shape, self.shape.channels, self.shape.channels // 2
        gain = 1 / math.sqrt(shape.blocks)  # all the branches together about double the trunk's variance
        if not shape.inner_blocks:
            return self.residual(outer, pooled, gain)
        blocks: list[parts.Block] = []
        for index in range(shape.inner_blocks):
            if shape.attention_heads:
                blocks += [self.attention(inner), self.feed_forward(inner)]
            else:
                blocks.append(self.residual(inner, pooled and index == 0, gain=0.7))
        norm_in, conv_in = self.norm(outer), self.conv(outer, inner, 1)
        return parts.NestedBlock(norm_in, conv_in, tuple(blocks), self.norm(inner), self.conv(inner, outer, 1, gain))

    def residual(self, channels: int, pooled: bool, gain: float) -> parts.ResidualBlock:
        middle, pooling = channels, None
        if pooled:
            middle = max(channels - self.shape.pooling_channels, self.shape.pooling_channels)
            pooling = self.pooling(channels, self.shape.pooling_channels, middle, 3)
        norm1, conv1 = self.norm(channels), self.conv(channels, middle, 3)
        return parts.ResidualBlock(norm1, conv1, pooling, self.norm(middle), self.conv(middle, channels, 3, gain))

    def attention(self, channels: int) -> parts.AttentionBlock:
        heads = self.shape.attention_heads
        query, key, value, out = (self.matrix(channels, channels, gain) for gain in (1, 1, 1, 0.5))
        rotary = self.normal(0.5, heads, channels // heads // 2, 2)
        return parts.AttentionBlock(heads, heads, self.rms_norm(channels), query, key, value, out, rotary)

    def feed_forward(self, channels: int) -> parts.FeedForwardBlock:
        hidden = self.shape.feed_forward_channels
        activated, gate = self.matrix(channels, hidden), self.matrix(channels, hidden)
        return parts.FeedForwardBlock(self.rms_norm(channels), activated, gate, self.matrix(hidden, channels, gain=0.7))

    def policy_head(self) -> parts.PolicyHead:
        channels, width = self.shape.channels, self.shape.policy_channels
        passing = (
            parts.Dense(self.matrix(3 * width, width, gain=0.3), self.normal(0.1, width), self.shape.activation),
            parts.Dense(self.matrix(width, 2, _OUTPUT_GAIN), np.zeros(2, np.float32)),
        )
        conv, pooling = self.conv(channels, width, 1), self.pooling(channels, width, width, 1)
        return parts.PolicyHead(conv, pooling, self.norm(width), self.conv(width, 2, 1, _OUTPUT_GAIN), passing)

    def value_head(self) -> parts.ValueHead:
        width, hidden = self.shape.value_channels, self.shape.value_hidden
        outcome_bias = np.zeros(3, np.float32)
        outcome_bias[NO_RESULT] = -5
        return parts.ValueHead(
            conv=self.conv(self.shape.channels, width, 1),
            norm=self.norm(width),
            hidden=parts.Dense(self.matrix(3 * width, hidden), self.normal(0.1, hidden), self.shape.activation),
            outcome=parts.Dense(self.matrix(hidden, 3, _OUTPUT_GAIN), outcome_bias),
            score=parts.Dense(self.matrix(hidden, 6, _OUTPUT_GAIN), np.zeros(6, np.float32)),
            ownership=self.conv(width, 1, 1, _OUTPUT_GAIN),
        )

    def pooling(self, inputs: int, channels: int, outputs: int, side: int) -> parts.Pooling:
        return parts.Pooling(
            self.conv(inputs, channels, side), self.norm(channels), self.matrix(3 * channels, outputs, 0.2)
        )

    def norm(self, channels: int) -> parts.NormAct:
        return parts.NormAct(1 + self.normal(0.05, channels), self.normal(0.1, channels), self.shape.activation)

    def rms_norm(self, channels: int) -> parts.RmsNorm:
        return parts.RmsNorm(1 + self.normal(0.05, channels), 1e-6)

    def conv(self, inputs: int, outputs: int, side: int, gain: float = _AFTER_ACTIVATION) -> parts.Conv:
        return self.normal(gain / math.sqrt(inputs) / side, outputs, inputs, side, side)

    def matrix(self, inputs: int, outputs: int, gain: float = 1) -> parts.Matrix:
        return self.normal(gain / math.sqrt(inputs), inputs, outputs)

    def normal(self, deviation: float, *shape: int) -> parts.Floats:
        return self.random.standard_normal(shape, np.float32) * np.float32(deviation)
