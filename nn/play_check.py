"""Judges a device by its answers in play, and tells its faults from those of a net."""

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
"""Of a sample: checked at first, and once one of those is suspect."""
USUAL_FLOPS = 2e10
"""About half a second of one core. Of a net that needs more, one row is checked."""

# In multiples of the self-check's tolerance. On a sharp position, rounding alone can make an error many times the
# usual, and a fleet checks millions of rows. So one row decides only if it is far off.
SUSPECT_ERROR, WRONG_ERROR = 2, 10
MAX_SUSPECT_ROWS = 2

_LIMITS = {Precision.FP16: 49_000, Precision.FP32: 1e30}
"""Short of where each overflows, since back ends differ in what they store. Masks use 30,000."""


@dataclass(frozen=True)
class NetFault:
    """Something that a net would do on any device."""

    reason: str
    only_in_fp16: bool


@dataclass(frozen=True)
class Mismatch:
    """Rows that a device answered wrongly."""

    description: str
    inputs: Inputs


def find_mismatch(sample: Sample, most_rows: int = USUAL_ROWS) -> Mismatch | None:
    """Compare the sample's last rows with FP32 on the CPU, and more of them if one is suspect."""
    frame = _frame_of(sample.inputs)
    usual = max(1, min(most_rows, USUAL_ROWS, int(USUAL_FLOPS / flops_per_eval(sample.net, frame))))
    # The latest row shows a device that has just gone wrong.
    rows = np.arange(len(sample.inputs.planes))[::-1][:MAX_ROWS]
    errors = row_errors(sample, rows[:usual])
    if (errors <= SUSPECT_ERROR).all():
        return None
    errors = np.concatenate([errors, row_errors(sample, rows[usual:])])
    suspect = errors > SUSPECT_ERROR
    if errors.max() <= WRONG_ERROR and suspect.sum() <= MAX_SUSPECT_ROWS:
        return None
    return Mismatch(
        f"its answers differ from FP32 on the CPU in {suspect.sum()} of {len(rows)} positions, "
        f"by up to {errors.max():.3g} times what the self-check allows",
        sample.inputs.rows(rows[suspect]),
    )


def row_errors(sample: Sample, rows: NDArray[np.int64]) -> NDArray[np.float64]:
    """[len(rows)]. In multiples of the self-check's tolerance, and infinite where either answer is not finite."""
    reference, inputs = REFERENCES[sample.net], sample.inputs.rows(rows)
    tolerance = tolerance_for(sample.net, sample.precision)
    answers, largest = reference.answers(inputs), np.zeros(len(rows))
    with np.errstate(invalid="ignore"):
        for name, meaningful in meaningful_outputs(inputs, reference.optimistic).items():
            expected = np.where(meaningful, getattr(answers, name), 0).astype(np.float64)
            errors = np.abs(np.where(meaningful, getattr(sample.outputs, name)[rows], 0) - expected)
            count = meaningful.sum(axis=1)
            # A settled position has larger outputs than those of the self-check, and larger rounding errors.
            size = np.maximum(np.sqrt(np.square(expected).sum(axis=1) / count), reference.typical[name])
            average = np.sqrt(np.square(errors).sum(axis=1) / count) / size
            worst = (errors / (np.abs(expected) + size[:, None])).max(axis=1, initial=0)
            largest = np.maximum(largest, np.maximum(average / tolerance.average, worst / tolerance.worst))
    return np.where(np.isnan(largest), np.inf, largest)


def find_net_fault(net: Net, inputs: Inputs, precision: Precision) -> NetFault | None:
    """Why a device answered these rows wrongly or not at all, if the net is to blame. None if the device is.

    It builds the net anew, which holds up all threads.
    """
    rows = np.arange(min(len(inputs.planes), MAX_ROWS + 1))
    inputs = inputs.rows(rows)
    if _answers_in_range(net, inputs, Precision.FP32) is None:
        return NetFault("it gives non-finite outputs on some positions, even in FP32 on the CPU", only_in_fp16=False)
    if precision is Precision.FP32:
        return None
    remedy = "on some positions, so it can play only with useFP16=false"
    if (outputs := _answers_in_range(net, inputs, Precision.FP16)) is None:
        return NetFault(f"it overflows FP16 {remedy}", only_in_fp16=True)
    # With eight bits, FP16 turns some roundings, which says nothing against the net in FP16.
    if precision is Precision.FP16 and row_errors(Sample(net, Precision.FP16, inputs, outputs), rows).max() > 1:
        return NetFault(f"FP16 is too coarse for it {remedy}", only_in_fp16=True)
    return None


def _answers_in_range(net: Net, inputs: Inputs, precision: Precision) -> Outputs | None:
    """None if any step overflows: a CPU works out FP16 steps in FP32, and a later step can hide an infinity."""
    import onnx
    import onnxruntime

    from katafleet.nn.graph.onnx_graph import build_graph
    from katafleet.nn.graph.onnx_layers import GraphStyle

    optimistic = net in REFERENCES and REFERENCES[net].optimistic  # a policy that was not asked for is no fault
    model = build_graph(net, GraphStyle(_frame_of(inputs), precision=precision, optimistic=optimistic))
    kind = {Precision.FP16: onnx.TensorProto.FLOAT16, Precision.FP32: onnx.TensorProto.FLOAT}[precision]
    for step in onnx.shape_inference.infer_shapes(model).graph.value_info:
        if step.type.tensor_type.elem_type == kind:
            size, peak = f"{step.name} size", f"{step.name} peak"
            model.graph.node.append(onnx.helper.make_node("Abs", [step.name], [size]))
            model.graph.node.append(onnx.helper.make_node("ReduceMax", [size], [peak], keepdims=0))
            model.graph.output.append(onnx.helper.make_tensor_value_info(peak, kind, []))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    # A row at a time, since every step's result may be kept.
    results = [session.run(None, vars(inputs.rows(np.array([row])))) for row in range(len(inputs.planes))]
    if not all((np.abs(array) < _LIMITS[precision]).all() for arrays in results for array in arrays):
        return None
    return Outputs(*(np.concatenate([arrays[output] for arrays in results]) for output in range(3)))


def _frame_of(inputs: Inputs) -> int:
    return math.isqrt(inputs.planes.shape[1])
