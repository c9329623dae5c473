"""Runs a net's fused ops, by default without a GPU, and compares the outputs with the FP32 reference."""

from collections.abc import Callable

import numpy as np
import pytest
import torch

from katafleet.nn.backend import host_buffers
from katafleet.nn.model.description import Net
from katafleet.nn.self_check import Reference, Tolerance
from katafleet.nn.torch_backend import ops
from katafleet.nn.torch_backend.fusion import fuse
from katafleet.nn.torch_backend.hopper_ops import with_hopper_kernels
from katafleet.nn.torch_backend.launch import Launch, Workspace
from katafleet.nn.torch_backend.ports import Ports
from tests.nn.torch_backend import cases

# A few times FP16's rounding error on these nets, and far less than the self-check allows.
TOLERANCE = Tolerance(worst=0.015, average=0.003)
# For INT8 nets, in which FP16 also flips a few roundings. It is far less than their whole quantization error.
INT8_TOLERANCE = Tolerance(worst=0.04, average=0.008)


def differences(
    run: Callable[[Launch], object],
    net: Net,
    frame: int,
    full_frame: bool,
    rows: list[int],
    *,
    candidate: int | None,
    vendor: str,
    optimistic: bool = False,
    int8: slice | None = None,
    outer_frame: int | None = None,
    hopper: bool = False,
    device: str = "cpu",
) -> list[str]:
    """Evaluate these rows of the reference with `run`, and return the differences from it.

    `candidate` picks each op's tile, or the cautious one if it is None. `int8` picks the layers to quantize. The
    ports have `outer_frame`, if it is given. With `hopper`, the ops are those that a Hopper GPU gets.
    """
    net = cases.in_int8(net, frame, int8) if int8 else net
    outer_frame = outer_frame or frame
    spec = cases.spec_for(net, outer_frame, full_frame, optimistic=optimistic)
    reference = Reference(spec, cases.samples(outer_frame, full_frame)).within(frame)
    ports = Ports.for_frame(outer_frame, optimistic)
    space = Workspace(len(rows) + 1, outer_frame, torch.device(device), vendor=vendor).in_frame(frame)
    for buffer, array in zip(ports.inputs[::-1], vars(reference.inputs).values(), strict=True):
        space[buffer][: len(rows)] = torch.from_numpy(array[rows])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ops, "MIN_ROWS_FOR_LARGE_TILES", 0)
        patch.setattr(ops, "MAX_PADDING", np.inf)
        fused = fuse(spec.net, [frame, outer_frame], full_frame, space.device, optimistic, vendor)
        for op in with_hopper_kernels(fused) if hopper else fused:
            tiles = op.candidates(vendor)
            tile = tiles[candidate % len(tiles)] if tiles and candidate is not None else None
            run(op.launch(space, len(rows), tile))

    outputs = host_buffers(len(rows), outer_frame, optimistic=optimistic)[1]
    for buffer, array in zip((ports.policy, ports.values, ports.ownership), vars(outputs).values(), strict=True):
        array[:] = space[buffer][: len(rows)].cpu().numpy()
        assert not space[buffer][len(rows) :].any(), "a kernel wrote beyond its bucket"
    return list(reference.differences(outputs, np.array(rows), INT8_TOLERANCE if int8 else TOLERANCE))
