"""The fused ops. Each builds a kernel launch from its weights, its buffers and a tile."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import torch
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from katafleet.nn.torch_backend import kernels, tiles
from katafleet.nn.torch_backend.launch import Buffer, Launch, Tile, Workspace

POINTS = 512
"""A power of two that holds every frame's points, in whole blocks of keys."""
MIN_ROWS_FOR_LARGE_TILES = 8192
MAX_PADDING = 1.5

ByFrame: TypeAlias = Mapping[int, torch.Tensor]
"""A table with a row for each point, for each frame that the op may run in."""


@dataclass(frozen=True, eq=False)
class Affine:
    """A scale and a bias for each channel, and then an activation."""

    scale_and_bias: torch.Tensor
    """[2, C]"""
    activation: str


@dataclass(frozen=True, eq=False)
class Results:
    """The buffers in which an op writes its sum. Only the forms that a later op reads are set."""

    raw: Buffer | None = None
    """The sum itself."""
    squares: Buffer | None = None
    """Each point's sum of squares, in one or more parts, for a later RMS norm."""
    activated: Buffer | None = None
    affine: Affine | None = None
    """The scale, bias and activation that turn the sum into `activated`."""
    mask: Buffer | None = None
    input_gains: torch.Tensor | None = None
    """[C]. Replaces `affine`: `activated` is then the sum times these, quantized to INT8 with a scale per point."""
    point_scales: Buffer | None = None
    """The quantization scale of each point, if `input_gains` is set."""

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for buffer in (self.raw, self.squares, self.activated, self.point_scales) if buffer]

    @property
    def has_int8(self) -> bool:
        return any(buffer.dtype is torch.int8 for buffer in self.buffers)

    def arguments(self, space: Workspace) -> dict[str, Any]:
        return {
            "mask": space.get(self.mask),
            "squares": space.get(self.squares),
            "affine": self.affine and self.affine.scale_and_bias,
            "ACTIVATION": self.affine and self.affine.activation,
        }


@dataclass(frozen=True)
class Rms:
    """An RMS norm whose scale is already in the weights."""

    channels: int
    epsilon: float


@dataclass(frozen=True, eq=False)
class Convolution:
    """The op that runs `kernels.convolve`: a convolution or matrix product."""

    source: Buffer
    weights: torch.Tensor
    """[N, taps in y, taps in x, K]"""
    results: Results
    residual: Buffer | None = None
    board_bias: Buffer | None = None
    source_squares: Buffer | None = None
    rms: Rms | None = None
    rotation: ByFrame | None = None
    gated: bool = False
    sum_scales: torch.Tensor | None = None
    """[N]. Factors on the sums, which dequantize an INT8 product and scale a gated layer's result for INT8."""
    source_scales: Buffer | None = None
    """Each point's quantization scale, if the source was quantized per point."""

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.results.buffers

    def candidates(self, vendor: str) -> Sequence[Tile]:
        columns = len(self.weights)
        if self.results.squares:
            spans = [columns // self.results.squares.shape[0]]
        else:
            fitting = [span for span in tiles.SPANS if columns % span == 0]
            spans = [span for span in fitting if span >= 128] or fitting[:1]
        by_point = self.weights.shape[1:3] != (1, 1) or self.rotation is not None
        adds = bool(self.residual or self.board_bias)
        return tiles.conv_tiles(vendor, self.source, spans, by_point, adds=adds, rounds=self.results.has_int8)

    def launch(self, space: Workspace, boards: int, tile: Tile | None) -> Launch:
        columns, taps_y, taps_x, inputs = self.weights.shape
        side = space.frame
        rows = boards * side * side
        if tile and mostly_empty(tile, boards):
            tile = replace(tiles.cautious_conv_tile(space.vendor, inputs, tile.columns), by_point=True)
        if tile is None or rows < MIN_ROWS_FOR_LARGE_TILES or mostly_empty(tile, boards):
            span = columns // self.results.squares.shape[0] if self.results.squares else tiles.widest_span(columns, 96)
            tile = tiles.cautious_conv_tile(space.vendor, inputs, span)
        planes, lines = (side * side, boards) if tile.by_point else (1, rows)

        def view(buffer: Buffer | None, width: int) -> Any:
            tensor = space[buffer][:boards].view(lines, planes, -1).transpose(0, 1) if buffer else None
            return _view(space, tensor, 1, tile.rows, width)

        arguments = self.results.arguments(space)
        for index, width in enumerate(tile.blocks):
            arguments[f"weights{index}"] = _view(space, self.weights.view(columns, -1), width, tile.depth)
            arguments[f"residual{index}"] = view(self.residual, width)
            arguments[f"raw{index}"] = view(self.results.raw, width // 2 if self.gated else width)
            arguments[f"activated{index}"] = view(self.results.activated, width)
        arguments.update(
            source=view(self.source, tile.depth) if tile.by_point or taps_y * taps_x == 1 else space[self.source],
            source_squares=space.get(self.source_squares),
            board_bias=space.get(self.board_bias),
            rotation=self.rotation and self.rotation[side],
            sum_scales=self.sum_scales,
            source_scales=space.get(self.source_scales),
            input_gains=self.results.input_gains,
            point_scales=space.get(self.results.point_scales),
            epsilon=self.rms and self.rms.epsilon,
            boards=boards,
            side=side,
            K=inputs,
            N=columns,
            TAPS_Y=taps_y,
            TAPS_X=taps_x,
            SOURCE_CHANNELS=self.rms and self.rms.channels,
            SOURCE_PARTS=self.source_squares and self.source_squares.shape[0],
            GATED=self.gated,
            BY_POINT=tile.by_point,
            M=tile.rows,
            N0=tile.blocks[0],
            N1=tile.blocks[1],
            DEPTH=tile.depth,
            DIES=tiles.DIES[space.vendor],
        )
        programs = planes * blocks_to_cover(lines, tile.rows) * (columns // tile.columns)
        return Launch(kernels.convolve, programs, arguments, tile)


def mostly_empty(tile: Tile, boards: int) -> bool:
    return tile.by_point and blocks_to_cover(boards, tile.rows) * tile.rows > MAX_PADDING * boards


@dataclass(frozen=True, eq=False)
class Attention:
    """The op that runs `kernels.attend`."""

    projected: Buffer
    """All queries, then all keys, then all values."""
    result: Buffer
    key_bias: Buffer
    extent: Buffer
    heads: int
    key_heads: int
    key_size: int
    """The size of a key, including its padding."""
    score_scale: float

    @property
    def writes(self) -> Sequence[Buffer]:
        return [self.result]

    def candidates(self, vendor: str) -> Sequence[Tile]:
        return tiles.attention_tiles(vendor)

    def launch(self, space: Workspace, boards: int, tile: Tile | None) -> Launch:
        side = space.frame
        value_size = self.result.width // self.heads
        if tile is None or boards * side * side < MIN_ROWS_FOR_LARGE_TILES:
            tile = tiles.cautious_attention_tile(space.vendor, max(self.key_size, value_size))
        projected = space[self.projected][:boards].flatten(1, 2)
        arguments = {
            "queries": _view(space, projected, 1, tile.rows, self.key_size),
            "keys": _view(space, projected, 1, tile.columns, self.key_size),
            "values": _view(space, projected, 1, tile.columns, value_size),
            "key_bias": space[self.key_bias],
            "extent": space[self.extent],
            "result": _view(space, space[self.result][:boards].flatten(1, 2), 1, tile.rows, value_size),
            "score_scale": _to_powers_of_two(self.score_scale),
            "side": side,
            "HEADS": self.heads,
            "KEY_HEADS": self.key_heads,
            "KEY_SIZE": self.key_size,
            "VALUE_SIZE": value_size,
            "KEY_STRIDE": POINTS,
            "QUERIES": tile.rows,
            "KEYS": tile.columns,
            "DIES": tiles.DIES[space.vendor],
        }
        return Launch(kernels.attend, boards * self.heads * blocks_to_cover(side * side, tile.rows), arguments, tile)


@dataclass(frozen=True, eq=False)
class WholeHeads:
    """The op that runs `kernels.whole_head`: the norm, the three projections and the attention."""

    source: Buffer
    source_squares: Buffer
    rms: Rms
    query_key: torch.Tensor
    """[heads * 2 * HEAD_SIZE, C]"""
    value: torch.Tensor
    """[heads * HEAD_SIZE, C]"""
    rotation: ByFrame
    """[heads, A, HEAD_SIZE]"""
    result: Buffer
    key_bias: Buffer | None
    extent: Buffer
    score_scale: float

    @property
    def writes(self) -> Sequence[Buffer]:
        return [self.result]

    def candidates(self, vendor: str) -> Sequence[Tile]:
        return ()

    def launch(self, space: Workspace, boards: int, tile: Tile | None) -> Launch:
        rotation = self.rotation[space.frame]
        heads, area, size = rotation.shape
        tile = tiles.whole_head_tile(self.source.width)
        arguments = {
            "source": _view(space, space[self.source][:boards].flatten(1, 2), 1, tile.rows, tile.depth),
            "source_squares": space[self.source_squares],
            "query_key": _view(space, self.query_key, 2 * size, tile.depth),
            "value": _view(space, self.value, size, tile.depth),
            "rotation": _view(space, rotation, 1, tile.rows, size),
            "key_bias": space.get(self.key_bias),
            "extent": space[self.extent],
            "result": _view(space, space[self.result][:boards].flatten(1, 2), 1, tile.rows, size),
            "score_scale": _to_powers_of_two(self.score_scale),
            "epsilon": self.rms.epsilon,
            "boards": boards,
            "AREA": area,
            "HEADS": heads,
            "C": self.source.width,
            "SOURCE_CHANNELS": self.rms.channels,
            "SOURCE_PARTS": self.source_squares.shape[0],
            "KEY_STRIDE": POINTS,
            "M": tile.rows,
            "DEPTH": tile.depth,
        }
        return Launch(kernels.whole_head, boards * heads, arguments, tile)


def _to_powers_of_two(score_scale: float) -> float:
    """Convert the scale of attention scores, for use on a product of stored values and with `exp2`."""
    return float(score_scale * kernels.HEADROOM.value**2 * math.log2(math.e))


@dataclass(frozen=True, eq=False)
class FeedForward:
    """The op that runs `kernels.feed_forward`: attention's projection, and the feed-forward layer after it."""

    attended: Buffer
    projection: torch.Tensor
    """[C, K]"""
    residual: Buffer
    rms: Rms
    expand: torch.Tensor
    """[2 H, C]"""
    contract: torch.Tensor
    """[C, H]"""
    results: Results
    input_gains: torch.Tensor | None = None
    """[C]. The reciprocals of the input's quantization scales, if `expand` is INT8."""
    sum_scales: torch.Tensor | None = None
    """[2 H]. The factors that dequantize the sums, if `expand` is INT8."""

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.results.buffers

    def candidates(self, vendor: str) -> Sequence[Tile]:
        return tiles.chain_tiles(vendor, *self.contract.shape, gated=True, rounds=self.input_gains is not None)

    def launch(self, space: Workspace, boards: int, tile: Tile | None) -> Launch:
        channels, hidden = self.contract.shape
        rows = boards * space.frame**2
        if tile is None or rows < MIN_ROWS_FOR_LARGE_TILES:
            tile = tiles.cautious_chain_tile(space.vendor, channels)
        depth = 32 if space.vendor == "amd" else tiles.depth_for(self.attended.width)  # AMD has less shared memory
        view = partial(_view_rows, space, rows, tile)
        arguments = self.results.arguments(space)
        for index, width in enumerate(tile.blocks):
            arguments[f"projection{index}"] = _view(space, self.projection, width, depth)
            arguments[f"residual{index}"] = view(self.residual, width)
            arguments[f"expand{index}"] = _view(space, self.expand, 2 * tile.depth, width)
            arguments[f"contract{index}"] = _view(space, self.contract, width, tile.depth)
            arguments[f"raw{index}"] = view(self.results.raw, width)
            arguments[f"activated{index}"] = view(self.results.activated, width)
        arguments.update(
            attended=view(self.attended, depth),
            input_gains=self.input_gains,
            sum_scales=self.sum_scales,
            epsilon=self.rms.epsilon,
            rows=rows,
            K=self.attended.width,
            HIDDEN=hidden,
            CHANNELS=self.rms.channels,
            M=tile.rows,
            N0=tile.blocks[0],
            N1=tile.blocks[1],
            DEPTH=depth,
            CHUNK=tile.depth,
        )
        return Launch(kernels.feed_forward, blocks_to_cover(rows, tile.rows), arguments, tile)


@dataclass(frozen=True, eq=False)
class Bridge:
    """The op that runs `kernels.bridge`: out of one nested block and into the next."""

    source: Buffer
    widen: torch.Tensor
    """[W, C]"""
    trunk: Buffer
    trunk_affine: Affine
    narrow: torch.Tensor
    """[C, W]"""
    results: Results

    @property
    def writes(self) -> Sequence[Buffer]:
        return [self.trunk, *self.results.buffers]

    def candidates(self, vendor: str) -> Sequence[Tile]:
        return tiles.chain_tiles(vendor, *self.narrow.shape, gated=False, rounds=self.results.has_int8)

    def launch(self, space: Workspace, boards: int, tile: Tile | None) -> Launch:
        rows = boards * space.frame**2
        if tile is None or rows < MIN_ROWS_FOR_LARGE_TILES:
            tile = tiles.cautious_chain_tile(space.vendor, self.source.width)
        view = partial(_view_rows, space, rows, tile)
        arguments = self.results.arguments(space)
        for index, width in enumerate(tile.blocks):
            arguments[f"source{index}"] = view(self.source, width)
            arguments[f"widen{index}"] = _view(space, self.widen, tile.depth, width)
            arguments[f"narrow{index}"] = _view(space, self.narrow, width, tile.depth)
            arguments[f"raw{index}"] = view(self.results.raw, width)
            arguments[f"activated{index}"] = view(self.results.activated, width)
        arguments.update(
            trunk=view(self.trunk, tile.depth),
            trunk_affine=self.trunk_affine.scale_and_bias,
            rows=rows,
            W=self.trunk.width,
            TRUNK_ACTIVATION=self.trunk_affine.activation,
            M=tile.rows,
            N0=tile.blocks[0],
            N1=tile.blocks[1],
            CHUNK=tile.depth,
        )
        return Launch(kernels.bridge, blocks_to_cover(rows, tile.rows), arguments, tile)


def _view_rows(space: Workspace, rows: int, tile: Tile, buffer: Buffer | None, width: int) -> Any:
    return _view(space, space[buffer].view(-1, buffer.width)[:rows] if buffer else None, tile.rows, width)


@dataclass(frozen=True, eq=False)
class PerBoard:
    """The op that runs a kernel of `kernels.boards`. Those take so little time that they have no tiles to tune."""

    kernel: Any
    programs_per_board: int
    arguments: dict[str, Any]
    """The kernel's arguments. At launch, each `Buffer` and each `ByFrame` is replaced by its tensor."""
    writes: Sequence[Buffer] = ()

    def candidates(self, vendor: str) -> Sequence[Tile]:
        return ()

    def launch(self, space: Workspace, boards: int, tile: Tile | None) -> Launch:
        arguments = {
            name: space[it] if isinstance(it, Buffer) else it[space.frame] if isinstance(it, Mapping) else it
            for name, it in self.arguments.items()
        }
        sizes = {"boards": boards, "side": space.frame}
        arguments |= {name: size for name, size in sizes.items() if name in self.kernel.arg_names}
        return Launch(self.kernel, boards * self.programs_per_board, arguments)


def _view(space: Workspace, tensor: torch.Tensor | None, *block: int) -> Any:
    """Return a view that moves blocks of this shape, or None if there is no tensor or the block is empty."""
    if tensor is None or not all(block):
        return None
    if space.vendor == "nvidia":
        return TensorDescriptor.from_tensor(tensor, list(block))
    plane_stride = tensor.stride(0) if tensor.dim() == 3 else 0
    return kernels.Strided(tensor, *map(tl.constexpr, (plane_stride, tensor.stride(-2), *block[-2:])))


def blocks_to_cover(length: int, block: int) -> int:
    return -(-length // block)
