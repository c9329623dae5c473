"""Runs a kernel's programs: their arguments, the choice of each instruction's handler, branches and barriers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

import numpy as np
import torch

from tests.nn.torch_backend.cdna import lanes, scalar, transfers, vector
from tests.nn.torch_backend.cdna.assembly import EXEC, VCC, Code, Instruction, declared, parse
from tests.nn.torch_backend.cdna.memory import BARRIER_SHIFT, Array, Fault, GlobalMemory
from tests.nn.torch_backend.cdna.waves import LANES, Handler, SharedCycles, Waves

Argument: TypeAlias = torch.Tensor | int | float

_WAVES_AT_ONCE = 96
_CONTROL = r"s_(c?branch\w*|barrier|endpgm)"
_HANDLERS: dict[str, Handler] = {
    r"s_(nop|waitcnt|setprio|sleep)|sched_\w+": lambda waves, instruction: None,
    r"s_\w+_saveexec_b64": scalar.save_exec,
    r"v_pk_(add_f|mul_f|fma_f|mov_b)32": vector.packed,
    r"v_fma_mix\w+": vector.mixed_fma,
    r"v_bitop3_b(16|32)": vector.truth_table,
    r"v_(div_scale_f32|mad_[ui]64_[ui]32|(addc?|subb?(rev)?)_co_u32)": vector.with_flag,
    r"v_mfma_(f32_(16x16x(16|32)|32x32x(8|16))_?f16|i32_\w+i8)": lanes.matrix_product,
    r"v_writelane_b32": lanes.write_lane,
    r"v_read(first)?lane_b32": lanes.read_lane,
    r"v_permlane(16|32)_swap_b32": lanes.swap_lanes,
    r"ds_(bpermute|swizzle)_b32": lanes.shuffle,
    r"s_load_dword\w*": transfers.scalar_load,
    r"global_(load|store)_(dword|[us]?short|[us]?byte)\w*": transfers.global_transfer,
    r"buffer_(load|store)_(dword|[us]?short|[us]?byte)\w*": transfers.buffer_transfer,
    r"ds_(read|write)(2|2st64)?_[bui]\d+(_d16(_hi)?|_tr_b16)?": transfers.shared_transfer,
}


@dataclass(frozen=True)
class Kernel:
    """Compiled code, and what it is launched with."""

    assembly: str
    arguments: Sequence[Argument]
    programs: int
    warps: int
    shared_bytes: int


@dataclass
class Trace:
    """What the programs of one `execute` did."""

    instructions: Counter[str] = field(default_factory=Counter)
    """How often each mnemonic ran, summed over all waves."""
    shared_cycles: SharedCycles = field(default_factory=SharedCycles)
    """Those of the first wave."""


def execute(kernel: Kernel, programs: Sequence[int] | None = None, *, watch_races: bool = True) -> Trace:
    """Run all of the kernel's programs, or the given ones, on its tensors in place."""
    code, trace = parse(kernel.assembly), Trace()
    tensors = [argument for argument in kernel.arguments if isinstance(argument, torch.Tensor)]
    storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in tensors}
    arrays = [torch.empty(0, dtype=torch.uint8).set_(storage).numpy() for storage in storages.values()]
    # The compiler may load a few words past the last argument.
    block = np.zeros(declared(kernel.assembly, "kernarg_segment_size") + 64, np.uint8)
    memory = GlobalMemory([*arrays, block], watch_races)
    moves = {pointer: memory.address_of(number) - pointer for number, pointer in enumerate(storages)}
    _write_arguments(kernel, moves, memory.bytes_of(len(arrays)))

    numbers = np.arange(kernel.programs) if programs is None else np.asarray(programs)
    for index, some in enumerate(np.array_split(numbers, -(-len(numbers) * kernel.warps // _WAVES_AT_ONCE))):
        waves = Waves(some, kernel.warps, kernel.shared_bytes, memory, watch_races)
        waves.shared_cycles = None if index else trace.shared_cycles
        _set_initial_scalars(waves, kernel.assembly, memory.address_of(len(arrays)), some)
        with np.errstate(all="ignore"):
            counts = _run(waves, code)
        for instruction, count in zip(code.instructions, counts.tolist(), strict=True):
            trace.instructions[instruction.name] += count
    for number, array in enumerate(arrays):
        array[:] = memory.bytes_of(number)
    return trace


def _write_arguments(kernel: Kernel, moves: dict[int, int], block: Array) -> None:
    """Fill the block of arguments. `moves` has what to add to a pointer into each storage, by the storage's address."""
    hidden = {"hidden_block_count_x": kernel.programs, "hidden_group_size_x": LANES * kernel.warps}
    given = list(kernel.arguments)
    for offset, size, kind in re.findall(
        r"\.offset:\s*(\d+)\s+\.size:\s*(\d+)\s+\.value_kind:\s*(\w+)", kernel.assembly
    ):
        value = hidden.get(kind, 0) if kind.startswith("hidden") else given.pop(0)
        if isinstance(value, torch.Tensor):
            value = value.data_ptr() + moves[value.untyped_storage().data_ptr()]
        number = np.array([value], f"{'f' if isinstance(value, float) else 'i'}{size}")
        block[int(offset) : int(offset) + int(size)] = number.view(np.uint8)
    assert not given, "the kernel takes fewer arguments than it was given"


def _set_initial_scalars(waves: Waves, assembly: str, arguments_address: int, programs: Array) -> None:
    """Set the address of the arguments and the program's number, in the registers that the descriptor asks for."""
    sizes = {"private_segment_buffer": 4, "dispatch_ptr": 2, "queue_ptr": 2}
    first = sum(size * declared(assembly, f"amdhsa_user_sgpr_{name}") for name, size in sizes.items())
    waves.scalars[first + 1], waves.scalars[first] = divmod(arguments_address, 1 << 32)
    waves.scalars[declared(assembly, "amdhsa_user_sgpr_count"), :, 0] = programs[waves.program]


@cache
def _handler(name: str) -> Handler | None:
    """Return the function that executes an instruction, or None for one that steers the waves."""
    if re.fullmatch(_CONTROL, name):
        return None
    for pattern, handler in _HANDLERS.items():
        if re.fullmatch(pattern, name):
            return handler
    try:
        return scalar.arithmetic(name) if name.startswith("s_") else vector.arithmetic(name)
    except KeyError:
        raise NotImplementedError(f"the emulator lacks {name}") from None


def _run(waves: Waves, code: Code) -> Array:
    """Run the waves to their end, and return how many of them passed each instruction.

    Those that are furthest behind go first and stop at each label, so that waves that parted meet again.
    """
    handlers, joins = [_handler(instruction.name) for instruction in code.instructions], set(code.labels.values())
    counts, places = np.zeros(len(handlers), int), np.zeros(waves.count, int)
    at_barrier, ended = np.zeros((2, waves.count), bool)
    while not ended.all():
        released = at_barrier & (np.bincount(waves.program, ~at_barrier & ~ended) == 0)[waves.program]
        waves.stamps[released] += 1 << BARRIER_SHIFT
        at_barrier &= ~released
        ready = ~at_barrier & ~ended
        start = place = int(places[ready].min())
        waves.activate(active := ready & (places == start))
        while place == start or place not in joins:
            instruction, handler = code.instructions[place], handlers[place]
            place += 1
            if handler is None:
                break
            try:
                handler(waves, instruction)
            except Fault as fault:
                raise Fault(f"{fault}, in instruction {place}: {instruction.text}") from None
        counts[start:place] += active.sum()
        places[active] = place
        at_barrier |= active & (instruction.name == "s_barrier")
        ended |= active & (instruction.name == "s_endpgm")
        if "branch" in instruction.name:
            places[active & _takes_branch(waves, instruction)] = code.labels[instruction.operands[0].text]
    return counts


def _takes_branch(waves: Waves, instruction: Instruction) -> Array:
    """Return [W]."""
    if instruction.name == "s_branch":
        return np.ones(waves.count, bool)
    test = instruction.name.removeprefix("s_cbranch_")
    is_set = waves.condition[:, 0] if "scc" in test else waves.mask_in(VCC if "vcc" in test else EXEC).any(1)
    return np.asarray(is_set == test.endswith(("1", "nz")))
