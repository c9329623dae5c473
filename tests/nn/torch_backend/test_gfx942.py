"""Compiles every kernel for AMD's MI300X, which needs no device. Nothing here runs on one."""

import re
from dataclasses import replace

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from nn import random_net
from nn.torch_backend import kernels
from nn.torch_backend.fusion import fuse
from nn.torch_backend.launch import Workspace

BOARDS = 256
MATRIX_KERNELS = kernels.convolve, kernels.attend, kernels.feed_forward


class AbsentDevice:
    """All that Triton asks of a driver in order to compile."""

    def get_current_target(self):
        return GPUTarget("hip", "gfx942", 64)

    def get_current_device(self):
        return "gfx942"

    def get_current_stream(self, device):
        return 0


class UntouchedWorkspace(Workspace):
    def __getitem__(self, buffer):
        return torch.empty((self.boards, *buffer.shape), dtype=buffer.dtype)


@pytest.fixture(autouse=True)
def absent_device(monkeypatch):
    monkeypatch.setattr(triton.runtime.driver, "_active", AbsentDevice())


def launches_of(architecture):
    """The net's first block and both its ends: every step with the cautious tile, and with each candidate."""
    net = random_net(architecture)
    space = UntouchedWorkspace(BOARDS, torch.device("cpu"))
    steps = fuse(replace(net, blocks=net.blocks[:1]), 19, False, space.device)
    return [step.launch(space, BOARDS, tile) for step in steps for tile in (None, *step.candidates("amd"))]


def variety(launch):
    """Of the launches that agree in this, only the one that needs the most shared memory is compiled."""
    stages = [name for name in ("source_affine", "rotation", "GATED") if launch.arguments.get(name) is not None]
    several_taps = launch.arguments.get("TAPS_X", 1) > 1
    return launch.kernel, several_taps, launch.arguments.get("GATED"), *stages, launch.tile and launch.tile.rows


def tile_size(launch):
    return (launch.tile.columns, launch.tile.depth, launch.tile.stages) if launch.tile else ()


def test_every_kernel_fits_cdna_and_the_products_use_its_matrix_cores():
    architectures = (
        "b18c384nbt",
        "b10c512h8nbt3tflrs-fson-silu-rsnh",
        "b10c384h6nbttflrs",
        "b11c768h12nbt3tflrs-fson-silu",
    )
    launches = sorted((launch for name in architectures for launch in launches_of(name)), key=tile_size)
    chosen = {variety(launch): launch for launch in launches}.values()
    exported = [getattr(kernels, name) for name in kernels.__all__]
    assert {launch.kernel for launch in chosen} == {it for it in exported if isinstance(it, triton.JITFunction)}

    for launch in chosen:
        compiled = launch.kernel.warmup(grid=(1,), **launch.arguments, **launch.options)
        assembly = compiled.asm["amdgcn"]
        assert compiled.metadata.shared <= 64 * 1024, launch.signature
        assert re.findall(r"\.wavefront_size:\s*(\d+)", assembly) == ["64"], launch.signature
        assert ("v_mfma_f32" in assembly) == (launch.kernel in MATRIX_KERNELS), launch.signature
