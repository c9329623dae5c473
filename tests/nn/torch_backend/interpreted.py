"""Runs the fused kernels in Triton's interpreter. It must be imported in a fresh process, before any kernel is."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import torch
from triton.runtime import interpreter

from katafleet.nn.backend import host_buffers
from katafleet.nn.self_check import Reference, Tolerance
from katafleet.nn.torch_backend import ops
from katafleet.nn.torch_backend.fusion import fuse
from katafleet.nn.torch_backend.launch import Workspace
from katafleet.nn.torch_backend.ports import Ports
from tests.nn.torch_backend import cases

# A few times FP16's rounding error on these nets, and far less than the self-check allows.
TOLERANCE = Tolerance(worst=0.015, average=0.003)
# For INT8 nets, in which FP16 also flips a few roundings. It is far less than their whole quantization error.
INT8_TOLERANCE = Tolerance(worst=0.04, average=0.008)


def patch_tensor(tensor, scope, original=interpreter._patch_lang_tensor):
    """Triton 3.6 turns loop bounds into integers in a way that NumPy 2.4 refuses."""
    original(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())


interpreter._patch_lang_tensor = patch_tensor


def differences(name, frame, full_frame, rows, large_tiles, vendor, optimistic, int8):
    """Run the fused ops on these rows of the FP32 reference, and return the differences from it."""
    net = cases.in_int8(cases.load(name), frame, int8) if int8 else cases.load(name)
    spec = cases.spec_for(net, frame, full_frame, optimistic=optimistic)
    reference = Reference(spec, cases.samples(frame, full_frame))
    ports = Ports.for_frame(frame, optimistic)
    space = Workspace(len(rows) + 1, torch.device("cpu"), vendor=vendor)
    for buffer, array in zip(
        (ports.planes, ports.global_features, ports.symmetry), vars(reference.inputs).values(), strict=True
    ):
        space[buffer][: len(rows)] = torch.from_numpy(array[rows])

    ops.MIN_ROWS_FOR_LARGE_TILES, ops.MAX_PADDING = 0, np.inf
    for op in fuse(spec.net, frame, full_frame, space.device, optimistic, vendor):
        tile = next(iter(op.candidates(vendor)), None) if large_tiles else None
        op.launch(space, len(rows), tile).run()

    outputs = host_buffers(len(rows), frame, optimistic=optimistic)[1]
    for buffer, array in zip((ports.policy, ports.values, ports.ownership), vars(outputs).values(), strict=True):
        array[:] = space[buffer][: len(rows)].numpy()
        assert not space[buffer][len(rows) :].any(), "a kernel wrote beyond its bucket"
    return list(reference.differences(outputs, np.array(rows), INT8_TOLERANCE if int8 else TOLERANCE))
