"""Checks a device's outputs during play, and determines whether the device or the net is at fault."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from katafleet.nn.batch import Inputs, Outputs
from katafleet.nn.evaluator import Sample
from katafleet.nn.model.description import Net
from katafleet.nn.model.summary import flops_per_eval
from katafleet.nn.precision import Precision
from katafleet.nn.self_check import REFERENCES, meaningful_outputs, tolerance_for

USUAL_ROWS, MAX_ROWS = 4, 8
"""How many rows of a sample are checked at first, and how many in all once one of those is suspect."""
USUAL_FLOPS = 2e10
"""The budget for the first rows, about half a second of one core. At least one row is always checked."""

# Thresholds in multiples of the self-check's tolerance. On a sharp position, rounding alone can make an error many
# times the usual, and a fleet checks millions of rows. So a single row fails the check only if it is far off.
SUSPECT_ERROR, WRONG_ERROR = 2, 10
MAX_SUSPECT_ROWS = 2

_LIMITS = {Precision.FP16: 49_000, Precision.FP32: 1e30}
"""Magnitudes that count as overflow.

They are below each format's real limit, since back ends differ in what they store, and above the 30,000 that attention
masks use.
"""


@dataclass(frozen=True)
class NetFault:
    """A failure that the net would cause on any device."""

    reason: str
    only_in_fp16: bool


@dataclass(frozen=True)
class Mismatch:
    """Rows for which a device's outputs were wrong."""

    description: str
    inputs: Inputs


def find_mismatch(sample: Sample, max_rows: int = USUAL_ROWS) -> Mismatch | None:
    """Compare the sample's last rows with FP32 on the CPU, and return the mismatch, or None if they pass.

    At most `max_rows` rows, but at least one, are compared at first. More follow if one of them is suspect.
    """
    frame = _frame_of(sample.inputs)
    usual = max(1, min(max_rows, USUAL_ROWS, int(USUAL_FLOPS / flops_per_eval(sample.net, frame))))
    # Newest first, to catch a device that has only just started to fail.
    rows = np.arange(len(sample.inputs.planes))[::-1][:MAX_ROWS]
    errors = row_errors(sample, rows[:usual])
    if (errors <= SUSPECT_ERROR).all():
        return None
    errors = np.concatenate([errors, row_errors(sample, rows[usual:])])
    suspect = errors > SUSPECT_ERROR
    if errors.max() <= WRONG_ERROR and suspect.sum() <= MAX_SUSPECT_ROWS:
        return None
    return Mismatch(
        f"its outputs differ from FP32 on the CPU in {suspect.sum()} of {len(rows)} positions, "
        f"by up to {errors.max():.3g} times what the self-check allows",
        sample.inputs.rows(rows[suspect]),
    )


def row_errors(sample: Sample, rows: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return each row's error against FP32 on the CPU, as [len(rows)] multiples of the self-check's tolerance.

    It is infinite where either side's outputs are not finite.
    """
    reference, inputs = REFERENCES[sample.net], sample.inputs.rows(rows)
    tolerance = tolerance_for(sample.net, sample.precision)
    exact, largest = reference.evaluate(inputs), np.zeros(len(rows))
    with np.errstate(invalid="ignore"):
        for name, meaningful in meaningful_outputs(inputs, reference.optimistic).items():
            expected = np.where(meaningful, getattr(exact, name), 0).astype(np.float64)
            errors = np.abs(np.where(meaningful, getattr(sample.outputs, name)[rows], 0) - expected)
            count = meaningful.sum(axis=1)
            # A settled position has larger outputs than those of the self-check, and larger rounding errors.
            size = np.maximum(np.sqrt(np.square(expected).sum(axis=1) / count), reference.typical[name])
            average = np.sqrt(np.square(errors).sum(axis=1) / count) / size
            worst = (errors / (np.abs(expected) + size[:, None])).max(axis=1, initial=0)
            largest = np.maximum(largest, np.maximum(average / tolerance.average, worst / tolerance.worst))
    return np.where(np.isnan(largest), np.inf, largest)


def find_net_fault(net: Net, inputs: Inputs, precision: Precision) -> NetFault | None:
    """Return the net's fault that explains wrong or non-finite outputs for these rows, or None if it has none.

    None means that the device is to blame. This rebuilds the net's graph, which stalls all other threads.
    """
    rows = np.arange(min(len(inputs.planes), MAX_ROWS + 1))
    inputs = inputs.rows(rows)
    if _outputs_in_range(net, inputs, Precision.FP32) is None:
        return NetFault("it gives non-finite outputs on some positions, even in FP32 on the CPU", only_in_fp16=False)
    if precision is Precision.FP32:
        return None
    remedy = "on some positions, so it can play only with useFP16=false"
    if (outputs := _outputs_in_range(net, inputs, Precision.FP16)) is None:
        return NetFault(f"it overflows FP16 {remedy}", only_in_fp16=True)
    # In an INT8 net, FP16 flips some INT8 roundings. That is no evidence that the original net fails in FP16.
    if precision is Precision.FP16 and row_errors(Sample(net, Precision.FP16, inputs, outputs), rows).max() > 1:
        return NetFault(f"FP16 is too coarse for it {remedy}", only_in_fp16=True)
    return None


def _outputs_in_range(net: Net, inputs: Inputs, precision: Precision) -> Outputs | None:
    """Evaluate `inputs` on the CPU, and return the outputs, or None if any intermediate value overflows.

    Every value is checked, because a CPU computes FP16 ops in FP32, and a later op can hide an infinity.
    """
    import onnx
    import onnxruntime

    from katafleet.nn.graph.onnx_graph import build_graph
    from katafleet.nn.graph.onnx_layers import GraphStyle

    optimistic = net in REFERENCES and REFERENCES[net].optimistic  # a policy that was not asked for is no fault
    model = build_graph(net, GraphStyle(_frame_of(inputs), precision=precision, optimistic=optimistic))
    kind = {Precision.FP16: onnx.TensorProto.FLOAT16, Precision.FP32: onnx.TensorProto.FLOAT}[precision]
    for value in onnx.shape_inference.infer_shapes(model).graph.value_info:
        if value.type.tensor_type.elem_type == kind:
            size, peak = f"{value.name} size", f"{value.name} peak"
            model.graph.node.append(onnx.helper.make_node("Abs", [value.name], [size]))
            model.graph.node.append(onnx.helper.make_node("ReduceMax", [size], [peak], keepdims=0))
            model.graph.output.append(onnx.helper.make_tensor_value_info(peak, kind, []))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    # A row at a time, since every intermediate value may be kept in memory.
    results = [session.run(None, vars(inputs.rows(np.array([row])))) for row in range(len(inputs.planes))]
    if not all((np.abs(array) < _LIMITS[precision]).all() for arrays in results for array in arrays):
        return None
    return Outputs(*(np.concatenate([arrays[output] for arrays in results]) for output in range(3)))


def _frame_of(inputs: Inputs) -> int:
    return math.isqrt(inputs.planes.shape[1])
