"""Reads KataGo's net files, versions 8 to 17, and checks that each layer fits the one before it."""

import hashlib
import re
from dataclasses import fields
from pathlib import Path
from typing import get_args

import numpy as np

from katafleet.common.errors import InputError
from katafleet.nn.batch import GLOBALS, PLANES
from katafleet.nn.model import description as parts
from katafleet.nn.model.net_stream import MAX_NET_BYTES, NetStream

VERSIONS = range(8, 18)
MAX_CHANNELS = 16384
MAX_KERNEL = 9
MAX_HEADS = 256
MAX_BLOCKS = 2000
"""The limit on the blocks in the whole net, nested ones included."""
MAX_NESTING = 4

_ACTIVATIONS: dict[str, parts.Activation] = {f"ACTIVATION_{kind.upper()}": kind for kind in get_args(parts.Activation)}


def read_net(path: str | Path) -> parts.Net:
    """Load a `.bin.gz`, `.bin`, `.txt.gz` or `.txt` file. Raises `InputError`, which says what is wrong with it."""
    path = Path(path)
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder: name a net file, such as model.bin.gz")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not an ordinary file: name a net file, such as model.bin.gz")
        check_net_size(path.stat().st_size, str(path))
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the net {path}: {error.strerror}") from None
    return parse_net(data, str(path))


def parse_net(data: bytes, label: str) -> parts.Net:
    """Parse a net from a file's bytes, as `read_net` does. `label` names the file in error messages."""
    check_net_size(len(data), label)
    return _Parser(NetStream(data, label)).net(hashlib.sha256(data).hexdigest())


def check_net_size(size: int, label: str) -> None:
    if size > MAX_NET_BYTES:
        raise InputError(f"{label} is too large for a net: the limit is {MAX_NET_BYTES >> 30} GiB")


class _Parser:
    """Parses a net. Each method takes the sizes that its layer must have, and checks them before it reads weights."""

    def __init__(self, stream: NetStream) -> None:
        self.stream = stream
        self.blocks_left = MAX_BLOCKS
        self.name, version = stream.word(), stream.word()
        if not re.fullmatch(r"[\w.-]{1,96}", self.name) or not re.fullmatch(r"-?\d{1,9}", version):
            raise InputError(f"{stream.label} is not a KataGo net: it does not start with a name and a version")
        self.version = int(version)
        if self.version not in VERSIONS:
            raise self.unsupported(f"has version {version}, and only {VERSIONS[0]} to {VERSIONS[-1]} can be read")

    def net(self, sha256: str) -> parts.Net:
        stream = self.stream
        self.size("the number of input planes", PLANES)
        self.size("the number of global inputs", GLOBALS)
        scales, pass_alive, excludes_territory = parts.Scales(), False, False
        if self.version >= 13:
            scales = parts.Scales(*(stream.positive(f"the {field.name} multiplier") for field in fields(parts.Scales)))
        if self.version >= 15:
            if stream.integer("the metadata encoder's version", 0, 1000):
                raise self.unsupported("needs SGF metadata as input, as the nets that imitate human players do")
            pass_alive = stream.flag("the pass-alive flag")
            excludes_territory = stream.flag("the flag for territory beside ataris")
            self.reserved(5)

        stream.start_layer()
        block_count = stream.integer("the number of blocks", 1, MAX_BLOCKS)
        channels = self.size("the trunk's width")
        for _ in range(4):  # widths inside the blocks, which each block states again
            stream.integer("a block's width", -1, MAX_CHANNELS)
        rms_tip = False
        if self.version >= 15:
            rms_tip = stream.flag("the kind of the last norm")
            self.reserved(5)
        net = parts.Net(
            name=self.name,
            version=self.version,
            sha256=sha256,
            scales=scales,
            pass_alive_under_suicide_rules=pass_alive,
            exclude_territory_adjacent_to_atari=excludes_territory,
            conv_in=self.conv(PLANES, channels),
            global_in=self.matrix(GLOBALS, channels),
            blocks=self.blocks(block_count, channels, depth=0),
            tip=self.rms_norm_act(channels) if rms_tip else self.norm_act(channels),
            policy=self.policy_head(channels),
            value=self.value_head(channels),
        )
        stream.finish()
        return net

    def blocks(self, count: int, channels: int, depth: int) -> tuple[parts.Block, ...]:
        self.blocks_left -= count
        if self.blocks_left < 0 or depth > MAX_NESTING:
            raise self.unsupported(f"is too large: it may have {MAX_BLOCKS} blocks, nested {MAX_NESTING} deep")
        return tuple(self.block(channels, depth) for _ in range(count))

    def block(self, channels: int, depth: int) -> parts.Block:
        kind = self.stream.required_word()
        self.stream.start_layer()
        match kind:
            case "ordinary_block" | "gpool_block":
                norm1, conv1 = self.norm_act(channels), self.conv(channels)
                pooling = self.pooling(channels, len(conv1)) if kind == "gpool_block" else None
                return parts.ResidualBlock(
                    norm1, conv1, pooling, self.norm_act(len(conv1)), self.conv(len(conv1), channels)
                )
            case "nested_bottleneck_block":
                count = self.stream.integer("the number of blocks", 1, MAX_BLOCKS)
                norm_in, conv_in = self.norm_act(channels), self.conv(channels)
                inner = len(conv_in)
                blocks = self.blocks(count, inner, depth + 1)
                return parts.NestedBlock(norm_in, conv_in, blocks, self.norm_act(inner), self.conv(inner, channels))
            case "transformer_attention_block":
                return self.attention(channels)
            case "transformer_ffn_block":
                return self.feed_forward(channels)
        raise self.unsupported(f"has a block of the unknown kind '{kind[:40]}'")

    def attention(self, channels: int) -> parts.AttentionBlock:
        heads, kv_heads = (self.stream.integer("the number of heads", 1, MAX_HEADS) for _ in range(2))
        key_size, value_size = self.size("the key size"), self.size("the value size")
        rotated, learned = self.stream.flag("the rotary flag"), self.stream.flag("the learned rotary flag")
        if heads % kv_heads:
            raise self.stream.damaged(f"{heads} heads cannot share {kv_heads} key heads")
        if rotated and key_size % 2:
            raise self.stream.damaged(f"keys of size {key_size} cannot be rotated in pairs")
        return parts.AttentionBlock(
            heads=heads,
            kv_heads=kv_heads,
            norm=self.rms_norm(channels),
            query=self.matrix(channels, heads * key_size),
            key=self.matrix(channels, kv_heads * key_size),
            value=self.matrix(channels, kv_heads * value_size),
            out=self.matrix(heads * value_size, channels),
            rotary=self.rotary(kv_heads, key_size // 2, learned) if rotated else None,
        )

    def rotary(self, kv_heads: int, pairs: int, learned: bool) -> parts.Floats:
        self.stream.start_layer()
        if learned:
            return self.stream.floats(*(self.size("a side of the rotary table", n) for n in (kv_heads, pairs, 2)))
        # The first half of the pairs turn with y, and the rest with x, each at geometrically falling rates.
        theta, half = self.stream.positive("the rotary base"), pairs // 2
        rotary = np.zeros((kv_heads, pairs, 2), np.float32)
        with np.errstate(over="ignore"):
            rates = theta ** (-2 * np.arange(pairs - half) / pairs)
            rotary[:, :half, 1], rotary[:, half:, 0] = rates[:half], rates
        return self.stream.finite(rotary)

    def feed_forward(self, channels: int) -> parts.FeedForwardBlock:
        self.size("the block's width", channels)
        hidden = self.size("the hidden width")
        if not self.stream.flag("the SwiGLU flag"):
            raise self.unsupported("has a feed-forward block without SwiGLU, which KataGo cannot run either")
        norm, activated, gate = self.rms_norm(channels), self.matrix(channels, hidden), self.matrix(channels, hidden)
        return parts.FeedForwardBlock(norm, activated, gate, self.matrix(hidden, channels))

    def policy_head(self, channels: int) -> parts.PolicyHead:
        self.stream.start_layer()
        outputs = 1 if self.version < 12 else 2 if self.version < 16 else 4
        if self.version >= 17:
            outputs = self.stream.integer("the number of policy channels", 2, 4)
            if outputs == 3:
                raise self.stream.damaged("the number of policy channels is 3, but must be 2 or 4")
            self.reserved(3)
        conv = self.conv(channels)
        width = len(conv)
        pooling = self.pooling(channels, width)
        norm, conv_out, pooled = self.norm_act(width), self.conv(width, outputs), len(pooling.to_bias)
        layers = []
        if self.version >= 15:
            layers.append(self.dense(pooled, width, activated=True))
        layers.append(parts.Dense(self.matrix(width if layers else pooled, outputs), np.zeros(outputs, np.float32)))
        return parts.PolicyHead(conv, pooling, norm, conv_out, tuple(layers))

    def value_head(self, channels: int) -> parts.ValueHead:
        self.stream.start_layer()
        if self.version >= 17:
            self.reserved(3)
        conv = self.conv(channels)
        norm, hidden = self.norm_act(len(conv)), self.dense(3 * len(conv), activated=True)
        outcome, score = self.dense(len(hidden.bias), 3), self.dense(len(hidden.bias), 6 if self.version >= 9 else 4)
        return parts.ValueHead(conv, norm, hidden, outcome, score, self.conv(len(conv), 1))

    def pooling(self, inputs: int, outputs: int) -> parts.Pooling:
        conv = self.conv(inputs)
        return parts.Pooling(conv, self.norm_act(len(conv)), self.matrix(3 * len(conv), outputs))

    def conv(self, inputs: int, outputs: int | None = None) -> parts.Conv:
        self.stream.start_layer()
        height, width = (self.stream.integer("the kernel's side", 1, MAX_KERNEL) for _ in range(2))
        if height % 2 == 0 or width % 2 == 0:
            raise self.stream.damaged(f"a kernel of {height}x{width} has no centre")
        shape = self.size("the number of inputs", inputs), self.size("the number of outputs", outputs)
        if [self.size("the dilation") for _ in range(2)] != [1, 1]:
            raise self.unsupported(f"has a dilated convolution at {self.stream.layer}")
        return np.ascontiguousarray(self.stream.floats(height, width, *shape).transpose(3, 2, 0, 1))

    def matrix(self, inputs: int, outputs: int | None = None) -> parts.Matrix:
        self.stream.start_layer()
        return self.stream.floats(
            self.size("the number of inputs", inputs), self.size("the number of outputs", outputs)
        )

    def dense(self, inputs: int, outputs: int | None = None, *, activated: bool = False) -> parts.Dense:
        matrix = self.matrix(inputs, outputs)
        self.start_channel_layer(matrix.shape[1])
        return parts.Dense(matrix, self.stream.floats(matrix.shape[1]), self.activation() if activated else "identity")

    def norm_act(self, channels: int) -> parts.NormAct:
        stream = self.stream
        self.start_channel_layer(channels)
        epsilon, has_scale, has_bias = stream.positive("epsilon"), stream.flag("has-scale"), stream.flag("has-bias")
        mean, variance = stream.floats(channels), stream.floats(channels)
        gain = stream.floats(channels) if has_scale else np.ones(channels, np.float32)
        shift = stream.floats(channels) if has_bias else np.zeros(channels, np.float32)
        with np.errstate(all="ignore"):
            scale = gain / np.sqrt(variance + np.float32(epsilon))
            bias = shift - scale * mean
        return parts.NormAct(stream.finite(scale), stream.finite(bias), self.activation())

    def rms_norm(self, channels: int) -> parts.RmsNorm:
        self.start_channel_layer(channels)
        epsilon = self.stream.positive("epsilon", 1)
        return parts.RmsNorm(self.stream.floats(channels), epsilon)

    def rms_norm_act(self, channels: int) -> parts.RmsNormAct:
        self.start_channel_layer(channels)
        epsilon, over_board = self.stream.positive("epsilon", 1), self.stream.flag("the spatial flag")
        if self.stream.integer("the group size", 0, MAX_CHANNELS):
            raise self.unsupported("has an RMS norm over groups of channels, which KataGo cannot run either")
        scale, bias = self.stream.floats(channels), self.stream.floats(channels)
        return parts.RmsNormAct(epsilon, over_board, parts.NormAct(scale, bias, self.activation()))

    def activation(self) -> parts.Activation:
        self.stream.start_layer()
        if self.version < 11:
            return "relu"
        word = self.stream.required_word()
        if word not in _ACTIVATIONS:
            raise self.unsupported(f"has the unknown activation '{word[:40]}' at {self.stream.layer}")
        return _ACTIVATIONS[word]

    def start_channel_layer(self, channels: int) -> None:
        self.stream.start_layer()
        self.size("the number of channels", channels)

    def size(self, what: str, expected: int | None = None) -> int:
        return self.stream.integer(what, expected or 1, expected or MAX_CHANNELS)

    def reserved(self, count: int) -> None:
        for _ in range(count):
            if self.stream.required_word() != "0":
                raise self.unsupported(f"sets an option at {self.stream.layer} that KataGo 1.18 does not have")

    def unsupported(self, problem: str) -> InputError:
        return InputError(f"{self.stream.label} {problem}: use another net")
