"""Turns a net into a list of fused ops.

In the net's description a norm belongs to the block after it, but here it is fused into the product before it. Each op
is given the reader of its sum, and writes the sum in only the forms that this reader needs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any, TypeAlias, cast

import numpy as np
import torch
from numpy.typing import NDArray

from katafleet.common.errors import InputError
from katafleet.nn.batch import VALUES
from katafleet.nn.model import description as parts
from katafleet.nn.model.int8 import Source, quantize_weights
from katafleet.nn.symmetry import symmetry_tables
from katafleet.nn.torch_backend import kernels, tiles, weights
from katafleet.nn.torch_backend.launch import VENDOR, Buffer, FusedOp
from katafleet.nn.torch_backend.ops import (
    POINTS,
    Affine,
    Attention,
    Bridge,
    ByFrame,
    Convolution,
    FeedForward,
    PerBoard,
    Results,
    Rms,
    WholeHeads,
)
from katafleet.nn.torch_backend.ports import Ports
from katafleet.nn.torch_backend.weights import CHANNEL_MULTIPLE, padded, padded_head

MAX_HEAD_SIZE = 256
_HOPPER = 9, 0

_Reader: TypeAlias = parts.Block | parts.NormAct | parts.RmsNormAct
_QuantScales: TypeAlias = parts.Floats | None
"""The quantization scales of a layer's input, or None if the layer is not INT8."""


def fuse(
    net: parts.Net,
    frames: Sequence[int],
    full_frame: bool,
    device: torch.device,
    optimistic: bool = False,
    vendor: str = VENDOR,
) -> list[FusedOp]:
    """Return the ops that compute `Ports.outputs` from `Ports.inputs`, with their weights on the device.

    They can be launched in any of `frames`. The last is the largest, and is that of the ports.
    """
    fuser = _Fuser(frames, full_frame, device, optimistic, vendor)
    fuser.net(replace(net, policy=net.policy.for_play(optimistic)))
    if vendor == "nvidia" and device.type == "cuda" and torch.cuda.get_device_capability(device) == _HOPPER:
        from katafleet.nn.torch_backend.hopper_ops import with_hopper_kernels  # Gluon is loaded only where it is used

        return with_hopper_kernels(fuser.ops)
    return fuser.ops


def layers_for_int8(net: parts.Net) -> dict[Source, parts.ResidualBlock | parts.FeedForwardBlock]:
    """Return the layers that the kernels can run in INT8 and that are faster for it, each with its block."""
    layers: dict[Source, parts.ResidualBlock | parts.FeedForwardBlock] = {}
    nested = [block.blocks for block in parts.every_block(net.blocks) if isinstance(block, parts.NestedBlock)]
    for before, block in (pair for blocks in (net.blocks, *nested) for pair in pairwise([None, *blocks])):
        if isinstance(block, parts.ResidualBlock):
            convs = {block.norm1: block.conv1, block.norm2: block.conv2}
            layers |= {norm: block for norm, conv in convs.items() if conv.shape[2:] == (3, 3)}
        elif isinstance(block, parts.FeedForwardBlock) and isinstance(before, parts.AttentionBlock):
            if padded(len(block.norm.scale)) in tiles.WHOLE_ROW_SPANS:
                layers[block.norm] = block
            if not _share_a_kernel(before, block):  # else the hidden layer never leaves the registers
                layers[block] = block
    return layers


class _Fuser:
    def __init__(
        self, frames: Sequence[int], full_frame: bool, device: torch.device, optimistic: bool, vendor: str
    ) -> None:
        self.frames, self.vendor = frames, vendor
        self.device = device
        self.ports = Ports.for_frame(frames[-1], optimistic)
        self.mask = self.per_point("mask")
        self.mask_if_needed = None if full_frame else self.mask
        self.key_bias = Buffer("key bias", (POINTS,), torch.float32)
        self.extent = Buffer("extent", (3,), torch.int32)
        self.ops: list[FusedOp] = []

    def net(self, net: parts.Net) -> None:
        outer = self.frames[-1]
        turn = self.by_frame(lambda frame: symmetry_tables(frame, outer)[0], torch.int32)
        turn_back = self.by_frame(lambda frame: symmetry_tables(frame, outer)[1], torch.int32)
        features = self.grid("features", CHANNEL_MULTIPLE)
        self.per_board(
            kernels.unpack,
            planes=self.ports.planes,
            symmetry=self.ports.symmetry,
            turn=turn,
            features=features,
            mask=self.mask,
            key_bias=self.key_bias,
            extent=self.extent,
            outer_side=outer,
        )
        bias = self.dense(self.ports.global_features, net.global_in, self.vector("bias", padded(net.channels)))
        trunk = self.results_for(net.blocks[0], net.channels, depth=0)
        self.conv(features, net.conv_in, trunk, board_bias=bias)
        trunk = self.blocks(trunk, net.blocks, net.tip, net.channels, depth=0)
        tip = trunk.activated if isinstance(net.tip, parts.NormAct) else self.rms_tip(trunk, net.tip)
        assert tip
        point_logits, pass_logits = self.policy_head(tip, net.policy)
        self.per_board(
            kernels.read_out,
            point_logits=point_logits,
            pass_logit=pass_logits,
            point_ownership=self.value_head(tip, net.value),
            symmetry=self.ports.symmetry,
            turn_back=turn_back,
            policy=self.ports.policy,
            ownership=self.ports.ownership,
            outer_side=outer,
            POLICIES=pass_logits.width,
        )

    def blocks(
        self, trunk: Results, blocks: Sequence[parts.Block], last: _Reader, channels: int, depth: int
    ) -> Results:
        for group, reader in _fusable_groups(blocks, last):
            results = self.results_for(reader, channels, depth)
            match group:
                case [parts.AttentionBlock() as attention, parts.FeedForwardBlock() as feed_forward]:
                    results = _from_one_tile(results)
                    self.transformer_layer(trunk, attention, feed_forward, results)
                case [parts.NestedBlock(), *_]:
                    self.bottlenecks(trunk, cast(list[parts.NestedBlock], group), results, depth)
                case [parts.ResidualBlock() as block]:
                    bias = block.pooling and self.pooling(trunk.activated, block.pooling, block.norm1.quant_scales)[0]
                    middle = self.activated("middle", block.norm2)
                    self.conv(trunk.activated, block.conv1, middle, block.norm1.quant_scales, board_bias=bias)
                    self.conv(middle.activated, block.conv2, results, block.norm2.quant_scales, residual=trunk.raw)
                case [parts.AttentionBlock() as attention]:
                    attended = self.attention(trunk, attention)
                    self.product(attended, weights.attention_output(attention), results, residual=trunk.raw)
                case [parts.FeedForwardBlock() as feed_forward]:
                    hidden = self.hidden_layer(trunk, feed_forward)
                    self.product(hidden, feed_forward.out, results, feed_forward.quant_scales, residual=trunk.raw)
            trunk = results
        return trunk

    def results_for(self, reader: _Reader, channels: int, depth: int) -> Results:
        """Return the buffers in which an op must write its sum for `reader`. `depth` is the level of nesting."""
        width = padded(channels)
        raw = self.grid(f"trunk {depth}", width)
        match reader:
            case parts.NormAct():
                return self.activated(f"activated trunk {depth}", reader)
            case parts.ResidualBlock():
                return replace(self.results_for(reader.norm1, channels, depth), raw=raw)
            case parts.NestedBlock():
                return replace(self.results_for(reader.norm_in, channels, depth), raw=raw)
            case parts.FeedForwardBlock(norm=parts.RmsNorm(quant_scales=quant_scales)) if quant_scales is not None:
                squares, point_scales = (self.per_point(f"{name} {depth}") for name in ("squares", "point scales"))
                rounded = self.grid("rounded trunk", width, quant_scales)
                return Results(raw, squares, rounded, None, self.mask_if_needed, self.gains(quant_scales), point_scales)
            case _:
                spans = width // tiles.widest_span(width)
                return Results(raw, self.per_point(f"squares {depth}", spans), mask=self.mask_if_needed)

    def bottlenecks(self, trunk: Results, blocks: Sequence[parts.NestedBlock], results: Results, depth: int) -> None:
        """Add the ops for a run of nested blocks, each joined to the next by a `Bridge`."""
        channels = len(blocks[0].conv_in)
        inner = self.results_for(blocks[0].blocks[0], channels, depth + 1)
        self.conv(trunk.activated, blocks[0].conv_in, inner)
        for block, following in zip_longest(blocks, blocks[1:]):
            source = self.blocks(inner, block.blocks, block.norm_out, channels, depth + 1).activated
            assert source and trunk.raw
            if following is None:
                self.conv(source, block.conv_out, results, residual=trunk.raw)
            else:
                inner = _from_one_tile(self.results_for(following.blocks[0], channels, depth + 1))
                widen, narrow = (
                    self.upload(weights.conv_weights(conv)).flatten(1) for conv in (block.conv_out, following.conv_in)
                )
                self.ops.append(Bridge(source, widen, trunk.raw, self.affine(following.norm_in), narrow, inner))

    def attention(self, trunk: Results, block: parts.AttentionBlock) -> Buffer:
        if (size := max(block.key_size, block.value_size)) > MAX_HEAD_SIZE:
            raise InputError(
                f"the net has attention heads of size {size}, and the FP16 kernels of the torch back end take at most "
                f"{MAX_HEAD_SIZE}: set useFP16=false"
            )
        assert trunk.raw and trunk.squares
        attended, scale = self.grid("attended", block.heads * padded_head(block.value_size)), block.key_size**-0.5
        if self.vendor == "nvidia" and size <= kernels.HEAD_SIZE.value:
            query_key, value = map(self.upload, weights.whole_head_weights(block))
            turns = self.by_frame(partial(weights.whole_head_rotation, block), torch.float16)
            source, key_bias = (trunk.raw, trunk.squares, _rms(block.norm)), self.mask_if_needed and self.key_bias
            self.ops.append(WholeHeads(*source, query_key, value, turns, attended, key_bias, self.extent, scale))
            return attended
        matrix = weights.query_key_value(block)
        projected = self.grid("projected", matrix.shape[1])
        rotation = None if block.rotary is None else self.by_frame(partial(weights.rotation, block), torch.float32)
        normed: dict[str, Any] = {"source_squares": trunk.squares, "rms": _rms(block.norm)}
        self.product(trunk.raw, matrix, Results(projected), rotation=rotation, **normed)
        sizes = block.heads, block.kv_heads, padded_head(block.key_size)
        self.ops.append(Attention(projected, attended, self.key_bias, self.extent, *sizes, scale))
        return attended

    def transformer_layer(
        self, trunk: Results, attention: parts.AttentionBlock, feed_forward: parts.FeedForwardBlock, results: Results
    ) -> None:
        assert trunk.raw
        projection, contract = (
            self.upload(weights.matrix_weights(matrix)).flatten(1)
            for matrix in (weights.attention_output(attention), feed_forward.out)
        )
        norm, attended = feed_forward.norm, self.attention(trunk, attention)
        expand, units = self.filters(parts.as_conv(weights.gated_expansion(feed_forward)), norm.quant_scales)
        op = FeedForward(attended, projection, trunk.raw, _rms(norm), expand.flatten(1), contract, results)
        if norm.quant_scales is not None:
            op = replace(op, input_gains=self.gains(norm.quant_scales), sum_scales=self.upload(units, torch.float32))
        self.ops.append(op)

    def hidden_layer(self, trunk: Results, block: parts.FeedForwardBlock) -> Buffer:
        source, norm = trunk.activated or trunk.raw, block.norm
        assert source
        expand, units = self.filters(parts.as_conv(weights.gated_expansion(block)), norm.quant_scales)
        if block.quant_scales is not None:  # the output is proportional to the linear half, so scale that
            gains = kernels.HEADROOM.value / block.quant_scales[None]
            units = units * weights.gate_order(np.ones_like(gains), gains)[0]
        hidden = self.grid("hidden", padded(len(block.out)), block.quant_scales)
        scales = None if norm.quant_scales is None and block.quant_scales is None else self.upload(units, torch.float32)
        normed: dict[str, Any] = {
            "source_squares": trunk.squares,
            "source_scales": trunk.point_scales,
            "rms": _rms(norm),
        }
        self.ops.append(Convolution(source, expand, Results(hidden), gated=True, sum_scales=scales, **normed))
        return hidden

    def rms_tip(self, trunk: Results, tip: parts.RmsNormAct) -> Buffer:
        assert trunk.raw and trunk.squares
        result = self.grid("activated trunk 0", trunk.raw.width)
        self.per_board(
            kernels.normalize,
            result.width // CHANNEL_MULTIPLE,
            source=trunk.raw,
            squares=trunk.squares,
            mask=self.mask,
            affine=self.affine(tip.after).scale_and_bias,
            result=result,
            epsilon=tip.epsilon,
            C=result.width,
            CHANNELS=len(tip.after.scale),
            PARTS=trunk.squares.shape[0],
            OVER_BOARD=tip.over_board,
            ACTIVATION=tip.after.activation,
        )
        return result

    def policy_head(self, tip: Buffer, head: parts.PolicyHead) -> tuple[Buffer, Buffer]:
        bias, vector = self.pooling(tip, head.pooling)
        middle = self.activated("middle", head.norm)
        self.conv(tip, head.conv, middle, board_bias=bias)
        point_logits = self.grid("point logits", CHANNEL_MULTIPLE)
        self.conv(middle.activated, head.conv_out, Results(point_logits))
        for index, layer in enumerate(head.pass_layers):
            result = self.vector(f"pass {index}", len(layer.bias))
            matrix = layer.matrix if index else weights.pooled_matrix(layer.matrix, result.width)
            vector = self.dense(vector, matrix, result, layer.bias, layer.activation)
        return point_logits, vector

    def value_head(self, tip: Buffer, head: parts.ValueHead) -> Buffer:
        middle = self.activated("middle", head.norm)
        self.conv(tip, head.conv, middle)
        pooled = self.pool(middle.activated, with_maximum=False)
        hidden = self.vector("value hidden", len(head.hidden.bias))
        matrix = weights.pooled_matrix(head.hidden.matrix, hidden.width)
        self.dense(pooled, matrix, hidden, head.hidden.bias, head.hidden.activation)
        matrix = np.concatenate([head.outcome.matrix, head.score.matrix], axis=1)
        bias = weights.pad_to(np.concatenate([head.outcome.bias, head.score.bias]), VALUES)
        self.dense(hidden, matrix, self.ports.values, bias)
        point_ownership = self.grid("point ownership", CHANNEL_MULTIPLE)
        self.conv(middle.activated, head.ownership, Results(point_ownership))
        return point_ownership

    def pooling(
        self, source: Buffer | None, pooling: parts.Pooling, quant_scales: _QuantScales = None
    ) -> tuple[Buffer, Buffer]:
        """Returns the bias, and the pooled vector from which it is made."""
        to_pool = self.activated("to pool", pooling.norm)
        self.conv(source, pooling.conv, to_pool, quant_scales)
        pooled = self.pool(to_pool.activated, with_maximum=True)
        bias = self.vector("bias", padded(pooling.to_bias.shape[1]))
        return self.dense(pooled, weights.pooled_matrix(pooling.to_bias, bias.width), bias), pooled

    def pool(self, source: Buffer | None, *, with_maximum: bool) -> Buffer:
        assert source
        pooled = self.vector("pooled", 3 * source.width)
        arguments = {"source": source, "mask": self.mask, "pooled": pooled, "C": source.width}
        self.per_board(kernels.pool, source.width // CHANNEL_MULTIPLE, **arguments, WITH_MAXIMUM=with_maximum)
        return pooled

    def dense(
        self,
        source: Buffer,
        matrix: parts.Matrix,
        result: Buffer,
        bias: parts.Floats | None = None,
        activation: parts.Activation = "identity",
    ) -> Buffer:
        factor = kernels.input_factor(activation)
        arguments = {
            "source": source,
            "matrix": self.upload(weights.pad_to(matrix * factor, source.width, result.width), torch.float32),
            "bias": self.upload(np.zeros(result.width, np.float32) if bias is None else bias * factor, torch.float32),
            "result": result,
            "K": source.width,
            "N": result.width,
            "ACTIVATION": activation,
        }
        self.ops.append(PerBoard(kernels.dense, padded(result.width) // CHANNEL_MULTIPLE, arguments))
        return result

    def conv(
        self,
        source: Buffer | None,
        conv: parts.Conv,
        results: Results,
        quant_scales: _QuantScales = None,
        **stages: Any,
    ) -> None:
        assert source
        filters, units = self.filters(conv, quant_scales)
        scales = None if quant_scales is None else self.upload(units / kernels.HEADROOM.value, torch.float32)
        self.ops.append(Convolution(source, filters, results, sum_scales=scales, **stages))

    def product(
        self,
        source: Buffer | None,
        matrix: parts.Matrix,
        results: Results,
        quant_scales: _QuantScales = None,
        **stages: Any,
    ) -> None:
        self.conv(source, parts.as_conv(matrix), results, quant_scales, **stages)

    def filters(self, conv: parts.Conv, quant_scales: _QuantScales) -> tuple[torch.Tensor, parts.Floats]:
        """Upload weights in the kernels' layout. Returns them, and each output sum's scale, which is 1 in FP16."""
        if quant_scales is None:
            return self.upload(weights.conv_weights(conv)), np.ones(padded(len(conv)), np.float32)
        integers, units = quantize_weights(conv, quant_scales)
        filters = weights.in_int8_order(weights.conv_weights(integers))
        return self.upload(filters, torch.int8), weights.pad_to(units, padded(len(units)))

    def per_board(self, kernel: Any, programs: int = 1, **arguments: Any) -> None:
        self.ops.append(PerBoard(kernel, programs, {**arguments, "POINTS": POINTS}))

    def activated(self, name: str, norm: parts.NormAct) -> Results:
        buffer = self.grid(name, padded(len(norm.scale)), norm.quant_scales)
        return Results(activated=buffer, affine=self.affine(norm), mask=self.mask_if_needed)

    def affine(self, norm: parts.NormAct) -> Affine:
        return Affine(self.upload(weights.scale_and_bias(norm), torch.float32), norm.activation)

    def gains(self, quant_scales: parts.Floats) -> torch.Tensor:
        """Upload the reciprocals of the quantization scales."""
        return self.upload(weights.pad_to(np.reciprocal(quant_scales), padded(len(quant_scales))), torch.float32)

    def grid(self, name: str, width: int, quant_scales: _QuantScales = None) -> Buffer:
        return Buffer(name, (width,), torch.float16 if quant_scales is None else torch.int8, per_point=True)

    def per_point(self, name: str, count: int = 1) -> Buffer:
        return Buffer(name, (count,), torch.float32, per_point=True)

    def vector(self, name: str, width: int) -> Buffer:
        return Buffer(name, (width,), torch.float32)

    def by_frame(self, table_for: Callable[[int], NDArray[Any]], dtype: torch.dtype) -> ByFrame:
        return {frame: self.upload(table_for(frame), dtype) for frame in self.frames}

    def upload(self, array: NDArray[Any], dtype: torch.dtype = torch.float16) -> torch.Tensor:
        # Reordering and rounding are left to the device, which does both far faster than the host.
        on_device = torch.from_numpy(array.copy(order="K")).to(self.device)
        return torch.empty(array.shape, dtype=dtype, device=self.device).copy_(on_device)


def _fusable_groups(blocks: Sequence[parts.Block], last: _Reader) -> list[tuple[list[parts.Block], _Reader]]:
    """Return the runs of blocks in which each shares a kernel with the next, each with the reader of its result."""
    groups = [[blocks[0]]]
    for block, following in pairwise(blocks):
        if not _share_a_kernel(block, following):
            groups.append([])
        groups[-1].append(following)
    return list(zip(groups, [*(group[0] for group in groups[1:]), last], strict=True))


def _share_a_kernel(block: parts.Block, following: parts.Block) -> bool:
    """True if one kernel can join the two blocks, which requires whole rows to fit in one tile."""
    if isinstance(block, parts.AttentionBlock) and isinstance(following, parts.FeedForwardBlock):
        return padded(len(block.norm.scale)) in tiles.SPANS
    if isinstance(block, parts.NestedBlock) and isinstance(following, parts.NestedBlock):
        wide, narrow, *_ = block.conv_out.shape
        pointwise = block.conv_out.shape[2:] == (1, 1) and following.conv_in.shape == (narrow, wide, 1, 1)
        return pointwise and padded(narrow) in tiles.SPANS
    return False


def _from_one_tile(results: Results) -> Results:
    """Return `results` with the sums of squares in one part, as a kernel that holds whole rows writes them."""
    return replace(results, squares=results.squares and replace(results.squares, shape=(1,)))


def _rms(norm: parts.RmsNorm) -> Rms:
    return Rms(len(norm.scale), norm.epsilon)
