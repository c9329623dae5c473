"""Writes a net in KataGo's file format, in the version that the net states."""

import zlib
from dataclasses import astuple
from pathlib import Path

import numpy as np

from katafleet.common.errors import InputError
from katafleet.nn.batch import GLOBALS, PLANES
from katafleet.nn.files import write_user_file
from katafleet.nn.model import description as parts

_SUFFIXES = (".bin.gz", ".bin", ".txt.gz", ".txt")


def write_net(net: parts.Net, path: str | Path, *, overwrite: bool = True) -> None:
    """Write the net atomically. The suffix selects binary or text and compression, since KataGo goes by the suffix."""
    name = Path(path).name.lower()
    if not name.endswith(_SUFFIXES):
        raise InputError(f"KataGo cannot load a net named {path}: end the name with one of {', '.join(_SUFFIXES)}")
    data = net_bytes(net, text=name.endswith((".txt", ".txt.gz")), compressed=name.endswith(".gz"))
    write_user_file(Path(path), data, overwrite=overwrite)


def net_bytes(net: parts.Net, *, text: bool = False, compressed: bool = True) -> bytes:
    """Return the net as a file's contents, by default those of a `.bin.gz` file."""
    pieces = _Writer(net, text).pieces
    if not compressed:
        return b"".join(pieces)
    # Weights have no repeats to find, and looking for them is most of deflate's time.
    gzip = zlib.compressobj(wbits=zlib.MAX_WBITS | 16, strategy=zlib.Z_HUFFMAN_ONLY)
    return b"".join([*map(gzip.compress, pieces), gzip.flush()])


class _Writer:
    def __init__(self, net: parts.Net, text: bool) -> None:
        self.version, self.text = net.version, text
        self.pieces: list[bytes] = []
        self.words(net.name, net.version, PLANES, GLOBALS)
        if self.version >= 13:
            self.words(*astuple(net.scales))
        if self.version >= 15:
            self.words(
                0, int(net.pass_alive_under_suicide_rules), int(net.exclude_territory_adjacent_to_atari), *[0] * 5
            )
        self.trunk(net)
        self.policy_head(net)
        self.value_head(net)

    def trunk(self, net: parts.Net) -> None:
        # The widths after the first are only bounds on those inside the blocks.
        self.words("trunk", len(net.blocks), *[net.channels] * 5)
        if self.version >= 15:
            self.words(int(isinstance(net.tip, parts.RmsNormAct)), *[0] * 5)
        self.conv(net.conv_in)
        self.matrix(net.global_in)
        for block in net.blocks:
            self.block(block)
        if isinstance(net.tip, parts.NormAct):
            self.norm_act(net.tip)
        else:
            self.layer("norm", net.channels, net.tip.epsilon, int(net.tip.over_board), 0)
            self.floats(net.tip.after.scale, net.tip.after.bias)
            self.activation(net.tip.after.activation)

    def block(self, block: parts.Block) -> None:
        match block:
            case parts.ResidualBlock():
                self.words("gpool_block" if block.pooling else "ordinary_block")
                self.layer("block")
                self.norm_act(block.norm1, block.conv1)
                if block.pooling:
                    self.pooling(block.pooling)
                self.norm_act(block.norm2, block.conv2)
            case parts.NestedBlock():
                self.words("nested_bottleneck_block")
                self.layer("block", len(block.blocks))
                self.norm_act(block.norm_in, block.conv_in)
                for inner in block.blocks:
                    self.block(inner)
                self.norm_act(block.norm_out, block.conv_out)
            case parts.AttentionBlock():
                self.words("transformer_attention_block")
                rotated = int(block.rotary is not None)
                self.layer("block", block.heads, block.kv_heads, block.key_size, block.value_size, rotated, rotated)
                self.rms_norm(block.norm, block.query, block.key, block.value, block.out)
                if block.rotary is not None:
                    self.layer("rotary", *block.rotary.shape)
                    self.floats(block.rotary)
            case parts.FeedForwardBlock():
                self.words("transformer_ffn_block")
                self.layer("block", *block.gate.shape, 1)
                self.rms_norm(block.norm, block.activated, block.gate, block.out)

    def policy_head(self, net: parts.Net) -> None:
        head = net.policy
        self.words("policy_head")
        if self.version >= 17:
            self.words(len(head.conv_out), 0, 0, 0)
        self.conv(head.conv)
        self.pooling(head.pooling)
        self.norm_act(head.norm, head.conv_out)
        for layer in head.pass_layers[:-1]:
            self.dense(layer)
            self.activation(layer.activation)
        self.matrix(head.pass_layers[-1].matrix)

    def value_head(self, net: parts.Net) -> None:
        head = net.value
        self.words("value_head")
        if self.version >= 17:
            self.words(0, 0, 0)
        self.conv(head.conv)
        self.norm_act(head.norm)
        self.dense(head.hidden)
        self.activation(head.hidden.activation)
        self.dense(head.outcome)
        self.dense(head.score)
        self.conv(head.ownership)

    def pooling(self, pooling: parts.Pooling) -> None:
        self.conv(pooling.conv)
        self.norm_act(pooling.norm)
        self.matrix(pooling.to_bias)

    def norm_act(self, norm: parts.NormAct, then: parts.Conv | None = None) -> None:
        """Write the norm as a batch norm with mean 0, variance 1 and an epsilon that is lost in rounding."""
        self.layer("norm", len(norm.scale), 1e-20, 1, 1)
        self.floats(np.zeros_like(norm.scale), np.ones_like(norm.scale), norm.scale, norm.bias)
        self.activation(norm.activation)
        if then is not None:
            self.conv(then)

    def rms_norm(self, norm: parts.RmsNorm, *then: parts.Matrix) -> None:
        self.layer("norm", len(norm.scale), norm.epsilon)
        self.floats(norm.scale)
        for matrix in then:
            self.matrix(matrix)

    def activation(self, activation: parts.Activation) -> None:
        self.layer("activation")
        if self.version >= 11:
            self.words(f"ACTIVATION_{activation.upper()}")

    def conv(self, conv: parts.Conv) -> None:
        in_file_order = conv.transpose(2, 3, 1, 0)
        self.layer("conv", *in_file_order.shape, 1, 1)
        self.floats(in_file_order)

    def matrix(self, matrix: parts.Matrix) -> None:
        self.layer("matrix", *matrix.shape)
        self.floats(matrix)

    def dense(self, layer: parts.Dense) -> None:
        self.matrix(layer.matrix)
        self.layer("bias", len(layer.bias))
        self.floats(layer.bias)

    def layer(self, kind: str, *sizes: object) -> None:
        """Write a layer's header, with a unique name, which some of KataGo's back ends need."""
        self.words(f"{kind}{len(self.pieces)}", *sizes)

    def words(self, *words: object) -> None:
        self.pieces.append("".join(f"{word}\n" for word in words).encode())

    def floats(self, *arrays: parts.Floats) -> None:
        for array in arrays:
            if self.text:
                self.words(" ".join(f"{weight:.9g}" for weight in array.ravel().tolist()))
            else:
                self.pieces += [b"@BIN@", array.astype("<f4", copy=False).tobytes(), b"\n"]
