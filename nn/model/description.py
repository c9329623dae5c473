"""A KataGo net as immutable data, free of any file format or framework. Every back end is built from this.

Each class says what it computes. `mask` is plane 0 of the input: 1 on the board and 0 on the rest of the frame.
Points off the board never affect points on it, because every `NormAct` zeroes them before a convolution or a pooling
reads them, and attention ignores them as keys.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, fields, is_dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Activation: TypeAlias = Literal["identity", "relu", "mish", "silu"]

# Plain arrays stand for the two linear layers, neither of which has a bias.
Conv: TypeAlias = Floats
"""[out, in, height, width], both sides odd, over a zero-padded frame."""
Matrix: TypeAlias = Floats
"""[in, out], applied as `x @ matrix`."""


@dataclass(frozen=True, eq=False)
class NormAct:
    """`activation(x * scale + bias) * mask`. A batch norm's mean and variance are already folded in."""

    scale: Floats
    """[C]"""
    bias: Floats
    """[C]"""
    activation: Activation
    quant_scales: Floats | None = None
    """[C]. In an INT8 layer, each output channel is quantized to its scale times an integer from -128 to 127."""


@dataclass(frozen=True, eq=False)
class RmsNorm:
    """`x / sqrt(mean(x * x) + epsilon) * scale`, with the mean over one point's channels."""

    scale: Floats
    """[C]"""
    epsilon: float
    quant_scales: Floats | None = None
    """[C]. In an INT8 layer, each channel is quantized with these scales, before `scale` is applied.

    They fix only the ratios between channels. At each point they are rescaled so that the largest magnitude is 127.
    """


@dataclass(frozen=True, eq=False)
class RmsNormAct:
    """`after(x / sqrt(mean(x * x) + epsilon))`, with the mean over one point's channels or the whole board's."""

    epsilon: float
    over_board: bool
    after: NormAct


@dataclass(frozen=True, eq=False)
class Dense:
    """`activation(x @ matrix + bias)`"""

    matrix: Matrix
    bias: Floats
    """[out]"""
    activation: Activation = "identity"


@dataclass(frozen=True, eq=False)
class Pooling:
    """A bias for every point, drawn from the whole board: `pooled @ to_bias`.

    With `g = norm(conv(x))` and n points on the board, `pooled` is [3 G]: the mean of g over the board, that mean times
    `(sqrt(n) - 14) / 10`, and the maximum over the frame of `g + mask - 1`.
    """

    conv: Conv
    norm: NormAct
    to_bias: Matrix


@dataclass(frozen=True, eq=False)
class ResidualBlock:
    """`x + conv2(norm2(conv1(h) + pooling(h)))` with `h = norm1(x)`. An ordinary block has no pooling."""

    norm1: NormAct
    conv1: Conv
    pooling: Pooling | None
    norm2: NormAct
    conv2: Conv


@dataclass(frozen=True, eq=False)
class NestedBlock:
    """`x + conv_out(norm_out(blocks(conv_in(norm_in(x)))))`"""

    norm_in: NormAct
    conv_in: Conv
    blocks: tuple["Block", ...]
    norm_out: NormAct
    conv_out: Conv


@dataclass(frozen=True, eq=False)
class AttentionBlock:
    """`x + attend(h @ query, h @ key, h @ value) @ out` with `h = norm(x)`, and scores over `sqrt(key_size)`.

    Columns are grouped by head. Query head i uses key and value head `i // (heads // kv_heads)`, and that head's
    rotation. Queries and keys are rotated in pairs of channels (2p, 2p + 1): (a, b) -> (a cos - b sin, a sin + b cos).
    """

    heads: int
    kv_heads: int
    norm: RmsNorm
    query: Matrix
    key: Matrix
    value: Matrix
    out: Matrix
    rotary: Floats | None
    """[kv_heads, key_size / 2, 2]. Radians per unit of x and of y. Fixed rotations are also stored in this form."""

    @property
    def key_size(self) -> int:
        return int(self.key.shape[1]) // self.kv_heads

    @property
    def value_size(self) -> int:
        return int(self.value.shape[1]) // self.kv_heads

    def angles(self, frame: int) -> Floats:
        """Return each pair's angle at each point, as [kv_heads, frame * frame, key_size / 2]. `rotary` must be set."""
        assert self.rotary is not None
        y, x = np.divmod(np.arange(frame * frame, dtype=np.float32)[:, None], np.float32(frame))
        return np.asarray(x * self.rotary[:, None, :, 0] + y * self.rotary[:, None, :, 1], np.float32)


@dataclass(frozen=True, eq=False)
class FeedForwardBlock:
    """`x + (silu(h @ activated) * (h @ gate)) @ out` with `h = norm(x)`."""

    norm: RmsNorm
    activated: Matrix
    gate: Matrix
    out: Matrix
    quant_scales: Floats | None = None
    """[H]. In an INT8 layer, the input of `out` is quantized with these scales, as after a `NormAct`."""


Block: TypeAlias = ResidualBlock | NestedBlock | AttentionBlock | FeedForwardBlock


@dataclass(frozen=True, eq=False)
class PolicyHead:
    """Points get `conv_out(norm(conv(x) + pooling(x)))`. The pass gets `pass_layers` applied to the pooled vector.

    Both have 1, 2 or 4 channels. Channel 0 is the main policy, and channel 1 the optimistic one.
    """

    conv: Conv
    pooling: Pooling
    norm: NormAct
    conv_out: Conv
    pass_layers: tuple[Dense, ...]

    def channels_for_play(self, optimistic: bool) -> list[int]:
        """Return the main channel, followed with `optimistic` by the optimistic one, or the main again if none."""
        return [0, min(1, len(self.conv_out) - 1)] if optimistic else [0]

    def for_play(self, optimistic: bool) -> "PolicyHead":
        """Return this head with only the channels of `channels_for_play`."""
        channels = self.channels_for_play(optimistic)
        *hidden, last = self.pass_layers
        last = replace(last, matrix=last.matrix[:, channels], bias=last.bias[channels])
        return replace(self, conv_out=self.conv_out[channels], pass_layers=(*hidden, last))


@dataclass(frozen=True, eq=False)
class ValueHead:
    """With `v = norm(conv(x))`, ownership is `ownership(v)`, and the values are `outcome(h)` then `score(h)`.

    `h = hidden(pooled)`. With `s = (sqrt(n) - 14) / 10`, `pooled` is the mean of v over the board, that mean times s,
    and that mean times `s * s - 0.1`.
    """

    conv: Conv
    norm: NormAct
    hidden: Dense
    outcome: Dense
    """3 outputs."""
    score: Dense
    """6 outputs, or 4 in version 8."""
    ownership: Conv


@dataclass(frozen=True)
class Scales:
    """The multipliers of the raw outputs, in the header's order. Files before version 13 imply the defaults."""

    td_score: float = 20.0
    score_mean: float = 20.0
    score_stdev: float = 20.0
    lead: float = 20.0
    variance_time: float = 40.0
    winloss_error: float = 0.25
    score_error: float = 30.0


@dataclass(frozen=True)
class Differences:
    """The distance between two sets of outputs for the same positions. Each field is a root mean square."""

    policy: float
    """The square root of the mean Kullback-Leibler divergence."""
    win_rate: float
    score: float
    """In points."""


@dataclass(frozen=True)
class Rounding:
    """The errors that were measured when a net was quantized to INT8."""

    layers: int
    """The number of layers that were quantized."""
    possible_layers: int
    error: Differences
    """The difference between the quantized net and the original."""
    symmetry_noise: Differences
    """The difference between the original net's outputs under two symmetries."""
    raw_error: float
    """The RMS error of the raw output that changed most, divided by that output's typical size."""

    @property
    def shares_of_noise(self) -> Differences:
        """Each quantization error as a fraction of the noise between symmetries."""
        pairs = zip(astuple(self.error), astuple(self.symmetry_noise), strict=True)
        return Differences(*(error / max(noise, 1e-12) for error, noise in pairs))

    def __str__(self) -> str:
        shares = self.shares_of_noise
        return (
            f"{self.layers} of {self.possible_layers} layers use INT8, which moves the policy by "
            f"{shares.policy:.0%} of the noise between symmetries, the win rate by {shares.win_rate:.0%} and the "
            f"score by {shares.score:.0%}"
        )


@dataclass(frozen=True, eq=False)
class Net:
    """A whole net. Both heads read `tip(blocks(conv_in(planes) + global_features @ global_in))`."""

    name: str
    version: int
    sha256: str
    """The hash of the file's bytes as stored. A net made in memory has a hash of how it was made."""
    scales: Scales
    pass_alive_under_suicide_rules: bool
    conv_in: Conv
    global_in: Matrix
    blocks: tuple[Block, ...]
    tip: NormAct | RmsNormAct
    policy: PolicyHead
    value: ValueHead
    rounding: Rounding | None = None
    """The measured quantization error. It is set only on a net that was calibrated for INT8."""
    exclude_territory_adjacent_to_atari: bool = False

    def __post_init__(self) -> None:
        for array in arrays_of(self):
            array.flags.writeable = False

    @property
    def channels(self) -> int:
        return int(self.conv_in.shape[0])


def as_conv(matrix: Matrix) -> Conv:
    """Return the matrix as a 1x1 convolution."""
    return matrix.T[:, :, None, None]


def arrays_of(part: object) -> Iterator[Floats]:
    """Yield every array in a net or a part of one, in the order of the fields."""
    if isinstance(part, np.ndarray):
        yield part
    elif isinstance(part, tuple):
        for item in part:
            yield from arrays_of(item)
    elif is_dataclass(part):
        for field in fields(part):
            yield from arrays_of(getattr(part, field.name))


def every_block(blocks: tuple[Block, ...]) -> Iterator[Block]:
    """Yield the blocks in order, each nested block followed by those inside it."""
    for block in blocks:
        yield block
        if isinstance(block, NestedBlock):
            yield from every_block(block.blocks)
