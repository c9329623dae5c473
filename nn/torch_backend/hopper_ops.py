"""Gives ops of some shapes one more candidate tile, which runs a kernel of `kernels.hopper`.

Tuning checks it against the op's portable kernels like any other tile. Those also serve the small buckets, and take
over if this version of Triton cannot build it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from katafleet.nn.torch_backend import ops as portable
from katafleet.nn.torch_backend.kernels import hopper
from katafleet.nn.torch_backend.launch import Buffer, FusedOp, Launch, Tile, Workspace
from katafleet.nn.torch_backend.ops import Bridge, Convolution, blocks_to_cover

_MULTIPROCESSORS = 132
"""Those of an H100 SXM or an H200. On a card with fewer, tuning may prefer a portable tile."""


def with_hopper_kernels(ops: Sequence[FusedOp]) -> list[FusedOp]:
    result: list[FusedOp] = []
    for op in ops:
        result.append(op)
        match result[-3:]:
            case [Convolution() as first, Convolution(gated=True) as second, Convolution() as third] if (
                WideFeedForward.takes(first, second, third)
            ):
                result[-3:] = [WideFeedForward(first, second, third)]
            case [*_, Convolution() as conv] if OverlappedConvolution.takes(conv):
                result[-1] = OverlappedConvolution(conv)
            case [*_, Bridge() as bridge] if StreamingBridge.takes(bridge):
                result[-1] = StreamingBridge(bridge)
    return result


class _HopperOp(ABC):
    tile: Tile
    op: FusedOp
    """The same work with the portable kernels."""

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.op.writes

    def candidates(self, vendor: str) -> Sequence[Tile]:
        return [*self.op.candidates(vendor), self.tile]

    def launch(self, space: Workspace, boards: int, tile: Tile | None) -> Launch:
        if tile != self.tile:
            return self.op.launch(space, boards, tile)
        rows = boards * space.frame**2
        if rows < portable.MIN_ROWS_FOR_LARGE_TILES or portable.mostly_empty(self.tile, boards):
            return self.op.launch(space, boards, self.op.candidates(space.vendor)[-1])
        return self._own_launch(space, boards, rows)

    @abstractmethod
    def _own_launch(self, space: Workspace, boards: int, rows: int) -> Launch: ...


@dataclass(frozen=True, eq=False)
class _Series:
    """Products that run one after another with the same tile. Only the last writes anything that other ops read."""

    products: Sequence[Convolution]

    @property
    def writes(self) -> Sequence[Buffer]:
        return self.products[-1].writes

    def candidates(self, vendor: str) -> Sequence[Tile]:
        first, *others = (product.candidates(vendor) for product in self.products)
        return [tile for tile in first if all(tile in tiles for tiles in others)]

    def launch(self, space: Workspace, boards: int, tile: Tile | None) -> Launch:
        *before, last = (product.launch(space, boards, tile) for product in self.products)
        return replace(last, before=before)


class WideFeedForward(_HopperOp):
    """The op that runs `hopper.wide_feed_forward`: attention's projection, and the feed-forward layer after it."""

    tile = Tile(128, 384, 32, 8, 2, hopper=True)

    @staticmethod
    def takes(project: Convolution, expand: Convolution, contract: Convolution) -> bool:
        return (
            project.weights.shape == (384, 1, 1, 384)
            and project.residual is not None
            and contract.source.width % 96 == 0  # so that all three products have a tile in common
            and bool(contract.results.raw) != bool(contract.results.activated)
            and all(_is_fp16(product) for product in (project, expand, contract))
        )

    def __init__(self, project: Convolution, expand: Convolution, contract: Convolution) -> None:
        # The trunk between the two blocks gets buffers of its own, so that both ways change the same ones for others.
        assert project.results.raw and project.results.squares
        trunk = replace(project.results.raw, name="attended trunk")
        squares = replace(project.results.squares, name="attended squares")
        self._products = (
            replace(project, results=replace(project.results, raw=trunk, squares=squares)),
            replace(expand, source=trunk, source_squares=squares),
            replace(contract, residual=trunk),
        )
        self.op = _Series(self._products)
        self._projection = project.weights.flatten(1).T.contiguous()

    def _own_launch(self, space: Workspace, boards: int, rows: int) -> Launch:
        project, expand, contract = self._products
        assert expand.rms
        results = contract.results
        arguments = results.arguments(space) | {
            "attended": _view_rows(space, rows, project.source, 128),
            "projection": _view(self._projection, 64, 128),
            "residual": _view_rows(space, rows, project.residual, 128),
            "expand": _view(expand.weights, 64, 128),
            "contract": _view(contract.weights, 128, 32),
            "result": _view_rows(space, rows, results.raw or results.activated, 128),
            "epsilon": expand.rms.epsilon,
            "rows": rows,
            "HIDDEN": contract.source.width,
            "CHANNELS": expand.rms.channels,
        }
        return Launch(hopper.wide_feed_forward, blocks_to_cover(rows, self.tile.rows), arguments, self.tile)


class OverlappedConvolution(_HopperOp):
    """The op that runs `hopper.overlapped_convolve`."""

    tile = Tile(128, 256, 64, 8, 3, by_point=True, registers=168, hopper=True)
    op: Convolution

    @staticmethod
    def takes(op: Convolution) -> bool:
        has_shape = op.weights.shape[:3] == (256, 3, 3) and op.source.width % 64 == 0
        return has_shape and _is_fp16(op) and op.results.affine is not None and not op.board_bias

    def __init__(self, op: Convolution) -> None:
        self.op = op

    def _own_launch(self, space: Workspace, boards: int, rows: int) -> Launch:
        op = self.op
        arguments = _pointers_to(op.results, space) | {
            "source": _view(space[op.source][:boards], 128, 64),
            "weights": _view(op.weights, 256, 64),
            "residual": space.get(op.residual),
            "boards": boards,
            "side": space.frame,
            "K": op.source.width,
        }
        programs = min(_MULTIPROCESSORS, space.frame**2 * blocks_to_cover(boards, self.tile.rows))
        return Launch(hopper.overlapped_convolve, programs, arguments, self.tile)


class StreamingBridge(_HopperOp):
    """The op that runs `hopper.streaming_bridge`."""

    tile = Tile(128, 256, 64, 8, 2, hopper=True)
    op: Bridge

    @staticmethod
    def takes(op: Bridge) -> bool:
        has_shape = op.source.width == 256 and op.trunk.width % 128 == 0
        return has_shape and bool(op.results.raw and op.results.affine) and not op.results.has_int8

    def __init__(self, op: Bridge) -> None:
        self.op = op
        self._widen = _in_thread_order(op.widen)
        self._narrow = _in_thread_order(_in_thread_order(op.narrow.T).T)

    def _own_launch(self, space: Workspace, boards: int, rows: int) -> Launch:
        op = self.op
        arguments = _pointers_to(op.results, space) | {
            "source": _view_rows(space, rows, op.source, 256),
            "widen": _view(self._widen, 64, 256),
            "old_trunk": _view_rows(space, rows, op.trunk, 64),
            "trunk": space[op.trunk],
            "trunk_affine": op.trunk_affine.scale_and_bias,
            "narrow": _view(self._narrow, 256, 64),
            "rows": rows,
            "W": op.trunk.width,
            "TRUNK_ACTIVATION": op.trunk_affine.activation,
        }
        programs = min(_MULTIPROCESSORS, blocks_to_cover(rows, self.tile.rows))
        return Launch(hopper.streaming_bridge, programs, arguments, self.tile)


def _is_fp16(op: Convolution) -> bool:
    return op.weights.dtype is torch.float16 and not op.results.has_int8


def _in_thread_order(matrix: torch.Tensor) -> torch.Tensor:
    """Permute each 32 rows as `hopper.streaming_bridge` permutes columns."""
    return matrix.reshape(-1, 4, 4, 2, matrix.shape[1]).transpose(1, 2).contiguous().view(matrix.shape)


def _pointers_to(results: portable.Results, space: Workspace) -> dict[str, Any]:
    arguments = results.arguments(space)
    del arguments["squares"]
    return arguments | {"raw": space.get(results.raw), "activated": space.get(results.activated)}


def _view(tensor: torch.Tensor, rows: int, columns: int) -> Any:
    """Return a view that moves blocks of this shape. All the tensor's axes but the first count as columns."""
    return TensorDescriptor.from_tensor(tensor.flatten(1), [rows, columns], hopper.shared_layout(columns))


def _view_rows(space: Workspace, rows: int, buffer: Buffer | None, columns: int) -> Any:
    assert buffer
    return _view(space[buffer].view(-1, buffer.width)[:rows], 128, columns)
