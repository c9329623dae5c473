"""Opens the back end: builds the ONNX graph, finds or compiles its programs, and creates the slots."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_int
from dataclasses import dataclass
from pathlib import Path

from katafleet.common.errors import KatafleetError
from katafleet.nn.backend import Backend, BackendSlot, BackendSpec
from katafleet.nn.machine.devices import amd_gpus
from katafleet.nn.migraphx_backend.cache import Programs
from katafleet.nn.migraphx_backend.hip import Hip, load_hip
from katafleet.nn.migraphx_backend.library import load_migraphx
from katafleet.nn.migraphx_backend.slots import RefSlot, gpu_slots
from katafleet.nn.migraphx_backend.streams import MAX_STREAMS, BucketAndFrame, StreamPool, open_streams
from katafleet.nn.migraphx_backend.variables import channels_last

_pool = StreamPool()


@dataclass(frozen=True)
class _Backend:
    slots: Sequence[BackendSlot]
    cleanup: ExitStack

    def close(self) -> None:
        self.cleanup.close()


def open_backend(spec: BackendSpec) -> Backend:
    from katafleet.nn.graph.onnx_graph import graph_and_weights
    from katafleet.nn.graph.onnx_layers import GraphStyle

    migraphx = load_migraphx()
    hip = load_hip() if spec.on_gpu else None
    platform = {"migraphx": migraphx.build} | (_device_facts(hip) if hip else {})
    programs, weights = {}, {}
    for frame in spec.frames:
        style = GraphStyle(
            frame,
            spec.full_frame,
            spec.precision,
            weights_as_inputs=spec.config.migraphx_weights_as_inputs is not False,
            filters_channels_last=channels_last(spec.config, os.environ),
            optimistic=spec.optimistic,
            outer_frame=spec.frame,
        )
        graph, weights[frame] = graph_and_weights(spec.net, style)
        programs[frame] = Programs(spec, graph, platform, device_busy=_pool.in_use)

    def files() -> dict[BucketAndFrame, Path]:
        return {(bucket, frame): path for frame in programs for bucket, path in programs[frame].files().items()}

    slots: Sequence[BackendSlot]
    with ExitStack() as cleanup:
        if hip:
            count = min(spec.slots, MAX_STREAMS)
            streams = _pool.borrow(
                (tuple(it.key for it in programs.values()), spec.buckets, count),
                lambda own: open_streams(migraphx, hip, files(), count, own),
                until=cleanup,
            )
            slots = gpu_slots(hip, spec, streams, weights, cleanup)
        else:
            paths = files()
            slots = [RefSlot(migraphx, spec, paths, weights, cleanup) for _ in range(spec.slots)]
        return _Backend(slots, cleanup.pop_all())


def _device_facts(hip: Hip) -> dict[str, str]:
    """Select the first device, and return its name and HIP's version for the cache key.

    The name includes the gfx architecture and the number of compute units.
    """
    bus = hip.use_first_device().rpartition(".")[0]  # the partitions of one GPU differ only after the dot
    gpus = amd_gpus()
    names = {gpu.name for gpu in gpus if gpu.pci_address.startswith(bus)} or {gpu.name for gpu in gpus}
    if len(names) != 1:
        raise KatafleetError(f"HIP's device at {bus} is not in the KFD topology: `katafleet doctor` checks this node")
    return {"device": names.pop(), "hip": str(hip.get("hipRuntimeGetVersion", kind=c_int))}
