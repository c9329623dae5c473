"""Compiles every kernel for real GPUs, which needs no device. Nothing here runs on one."""

import re
import subprocess
from collections import Counter

import pytest
import torch
import triton

from katafleet.nn import random_net
from katafleet.nn.torch_backend import kernels
from katafleet.nn.torch_backend.fusion import fuse
from katafleet.nn.torch_backend.hopper_ops import with_hopper_kernels
from katafleet.nn.torch_backend.kernels import hopper
from katafleet.nn.torch_backend.launch import Workspace
from tests.nn.torch_backend import cases
from tests.nn.torch_backend.cases import LARGE_NETS
from tests.nn.torch_backend.cdna.cycles import SHARED_BYTES, cost_of, resident_programs
from tests.nn.torch_backend.compiling import GFX942, HOPPER, compiled_for, for_emulator, with_full_boards

BOARDS = 128
HOPPER_SHARED_BYTES = 227 * 1024
MATRIX_KERNELS = kernels.convolve, kernels.attend, kernels.feed_forward, kernels.bridge
CAUTIOUS, DEFAULT, ALL = slice(1), slice(1, 2), slice(None)
"""Slices of an op's tiles. The default is its first candidate."""


class UntouchedWorkspace(Workspace):
    def _allocate(self, shape, dtype):
        return torch.empty(shape, dtype=dtype)


def launches_of(architecture, vendor, tiles, boards=BOARDS, int8=False):
    """Return the distinct launches of the net's first blocks and both ends, with these of each op's tiles."""
    net = cases.first_blocks(architecture)
    space = UntouchedWorkspace(max(boards, BOARDS), 19, torch.device("cpu"), vendor=vendor)
    ops = fuse(cases.in_int8(net, 2) if int8 else net, [19], False, space.device, vendor=vendor)
    launches = (
        op.launch(space, boards, tile) for op in ops for tile in [None, *(op.candidates(vendor) or [None])][tiles]
    )
    return list({launch.signature: launch for launch in launches}.values())


def variety(launch):
    given = launch.arguments.get
    return launch.kernel, launch.tile, given("TAPS_X", 1) > 1, given("GATED"), given("rotation") is None


def check_fits_cdna(launch):
    compiled = compiled_for(GFX942, launch)
    assembly = compiled.asm["amdgcn"]
    assert compiled.metadata.shared <= SHARED_BYTES, launch.signature
    assert re.findall(r"\.wavefront_size:\s*(\d+)", assembly) == ["64"], launch.signature
    assert re.findall(r"\.[sv]gpr_spill_count:\s*(\d+)", assembly) == ["0", "0"], launch.signature
    assert ("v_mfma_" in assembly) == (launch.kernel in MATRIX_KERNELS), launch.signature
    has_int8 = re.search("(weights|expand)0:int8", launch.signature)
    assert bool(re.search(r"v_mfma_i32_\w+_i8", assembly)) == bool(has_int8), launch.signature
    if launch.kernel in MATRIX_KERNELS:
        widths = set(re.findall(r"(?:global|buffer|flat)_(?:load|store)_(\w+)", assembly))
        assert "dwordx4" in widths and all(width.startswith("dword") for width in widths), launch.signature


@pytest.mark.slow
@pytest.mark.parametrize("architecture", LARGE_NETS)
def test_on_cdna_the_default_tiles_fit_and_have_few_bank_conflicts(architecture):
    for launch in launches_of(architecture, "amd", DEFAULT):
        if launch.tile:
            check_fits_cdna(launch)
            assert cost_of(for_emulator(with_full_boards(launch)), samples=1).conflicts < 1.5, launch.signature


@pytest.mark.slow
def test_on_cdna_attention_keeps_each_row_in_one_wave_and_four_programs_on_a_unit():
    [launch] = (it for it in launches_of(LARGE_NETS[1], "amd", DEFAULT) if it.kernel is kernels.attend)
    assert re.findall(r"amd_mfma<.*warpsPerCTA = (\[.*?])", compiled_for(GFX942, launch).asm["ttgir"]) == ["[4, 1]"]
    assert resident_programs(for_emulator(launch)) == 4


@pytest.mark.slow
@pytest.mark.parametrize("architecture", LARGE_NETS[:2])
def test_on_cdna_each_kind_of_cautious_tile_fits(architecture):
    for launch in {variety(it): it for it in launches_of(architecture, "amd", CAUTIOUS) if it.tile}.values():
        check_fits_cdna(launch)


@pytest.mark.thorough
@pytest.mark.parametrize("architecture", LARGE_NETS)
def test_on_cdna_every_tile_fits(architecture):
    for launch in launches_of(architecture, "amd", ALL, 2 * BOARDS):
        check_fits_cdna(launch)


@pytest.mark.parametrize(
    ("architecture", "tiles"),
    [
        (LARGE_NETS[1], CAUTIOUS),
        *(pytest.param(net, DEFAULT, marks=pytest.mark.slow) for net in LARGE_NETS[:2]),
        *(pytest.param(net, ALL, marks=pytest.mark.thorough) for net in LARGE_NETS),
    ],
)
def test_on_cdna_int8_layers_use_its_own_matrix_instructions_and_fit_too(architecture, tiles):
    launches = launches_of(architecture, "amd", tiles, 2 * BOARDS, int8=True)
    rounding = {(variety(it), it.signature.count("int8")): it for it in launches if "int8" in it.signature}
    assert rounding
    for launch in rounding.values():
        check_fits_cdna(launch)


def test_the_light_kernels_fit_cdna():
    launches = {launch.kernel: launch for launch in launches_of("b10c384h6nbttflrs", "amd", CAUTIOUS)}
    exported = [getattr(kernels, name) for name in kernels.__all__]
    assert {*launches, kernels.whole_head} == {it for it in exported if isinstance(it, triton.JITFunction)}
    for kernel in launches.keys() - MATRIX_KERNELS:
        check_fits_cdna(launches[kernel])
    space = UntouchedWorkspace(BOARDS, 19, torch.device("cpu"), vendor="amd")
    check_fits_cdna(
        fuse(random_net("tiny"), [19], False, space.device, optimistic=True)[-1].launch(space, BOARDS, None)
    )


def test_one_compiled_kernel_serves_every_small_bucket_on_cdna():
    """Otherwise a bucket would compile in the middle of its capture."""
    by_bucket = [launches_of("tiny", "amd", CAUTIOUS, boards) for boards in (1, 16)]
    for one, sixteen in zip(*by_bucket, strict=True):
        if one.tile:
            assert compiled_for(GFX942, one) is compiled_for(GFX942, sixteen)


@pytest.mark.slow
def test_hopper_finishes_all_products_before_a_loop_computes_their_next_operands():
    """Checks the rule in the docstring of `kernels`. Breaking it gives errors too rare for a comparison to catch."""
    launches = {launch.kernel: launch for launch in launches_of("b10c384h6nbttflrs", "nvidia", ALL)}
    rounded = {it.kernel: it for it in launches_of("b10c384h6nbttflrs", "nvidia", ALL, int8=True)}
    space = UntouchedWorkspace(BOARDS, 19, torch.device("cpu"))
    large_heads = (op.launch(space, BOARDS, None) for op in fuse(cases.odd_net(), [19], False, space.device))
    launches[kernels.attend] = next(launch for launch in large_heads if launch.kernel is kernels.attend)
    for launch in (*(launches[it] for it in (*MATRIX_KERNELS, kernels.whole_head)), rounded[kernels.feed_forward]):
        code = compiled_for(HOPPER, launch).asm["ttgir"]
        loops = re.findall(r"scf\.for .*?\n    }", code, re.DOTALL)
        assert any("warp_group_dot" in loop for loop in loops)
        for loop in loops:
            if re.search(r"warp_group_dot .*#ttg\.dot_op", loop):
                assert set(re.findall(r"warp_group_dot_wait .*pendings = (\d+)", loop)) == {"0"}


def own_launches_on_hopper(net, boards=BOARDS):
    """Return the launches that use `kernels.hopper` when each op takes its last candidate."""
    space = UntouchedWorkspace(BOARDS, 19, torch.device("cpu"), vendor="nvidia")
    ops = with_hopper_kernels(fuse(net, [19], False, space.device, vendor="nvidia"))
    launches = (op.launch(space, boards, tiles[-1]) for op in ops if (tiles := op.candidates("nvidia")))
    return [launch for launch in launches if launch.tile.hopper]


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        (LARGE_NETS[1], {}),
        (LARGE_NETS[2], {hopper.overlapped_convolve: 11, hopper.streaming_bridge: 2}),
        (LARGE_NETS[3], {hopper.wide_feed_forward: 9}),
    ],
)
def test_hopper_s_own_kernels_take_only_their_shapes_and_large_buckets(architecture, expected):
    net = cases.first_blocks(architecture)
    assert Counter(launch.kernel for launch in own_launches_on_hopper(net)) == expected
    assert own_launches_on_hopper(net, boards=16) == []


@pytest.mark.parametrize("name", ["hopper layers", "hopper bottlenecks"])
def test_hopper_s_own_kernels_take_no_int8_layer(name):
    assert own_launches_on_hopper(cases.in_int8(cases.load(name), 2)) == []


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["hopper layers", "hopper bottlenecks"])
def test_hopper_s_own_kernels_fit_and_keep_their_products_in_flight(name, tmp_path):
    """With too few registers, the assembler waits after each matrix instruction, and only mentions that it does."""
    launches = {launch.signature: launch for launch in own_launches_on_hopper(cases.load(name))}
    assert len(launches) >= 2
    for signature, launch in launches.items():
        compiled = compiled_for(HOPPER, launch)
        assert compiled.metadata.shared <= HOPPER_SHARED_BYTES, signature
        (tmp_path / "kernel.cubin").write_bytes(compiled.asm["cubin"])
        code = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, tmp_path / "kernel.cubin"], text=True)
        assert 0 < code.count("WARPGROUP.DEPBAR") <= code.count("HGMMA") / 2, signature
