"""A thin helper for writing an ONNX graph: each call adds one node or constant and returns its name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

OPSET = 18
IR_VERSION = 8


class OnnxBuilder:
    """Writes an ONNX graph, one node or constant at a time."""

    def __init__(self, name: str, *, weights_as_inputs: bool = False) -> None:
        graph = helper.make_graph([], name, [], [])
        self.model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION, producer_name="katafleet"
        )
        self._graph = self.model.graph
        self._weights_as_inputs = weights_as_inputs
        self.weights: dict[str, NDArray[Any]] = {}
        """The values of the inputs that `weight` has added, as row-major arrays."""

    def input(self, name: str, dtype: DTypeLike, *row_shape: int) -> str:
        self._graph.input.append(_value(name, dtype, ("batch", *row_shape)))
        return name

    def output(self, name: str, value: str, width: int) -> None:
        # A last Reshape forces row-major order. Without it MIGraphX may hand back a transposed view.
        self._graph.node.append(helper.make_node("Reshape", [value, self.constant([-1, width], np.int64)], [name]))
        self._graph.output.append(_value(name, np.float32, ("batch", width)))

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        """Add a value that differs between nets of one shape: an input with `weights_as_inputs`, else a constant."""
        with np.errstate(over="ignore"):  # a weight too large for FP16 is reported by the self-check
            array = np.ascontiguousarray(value, dtype)
        if not self._weights_as_inputs:
            return self.constant(array, dtype)
        name = f"weight{len(self.weights)}"
        self.weights[name] = array
        self._graph.input.append(_value(name, dtype, array.shape))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: str, *row_shape: int) -> str:
        """Reshape each row, keeping the first axis, which is the batch."""
        return self.op("Reshape", x, self.constant([0, *row_shape], np.int64))

    def slice(self, x: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", x, *(self.constant([n], np.int64) for n in (start, end, axis)))

    def split(self, x: str, axis: int, sizes: Sequence[int]) -> list[str]:
        names = [f"Split{len(self._graph.node)}_{part}" for part in range(len(sizes))]
        self._graph.node.append(helper.make_node("Split", [x, self.constant(sizes, np.int64)], names, axis=axis))
        return names

    def reduce(self, kind: str, x: str, *axes: int) -> str:
        """Add a `Reduce<kind>` node, which keeps the reduced axes with length 1."""
        return self.op(f"Reduce{kind}", x, self.constant(axes, np.int64))

    def affine(self, x: str, scale: float = 1, bias: float = 0) -> str:
        """Compute `x * scale + bias` in FP32, omitting any node that would change nothing."""
        if scale != 1:
            x = self.op("Mul", x, self.constant(scale))
        return self.op("Add", x, self.constant(bias)) if bias else x


def _value(name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
