"""The slots that run batches, either on one of a GPU's streams or on MIGraphX's CPU interpreter."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from katafleet.common.errors import KatafleetError
from katafleet.nn.backend import BackendSpec, host_buffers
from katafleet.nn.batch import Inputs, Outputs
from katafleet.nn.migraphx_backend.hip import TO_DEVICE, TO_HOST, Hip
from katafleet.nn.migraphx_backend.library import Migraphx
from katafleet.nn.migraphx_backend.program import Program, Shape, check_shape
from katafleet.nn.migraphx_backend.streams import BucketAndFrame, Stream
from katafleet.nn.native import NativeCall

Arrays: TypeAlias = Mapping[str, NDArray[Any]]
Weights: TypeAlias = Mapping[int, Arrays]
"""By frame, since each frame's graph has its own."""

_OUTPUT_PARAMETERS = {"policy": "main:#output_0", "values": "main:#output_1", "ownership": "main:#output_2"}


def _check_inputs(shapes: Mapping[str, Shape], inputs: Arrays, outputs: Sequence[str] = ()) -> None:
    if unmatched := sorted(set(shapes) ^ {*inputs, *outputs}):
        raise KatafleetError(f"MIGraphX's program and the net disagree on {unmatched[:5]}: try --backend torch")
    for name, array in inputs.items():
        check_shape(name, shapes[name], array)
        if not shapes[name].in_row_order:
            raise KatafleetError(f"MIGraphX's program wants {name} in an order of its own: try --backend torch")


def _first_rows(buffers: Inputs | Outputs, bucket: int) -> Arrays:
    return {name: array[:bucket] for name, array in vars(buffers).items()}


class BusyClock:
    """Measures a GPU's busy time. Its slots share one, so that time in which batches overlap counts once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._busy_until = 0.0

    def count(self, launched: float, seconds: float) -> float:
        """Return the part of a finished batch's `seconds` that has not been counted for another batch."""
        with self._lock:
            start = max(self._busy_until, launched)
            self._busy_until = min(start + seconds, time.perf_counter())
            return self._busy_until - start


def gpu_slots(
    hip: Hip, spec: BackendSpec, streams: Sequence[Stream], weights: Weights, cleanup: ExitStack
) -> list["GpuSlot"]:
    """Create the slots, uploading the weights once for all of them. `cleanup` frees everything, even if this raises."""
    like = host_buffers(spec.buckets[-1], spec.frame, optimistic=spec.optimistic)
    on_device, on_host = _buffer_sizes(*like, streams[0].shapes, weights)
    numbers = range(spec.slots)
    uploaded = hip.upload({(frame, name): it for frame in weights for name, it in weights[frame].items()}, cleanup)
    weights_at = {frame: {name: uploaded[frame, name] for name in weights[frame]} for frame in weights}
    device = hip.device_memory({(slot, name): size for slot in numbers for name, size in on_device.items()}, cleanup)
    pinned = hip.pinned_memory({(slot, name): size for slot in numbers for name, size in on_host.items()}, cleanup)
    clock, slots = BusyClock(), []
    for slot in numbers:
        addresses = {name: device[slot, name] for name in on_device}
        memory = _Memory(addresses, weights_at, {name: pinned[slot, name] for name in on_host})
        slots.append(GpuSlot(hip, streams[slot % len(streams)], memory, like, clock, cleanup))
    for stream in streams:
        cleanup.callback(hip.release, "hipStreamSynchronize", stream.handle)
    return slots


def _buffer_sizes(
    inputs: Inputs, outputs: Outputs, shapes_by_program: Mapping[BucketAndFrame, Mapping[str, Shape]], weights: Weights
) -> tuple[dict[str, int], dict[str, int]]:
    """Return one slot's buffer sizes in bytes on the device and on the host, keyed as in `_Memory`.

    Raises `KatafleetError` if a program's shapes do not match the net's.
    """
    on_host = {name: array.nbytes for name, array in (vars(inputs) | vars(outputs)).items()}
    on_device = {name: on_host[name] for name in vars(inputs)}
    for (bucket, frame), shapes in shapes_by_program.items():
        _check_inputs(shapes, {**_first_rows(inputs, bucket), **weights[frame]}, list(_OUTPUT_PARAMETERS.values()))
        for name, rows in _first_rows(outputs, bucket).items():
            shape = shapes[parameter := _OUTPUT_PARAMETERS[name]]
            check_shape(name, shape, rows)
            on_device[parameter] = max(on_device.get(parameter, 0), shape.size_in_bytes)
            if not shape.in_row_order:
                on_host[parameter] = on_device[parameter]
    return on_device, on_host


@dataclass(frozen=True)
class _Memory:
    device: Mapping[str, int]
    """The address of each of a program's inputs and outputs."""
    weights: Mapping[int, Mapping[str, int]]
    """The addresses of its other parameters, by frame."""
    pinned: Arrays
    """Bytes for each field of `Inputs` and `Outputs`, and for each output parameter that is not in row order."""


@dataclass(frozen=True)
class _Plan:
    """The calls and host copies that run one bucket."""

    calls: list[NativeCall]
    """The calls that queue the input copies, the program, the output copies and the slot's end event."""
    reorders: list[tuple[NDArray[np.float32], NDArray[np.float32]]]
    """(destination, source) on the host, for outputs that the program does not write in row order."""


class GpuSlot:
    """A slot with its own buffers and its own start and end events, on a stream that other nets may share."""

    def __init__(
        self,
        hip: Hip,
        stream: Stream,
        memory: _Memory,
        like: tuple[Inputs, Outputs],
        clock: BusyClock,
        cleanup: ExitStack,
    ) -> None:
        self._hip, self._stream, self._memory, self._clock = hip, stream, memory, clock
        inputs, outputs = (
            {name: memory.pinned[name].view(array.dtype).reshape(array.shape) for name, array in vars(buffers).items()}
            for buffers in like
        )
        self.inputs, self.outputs = Inputs(**inputs), Outputs(**outputs)
        self._start, self._end = hip.event(cleanup), hip.event(cleanup)
        self._plans = {(bucket, frame): self._plan(bucket, frame, cleanup) for bucket, frame in stream.programs}
        self._running = next(iter(self._plans.values()))
        self._launched = 0.0

    def launch(self, bucket: int, frame: int) -> None:
        """Queue the batch with the same native calls that an engine makes, so that the self-check covers them."""
        self._running, self._launched = self._plans[bucket, frame], time.perf_counter()
        self._hip.call("hipEventRecord", self._start, self._stream.handle)
        for call in self._running.calls:
            call.run()

    def wait(self) -> float:
        self._hip.call("hipEventSynchronize", self._end)
        for destination, source in self._running.reorders:
            destination[:] = source
        return self._clock.count(self._launched, self._hip.seconds_between(self._start, self._end))

    def native_calls(self, bucket: int, frame: int) -> Sequence[NativeCall]:
        """Return the bucket's calls. Every bucket's list is empty if any needs reordering, which only `wait` does."""
        if any(plan.reorders for plan in self._plans.values()):
            return ()
        return [*self._plans[bucket, frame].calls, self._hip.deferred("hipEventSynchronize", self._end)]

    def _plan(self, bucket: int, frame: int, cleanup: ExitStack) -> _Plan:
        stream, device, program = self._stream, self._memory.device, self._stream.programs[bucket, frame]
        plan = _Plan([], [])

        def copy(destination: int, source: int, size: int, direction: int) -> None:
            plan.calls.append(self._hip.deferred("hipMemcpyAsync", destination, source, size, direction, stream.handle))

        for name, rows in _first_rows(self.inputs, bucket).items():
            copy(device[name], rows.ctypes.data, rows.nbytes, TO_DEVICE)
        plan.calls.append(
            stream.queue.run(program.handle, program.bind({**device, **self._memory.weights[frame]}, cleanup))
        )
        for name, rows in _first_rows(self.outputs, bucket).items():
            shape = stream.shapes[bucket, frame][parameter := _OUTPUT_PARAMETERS[name]]
            if shape.in_row_order:
                copy(rows.ctypes.data, device[parameter], rows.nbytes, TO_HOST)
            else:
                landing = self._memory.pinned[parameter].ctypes.data
                copy(landing, device[parameter], shape.size_in_bytes, TO_HOST)
                plan.reorders.append((rows, shape.floats_at(landing)))
        plan.calls.append(self._hip.deferred("hipEventRecord", self._end, stream.handle))
        return plan


class RefSlot:
    """A slot on MIGraphX's CPU interpreter, which runs its batch synchronously in `launch`."""

    def __init__(
        self,
        migraphx: Migraphx,
        spec: BackendSpec,
        files: Mapping[BucketAndFrame, Path],
        weights: Weights,
        cleanup: ExitStack,
    ) -> None:
        self.inputs, self.outputs = host_buffers(spec.buckets[-1], spec.frame, optimistic=spec.optimistic)
        self._weights = weights  # a binding holds only addresses
        self._programs = {}
        for (bucket, frame), path in files.items():
            program = Program.load(migraphx, path)
            cleanup.callback(program.close)
            arrays = {**_first_rows(self.inputs, bucket), **weights[frame]}
            _check_inputs(program.parameters(), arrays)
            addresses = {name: array.ctypes.data for name, array in arrays.items()}
            self._programs[bucket, frame] = program, program.bind(addresses, cleanup)
        self._seconds = 0.0

    def launch(self, bucket: int, frame: int) -> None:
        started, outputs = time.perf_counter(), _first_rows(self.outputs, bucket)
        program, binding = self._programs[bucket, frame]
        with program.run_on_host(binding, len(outputs)) as results:
            for (name, rows), (shape, address) in zip(outputs.items(), results, strict=True):
                check_shape(name, shape, rows)
                rows[:] = shape.floats_at(address)
        self._seconds = time.perf_counter() - started

    def wait(self) -> float:
        return self._seconds
