"""Batches in flight on a GPU.

Each batch is a copy in, a forward pass and a copy out on one of two streams, which take turns. One stream's copies, and
the ragged ends of its kernels, are hidden behind the other's work.
"""

import importlib.util
import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch

from configs.errors import KatafleetError
from nn.backend import BackendSpec
from nn.batch import Inputs, Outputs
from nn.choice import TORCH_REMEDY
from nn.torch_backend import runtime
from nn.torch_backend.clock import BusyClock
from nn.torch_backend.launch import Workspace
from nn.torch_backend.plain import PlainNet
from nn.torch_backend.ports import Parcel, Ports

STREAMS = 2

_DEVICE = torch.device("cuda", 0)
# Only one graph can be captured at a time, and no memory may be returned to the driver meanwhile.
_setting_up = threading.Lock()


@cache
def _streams() -> list[torch.cuda.Stream]:
    """One for setting up, then those for play. All nets share them.

    torch hands out streams from a ring, so a net that asked for new ones would in time capture on a stream in play.
    """
    return [torch.cuda.Stream(_DEVICE) for _ in range(1 + STREAMS)]  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class _Lane:
    stream: torch.cuda.Stream
    inputs: Parcel
    outputs: Parcel
    run: Callable[[int, torch.cuda.Stream], None]


class GpuBackend:
    def __init__(self, spec: BackendSpec) -> None:
        if not torch.cuda.is_available():
            raise KatafleetError(
                f"torch {torch.__version__} cannot use the GPU: install its build for this machine's CUDA or ROCm"
            )
        self._launching = threading.Lock()
        self._turns = itertools.count()
        self.clock = BusyClock()
        with _setting_up:
            setup, *streams = _streams()
            try:
                with torch.cuda.stream(setup):
                    self._lanes = _lanes(spec, streams[: spec.slots if spec.half else 1])
                    self.slots = [_Slot(self, spec) for _ in range(spec.slots)]
            except torch.OutOfMemoryError:
                raise KatafleetError(
                    f"the GPU has too little free memory for batches of {spec.buckets[-1]}: lower nnMaxBatchSize"
                ) from None
            runtime.Mark(setup).wait()

    def launch(self, inputs: Parcel, outputs: Parcel, bucket: int) -> runtime.Mark:
        with self._launching:
            lane = self._lanes[next(self._turns) % len(self._lanes)]
            start = runtime.Mark(lane.stream)
            runtime.copy(lane.inputs.memory, inputs.memory, lane.stream)
            lane.run(bucket, lane.stream)
            runtime.copy(outputs.memory, lane.outputs.memory, lane.stream)
            end = runtime.Mark(lane.stream)
            self.clock.add(start, end)
        return end

    def close(self) -> None:
        with _setting_up, self._launching:
            for stream in _streams():
                runtime.Mark(stream).wait()
            self._lanes, self.slots = [], []
            torch.cuda.empty_cache()


class _Slot:
    def __init__(self, backend: GpuBackend, spec: BackendSpec) -> None:
        ports = Ports.for_frame(spec.frame)
        self._backend = backend
        self._parcels = [
            Parcel(buffers, spec.buckets[-1], torch.device("cpu"), pinned=True)
            for buffers in (ports.inputs, ports.outputs)
        ]
        arrays = {buffer: tensor.numpy() for parcel in self._parcels for buffer, tensor in parcel.tensors.items()}
        self.inputs = Inputs(arrays[ports.planes], arrays[ports.global_features], arrays[ports.symmetry])
        self.outputs = Outputs(arrays[ports.policy], arrays[ports.values], arrays[ports.ownership])
        self._done: runtime.Mark | None = None

    def launch(self, bucket: int) -> None:
        self._done = self._backend.launch(self._parcels[0], self._parcels[1], bucket)

    def wait(self) -> float:
        if self._done:
            self._done.wait()
        return self._backend.clock.collect()


def _lanes(spec: BackendSpec, streams: list[torch.cuda.Stream]) -> list[_Lane]:
    ports, boards = Ports.for_frame(spec.frame), spec.buckets[-1]
    parcels = [(Parcel(ports.inputs, boards, _DEVICE), Parcel(ports.outputs, boards, _DEVICE)) for _ in streams]
    spaces = [Workspace(boards, _DEVICE, inputs.tensors | outputs.tensors) for inputs, outputs in parcels]
    if spec.half:
        if importlib.util.find_spec("triton") is None:
            raise KatafleetError(f"FP16 on the torch back end needs Triton: {TORCH_REMEDY}, or set useFP16=false")
        from nn.torch_backend.fused import capture_buckets

        runners = capture_buckets(spec, spaces)
    else:
        # TF32, the default for convolutions, is as coarse as FP16.
        torch.backends.cuda.matmul.fp32_precision = "ieee"
        torch.backends.cudnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]
        net = PlainNet(spec.net, spec.frame, _DEVICE)
        runners = [partial(_run_plain, net, ports, space) for space in spaces]
    return [_Lane(stream, *pair, run) for stream, pair, run in zip(streams, parcels, runners, strict=True)]


def _run_plain(net: PlainNet, ports: Ports, space: Workspace, bucket: int, stream: torch.cuda.Stream) -> None:
    with torch.cuda.stream(stream):
        results = net(*(space[buffer][:bucket] for buffer in ports.inputs))
        for buffer, result in zip(ports.outputs, results, strict=True):
            space[buffer][:bucket] = result
