"""Plain torch on the CPU. A batch runs on the thread that launches it."""

import time

import torch

from configs.errors import InputError
from nn.backend import BackendSpec, host_buffers
from nn.precision import Precision
from nn.torch_backend.plain import PlainNet


class CpuBackend:
    def __init__(self, spec: BackendSpec) -> None:
        if spec.precision is Precision.FP16:
            raise InputError("the torch back end computes in FP16 only on a GPU: set useFP16=auto or useFP16=false")
        net = PlainNet(spec.net, spec.frame, torch.device("cpu"))
        self.slots = [_Slot(net, spec) for _ in range(spec.slots)]

    def close(self) -> None:
        self.slots = []


class _Slot:
    def __init__(self, net: PlainNet, spec: BackendSpec) -> None:
        self.inputs, self.outputs = host_buffers(spec.buckets[-1], spec.frame)
        self._net = net
        self._seconds = 0.0

    def launch(self, bucket: int) -> None:
        started = time.perf_counter()
        inputs = self.inputs.symmetry, self.inputs.global_features, self.inputs.planes
        results = self._net(*(torch.from_numpy(array[:bucket]) for array in inputs))
        outputs = self.outputs.values, self.outputs.ownership, self.outputs.policy
        for array, result in zip(outputs, results, strict=True):
            array[:bucket] = result.numpy()
        self._seconds = time.perf_counter() - started

    def wait(self) -> float:
        return self._seconds
