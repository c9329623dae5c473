"""The registers of the waves that run together, and how an instruction reads and writes them.

An operand is read or written as one of these types: "u16", "u32", "u64", "i32", "i64", "f16" (held as FP32), "f32", or
"mask", which has a bool for each lane.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from tests.nn.torch_backend.cdna.assembly import EXEC, Instruction, Operand
from tests.nn.torch_backend.cdna.memory import POISON, PROGRAM_SHIFT, Array, GlobalMemory, Memory

LANES = 64
LANE = np.arange(LANES)
SPARE_REGISTER = 512
"""The first of four vector registers that no kernel has, for the emulator's own use."""
FIELDS = {"DWORD": (0, 32), "WORD_0": (0, 16), "WORD_1": (16, 16)} | {f"BYTE_{n}": (8 * n, 8) for n in range(4)}
"""The first bit and the width of each part of a register that an instruction can select."""

_HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
_WIDTHS = {"u16": 16, "f16": 16, "u64": 64, "i64": 64}
_VIEWS = {"i32": np.int32, "f32": np.float32, "i64": np.int64}


@dataclass
class SharedCycles:
    """How long shared memory serves one wave."""

    taken: int = 0
    conflict_free: int = 0


class Waves:
    """Some whole programs. Each instruction runs at once for all waves that stand at it, which are `active`."""

    def __init__(self, programs: Array, warps: int, shared_bytes: int, memory: GlobalMemory, watched: bool) -> None:
        self.count = len(programs) * warps
        self.program, wave = np.divmod(np.arange(self.count), warps)
        """[W]. An index into `programs`."""
        self.stamps = (programs[self.program].astype(np.int64) << PROGRAM_SHIFT | wave)[:, None]
        self.vectors = np.full((SPARE_REGISTER + 4, self.count, LANES), POISON, np.uint32)
        self.scalars = np.full((EXEC + 2, self.count, 1), POISON, np.uint32)
        self.condition: Array = np.zeros((self.count, 1), bool)
        """The scalar condition code, SCC."""
        self.vectors[0], self.scalars[EXEC:] = wave[:, None] * LANES + LANE, 0xFFFFFFFF

        words = -(-shared_bytes // 4)
        self.memory, self.shared_bytes = memory, shared_bytes
        self.shared = Memory("shared", np.full(len(programs) * words, POISON, np.uint32), watched)
        self.shared_start = (self.program * words * 4)[:, None]
        self.shared_cycles: SharedCycles | None = None
        """If set, it counts for the first wave."""
        self.activate(np.ones(self.count, bool))

    def activate(self, waves: Array) -> None:
        self.active, self.all_active = waves[:, None], bool(waves.all())
        self.executing = self.mask_in(EXEC)
        self.lanes = self.executing & self.active
        """[W, 64]. The lanes that a vector instruction writes."""
        self.all_lanes = bool(self.lanes.all())

    def mask_in(self, first: int) -> Array:
        """Return the bits [W, 64] of a pair of scalar registers."""
        pair = np.ascontiguousarray(self.scalars[first : first + 2, :, 0].T)
        return np.unpackbits(pair.view(np.uint8), axis=1, bitorder="little").view(bool)

    def registers(self, operand: Operand) -> Array:
        """Return a view [count, W, 64 or 1] of the operand's registers."""
        file = self.vectors if operand.file == "vector" else self.scalars
        return file[operand.first : operand.first + operand.count]

    def word(self, operand: Operand, index: int = 0) -> Array:
        """Return 32 bits of an operand, without its modifiers."""
        if operand.file is None:
            return _constant(operand, 32) if index == 0 else _upper_word(operand)
        word: Array = (self.vectors if operand.file == "vector" else self.scalars)[operand.first + index]
        return word

    def read(self, operand: Operand, kind: str, field: str | None = None) -> Array:
        if kind == "mask":
            return self.mask_in(operand.first) if operand.file else np.array([[operand.constant != 0]])
        width = _WIDTHS.get(kind, 32)
        value = self.word(operand) if operand.file else _constant(operand, width)
        if width == 64 and operand.count == 2:
            value = value.astype(np.uint64) | self.word(operand, 1).astype(np.uint64) << 32
        if field:
            first, bits = FIELDS[field]
            value = value << 32 - first - bits
            value = ((value.view(np.int32) if operand.sign_extended else value) >> 32 - bits).view(np.uint32)
        if width == 16:
            value = _HALVES[value & 0xFFFF] if kind == "f16" else value & 0xFFFF
        elif kind in _VIEWS:
            value = value.view(_VIEWS[kind])
        if kind == "u32" and (operand.absolute or operand.negated):  # a selection acts on the sign bit of a float
            return value & (0x7FFFFFFF if operand.absolute else 0xFFFFFFFF) ^ operand.negated << 31
        value = np.abs(value) if operand.absolute else value
        return -value if operand.negated else value

    def set_word(self, operand: Operand, value: Array, index: int = 0, lanes: Array | None = None) -> None:
        register = operand.first + index
        if operand.file == "vector":
            np.copyto(self.vectors[register], value, where=(self.all_lanes or self.lanes) if lanes is None else lanes)
        else:
            np.copyto(self.scalars[register], value, where=self.active)
            if register >= EXEC:
                self.activate(self.active[:, 0])

    def write(self, operand: Operand, value: Array, kind: str, lanes: Array | None = None) -> None:
        if kind == "mask":
            value = np.ascontiguousarray(np.packbits(value & self.executing, axis=1, bitorder="little")).view(np.uint64)
        if kind in ("mask", "u64", "i64"):
            for index, word in enumerate([value.astype(np.uint32), (value >> 32).astype(np.uint32)]):
                self.set_word(operand, word, index)
        else:
            self.set_word(operand, to_bits(value, kind), lanes=lanes)

    def set_condition(self, value: Array) -> None:
        self.condition = np.where(self.active, value, self.condition)


Handler: TypeAlias = Callable[[Waves, Instruction], None]


def to_bits(value: Array, kind: str) -> Array:
    """Return the value as a register holds it."""
    if kind == "f16":
        return value.astype(np.float16).view(np.uint16).astype(np.uint32)
    if kind == "f32":
        return value.astype(np.float32).view(np.uint32)
    return value.astype(np.uint32) & 0xFFFF if kind == "u16" else value.astype(np.uint32)


@cache
def _constant(operand: Operand, width: int) -> Array:
    dtype = np.uint64 if width == 64 else np.uint32
    if operand.constant is None:
        raise NotImplementedError(f"the operand {operand.text}")
    if isinstance(operand.constant, float):
        return np.array([[operand.constant]], f"f{width // 8}").view(f"u{width // 8}").astype(dtype)
    return np.array([[operand.constant % (1 << width)]], dtype)


def _upper_word(operand: Operand) -> Array:
    return (_constant(operand, 64) >> 32).astype(np.uint32) * isinstance(operand.constant, int)
