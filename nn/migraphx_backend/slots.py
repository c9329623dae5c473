"""A batch in flight: on a GPU with its own stream, buffers and programs, or on MIGraphX's CPU interpreter."""

import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from configs.errors import KatafleetError
from nn.backend import BackendSpec, host_buffers
from nn.batch import Inputs
from nn.migraphx_backend.hip import NON_BLOCKING_STREAM, TO_DEVICE, TO_HOST, Hip
from nn.migraphx_backend.library import Handle, Migraphx
from nn.migraphx_backend.program import Program, Shape, check_shape

_OUTPUT_PARAMETERS = {"policy": "main:#output_0", "values": "main:#output_1", "ownership": "main:#output_2"}


def _load(migraphx: Migraphx, path: Path, cleanup: ExitStack) -> Program:
    program = Program.load(migraphx, path)
    cleanup.callback(program.close)
    return program


def _checked_parameters(program: Program, inputs: Inputs, bucket: int, outputs: set[str]) -> dict[str, Shape]:
    shapes, wanted = program.parameters(), {*vars(inputs), *outputs}
    if set(shapes) != wanted:
        raise KatafleetError(f"MIGraphX's program takes {sorted(shapes)}, not {sorted(wanted)}: try --backend torch")
    for name, array in vars(inputs).items():
        check_shape(program.migraphx, name, shapes[name], array[:bucket])
        if not shapes[name].in_row_order:
            raise KatafleetError(f"MIGraphX's program wants {name} in an order of its own: try --backend torch")
    return shapes


class BusyClock:
    """Shared by a GPU's slots, so that batches that overlap on it do not count the same moment twice."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._busy_until = 0.0

    def count(self, launched: float, seconds: float) -> float:
        with self._lock:
            start = max(self._busy_until, launched)
            self._busy_until = min(start + seconds, time.perf_counter())
            return self._busy_until - start


@dataclass(frozen=True)
class _Plan:
    """One bucket's work. A copy is (destination, source, bytes)."""

    program: Program
    copies_in: list[tuple[int, int, int]]
    copies_out: list[tuple[int, int, int]]
    reorders: list[tuple[NDArray[np.float32], NDArray[np.float32]]]
    """(destination, source) on the host, for outputs that the program does not write in row order."""


class GpuSlot:
    def __init__(
        self,
        migraphx: Migraphx,
        hip: Hip,
        spec: BackendSpec,
        files: Mapping[int, Path],
        clock: BusyClock,
        cleanup: ExitStack,
    ) -> None:
        """All that it allocates is freed by `cleanup`, also if this raises."""
        self._migraphx, self._hip, self._clock, self._cleanup = migraphx, hip, clock, cleanup
        self.inputs, self.outputs = host_buffers(spec.buckets[-1], spec.frame, self._pinned_zeros)
        self._stream = self._own("hipStreamDestroy", hip.get("hipStreamCreateWithFlags", NON_BLOCKING_STREAM))
        self._start, self._end = (self._own("hipEventDestroy", hip.get("hipEventCreate")) for _ in range(2))
        # Each slot loads the files itself, because a copy of a program would share its scratch memory.
        programs = {bucket: _load(migraphx, files[bucket], cleanup) for bucket in spec.buckets}
        outputs = set(_OUTPUT_PARAMETERS.values())
        shapes = {bucket: _checked_parameters(programs[bucket], self.inputs, bucket, outputs) for bucket in programs}
        sizes = {name: max(each[name].size_in_bytes for each in shapes.values()) for name in shapes[spec.buckets[0]]}
        device = {name: self._own("hipFree", hip.get("hipMalloc", size)) for name, size in sizes.items()}
        self._plans = {bucket: self._plan(programs[bucket], bucket, shapes[bucket], device) for bucket in programs}
        self._running = self._plans[spec.buckets[0]]
        self._results: Handle = 0
        self._launched = 0.0
        cleanup.callback(self._drain)

    def launch(self, bucket: int) -> None:
        hip, stream = self._hip, self._stream
        self._running, self._launched = self._plans[bucket], time.perf_counter()
        hip.call("hipEventRecord", self._start, stream)
        for copy in self._running.copies_in:
            hip.call("hipMemcpyAsync", *copy, TO_DEVICE, stream)
        self._results = self._running.program.run_async(stream)
        for copy in self._running.copies_out:
            hip.call("hipMemcpyAsync", *copy, TO_HOST, stream)
        hip.call("hipEventRecord", self._end, stream)

    def wait(self) -> float:
        self._hip.call("hipStreamSynchronize", self._stream)
        self._drop_results()
        for destination, source in self._running.reorders:
            destination[:] = source
        return self._clock.count(self._launched, self._hip.seconds_between(self._start, self._end))

    def _plan(self, program: Program, bucket: int, shapes: Mapping[str, Shape], device: Mapping[str, int]) -> _Plan:
        program.bind(device)
        copies_in = [(device[name], rows.ctypes.data, rows[:bucket].nbytes) for name, rows in vars(self.inputs).items()]
        plan = _Plan(program, copies_in, [], [])
        for name, parameter in _OUTPUT_PARAMETERS.items():
            shape, rows = shapes[parameter], getattr(self.outputs, name)[:bucket]
            check_shape(self._migraphx, name, shape, rows)
            if shape.in_row_order:
                plan.copies_out.append((rows.ctypes.data, device[parameter], rows.nbytes))
            else:
                landing = self._pinned_zeros((shape.size_in_bytes,), np.uint8).ctypes.data
                plan.copies_out.append((landing, device[parameter], shape.size_in_bytes))
                plan.reorders.append((rows, shape.floats_at(landing)))
        return plan

    def _pinned_zeros(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        array = self._hip.pinned_zeros(shape, dtype)
        self._own("hipHostFree", array.ctypes.data)
        return array

    def _own(self, release: str, handle: Handle) -> Handle:
        self._cleanup.callback(self._hip.release, release, handle)
        return handle

    def _drain(self) -> None:
        self._hip.release("hipStreamSynchronize", self._stream)
        self._drop_results()

    def _drop_results(self) -> None:
        results, self._results = self._results, 0
        if results:
            self._migraphx.call("arguments_destroy", results)


class RefSlot:
    def __init__(self, migraphx: Migraphx, spec: BackendSpec, files: Mapping[int, Path], cleanup: ExitStack) -> None:
        self.inputs, self.outputs = host_buffers(spec.buckets[-1], spec.frame)
        self._programs = {bucket: _load(migraphx, files[bucket], cleanup) for bucket in spec.buckets}
        for bucket, program in self._programs.items():
            _checked_parameters(program, self.inputs, bucket, set())
            program.bind({name: array.ctypes.data for name, array in vars(self.inputs).items()})
        self._seconds = 0.0

    def launch(self, bucket: int) -> None:
        started, program, outputs = time.perf_counter(), self._programs[bucket], vars(self.outputs)
        with program.run_on_host(len(outputs)) as results:
            for (name, rows), (shape, address) in zip(outputs.items(), results, strict=True):
                check_shape(program.migraphx, name, shape, rows[:bucket])
                rows[:bucket] = shape.floats_at(address)
        self._seconds = time.perf_counter() - started

    def wait(self) -> float:
        return self._seconds
