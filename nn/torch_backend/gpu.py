"""Runs batches on a GPU.

A batch is a copy in, a forward pass and a copy out. Each slot has its own stream and device memory, so its copies and
the tails of its kernels overlap with the other slots' work.
"""

import importlib.util
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING
from weakref import WeakSet

import torch

from katafleet.common.errors import KatafleetError
from katafleet.nn.backend import BackendSpec
from katafleet.nn.batch import Inputs, Outputs
from katafleet.nn.choice import TORCH_REMEDY
from katafleet.nn.native import NativeCall
from katafleet.nn.precision import Precision
from katafleet.nn.torch_backend import runtime
from katafleet.nn.torch_backend.clock import BusyClock
from katafleet.nn.torch_backend.graphs import free_unused
from katafleet.nn.torch_backend.launch import Workspace
from katafleet.nn.torch_backend.plain import PlainNet, forbid_tf32, plain_nets
from katafleet.nn.torch_backend.ports import PackedBuffers, Ports

if TYPE_CHECKING:
    from katafleet.nn.torch_backend.fused import BucketGraphs

_DEVICE = torch.device("cuda", 0)
# Only one graph can be captured at a time, and no graph or memory may be returned to the driver meanwhile.
_setting_up = threading.Lock()
_idle_streams: list[torch.cuda.Stream] = []
"""The streams of closed nets. They are reused, because torch keeps memory for every stream that it has seen."""
_open_backends: WeakSet["GpuBackend"] = WeakSet()


@cache
def _set_up_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream(_DEVICE)  # type: ignore[no-untyped-call]


class _Memory:
    """One slot's stream, and its buffers on the host and the device."""

    def __init__(self, spec: BackendSpec) -> None:
        self.ports = ports = Ports.for_frame(spec.frame, spec.optimistic)
        both, boards = (ports.inputs, ports.outputs), spec.buckets[-1]
        self._host = [PackedBuffers(buffers, boards, torch.device("cpu"), pinned=True) for buffers in both]
        self._device = [PackedBuffers(buffers, boards, _DEVICE) for buffers in both]
        self.space = Workspace(boards, spec.frame, _DEVICE, self._device[0].tensors | self._device[1].tensors)
        self.arrays = {buffer: tensor.numpy() for packed in self._host for buffer, tensor in packed.tensors.items()}
        self.stream = _idle_streams.pop() if _idle_streams else runtime.new_stream(_DEVICE)

    def copy_in(self, bucket: int) -> NativeCall:
        source, target = self._host[0], self._device[0]
        return runtime.copy(target.memory, source.memory, source.bytes_for(bucket), self.stream)

    def copy_out(self, bucket: int) -> NativeCall:
        source, target = self._device[1], self._host[1]
        return runtime.copy(target.memory, source.memory, source.bytes_for(bucket), self.stream)


class _Slot(ABC):
    def __init__(self, memory: _Memory, clock: BusyClock) -> None:
        ports, arrays = memory.ports, memory.arrays
        self.inputs = Inputs(arrays[ports.planes], arrays[ports.global_features], arrays[ports.symmetry])
        self.outputs = Outputs(arrays[ports.policy], arrays[ports.values], arrays[ports.ownership])
        self._memory, self._clock = memory, clock
        self._done = runtime.Event(memory.stream)

    @abstractmethod
    def _enqueue(self, bucket: int, frame: int) -> None: ...

    def launch(self, bucket: int, frame: int) -> None:
        start = runtime.Event(self._memory.stream)
        self._enqueue(bucket, frame)
        self._done = runtime.Event(self._memory.stream)
        self._clock.add(start, self._done)

    def wait(self) -> float:
        self._done.wait()
        return self._clock.collect()


class _FusedSlot(_Slot):
    """A slot that replays captured graphs. `launch` makes an engine's native calls, so the self-check covers them."""

    def __init__(self, memory: _Memory, clock: BusyClock, graphs: "BucketGraphs") -> None:
        super().__init__(memory, clock)
        self._graphs = graphs
        self._engine_event = runtime.Event(memory.stream)

    def _launch_calls(self, bucket: int, frame: int) -> list[NativeCall]:
        memory = self._memory
        return [memory.copy_in(bucket), self._graphs.replay(bucket, frame, memory.stream), memory.copy_out(bucket)]

    def _enqueue(self, bucket: int, frame: int) -> None:
        for call in self._launch_calls(bucket, frame):
            call.run()

    def native_calls(self, bucket: int, frame: int) -> Sequence[NativeCall]:
        return [*self._launch_calls(bucket, frame), *self._engine_event.record_and_wait_calls()]


class _PlainSlot(_Slot):
    def __init__(self, memory: _Memory, clock: BusyClock, nets: Mapping[int, PlainNet]) -> None:
        super().__init__(memory, clock)
        self._nets = nets

    def _enqueue(self, bucket: int, frame: int) -> None:
        memory = self._memory
        memory.copy_in(bucket).run()
        with torch.cuda.stream(memory.stream):
            results = self._nets[frame](*(memory.space[buffer][:bucket] for buffer in memory.ports.inputs))
            for buffer, result in zip(memory.ports.outputs, results, strict=True):
                memory.space[buffer][:bucket] = result
        memory.copy_out(bucket).run()


class GpuBackend:
    """One net on the first visible GPU."""

    def __init__(self, spec: BackendSpec) -> None:
        if not torch.cuda.is_available():
            raise KatafleetError(
                f"torch {torch.__version__} cannot use the GPU: install its build for this machine's CUDA or ROCm"
            )
        with _setting_up:
            try:
                with torch.cuda.stream(_set_up_stream()):
                    memories = [_Memory(spec) for _ in range(spec.slots)]
                    self.slots = _slots(spec, memories)
            except torch.OutOfMemoryError:
                raise KatafleetError(
                    f"the GPU has too little free memory for batches of {spec.buckets[-1]}: lower nnMaxBatchSize"
                ) from None
            self._streams = [memory.stream for memory in memories]
            runtime.Event(_set_up_stream()).wait()
            _open_backends.add(self)

    def close(self) -> None:
        with _setting_up:
            for stream in self._streams:
                runtime.Event(stream).wait()
            _open_backends.discard(self)
            _idle_streams.extend(self._streams)
            self._streams, self.slots = [], []
            free_unused()
            torch.cuda.empty_cache()


@contextmanager
def setup_device() -> Iterator[torch.device]:
    """Yield the GPU for plain torch work, on the set-up stream and under the set-up lock.

    That is safe while other nets play or load. The work's memory is freed afterwards.
    """
    forbid_tf32()
    with _setting_up:
        try:
            with torch.cuda.stream(_set_up_stream()):
                yield _DEVICE
        finally:
            torch.cuda.empty_cache()


def _slots(spec: BackendSpec, memories: list[_Memory]) -> list[_Slot]:
    clock = BusyClock()
    if spec.precision is not Precision.FP32:
        if importlib.util.find_spec("triton") is None:
            raise KatafleetError(
                f"{spec.precision} on the torch back end needs Triton: {TORCH_REMEDY}, or set nnPrecision=FP32"
            )
        from katafleet.nn.torch_backend.fused import capture_buckets

        captured = capture_buckets(spec, [memory.space for memory in memories], is_busy=bool(_open_backends))
        return [_FusedSlot(memory, clock, graphs) for memory, graphs in zip(memories, captured, strict=True)]
    forbid_tf32()
    nets = plain_nets(spec, _DEVICE)
    return [_PlainSlot(memory, clock, nets) for memory in memories]
