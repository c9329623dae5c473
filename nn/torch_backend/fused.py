"""The FP16 forward pass: fused steps with tuned tiles, captured as one graph per bucket."""

import logging
import os
import time
from collections.abc import Sequence

import torch

from katafleet.common.paths import cache_dir
from katafleet.nn.backend import BackendSpec, ProgramCache
from katafleet.nn.batch import PLANES, SYMMETRIES
from katafleet.nn.native import NativeCall
from katafleet.nn.torch_backend import graphs, runtime
from katafleet.nn.torch_backend.fusion import fuse
from katafleet.nn.torch_backend.launch import Step, Tile, Workspace, require_compiled
from katafleet.nn.torch_backend.ports import Ports
from katafleet.nn.torch_backend.steps import MIN_ROWS_FOR_LARGE_TILES
from katafleet.nn.torch_backend.tuning import Device, choose_tiles

log = logging.getLogger(__name__)


def capture_buckets(spec: BackendSpec, spaces: Sequence[Workspace], *, is_busy: bool = False) -> list["BucketGraphs"]:
    """One for each workspace."""
    started = time.monotonic()
    if "TRITON_CACHE_DIR" not in os.environ:
        os.environ["TRITON_CACHE_DIR"] = str(cache_dir("triton"))
    steps = fuse(spec.net, spec.frame, spec.full_frame, spaces[0].device, spec.optimistic)
    tiles = tiles_for(steps, spaces[0], spec.frame, spec.full_frame, spec.programs, is_busy)
    runners = [BucketGraphs(steps, tiles, space, spec.buckets) for space in spaces]
    log.debug("Captured %d steps for buckets %s in %.1f s", len(steps), spec.buckets, time.monotonic() - started)
    return runners


def tiles_for(
    steps: Sequence[Step],
    space: Workspace,
    frame: int,
    full_frame: bool,
    shared: ProgramCache | None = None,
    is_busy: bool = False,
) -> list[Tile | None]:
    if space.boards * frame * frame < MIN_ROWS_FOR_LARGE_TILES:
        return [None] * len(steps)
    fill_with_noise(space, frame, full_frame)
    vendor = "amd" if torch.version.hip else "nvidia"
    device = Device(torch.cuda.get_device_name(space.device), vendor, graphs.compile_all, graphs.seconds_for, is_busy)
    return choose_tiles(steps, space, device, shared)


def fill_with_noise(space: Workspace, frame: int, full_frame: bool) -> None:
    """Sparse random planes. Unless all boards fill the frame, every fourth is smaller."""
    ports, boards = Ports.for_frame(frame), space.boards
    random = torch.Generator().manual_seed(0)
    draws = torch.randint(1 << PLANES, (3, boards, frame, frame), generator=random)
    planes = draws[0] & draws[1] & draws[2] | 1
    if not full_frame:
        planes[3::4, (frame + 1) // 2 :] = planes[3::4, :, frame - 1 :] = 0
    space[ports.planes].copy_(planes.flatten(1))
    space[ports.symmetry].copy_(torch.arange(boards) % SYMMETRIES)
    space[ports.global_features].copy_(torch.rand(space[ports.global_features].shape, generator=random) - 0.5)


class BucketGraphs:
    """The forward pass of each bucket, captured in one workspace."""

    def __init__(
        self, steps: Sequence[Step], tiles: Sequence[Tile | None], space: Workspace, buckets: Sequence[int]
    ) -> None:
        passes = {
            bucket: [step.launch(space, bucket, tile) for step, tile in zip(steps, tiles, strict=True)]
            for bucket in buckets
        }
        require_compiled(graphs.compile_all(launch for launches in passes.values() for launch in launches))
        self._graphs = {bucket: graphs.capture(launches) for bucket, launches in passes.items()}
        # A graph holds only addresses.
        self._memory = steps, space

    def replay(self, bucket: int, stream: torch.cuda.Stream) -> NativeCall:
        return runtime.replay(self._graphs[bucket], stream)
