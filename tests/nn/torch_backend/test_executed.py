"""The kernels' machine code for AMD, executed in the emulator, against the FP32 reference."""

import pytest

from tests.nn.torch_backend import cases, cdna, forward
from tests.nn.torch_backend.compiling import GFX942, GFX950, for_emulator

EVERY_LAYER = slice(None)


def differences(net, frame, rows, target=GFX942, **options):
    def run(launch):
        cdna.execute(for_emulator(launch, target))

    return forward.differences(run, net, frame, False, rows, vendor="amd", **options)


@pytest.mark.slow
@pytest.mark.parametrize(("candidate", "int8"), [(None, None), (0, None), (0, EVERY_LAYER)])
def test_every_kind_of_block_agrees_on_gfx942(candidate, int8):
    assert differences(cases.every_kind_net(), 3, [5, 8, 2], candidate=candidate, int8=int8, outer_frame=4) == []


@pytest.mark.thorough
@pytest.mark.parametrize(("candidate", "int8"), [(None, None), (0, None), (0, EVERY_LAYER)])
def test_every_kind_of_block_agrees_on_gfx950(candidate, int8):
    assert differences(cases.every_kind_net(), 3, [5, 8, 2], GFX950, candidate=candidate, int8=int8) == []


@pytest.mark.thorough
@pytest.mark.parametrize(("frame", "boards", "candidate"), [(13, 3, 0), (13, 3, 1), (2, 130, 0), (2, 260, 2)])
def test_several_tiles_of_points_or_of_boards_agree(frame, boards, candidate):
    rows = [(3 + 5 * row) % 9 for row in range(boards)]
    assert differences(cases.every_kind_net(), frame, rows, candidate=candidate) == []


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "int8"), [("odd", None), ("wide", None), ("wide layers", EVERY_LAYER)])
def test_irregular_nets_agree(name, int8):
    assert differences(cases.load(name), 3, [5, 8, 2], candidate=0, int8=int8) == []


@pytest.mark.thorough
@pytest.mark.parametrize("int8", [None, EVERY_LAYER])
@pytest.mark.parametrize("architecture", cases.LARGE_NETS)
def test_the_first_blocks_of_the_large_nets_agree(architecture, int8):
    assert differences(cases.first_blocks(architecture, 2), 2, [5, 8, 2], candidate=0, int8=int8) == []
