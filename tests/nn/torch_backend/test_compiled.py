"""Compiles every kernel for real GPUs, which needs no device. Nothing here runs on one."""

import re
from dataclasses import dataclass, replace
from functools import cache

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from katafleet.nn import random_net
from katafleet.nn.torch_backend import kernels
from katafleet.nn.torch_backend.fusion import fuse
from katafleet.nn.torch_backend.launch import Workspace
from tests.nn.torch_backend import cases

BOARDS = 256
GFX942 = GPUTarget("hip", "gfx942", 64)
LARGE_NETS = "b18c384nbt", "b10c384h6nbttflrs", "b28c512nbt", "b11c768h12nbt3tflrs-fson-silu"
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


@cache
def first_blocks(architecture):
    net = random_net(architecture)
    return replace(net, blocks=net.blocks[:3])


def launches_of(architecture, vendor, candidates=None, boards=BOARDS, int8=False):
    """Return the launches of the net's first blocks and both ends, with the cautious tile and the first candidates."""
    net = cases.in_int8(first_blocks(architecture), 2) if int8 else first_blocks(architecture)
    space = UntouchedWorkspace(BOARDS, torch.device("cpu"), vendor=vendor)
    ops = fuse(net, 19, False, space.device, vendor=vendor)
    return [op.launch(space, boards, tile) for op in ops for tile in (None, *op.candidates(vendor)[:candidates])]


def variety(launch):
    given = launch.arguments.get
    return launch.kernel, launch.tile, given("TAPS_X", 1) > 1, given("GATED"), given("rotation") is None


def check_fits_cdna(launch):
    compiled = compiled_for(GFX942, launch)
    assembly = compiled.asm["amdgcn"]
    assert compiled.metadata.shared <= 64 * 1024, launch.signature
    assert re.findall(r"\.wavefront_size:\s*(\d+)", assembly) == ["64"], launch.signature
    assert re.findall(r"\.[sv]gpr_spill_count:\s*(\d+)", assembly) == ["0", "0"], launch.signature
    assert ("v_mfma_" in assembly) == (launch.kernel in MATRIX_KERNELS), launch.signature
    has_int8 = re.search("(weights|expand)0:int8", launch.signature)
    assert bool(re.search(r"v_mfma_i32_\w+_i8", assembly)) == bool(has_int8), launch.signature
    if launch.kernel in MATRIX_KERNELS:
        widths = set(re.findall(r"(?:global|buffer|flat)_(?:load|store)_(\w+)", assembly))
        assert "dwordx4" in widths and all(width.startswith("dword") for width in widths), launch.signature


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "candidates"), zip(LARGE_NETS, (None, None, 1, 1), strict=True))
def test_on_cdna_the_products_move_wide_blocks_spill_nothing_and_use_the_matrix_cores(architecture, candidates):
    """Compiles every op with the cautious tile and the first candidate, and for two nets each kind with the rest."""
    launches = {variety(launch): launch for launch in launches_of(architecture, "amd", candidates)}
    defaults = launches_of(architecture, "amd", 1)
    for launch in (*launches.values(), *defaults):
        if launch.tile:
            check_fits_cdna(launch)


@pytest.mark.parametrize(
    ("architecture", "candidates"),
    [
        (LARGE_NETS[1], 0),
        *(pytest.param(net, 1, marks=pytest.mark.slow) for net in LARGE_NETS),
        *(pytest.param(net, None, marks=pytest.mark.thorough) for net in LARGE_NETS),
    ],
)
def test_on_cdna_int8_layers_use_its_own_matrix_instructions_and_fit_too(architecture, candidates):
    launches = launches_of(architecture, "amd", candidates, int8=True)
    rounding = {(variety(it), it.signature.count("int8")): it for it in launches if "int8" in it.signature}
    assert rounding
    for launch in rounding.values():
        check_fits_cdna(launch)


def test_the_light_kernels_fit_cdna():
    launches = {launch.kernel: launch for launch in launches_of("b10c384h6nbttflrs", "amd", 0)}
    exported = [getattr(kernels, name) for name in kernels.__all__]
    assert {*launches, kernels.whole_head} == {it for it in exported if isinstance(it, triton.JITFunction)}
    for kernel in launches.keys() - MATRIX_KERNELS:
        check_fits_cdna(launches[kernel])
    space = UntouchedWorkspace(BOARDS, torch.device("cpu"), vendor="amd")
    check_fits_cdna(fuse(random_net("tiny"), 19, False, space.device, optimistic=True)[-1].launch(space, BOARDS, None))


def test_one_compiled_kernel_serves_every_small_bucket_on_cdna():
    """Otherwise a bucket would compile in the middle of its capture."""
    by_bucket = [launches_of("tiny", "amd", 0, boards) for boards in (1, 16)]
    for one, sixteen in zip(*by_bucket, strict=True):
        if one.tile:
            assert compiled_for(GFX942, one) is compiled_for(GFX942, sixteen)


@pytest.mark.slow
def test_hopper_finishes_all_products_before_a_loop_computes_their_next_operands():
    """Checks the rule in the docstring of `kernels`. Breaking it gives errors too rare for a comparison to catch."""
    launches = {launch.kernel: launch for launch in launches_of("b10c384h6nbttflrs", "nvidia")}
    rounded = {it.kernel: it for it in launches_of("b10c384h6nbttflrs", "nvidia", int8=True)}
    space = UntouchedWorkspace(BOARDS, torch.device("cpu"))
    large_heads = (op.launch(space, BOARDS, None) for op in fuse(cases.odd_net(), 19, False, space.device))
    launches[kernels.attend] = next(launch for launch in large_heads if launch.kernel is kernels.attend)
    for launch in (*(launches[it] for it in (*MATRIX_KERNELS, kernels.whole_head)), rounded[kernels.feed_forward]):
        code = compiled_for(GPUTarget("cuda", 90, 32), launch).asm["ttgir"]
        loops = re.findall(r"scf\.for .*?\n    }", code, re.DOTALL)
        assert any("warp_group_dot" in loop for loop in loops)
        for loop in loops:
            if re.search(r"warp_group_dot .*#ttg\.dot_op", loop):
                assert set(re.findall(r"warp_group_dot_wait .*pendings = (\d+)", loop)) == {"0"}
