"""The emulator must report what a device would get wrong, or the tests that rely on it prove nothing."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.nn.torch_backend.cdna import Fault, Kernel, execute
from tests.nn.torch_backend.cdna.cycles import cost_of
from tests.nn.torch_backend.cdna.transfers import bank_cycles
from tests.nn.torch_backend.cdna.waves import LANE

THREADS = 128
# Two waves reverse 128 numbers in place, through shared memory.
REVERSE = """
    s_load_dwordx2 s[4:5], s[0:1], 0x0
    v_lshlrev_b32_e32 v1, 2, v0
    v_sub_u32_e32 v2, 0x1fc, v1
    global_load_dword v3, v1, s[4:5]
    ds_write_b32 v1, v3
    s_barrier
    ds_read_b32 v4, v2
    global_store_dword v1, v4, s[4:5]
    s_endpgm
.amdhsa_kernel reverse
    .amdhsa_user_sgpr_count 2
    .amdhsa_next_free_vgpr 170
    .kernarg_segment_size: 8
      .offset: 0
      .size: 8
      .value_kind: global_buffer
"""


def reversing(old="", new=""):
    """Return the kernel, with a piece of its code replaced."""
    assert old in REVERSE
    numbers = torch.arange(THREADS, dtype=torch.float32)
    return Kernel(REVERSE.replace(old, new), [numbers], programs=1, warps=2, shared_bytes=4 * THREADS)


def test_a_correct_kernel_runs_and_is_counted():
    kernel = reversing()
    assert execute(kernel).instructions["s_barrier"] == 2
    assert kernel.arguments[0].tolist() == list(range(THREADS))[::-1]
    cost = cost_of(kernel)
    assert (cost.matrix, cost.vector, cost.shared, cost.conflicts) == (0, 4, 8, 1)
    assert (cost.barriers, cost.loaded_bytes, cost.resident) == (1, 4 * THREADS, 4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("s_barrier", "", "race in shared memory: a read after another wave's write"),
        ("s_endpgm", "ds_write_b32 v1, v4\ns_endpgm", "race in shared memory: a write after another wave's access"),
        ("ds_write_b32 v1", "v_mov_b32 v5, 0\nds_write_b32 v5", "two lanes write different values"),
        ("s_endpgm", "global_load_dword v3, v2, s[4:5]\ns_endpgm", "race in global memory"),
        ("v3, v1, s[4:5]", "v3, v1, s[4:5] offset:4", "outside all tensors"),
        ("v1, v4, s[4:5]", "v1, v4, s[4:5] offset:-4", "outside all tensors"),
        ("ds_read_b32 v4, v2", "ds_read_b32 v4, v2 offset:4", "outside the 512 of shared memory"),
    ],
)
def test_races_and_stray_accesses_are_faults(old, new, message):
    with pytest.raises(Fault, match=message):
        execute(reversing(old, new))


def test_no_barrier_orders_two_programs():
    with pytest.raises(Fault, match="race in global memory"):
        execute(replace(reversing(), programs=2))


@pytest.mark.parametrize("line", ["ds_write_b32 v1, v3", "global_load_dword v3, v1, s[4:5]"])
def test_what_was_never_written_reads_as_nan(line):
    kernel = reversing(line, "")
    execute(kernel)
    assert kernel.arguments[0].isnan().all()


@pytest.mark.parametrize("line", ["v_sin_f32 v3, v3", "scratch_store_dword off, v3, off", "v_add_f32 v3, v3, v3 clamp"])
def test_an_unknown_instruction_or_modifier_is_never_skipped(line):
    with pytest.raises(NotImplementedError):
        execute(reversing("s_barrier", f"s_barrier\n{line}"))


@pytest.mark.parametrize(
    ("stride", "size", "cycles"),
    [
        (4, 4, (2, 2)),
        (0, 4, (2, 2)),
        (8, 4, (4, 2)),
        (128, 4, (64, 2)),
        (132, 4, (2, 2)),
        (16, 16, (8, 8)),
        (128, 16, (64, 8)),
    ],
)
def test_lanes_that_want_different_words_of_one_bank_take_turns(stride, size, cycles):
    assert bank_cycles(LANE * stride, np.ones(64, bool), size, is_load=True) == cycles
