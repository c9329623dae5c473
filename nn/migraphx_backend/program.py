"""Wraps one MIGraphX program, from parsing to running, and the shapes of its inputs and outputs."""

import ctypes
import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from ctypes import POINTER, c_char_p, c_int, c_size_t
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from katafleet.common.errors import KatafleetError
from katafleet.nn.migraphx_backend.library import Handle, Migraphx


@dataclass(frozen=True)
class Shape:
    """The type and layout of a program's parameter or result."""

    dtype: str
    """NumPy's name for the element type."""
    lengths: tuple[int, ...]
    strides: tuple[int, ...]
    """The strides in elements. An output need not be row-major."""
    size_in_bytes: int

    @property
    def in_row_order(self) -> bool:
        expected = np.cumprod((1, *self.lengths[:0:-1]))[::-1]
        return all(n == 1 or a == b for n, a, b in zip(self.lengths, self.strides, expected, strict=True))

    def floats_at(self, address: int) -> NDArray[np.float32]:
        """Return a view of the FP32 array with this shape at a host address."""
        memory = (ctypes.c_char * self.size_in_bytes).from_address(address)
        return np.ndarray(self.lengths, np.float32, memoryview(memory), strides=[4 * stride for stride in self.strides])


@contextmanager
def _owned(migraphx: Migraphx, kind: str, handle: Handle) -> Iterator[Handle]:
    try:
        yield handle
    finally:
        migraphx.call(f"{kind}_destroy", handle)


@contextmanager
def _created(migraphx: Migraphx, kind: str, *arguments: Any) -> Iterator[Handle]:
    with _owned(migraphx, kind, migraphx.get(f"{kind}_create", *arguments)) as handle:
        yield handle


@dataclass
class Program:
    """A net compiled for one bucket. It owns scratch memory on the device, so it must not run twice at once."""

    migraphx: Migraphx
    handle: Handle

    @classmethod
    def parse(cls, migraphx: Migraphx, graph: bytes, batch: int) -> "Program":
        with _created(migraphx, "onnx_options") as options:
            migraphx.call("onnx_options_set_default_dim_value", options, batch)
            return cls(migraphx, migraphx.get("parse_onnx_buffer", graph, len(graph), options))

    @classmethod
    def load(cls, migraphx: Migraphx, path: Path) -> "Program":
        with _created(migraphx, "file_options") as options:
            return cls(migraphx, migraphx.get("load", os.fsencode(path), options))

    def compile(self, target_name: str, *, exhaustive: bool) -> None:
        """Compile for the target in the graph's own precision. `quantize_fp16` would make its FP32 norms overflow."""
        migraphx = self.migraphx
        with (
            _created(migraphx, "target", target_name.encode()) as target,
            _created(migraphx, "compile_options") as options,
        ):
            migraphx.call("compile_options_set_offload_copy", options, False)
            migraphx.call("compile_options_set_fast_math", options, False)
            migraphx.call("compile_options_set_exhaustive_tune_flag", options, exhaustive)
            migraphx.call("program_compile", self.handle, target, options)

    def save(self, path: Path) -> None:
        with _created(self.migraphx, "file_options") as options:
            self.migraphx.call("save", self.handle, os.fsencode(path), options)

    def parameters(self) -> dict[str, Shape]:
        """Return the shape of each parameter. These are the inputs and, on a GPU, the outputs."""
        with self._parameter_shapes() as shapes:
            return {name: self._shape(shape) for name, shape in shapes.items()}

    def bind(self, addresses: Mapping[str, int], cleanup: ExitStack) -> Handle:
        """Bind every parameter to its address, for any number of runs. A program may have one binding for each net."""
        migraphx = self.migraphx
        binding = cleanup.enter_context(_created(migraphx, "program_parameters"))
        with self._parameter_shapes() as shapes:
            for name, shape in shapes.items():
                with _created(migraphx, "argument", shape, addresses[name]) as argument:
                    migraphx.call("program_parameters_add", binding, name.encode(), argument)
        return binding

    @contextmanager
    def run_on_host(self, binding: Handle, outputs: int) -> Iterator[list[tuple[Shape, int]]]:
        """Run on the `ref` target, which allocates its own outputs, and yield each output's shape and address."""
        migraphx = self.migraphx
        with _owned(migraphx, "arguments", migraphx.get("program_run", self.handle, binding)) as results:
            arguments = [migraphx.get("arguments_get", results, index) for index in range(outputs)]
            yield [
                (self._shape(migraphx.get("argument_shape", a)), migraphx.get("argument_buffer", a)) for a in arguments
            ]

    def close(self) -> None:
        self.migraphx.call("program_destroy", self.handle)

    @contextmanager
    def _parameter_shapes(self) -> Iterator[dict[str, Handle]]:
        migraphx, kind = self.migraphx, "program_parameter_shapes"
        with _owned(migraphx, kind, migraphx.get("program_get_parameter_shapes", self.handle)) as shapes:
            names = (c_char_p * migraphx.get(f"{kind}_size", shapes, kind=c_size_t))()
            migraphx.call(f"{kind}_names", names, shapes)
            yield {name.decode(): migraphx.get(f"{kind}_get", shapes, name) for name in names if name}

    def _shape(self, shape: Handle) -> Shape:
        def numbers(function: str) -> tuple[int, ...]:
            first, count = POINTER(c_size_t)(), c_size_t()
            self.migraphx.call(function, ctypes.pointer(first), ctypes.pointer(count), shape)
            return tuple(first[: count.value])

        code = self.migraphx.get("shape_type", shape, kind=c_int)
        return Shape(
            _type_names(self.migraphx).get(code, f"its type {code}"),
            numbers("shape_lengths"),
            numbers("shape_strides"),
            self.migraphx.get("shape_bytes", shape, kind=c_size_t),
        )


def check_shape(name: str, shape: Shape, like: NDArray[Any]) -> None:
    if shape.lengths != like.shape or shape.dtype != like.dtype.name:
        raise KatafleetError(
            f"MIGraphX's program has {name} as {list(shape.lengths)} of {shape.dtype}, "
            f"not {list(like.shape)} of {like.dtype.name}: try --backend torch"
        )


@functools.cache
def _type_names(migraphx: Migraphx) -> dict[int, str]:
    """Return NumPy's names for MIGraphX's element type codes.

    They are found by parsing a tiny model, because ROCm 7.1 renumbered the types without changing the library's name.
    """
    from katafleet.nn.graph.onnx_builder import OnnxBuilder

    graph = OnnxBuilder("types")
    as_floats = (graph.cast(graph.input(name, name, 1), np.float32) for name in ("int32", "float16", "float32"))
    graph.output("sum", graph.op("Sum", *as_floats), 1)
    program = Program.parse(migraphx, graph.model.SerializeToString(), 1)
    try:
        with program._parameter_shapes() as shapes:
            return {migraphx.get("shape_type", shape, kind=c_int): name for name, shape in shapes.items()}
    finally:
        program.close()
