"""Plain torch on the CPU. A batch runs on the thread that launches it."""

from functools import partial

import torch

from katafleet.common.errors import InputError
from katafleet.nn.backend import BackendSpec, CpuBackend, CpuSlot
from katafleet.nn.batch import Inputs, Outputs
from katafleet.nn.precision import Precision
from katafleet.nn.torch_backend.plain import PlainNet, plain_nets


def open_on_cpu(spec: BackendSpec) -> CpuBackend:
    if spec.precision is Precision.FP16:
        raise InputError("the torch back end computes in FP16 only on a GPU: set useFP16=auto or useFP16=false")
    runs = {frame: partial(_run, net) for frame, net in plain_nets(spec, torch.device("cpu")).items()}
    return CpuBackend([CpuSlot(runs, spec) for _ in range(spec.slots)])


def _run(net: PlainNet, inputs: Inputs, outputs: Outputs, count: int) -> None:
    arrays = inputs.symmetry, inputs.global_features, inputs.planes
    results = net(*(torch.from_numpy(array[:count]) for array in arrays))
    for array, result in zip((outputs.values, outputs.ownership, outputs.policy), results, strict=True):
        array[:count] = result.numpy()
