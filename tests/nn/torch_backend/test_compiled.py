"""Compiles every kernel for real GPUs, which needs no device. Nothing here runs on one."""

import re
from dataclasses import dataclass, replace

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from nn import random_net
from nn.torch_backend import kernels
from nn.torch_backend.fusion import fuse
from nn.torch_backend.launch import Workspace

BOARDS = 256
MATRIX_KERNELS = kernels.convolve, kernels.attend, kernels.feed_forward, kernels.bridge


@dataclass
class AbsentDevice:
    """All that Triton asks of a driver in order to compile."""

    target: GPUTarget

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return self.target.arch

    def get_current_stream(self, device):
        return 0


class UntouchedWorkspace(Workspace):
    def __getitem__(self, buffer):
        return torch.empty((self.boards, *buffer.shape), dtype=buffer.dtype)


def compiled_for(target, launch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton.runtime.driver, "_active", AbsentDevice(target))
        return launch.kernel.warmup(grid=(1,), **launch.arguments, **launch.options)


def launches_of(architecture, vendor):
    """The net's first blocks and both its ends: every step with the cautious tile, and with each candidate."""
    net = random_net(architecture)
    space = UntouchedWorkspace(BOARDS, torch.device("cpu"))
    steps = fuse(replace(net, blocks=net.blocks[:2]), 19, False, space.device)
    return [step.launch(space, BOARDS, tile) for step in steps for tile in (None, *step.candidates(vendor))]


def variety(launch):
    """Of the launches that agree in this, only the one that needs the most shared memory is compiled."""
    given = launch.arguments.get
    rows = launch.tile and launch.tile.rows
    return launch.kernel, given("TAPS_X", 1) > 1, given("GATED"), given("rotation") is None, rows


def tile_size(launch):
    return (launch.tile.columns, launch.tile.depth, launch.tile.stages) if launch.tile else ()


def test_every_kernel_fits_cdna_and_the_products_use_its_matrix_cores():
    architectures = (
        "b18c384nbt",
        "b10c512h8nbt3tflrs-fson-silu-rsnh",
        "b10c384h6nbttflrs",
        "b11c768h12nbt3tflrs-fson-silu",
    )
    launches = sorted((launch for name in architectures for launch in launches_of(name, "amd")), key=tile_size)
    chosen = {variety(launch): launch for launch in launches}.values()
    exported = [getattr(kernels, name) for name in kernels.__all__]
    assert {launch.kernel for launch in chosen} == {it for it in exported if isinstance(it, triton.JITFunction)}

    for launch in chosen:
        compiled = compiled_for(GPUTarget("hip", "gfx942", 64), launch)
        assembly = compiled.asm["amdgcn"]
        assert compiled.metadata.shared <= 64 * 1024, launch.signature
        assert re.findall(r"\.wavefront_size:\s*(\d+)", assembly) == ["64"], launch.signature
        assert ("v_mfma_f32" in assembly) == (launch.kernel in MATRIX_KERNELS), launch.signature


def test_hopper_finishes_all_products_before_a_loop_computes_their_next_operands():
    """The rule in the docstring of `kernels`. Breaking it gives errors too rare for any comparison to be sure of."""
    launches = {launch.kernel: launch for launch in launches_of("b10c384h6nbttflrs", "nvidia")}
    for kernel in MATRIX_KERNELS:
        code = compiled_for(GPUTarget("cuda", 90, 32), launches[kernel]).asm["ttgir"]
        loops = re.findall(r"scf\.for .*?\n    }", code, re.DOTALL)
        assert any("warp_group_dot" in loop for loop in loops)
        for loop in loops:
            if re.search(r"warp_group_dot .*#ttg\.dot_op", loop):
                assert set(re.findall(r"warp_group_dot_wait .*pendings = (\d+)", loop)) == {"0"}
