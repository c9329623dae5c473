"""A whole net as an ONNX model, whose inputs and outputs are the fields of `nn.batch` with a symbolic batch size."""

import math
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from katafleet.nn.batch import GLOBALS, PLANES, VALUES
from katafleet.nn.graph.onnx_builder import OnnxBuilder
from katafleet.nn.graph.onnx_layers import GraphStyle, Layers, Points
from katafleet.nn.model import description as parts
from katafleet.nn.precision import Precision
from katafleet.nn.symmetry import symmetry_tables

CONVNET_HEADROOM = 8
"""The factor by which a convnet's FP16 activations are scaled down.

Nothing bounds the activations of a net without RMS norms, and large trained ones come close to FP16's limit.
"""
_UNCHANGED = 32
"""A number that every activation leaves as it is, in FP32."""


def build_graph(net: parts.Net, style: GraphStyle) -> onnx.ModelProto:
    return _NetGraph(net, style).graph.model


def graph_bytes(net: parts.Net, style: GraphStyle) -> bytes:
    return _serialised(build_graph(net, style))


def graph_and_weights(net: parts.Net, style: GraphStyle) -> tuple[bytes, dict[str, NDArray[Any]]]:
    """Return the serialised graph, and the values of those of its inputs that are weights."""
    graph = _NetGraph(net, style).graph
    return _serialised(graph.model), graph.weights


def _serialised(model: onnx.ModelProto) -> bytes:
    """Serialise the model, removing its initializers from it.

    They are written one at a time, and protobuf merges the pieces on reading. A single call would hold the GIL for long
    enough to stall the games in play.
    """
    weights = model.graph.initializer
    pieces = [onnx.ModelProto(graph=onnx.GraphProto(initializer=[weight])).SerializeToString() for weight in weights]
    del weights[:]
    return b"".join([model.SerializeToString(), *pieces])


def export_graph(net: parts.Net, style: GraphStyle) -> bytes:
    """Return the serialised graph for use by other programs, with metadata on how to interpret its outputs."""
    model = build_graph(net, style)
    facts = {"name": net.name, "version": net.version, "sha256": net.sha256}
    facts |= {f"{name}_multiplier": value for name, value in asdict(net.scales).items()}
    onnx.helper.set_model_props(model, {key: str(value) for key, value in facts.items()})
    return bytes(model.SerializeToString())


class _NetGraph:
    def __init__(self, net: parts.Net, style: GraphStyle) -> None:
        self.graph = graph = OnnxBuilder("net", weights_as_inputs=style.weights_as_inputs)
        side, area = style.frame, (style.outer_frame or style.frame) ** 2
        packed = graph.input("planes", np.int32, area)
        global_features = graph.input("global_features", np.float32, GLOBALS)
        symmetry = graph.input("symmetry", np.int32)
        turn, self.turn_back = (
            graph.op("Gather", graph.constant(t, np.int32), symmetry) for t in symmetry_tables(side, style.outer_frame)
        )

        packed = graph.reshape(graph.op("GatherElements", packed, turn, axis=1), 1, side, side)
        bits = graph.op("BitwiseAnd", packed, graph.constant(1 << np.arange(PLANES)[:, None, None], np.int32))
        planes = graph.op("Min", graph.cast(bits, np.float32), graph.constant(1))

        transformer = any(
            isinstance(block, parts.AttentionBlock | parts.FeedForwardBlock) for block in parts.every_block(net.blocks)
        )
        headroom = CONVNET_HEADROOM if style.precision is Precision.FP16 and not transformer else 1
        self.layers = layers = Layers(graph, style, graph.slice(planes, 1, 0, 1), headroom)

        channels_last = transformer or style.winograd
        x = layers.conv(layers.narrow(Points(planes, PLANES, channels_last=False, half=False)), net.conv_in)
        x = layers.add_to_every_point(layers.laid_out(x, channels_last), layers.product(global_features, net.global_in))
        x = self.blocks(layers.narrow(x), net.blocks)
        x = layers.norm_act(x, net.tip) if isinstance(net.tip, parts.NormAct) else layers.rms_norm_act(x, net.tip)
        policy, value = net.policy.for_play(style.optimistic), net.value
        heads = (policy.conv, policy.norm), (policy.pooling.conv, policy.pooling.norm), (value.conv, value.norm)
        for_policy, for_pooling, for_value = layers.merged_convs(layers.narrow(x), *heads)
        logits = self.policy(for_policy, self.pooled(for_pooling, policy.pooling), policy)
        graph.output("policy", logits, len(policy.conv_out) * (area + 1))
        values, ownership = self.value(for_value, value)
        graph.output("values", values, VALUES)
        graph.output("ownership", ownership, area)

    def blocks(self, x: Points, blocks: tuple[parts.Block, ...]) -> Points:
        for block in blocks:
            match block:
                case parts.ResidualBlock():
                    branch = self.residual(x, block)
                case parts.NestedBlock():
                    inner = self.blocks(self.norm_act_conv(x, block.norm_in, block.conv_in), block.blocks)
                    branch = self.norm_act_conv(inner, block.norm_out, block.conv_out)
                case parts.AttentionBlock():
                    branch = self.attention(x, block)
                case parts.FeedForwardBlock():
                    branch = self.feed_forward(x, block)
            x = self.layers.add(x, branch)
        return x

    def norm_act_conv(self, x: Points, norm: parts.NormAct, conv: parts.Conv) -> Points:
        return self.layers.conv(self.layers.narrow(self.layers.norm_act(x, norm)), conv)

    def residual(self, x: Points, block: parts.ResidualBlock) -> Points:
        layers = self.layers
        x = layers.narrow(layers.rounded(layers.norm_act(x, block.norm1), block.norm1.quant_scales))
        if pooling := block.pooling:
            middle, for_pooling = layers.merged_convs(x, (block.conv1, block.norm2), (pooling.conv, pooling.norm))
            to_bias = pooling.to_bias * block.norm2.scale
            middle = layers.add_to_every_point(middle, layers.product(self.pooled(for_pooling, pooling), to_bias))
        else:
            middle = layers.conv(x, block.conv1, block.norm2)
        middle = layers.rounded(layers.act(middle, block.norm2.activation), block.norm2.quant_scales)
        return layers.conv(layers.narrow(middle), block.conv2)

    def pooled(self, x: Points, pooling: parts.Pooling) -> str:
        """Return the pooled vector [B, 3 G].

        Here and in the heads, `x` has already been through the first convolution and its norm's scale and bias.
        """
        graph, layers = self.graph, self.layers
        x = layers.act(x, pooling.norm.activation)
        mean = layers.board_mean(x)
        return graph.op("Concat", mean, graph.op("Mul", mean, layers.size_term), layers.board_max(x), axis=1)

    def projections(self, x: Points, norm: parts.RmsNorm, *matrices: parts.Matrix) -> list[str]:
        """Apply the RMS norm and then each matrix, as one product with the norm's scale folded into the weights."""
        graph, layers = self.graph, self.layers
        merged = graph.weight(np.concatenate(matrices, axis=1) * norm.scale[:, None], layers.dtype)
        normed = layers.rounded(layers.unit_rms(x, norm.epsilon), norm.quant_scales, by_point=True)
        product = graph.op("MatMul", layers.narrow(normed).name, merged)
        return graph.split(product, 2, [matrix.shape[1] for matrix in matrices])

    def project_out(self, x: str, matrix: parts.Matrix) -> Points:
        name = self.graph.op("MatMul", x, self.graph.weight(matrix, self.layers.dtype))
        return Points(name, matrix.shape[1], channels_last=True, half=self.layers.half)

    def feed_forward(self, x: Points, block: parts.FeedForwardBlock) -> Points:
        activated, gate = self.projections(x, block.norm, block.activated, block.gate)
        layers = self.layers
        name = self.graph.op("Mul", layers.activation(activated, "silu"), gate)
        hidden = layers.rounded(Points(name, len(block.out), channels_last=True, half=layers.half), block.quant_scales)
        return self.project_out(layers.narrow(hidden).name, block.out)

    def attention(self, x: Points, block: parts.AttentionBlock) -> Points:
        graph, layers, area = self.graph, self.layers, self.layers.area
        heads, kv_heads = block.heads, block.kv_heads
        query_key = np.concatenate([block.query / math.sqrt(block.key_size), block.key], axis=1)
        if block.rotary is None:
            both, value = self.projections(x, block.norm, query_key, block.value)
            both = graph.reshape(both, area, heads + kv_heads, block.key_size)
        else:
            # Scores do not depend on the order of a head's channels, so the weights can split the pairs for free.
            first, second, value = self.projections(x, block.norm, query_key[:, 0::2], query_key[:, 1::2], block.value)
            both = self.rotated(first, second, block)
        query, key = graph.split(both, 2, [heads, kv_heads])
        query = graph.op("Transpose", query, perm=[0, 2, 1, 3])
        key = graph.op("Transpose", key, perm=[0, 2, 3, 1])
        value = graph.op("Transpose", graph.reshape(value, area, kv_heads, block.value_size), perm=[0, 2, 1, 3])
        if heads != kv_heads:  # heads that share keys become one longer run of queries
            query = graph.reshape(query, kv_heads, heads // kv_heads * area, block.key_size)

        # MIGraphX fuses product, pointwise ops, softmax and product, if nothing else reads the intermediate values.
        scores = graph.op("MatMul", query, key)
        if not layers.style.full_frame:
            scores = graph.op("Add", scores, layers.key_bias())
        mixed = graph.op("MatMul", graph.op("Softmax", scores, axis=-1), value)

        mixed = graph.op("Transpose", graph.reshape(mixed, heads, area, block.value_size), perm=[0, 2, 1, 3])
        return self.project_out(graph.reshape(mixed, area, heads * block.value_size), block.out)

    def rotated(self, first: str, second: str, block: parts.AttentionBlock) -> str:
        """Return the rotated queries and keys [B, A, heads + kv_heads, key_size], from the two members of each pair."""
        graph, layers = self.graph, self.layers
        angles = block.angles(layers.style.frame)
        angles = np.concatenate([angles.repeat(block.heads // block.kv_heads, axis=0), angles]).transpose(1, 0, 2)
        cos, sin = (graph.weight(wave(angles).reshape(layers.area, -1), layers.dtype) for wave in (np.cos, np.sin))
        halves = (
            graph.op("Sub", graph.op("Mul", first, cos), graph.op("Mul", second, sin)),
            graph.op("Add", graph.op("Mul", first, sin), graph.op("Mul", second, cos)),
        )
        return graph.op("Concat", *(graph.reshape(half, *angles.shape) for half in halves), axis=3)

    def policy(self, x: Points, pooled: str, head: parts.PolicyHead) -> str:
        layers = self.layers
        first, *others = head.pass_layers
        both = layers.product(pooled, np.concatenate([head.pooling.to_bias * head.norm.scale, first.matrix], axis=1))
        bias, passing = self.graph.split(both, 1, [x.channels, len(first.bias)])
        x = layers.act(layers.add_to_every_point(x, bias), head.norm.activation)
        points = [self.turned_back(layers.conv_to_one_channel(x, channel[None])) for channel in head.conv_out]
        passing = layers.finish_dense(passing, first)
        for layer in others:
            passing = layers.dense(passing, layer)
        passes = self.graph.split(passing, 1, [1] * len(points)) if len(points) > 1 else [passing]
        return self.graph.op("Concat", *chain.from_iterable(zip(points, passes, strict=True)), axis=1)

    def value(self, x: Points, head: parts.ValueHead) -> tuple[str, str]:
        graph, layers, size = self.graph, self.layers, self.layers.size_term
        x = layers.act(x, head.norm.activation)
        mean = layers.board_mean(x)
        factors = size, graph.affine(graph.op("Mul", size, size), bias=-0.1)
        pooled = graph.op("Concat", mean, *(graph.op("Mul", mean, factor) for factor in factors), axis=1)
        missing = np.zeros((len(head.hidden.bias), VALUES - 3 - len(head.score.bias)), np.float32)
        matrix = np.concatenate([head.outcome.matrix, head.score.matrix, missing], axis=1)
        bias = np.concatenate([head.outcome.bias, head.score.bias, missing[0]])
        # A last bias that is not a constant would cost a kernel, so it is the weight of one more hidden unit.
        hidden = replace(
            head.hidden,
            matrix=np.pad(head.hidden.matrix, [(0, 0), (0, 1)]),
            bias=np.pad(head.hidden.bias, (0, 1), constant_values=_UNCHANGED),
        )
        values = layers.product(layers.dense(pooled, hidden), np.vstack([matrix, bias / _UNCHANGED]))
        return values, self.turned_back(layers.conv_to_one_channel(x, head.ownership))

    def turned_back(self, points: str) -> str:
        return self.graph.op("GatherElements", points, self.turn_back, axis=1)
