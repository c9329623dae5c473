"""Loads and stores, of global and of shared memory."""

import re
from dataclasses import replace
from functools import cache

import numpy as np

from tests.nn.torch_backend.cdna.assembly import M0, Instruction, Operand
from tests.nn.torch_backend.cdna.memory import Array, Fault, Memory
from tests.nn.torch_backend.cdna.waves import LANE, SPARE_REGISTER, Waves

_BANKS = 32
_SPARE = Operand("spare", "vector", SPARE_REGISTER, 4)


@cache
def bytes_per_lane(name: str) -> int:
    """Return the size of a load or store. One with two addresses moves as much at each."""
    if match := re.search(r"dword(?:x(\d+))?", name):
        return 4 * int(match[1] or 1)
    if match := re.search(r"_[bui](\d+)", name):
        return int(match[1]) // 8
    return 2 if "short" in name else 1


def bank_cycles(offsets: Array, lanes: Array, size: int, is_load: bool) -> tuple[int, int]:
    """Return the cycles that gfx942's shared memory takes for one wave's access [64], and would without conflicts.

    Its 32 banks each serve one word a cycle. Lanes take turns in groups of 128 bytes, which are neighbours except in a
    load of 16 bytes.
    """
    group = LANE * max(size, 4) // (4 * _BANKS)
    if size == 16 and is_load:
        group = LANE // 32 * 4 + np.array([0, 1, 2, 3, 1, 0, 3, 2])[LANE // 4 % 8]
    words = np.unique((group << 20 | offsets >> 2)[lanes][:, None] + np.arange(max(size // 4, 1)))
    requests = np.bincount((words >> 20) * _BANKS + words % _BANKS, minlength=8 * _BANKS).reshape(8, _BANKS)
    return int(requests.max(1).sum()), int(group.max()) + 1


def _move(waves: Waves, memory: Memory, offsets: Array, lanes: Array, data: Operand, name: str, is_load: bool) -> None:
    """Move bytes between the `data` registers and memory. There is one offset for each of the `lanes` that is set."""
    size = bytes_per_lane(name)
    if (offsets % min(size, 4)).any():
        raise NotImplementedError("an unaligned access")
    stamps = np.broadcast_to(waves.stamps, lanes.shape)[lanes]
    registers = waves.registers(data)[: max(size // 4, 1)]
    if size < 4:
        parts, shift = memory.words.view(f"u{size}"), 16 * name.endswith("_hi")
        if not is_load:
            parts[offsets // size] = registers[0][lanes] >> shift
            return
        memory.load(offsets >> 2, stamps)
        value = parts[offsets // size]
        value = (value.view(f"i{size}") if re.search("_(s[sb]|i8|i16)", name) else value).astype(np.uint32)
        if "d16" in name:  # the other half of the register is kept
            value = registers[0][lanes] & 0xFFFF0000 >> shift | (value & 0xFFFF) << shift
        registers[0][lanes] = value
        return
    words, is_whole = (offsets >> 2) + np.arange(size // 4)[:, None], len(offsets) == lanes.size
    if not is_load:
        memory.store(words, stamps, registers.reshape(words.shape) if is_whole else registers[:, lanes])
    elif is_whole:
        registers[:] = memory.load(words, stamps).reshape(registers.shape)
    else:
        registers[:, lanes] = memory.load(words, stamps)


def scalar_load(waves: Waves, instruction: Instruction) -> None:
    target, base, offset = instruction.operands
    addresses = waves.read(base, "u64") + waves.word(offset) + instruction.number("offset")
    first = waves.memory.offsets(addresses[waves.active], 4 * target.count) >> 2
    words = waves.memory.load(first + np.arange(target.count)[:, None], waves.stamps[waves.active])
    waves.registers(target)[:, waves.active] = words


def global_transfer(waves: Waves, instruction: Instruction) -> None:
    name, is_load = instruction.name, "load" in instruction.name
    first, second, base = instruction.operands
    data, address = (first, second) if is_load else (second, first)
    addresses = waves.read(address, "i64") if base.text == "off" else waves.read(base, "i64") + waves.word(address)
    offsets = waves.memory.offsets((addresses + instruction.number("offset"))[waves.lanes], bytes_per_lane(name))
    _move(waves, waves.memory, offsets, waves.lanes, data, name, is_load)


def buffer_transfer(waves: Waves, instruction: Instruction) -> None:
    """Load or store through a descriptor. Beyond its size, which is how Triton masks lanes, a load gives zero."""
    name, is_load, size = instruction.name, "load" in instruction.name, bytes_per_lane(instruction.name)
    to_shared = "lds" in instruction.modifiers
    data, lane_offset, descriptor, wave_offset = (_SPARE,) * to_shared + instruction.operands
    low, high, buffer_size, _ = waves.registers(descriptor).astype(np.int64)
    if (high[waves.active] >> 31).any():
        raise NotImplementedError("a swizzled buffer")
    within = waves.word(lane_offset).astype(np.int64) if "offen" in instruction.modifiers else np.zeros_like(LANE)
    within = within + instruction.number("offset")
    lanes = waves.lanes & (within < buffer_size)
    offsets = waves.memory.offsets(((low | (high & 0xFFFF) << 32) + waves.word(wave_offset) + within)[lanes], size)
    if is_load and "d16" not in name:
        waves.registers(data)[:, waves.lanes & ~lanes] = 0
    _move(waves, waves.memory, offsets, lanes, data, name, is_load)
    if to_shared:
        targets = waves.scalars[M0].astype(np.int64) + instruction.number("offset") + LANE * size
        _move_shared(waves, targets, data, name, is_load=False)


def _move_shared(waves: Waves, offsets: Array, data: Operand, name: str, is_load: bool) -> None:
    size = bytes_per_lane(name)
    if (offsets[waves.lanes] + size > waves.shared_bytes).any():
        raise Fault(f"byte {offsets[waves.lanes].max()} is outside the {waves.shared_bytes} of shared memory")
    if waves.shared_cycles and waves.active[0]:
        taken, conflict_free = bank_cycles(offsets[0], waves.lanes[0], size, is_load)
        waves.shared_cycles.taken += taken
        waves.shared_cycles.conflict_free += conflict_free
    _move(waves, waves.shared, (offsets + waves.shared_start)[waves.lanes], waves.lanes, data, name, is_load)


def shared_transfer(waves: Waves, instruction: Instruction) -> None:
    name, is_load, size = instruction.name, "read" in instruction.name, bytes_per_lane(instruction.name)
    address, *data = instruction.operands[::-1] if is_load else instruction.operands
    displacements = [instruction.number("offset")]
    if re.match("ds_(read|write)2", name):
        displacements = [instruction.number(f"offset{n}") * size * (64 if "st64" in name else 1) for n in (0, 1)]
        if is_load:
            data.append(replace(data[0], first=data[0].first + size // 4))
    # Both addresses are computed first, since a load may overwrite its own address register.
    parts = [(waves.word(address) + displacement).astype(np.int64) for displacement in displacements]
    for offsets, registers in zip(parts, data, strict=True):
        _move_shared(waves, offsets, registers, name, is_load)
    if name.endswith("_tr_b16"):  # on gfx950, each 16 lanes have read four rows of 16, and now get a column each
        pair = waves.registers(data[0])
        halves = np.ascontiguousarray(pair.transpose(1, 2, 0)).view(np.uint16).reshape(-1, 4, 16)
        words = np.ascontiguousarray(halves.transpose(0, 2, 1)).view(np.uint32).reshape(waves.count, -1, 2)
        np.copyto(pair, words.transpose(2, 0, 1), where=waves.active)
