"""The FP16 and INT8 forward pass: fused ops with tuned tiles, captured as one graph per bucket and frame."""

import logging
import os
import time
from collections.abc import Mapping, Sequence

import torch

from katafleet.common.paths import cache_dir
from katafleet.nn.backend import BackendSpec, ProgramCache
from katafleet.nn.batch import PLANES, SYMMETRIES
from katafleet.nn.native import NativeCall
from katafleet.nn.torch_backend import graphs
from katafleet.nn.torch_backend.fusion import fuse
from katafleet.nn.torch_backend.launch import FusedOp, Tile, Workspace, require_compiled
from katafleet.nn.torch_backend.ops import MIN_ROWS_FOR_LARGE_TILES
from katafleet.nn.torch_backend.ports import Ports
from katafleet.nn.torch_backend.tuning import Device, choose_tiles

log = logging.getLogger(__name__)


def capture_buckets(spec: BackendSpec, spaces: Sequence[Workspace], *, is_busy: bool = False) -> list["BucketGraphs"]:
    """Fuse the net, choose its tiles, and capture every bucket's graph in each workspace."""
    started = time.monotonic()
    if "TRITON_CACHE_DIR" not in os.environ:
        os.environ["TRITON_CACHE_DIR"] = str(cache_dir("triton"))
    ops = fuse(spec.net, spec.frames, spec.full_frame, spaces[0].device, spec.optimistic)
    tiles = {frame: tiles_for(ops, spaces[0], frame, spec.full_frame, spec.programs, is_busy) for frame in spec.frames}
    runners = [BucketGraphs(ops, tiles, space, spec.buckets) for space in spaces]
    log.debug("Captured %d fused ops for buckets %s in %.1f s", len(ops), spec.buckets, time.monotonic() - started)
    return runners


def tiles_for(
    ops: Sequence[FusedOp],
    space: Workspace,
    frame: int,
    full_frame: bool,
    shared: ProgramCache | None = None,
    is_busy: bool = False,
) -> list[Tile | None]:
    """Return each op's tuned tile in this frame, or None for its cautious tile. Small batches are not tuned."""
    if space.boards * frame * frame < MIN_ROWS_FOR_LARGE_TILES:
        return [None] * len(ops)
    fill_with_noise(space, frame, full_frame)
    vendor = "amd" if torch.version.hip else "nvidia"
    device = Device(torch.cuda.get_device_name(space.device), vendor, graphs.compile_all, graphs.seconds_for, is_busy)
    return choose_tiles(ops, space.in_frame(frame), device, shared)


def fill_with_noise(space: Workspace, frame: int, full_frame: bool) -> None:
    """Fill the inputs with sparse random planes for tuning. Boards fill `frame`, or only most if not `full_frame`."""
    ports, boards = Ports.for_frame(space.frame), space.boards
    random = torch.Generator().manual_seed(0)
    draws = torch.randint(1 << PLANES, (3, boards, space.frame, space.frame), generator=random)
    planes = draws[0] & draws[1] & draws[2] | 1
    if not full_frame:
        planes[3::4, (frame + 1) // 2 :] = planes[3::4, :, frame - 1 :] = 0
    space[ports.planes].copy_(planes.flatten(1))
    space[ports.symmetry].copy_(torch.arange(boards) % SYMMETRIES)
    space[ports.global_features].copy_(torch.rand(space[ports.global_features].shape, generator=random) - 0.5)


class BucketGraphs:
    """The forward pass of each bucket in each frame, captured in one workspace."""

    def __init__(
        self,
        ops: Sequence[FusedOp],
        tiles: Mapping[int, Sequence[Tile | None]],
        space: Workspace,
        buckets: Sequence[int],
    ) -> None:
        passes = {
            (bucket, framed.frame): [
                op.launch(framed, bucket, tile) for op, tile in zip(ops, tiles[framed.frame], strict=True)
            ]
            for framed in map(space.in_frame, tiles)
            for bucket in buckets
        }
        require_compiled(graphs.compile_all(launch for launches in passes.values() for launch in launches))
        self._graphs = {key: graphs.capture(launches) for key, launches in passes.items()}
        # A graph holds only addresses, so the weights and buffers must be kept alive here.
        self._memory = ops, space

    def replay(self, bucket: int, frame: int, stream: torch.cuda.Stream) -> NativeCall:
        return self._graphs[bucket, frame].replay(stream)
