"""The CPU back end. A batch runs in the thread that launches it, so N engine threads use N cores."""

import onnxruntime

from katafleet.nn.backend import Backend, BackendSpec, CpuBackend, CpuSlot
from katafleet.nn.batch import Inputs, Outputs
from katafleet.nn.graph.onnx_graph import graph_bytes
from katafleet.nn.graph.onnx_layers import GraphStyle
from katafleet.nn.graph.winograd import winograd_pays
from katafleet.nn.model.description import Net, arrays_of
from katafleet.nn.precision import Precision

_CACHED_ACTIVATIONS = 1 << 16
"""A batch is run a few rows at a time, so that a layer's output of about this many values stays in the core's cache."""
_MAX_WINOGRAD_WEIGHTS = 40_000_000
"""The most 3x3 weights for which Winograd's form is used, since it takes four times the memory."""


class Session:
    """An ONNX Runtime session that runs one net at any batch size. Several threads may use it at once."""

    def __init__(self, net: Net, style: GraphStyle, *, optimise: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        model = graph_bytes(net, style)
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._chunk_rows = max(2, _CACHED_ACTIVATIONS // (net.channels * style.frame**2))

    def run(self, inputs: Inputs, outputs: Outputs, count: int) -> None:
        for start in range(0, count, self._chunk_rows):
            rows = slice(start, min(start + self._chunk_rows, count))
            feed = {name: array[rows] for name, array in vars(inputs).items()}
            outputs.policy[rows], outputs.values[rows], outputs.ownership[rows] = self._session.run(None, feed)


def _suits_winograd(net: Net, frame: int) -> bool:
    kernels = [array for array in arrays_of(net.blocks) if array.shape[2:] == (3, 3)]
    if not 0 < sum(kernel.size for kernel in kernels) <= _MAX_WINOGRAD_WEIGHTS:
        return False
    return winograd_pays(kernels[0].shape[1], frame)


def _session_for(spec: BackendSpec, frame: int) -> Session:
    winograd = spec.precision is Precision.FP32 and _suits_winograd(spec.net, frame)
    style = GraphStyle(
        frame, spec.full_frame, spec.precision, winograd, optimistic=spec.optimistic, outer_frame=spec.frame
    )
    return Session(spec.net, style)


def open_backend(spec: BackendSpec) -> Backend:
    runs = {frame: _session_for(spec, frame).run for frame in spec.frames}
    return CpuBackend([CpuSlot(runs, spec) for _ in range(spec.slots)])
