"""Joins the graph, the compiled programs and the slots."""

from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_int
from dataclasses import dataclass

from configs.errors import KatafleetError
from nn.backend import Backend, BackendSlot, BackendSpec
from nn.devices import amd_gpus
from nn.migraphx_backend.cache import Programs
from nn.migraphx_backend.hip import Hip, load_hip
from nn.migraphx_backend.library import load_migraphx
from nn.migraphx_backend.slots import BusyClock, GpuSlot, RefSlot


@dataclass(frozen=True)
class _Backend:
    slots: Sequence[BackendSlot]
    cleanup: ExitStack

    def close(self) -> None:
        self.cleanup.close()


def open_backend(spec: BackendSpec) -> Backend:
    from nn.onnx_graph import graph_bytes
    from nn.onnx_layers import GraphStyle

    migraphx = load_migraphx()
    hip = load_hip() if spec.on_gpu else None
    platform = {"migraphx": migraphx.build} | (_device_facts(hip) if hip else {})
    graph = graph_bytes(spec.net, GraphStyle(spec.frame, spec.full_frame, spec.half))
    files = Programs(spec, graph, platform).files()
    clock = BusyClock()
    with ExitStack() as cleanup:
        slots: list[BackendSlot] = [
            GpuSlot(migraphx, hip, spec, files, clock, cleanup) if hip else RefSlot(migraphx, spec, files, cleanup)
            for _ in range(spec.slots)
        ]
        return _Backend(slots, cleanup.pop_all())


def _device_facts(hip: Hip) -> dict[str, str]:
    """Selects the device too. Its name holds the gfx architecture and the number of compute units."""
    bus = hip.use_first_device().rpartition(".")[0]  # the partitions of one GPU differ only after the dot
    gpus = amd_gpus()
    names = {gpu.name for gpu in gpus if gpu.pci_address.startswith(bus)} or {gpu.name for gpu in gpus}
    if len(names) != 1:
        raise KatafleetError(f"HIP's device at {bus} is not in the KFD topology: `katafleet doctor` checks this node")
    return {"device": names.pop(), "hip": str(hip.get("hipRuntimeGetVersion", kind=c_int))}
