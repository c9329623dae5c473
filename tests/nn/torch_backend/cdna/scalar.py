"""The scalar unit's arithmetic."""

import operator
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tests.nn.torch_backend.cdna.assembly import Instruction, parse_operand
from tests.nn.torch_backend.cdna.integers import COMPARISONS, bit_field, reverse_bits, with_carry
from tests.nn.torch_backend.cdna.memory import Array
from tests.nn.torch_backend.cdna.waves import Handler, Waves

_Operation: TypeAlias = tuple[str, Callable[..., tuple[Any, Array]]]
"""The types of the result and the sources, and a function from SCC and the sources to the result and the new SCC."""

_LOGIC: dict[str, Callable[[Any, Any], Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
}


def _with_overflow(exact: Array) -> tuple[Array, Array]:
    return exact, exact != exact.astype(np.int32)


def _with_nonzero(value: Array) -> tuple[Array, Array]:
    return value, value != 0


_OPERATIONS: dict[str, _Operation] = {
    "mov_b32": ("u32 u32", lambda scc, a: (a, scc)),
    "mov_i32": ("i32 i32", lambda scc, a: (a, scc)),
    "mov_b64": ("u64 u64", lambda scc, a: (a, scc)),
    "cselect_b32": ("u32 u32 u32", lambda scc, a, b: (np.where(scc, a, b), scc)),
    "cselect_b64": ("u64 u64 u64", lambda scc, a, b: (np.where(scc, a, b), scc)),
    "sext_i32_i16": ("i32 i32", lambda scc, a: (a.astype(np.int16), scc)),
    "sext_i32_i8": ("i32 i32", lambda scc, a: (a.astype(np.int8), scc)),
    "abs_i32": ("i32 i32", lambda scc, a: _with_nonzero(abs(a))),
    "add_i32": ("i32 i32 i32", lambda scc, a, b: _with_overflow(a + b)),
    "sub_i32": ("i32 i32 i32", lambda scc, a, b: _with_overflow(a - b)),
    "add_u32": ("u32 u32 u32", lambda scc, a, b: with_carry(a + b)),
    "sub_u32": ("u32 u32 u32", lambda scc, a, b: with_carry(a - b)),
    "addc_u32": ("u32 u32 u32", lambda scc, a, b: with_carry(a + b + scc)),
    "subb_u32": ("u32 u32 u32", lambda scc, a, b: with_carry(a - b - scc)),
    "mul_i32": ("i32 i32 i32", lambda scc, a, b: (a * b, scc)),
    "mul_hi_i32": ("i32 i32 i32", lambda scc, a, b: (a * b >> 32, scc)),
    "mul_hi_u32": ("u32 u32 u32", lambda scc, a, b: (a * b >> 32, scc)),
    "min_i32": ("i32 i32 i32", lambda scc, a, b: (np.minimum(a, b), a < b)),
    "min_u32": ("u32 u32 u32", lambda scc, a, b: (np.minimum(a, b), a < b)),
    "max_i32": ("i32 i32 i32", lambda scc, a, b: (np.maximum(a, b), a > b)),
    "not_b32": ("i32 i32", lambda scc, a: _with_nonzero(~a)),
    "brev_b32": ("u32 u32", lambda scc, a: (reverse_bits(a), scc)),
    "lshl_b32": ("u32 u32 u32", lambda scc, a, b: _with_nonzero((a << (b & 31)).astype(np.uint32))),
    "lshl_b64": ("i64 i64 u32", lambda scc, a, b: _with_nonzero(a << (b & 63))),
    "lshr_b32": ("u32 u32 u32", lambda scc, a, b: _with_nonzero(a >> (b & 31))),
    "ashr_i32": ("i32 i32 u32", lambda scc, a, b: _with_nonzero(a >> (b & 31))),
    "ashr_i64": ("i64 i64 u32", lambda scc, a, b: _with_nonzero(a >> (b & 63))),
    "bfe_i32": ("i32 i32 u32", lambda scc, a, b: _with_nonzero(bit_field(a.astype(np.int32), b, b >> 16))),
    "bfe_u32": ("u32 u32 u32", lambda scc, a, b: _with_nonzero(bit_field(a, b, b >> 16))),
    "bitset0_b32": ("u32 u32 u32", lambda scc, a, b: (a & ~(1 << (b & 31)), scc)),
    "bitset1_b32": ("u32 u32 u32", lambda scc, a, b: (a | 1 << (b & 31), scc)),
    "bitcmp0_b32": ("none u32 u32", lambda scc, a, b: (None, a >> (b & 31) & 1 == 0)),
    "bitcmp1_b32": ("none u32 u32", lambda scc, a, b: (None, a >> (b & 31) & 1 == 1)),
}


def _operation(name: str) -> _Operation:
    if match := re.fullmatch(r"cmp_(\w+)_(\w+)", name):
        compare = COMPARISONS[match[1]]
        return f"none {match[2]} {match[2]}", lambda scc, a, b: (None, compare(a, b))
    if match := re.fullmatch(rf"({'|'.join(_LOGIC)})_b(\d+)", name):
        combine = _LOGIC[match[1]]
        return f"u{match[2]} " * 3, lambda scc, a, b: _with_nonzero(combine(a, b))
    if match := re.fullmatch(r"lshl(\d)_add_u32", name):
        shift = int(match[1])
        return "u32 u32 u32", lambda scc, a, b: with_carry((a << shift) + b)
    return _OPERATIONS[name]


def arithmetic(name: str) -> Handler:
    """Return the handler of a scalar instruction. Raises `KeyError` if it is unknown."""
    name, has_short_constant = re.subn(r"^(mov|add|mul|cmp)k_", r"\1_", name.removeprefix("s_"))
    signature, compute = _operation(name)
    result_kind, *kinds = signature.split()

    def handle(waves: Waves, instruction: Instruction) -> None:
        # An instruction with an operand too few, such as s_addk_i32, also reads its target.
        sources = [waves.read(*pair) for pair in zip(instruction.operands[-len(kinds) :], kinds, strict=True)]
        sources = [source if source.itemsize == 8 else source.astype(np.int64) for source in sources]
        if has_short_constant and kinds[-1] == "i32":
            sources[-1] = sources[-1].astype(np.int16).astype(np.int64)
        value, condition = compute(waves.condition, *sources)
        if result_kind != "none":
            waves.write(instruction.operands[0], value, result_kind)
        waves.set_condition(condition)

    return handle


def save_exec(waves: Waves, instruction: Instruction) -> None:
    """Save the mask of executing lanes, and combine it with the source."""
    (target, source), mask = instruction.operands, parse_operand("exec")
    before = waves.read(mask, "u64")
    after = _LOGIC[instruction.name.split("_")[1]](waves.read(source, "u64"), before)
    waves.write(target, before, "u64")
    waves.write(mask, after, "u64")
    waves.set_condition(after != 0)
