"""The instructions that pass values between the lanes of a wave, including the matrix products."""

import re
from functools import cache

import numpy as np
import torch

from tests.nn.torch_backend.cdna.assembly import Instruction, Operand
from tests.nn.torch_backend.cdna.memory import Array
from tests.nn.torch_backend.cdna.waves import LANE, LANES, Waves

_SHUFFLE_CYCLES = 2
"""A shuffle passes 256 bytes through shared memory's crossbar."""


def matrix_product(waves: Waves, instruction: Instruction) -> None:
    """Lane l holds row or column `l % side` of an operand, and runs of four rows of the result. EXEC is ignored."""
    target, left, right, added = instruction.operands
    side, is_int8 = 32 if "_32x" in instruction.name else 16, instruction.name.endswith("i8")
    groups = LANES // side

    def matrix(operand: Operand) -> torch.Tensor:
        """Return the operand as [W, side, depth]."""
        words = waves.registers(operand).reshape(-1, waves.count, groups, side).transpose(1, 3, 2, 0)
        rows = torch.from_numpy(np.ascontiguousarray(words).view(np.int32).reshape(waves.count, side, -1))
        return rows.view(torch.int8 if is_int8 else torch.float16).float()

    product = (matrix(left) @ matrix(right).mT).numpy()
    product = product.reshape(waves.count, -1, groups, 4, side).transpose(1, 3, 0, 2, 4).reshape(-1, waves.count, LANES)
    start = waves.registers(added) if added.file else waves.word(added)
    total = product.astype(np.int32) + start.view(np.int32) if is_int8 else product + start.view(np.float32)
    np.copyto(waves.registers(target), total.view(np.uint32), where=waves.all_active or waves.active)


def dpp_source(waves: Waves, instruction: Instruction, value: Array) -> tuple[Array, Array]:
    """Return the value as each lane reads it from another, and the lanes that may write their result."""
    source, exists, enabled = _dpp_pattern(instruction)
    exists = exists & waves.executing[:, source]
    lanes = waves.lanes & enabled & (exists | ("bound_ctrl" in instruction.modifiers))
    return np.where(exists, value[:, source], 0), lanes


@cache
def _dpp_pattern(instruction: Instruction) -> tuple[Array, Array, Array]:
    """Return the lane that each lane reads, whether there is one, and whether the row and bank masks enable it."""
    row, place, always = LANE & ~15, LANE & 15, np.ones(LANES, bool)
    [pattern] = instruction.modifiers.keys() - {"row_mask", "bank_mask", "bound_ctrl"}
    step = 0 if pattern == "quad_perm" else instruction.number(pattern)
    source, exists = {
        "quad_perm": (LANE & ~3 | np.array(instruction.flags("quad_perm"))[LANE & 3], always),
        "row_shr": (LANE - step, place >= step),
        "row_shl": (LANE + step, place + step < 16),
        "row_ror": (row | place - step & 15, always),
        "row_mirror": (LANE ^ 15, always),
        "row_half_mirror": (LANE ^ 7, always),
        "row_newbcast": (row | step, always),
        "row_bcast": (row - 1, row >= 16) if step == 15 else (np.full(LANES, 31), row >= 32),
    }[pattern]
    enabled = instruction.number("row_mask") >> (LANE >> 4) & instruction.number("bank_mask") >> (place >> 2) & 1
    return source % LANES, exists, enabled.astype(bool)


def write_lane(waves: Waves, instruction: Instruction) -> None:
    target, source, lane = instruction.operands
    waves.set_word(target, waves.word(source), lanes=waves.active & (waves.word(lane) % LANES == LANE))


def read_lane(waves: Waves, instruction: Instruction) -> None:
    target, source, *chosen = instruction.operands
    lane = waves.word(chosen[0]) % LANES if chosen else waves.executing.argmax(1)[:, None]
    waves.set_word(target, waves.word(source)[np.arange(waves.count)[:, None], lane])


def swap_lanes(waves: Waves, instruction: Instruction) -> None:
    """Swap one register's odd groups of 16 or 32 lanes with the other's even groups, as gfx950 can."""
    first, second = instruction.operands
    group = 16 if "16" in instruction.name else 32
    a, b, is_odd = waves.word(first).copy(), waves.word(second).copy(), LANE & group != 0
    waves.set_word(first, np.where(is_odd, b[:, LANE ^ group], a))
    waves.set_word(second, np.where(is_odd, b, a[:, LANE ^ group]))


def shuffle(waves: Waves, instruction: Instruction) -> None:
    target, *_, source = instruction.operands
    if instruction.name == "ds_bpermute_b32":
        lane = (waves.word(instruction.operands[1]) + instruction.number("offset")) // 4 % LANES
    elif match := re.fullmatch(r"swizzle\(SWAP,(\d+)\)", instruction.modifiers["offset"]):
        lane = LANE ^ int(match[1])
    else:
        raise NotImplementedError(instruction.text)
    if waves.shared_cycles and waves.active[0]:
        waves.shared_cycles.taken += _SHUFFLE_CYCLES
        waves.shared_cycles.conflict_free += _SHUFFLE_CYCLES
    offered = np.where(waves.executing, waves.word(source), np.uint32(0))
    waves.set_word(target, offered[np.arange(waves.count)[:, None], lane])
