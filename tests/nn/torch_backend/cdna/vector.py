"""The vector unit's arithmetic, in which each lane computes on its own."""

import operator
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tests.nn.torch_backend.cdna.assembly import Instruction
from tests.nn.torch_backend.cdna.integers import COMPARISONS, bit_field, reverse_bits, with_carry
from tests.nn.torch_backend.cdna.lanes import dpp_source
from tests.nn.torch_backend.cdna.memory import Array
from tests.nn.torch_backend.cdna.waves import FIELDS, LANES, Handler, Waves, to_bits

_Operation: TypeAlias = tuple[str, Callable[..., Any]]
"""The types of the result and the sources, and the function that computes the result."""


def _same(a: Array) -> Array:
    return a


def _fma(a: Array, b: Array, c: Array) -> Any:
    return a.astype(np.float64) * b + c


def _low24(a: Array) -> Array:
    return a << 8 >> 8


def _saturate(a: Array, dtype: type[np.integer]) -> Any:
    return np.clip(np.nan_to_num(a.astype(np.float64)), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(np.int64)


def _fp16_toward_zero(a: Array) -> Any:
    """Return the bits. Where the nearest FP16 number is too large, the one before it is the answer."""
    return to_bits(a, "f16") - (np.abs(a.astype(np.float16)) > np.abs(a))


def _median(a: Array, b: Array, c: Array) -> Array:
    low, high = np.fmin(a, b), np.fmax(a, b)
    return np.where(np.isnan(a) | np.isnan(b) | np.isnan(c), np.fmin(low, c), np.fmax(low, np.fmin(high, c)))


def _permute_bytes(a: Array, b: Array, selectors: Array) -> Any:
    both = a.astype(np.uint64) << 32 | b
    result: Array = np.zeros(1, np.uint64)
    for byte in range(4):
        pick = (selectors >> 8 * byte & 255).astype(np.uint64)
        if ((pick >= 8) & (pick < 12)).all():
            raise NotImplementedError("v_perm_b32 with a sign")
        result = result | np.where(pick < 8, both >> (pick & 7) * 8 & 255, (pick > 12) * np.uint64(255)) << 8 * byte
    return result


_OPERATIONS: dict[str, _Operation] = {
    # Moves
    "mov_b32": ("u32 u32", _same),
    "mov_b64": ("u64 u64", _same),
    "accvgpr_read_b32": ("u32 u32", _same),
    "accvgpr_write_b32": ("u32 u32", _same),
    "accvgpr_mov_b32": ("u32 u32", _same),
    "cndmask_b32": ("u32 u32 u32 mask", lambda a, b, mask: np.where(mask, b, a)),
    # Bits
    "not_b32": ("u32 u32", operator.inv),
    "bfrev_b32": ("u32 u32", reverse_bits),
    "and_b32": ("u32 u32 u32", operator.and_),
    "or_b32": ("u32 u32 u32", operator.or_),
    "xor_b32": ("u32 u32 u32", operator.xor),
    "or3_b32": ("u32 u32 u32 u32", lambda a, b, c: a | b | c),
    "and_or_b32": ("u32 u32 u32 u32", lambda a, b, c: a & b | c),
    "bfi_b32": ("u32 u32 u32 u32", lambda a, b, c: a & b | ~a & c),
    "bfe_u32": ("u32 u32 u32 u32", bit_field),
    "bfe_i32": ("i32 i32 u32 u32", bit_field),
    "perm_b32": ("u32 u32 u32 u32", _permute_bytes),
    "pack_b32_f16": ("u32 u16 u16", lambda a, b: a | b << 16),
    # Shifts
    "lshlrev_b16": ("u16 u16 u16", lambda a, b: b << (a & 15)),
    "lshrrev_b16": ("u16 u16 u16", lambda a, b: b >> (a & 15)),
    "lshlrev_b32": ("u32 u32 u32", lambda a, b: b << (a & 31)),
    "lshrrev_b32": ("u32 u32 u32", lambda a, b: b >> (a & 31)),
    "ashrrev_i32": ("i32 i32 i32", lambda a, b: b >> (a & 31)),
    "lshlrev_b64": ("u64 u32 u64", lambda a, b: b << (a & 63)),
    "lshrrev_b64": ("u64 u32 u64", lambda a, b: b >> (a & 63)),
    "lshl_or_b32": ("u32 u32 u32 u32", lambda a, b, c: a << (b & 31) | c),
    "lshl_add_u32": ("u32 u32 u32 u32", lambda a, b, c: (a << (b & 31)) + c),
    "lshl_add_u64": ("u64 u64 u32 u64", lambda a, b, c: (a << (b & 7)) + c),
    "add_lshl_u32": ("u32 u32 u32 u32", lambda a, b, c: a + b << (c & 31)),
    "alignbit_b32": ("u32 u32 u32 u32", lambda a, b, c: (a.astype(np.uint64) << 32 | b) >> (c & 31)),
    # Integers
    "add_u16": ("u16 u16 u16", operator.add),
    "sub_u16": ("u16 u16 u16", operator.sub),
    "mul_lo_u16": ("u16 u16 u16", operator.mul),
    "mad_legacy_u16": ("u16 u16 u16 u16", lambda a, b, c: a * b + c),
    "add_u32": ("u32 u32 u32", operator.add),
    "sub_u32": ("u32 u32 u32", operator.sub),
    "subrev_u32": ("u32 u32 u32", lambda a, b: b - a),
    "add3_u32": ("u32 u32 u32 u32", lambda a, b, c: a + b + c),
    "xad_u32": ("u32 u32 u32 u32", lambda a, b, c: (a ^ b) + c),
    "mul_lo_u32": ("u32 u32 u32", operator.mul),
    "mul_hi_u32": ("u32 u32 u32", lambda a, b: a.astype(np.uint64) * b >> 32),
    "mul_hi_i32": ("i32 i32 i32", lambda a, b: a.astype(np.int64) * b >> 32),
    "mul_u32_u24": ("u32 u32 u32", lambda a, b: _low24(a) * _low24(b)),
    "mul_i32_i24": ("i32 i32 i32", lambda a, b: _low24(a) * _low24(b)),
    "mad_u32_u24": ("u32 u32 u32 u32", lambda a, b, c: _low24(a) * _low24(b) + c),
    "mad_i32_i24": ("i32 i32 i32 i32", lambda a, b, c: _low24(a) * _low24(b) + c),
    "min_i32": ("i32 i32 i32", np.minimum),
    "max_i32": ("i32 i32 i32", np.maximum),
    "min_u32": ("u32 u32 u32", np.minimum),
    "max_u32": ("u32 u32 u32", np.maximum),
    "min3_i32": ("i32 i32 i32 i32", lambda a, b, c: np.minimum(np.minimum(a, b), c)),
    "max3_i32": ("i32 i32 i32 i32", lambda a, b, c: np.maximum(np.maximum(a, b), c)),
    # Floating point
    "add_f32": ("f32 f32 f32", operator.add),
    "sub_f32": ("f32 f32 f32", operator.sub),
    "subrev_f32": ("f32 f32 f32", lambda a, b: b - a),
    "mul_f32": ("f32 f32 f32", operator.mul),
    **dict.fromkeys(("fma_f32", "fmac_f32", "fmaak_f32", "fmamk_f32"), ("f32 f32 f32 f32", _fma)),
    "min_f32": ("f32 f32 f32", np.fmin),
    "max_f32": ("f32 f32 f32", np.fmax),
    "max3_f32": ("f32 f32 f32 f32", lambda a, b, c: np.fmax(np.fmax(a, b), c)),
    "maximum3_f32": ("f32 f32 f32 f32", lambda a, b, c: np.maximum(np.maximum(a, b), c)),
    "med3_f32": ("f32 f32 f32 f32", _median),
    "exp_f32": ("f32 f32", np.exp2),
    "sqrt_f32": ("f32 f32", np.sqrt),
    "rsq_f32": ("f32 f32", lambda a: 1 / np.sqrt(a.astype(np.float64))),
    "rcp_f32": ("f32 f32", np.reciprocal),
    "rcp_iflag_f32": ("f32 f32", np.reciprocal),
    "trunc_f32": ("f32 f32", np.trunc),
    "rndne_f32": ("f32 f32", np.rint),
    "ldexp_f32": ("f32 f32 i32", np.ldexp),
    # A division's last instruction is given both operands, so the scaling steps before it are left out.
    "div_fmas_f32": ("f32 f32 f32 f32", _fma),
    "div_fixup_f32": ("f32 f32 f32 f32", lambda _, denominator, numerator: numerator / denominator),
    # Conversions
    "cvt_f16_f32": ("f16 f32", _same),
    "cvt_f32_f16": ("f32 f16", _same),
    "cvt_f32_i32": ("f32 i32", _same),
    "cvt_f32_u32": ("f32 u32", _same),
    "cvt_f32_ubyte0": ("f32 u32", lambda a: a & 255),
    "cvt_u32_f32": ("u32 f32", lambda a: _saturate(a, np.uint32)),
    "cvt_i32_f32": ("i32 f32", lambda a: _saturate(a, np.int32)),
    "cvt_pk_f16_f32": ("u32 f32 f32", lambda a, b: to_bits(a, "f16") | to_bits(b, "f16") << 16),
    "cvt_pkrtz_f16_f32": ("u32 f32 f32", lambda a, b: _fp16_toward_zero(a) | _fp16_toward_zero(b) << 16),
}
_PACKED: dict[str, Callable[..., Any]] = {"add": operator.add, "mul": operator.mul, "fma": _fma}


def arithmetic(name: str) -> Handler:
    """Return the handler of a vector instruction with one result. Raises `KeyError` if it is unknown."""
    if match := re.fullmatch(r"v_cmp_(\w+)_(u16|[uif]32|[ui]64)", name):
        signature, compute = f"mask {match[2]} {match[2]}", COMPARISONS[match[1]]
    else:
        signature, compute = _OPERATIONS[name.removeprefix("v_")]
    result_kind, *kinds = signature.split()

    def handle(waves: Waves, instruction: Instruction) -> None:
        (target, *operands), modifiers = instruction.operands, instruction.modifiers
        if "op_sel" in modifiers:
            raise NotImplementedError(instruction.text)
        if name == "v_fmac_f32":
            operands.append(target)
        pairs = enumerate(zip(operands, kinds, strict=True))
        sources, lanes = [waves.read(*pair, modifiers.get(f"src{index}_sel")) for index, pair in pairs], None
        if instruction.is_dpp:
            sources[0], lanes = dpp_source(waves, instruction, sources[0])
        value, kind = compute(*sources), result_kind
        if field := modifiers.get("dst_sel"):
            first, width = FIELDS[field]
            mask = np.uint32((1 << width) - 1 << first)
            kept = waves.word(target) & {"UNUSED_PAD": np.uint32(0), "UNUSED_PRESERVE": ~mask}[modifiers["dst_unused"]]
            value, kind = to_bits(value, kind) << first & mask | kept, "u32"
        waves.write(target, value, kind, lanes)

    return handle


def with_flag(waves: Waves, instruction: Instruction) -> None:
    """Run an instruction whose second result is a mask, such as the carries of a sum."""
    name, (target, flag, *operands) = instruction.name, instruction.operands
    if name == "v_div_scale_f32":
        value, kind, carry = waves.read(operands[0], "f32"), "f32", np.zeros((1, LANES), bool)
    elif name.startswith("v_mad_"):
        kind, narrow = name.split("_")[2:]
        added = waves.read(operands[2], kind)
        value = waves.read(operands[0], narrow).astype(added.dtype) * waves.read(operands[1], narrow) + added
        carry = value < added
    else:
        a, b = (waves.read(operand, "u32").astype(np.int64) for operand in operands[:2])
        a, b = (b, a) if "rev" in name else (a, b)
        b = b + waves.read(operands[2], "mask") if operands[2:] else b
        (value, carry), kind = with_carry(a + b if "add" in name else a - b), "u32"
    waves.write(target, value, kind)
    waves.write(flag, carry, "mask")


def packed(waves: Waves, instruction: Instruction) -> None:
    """Run an instruction on a pair of 32-bit numbers in each lane."""
    target, *operands = instruction.operands
    low_picks, high_picks = instruction.flags("op_sel"), instruction.flags("op_sel_hi", 1)

    def half(picks: list[int], signs: list[int]) -> Array:
        values = (waves.word(*pair).view(np.float32) for pair in zip(operands, picks, strict=False))
        signed = (-value if sign else value for value, sign in zip(values, signs, strict=False))
        return to_bits(_PACKED[instruction.name.split("_")[2]](*signed), "f32")

    if instruction.name == "v_pk_mov_b32":
        halves = [waves.word(*pair).copy() for pair in zip(operands, low_picks, strict=False)]
    else:
        halves = [half(low_picks, instruction.flags("neg_lo")), half(high_picks, instruction.flags("neg_hi"))]
    for index, word in enumerate(halves):
        waves.set_word(target, word, index)


def mixed_fma(waves: Waves, instruction: Instruction) -> None:
    """Multiply and add, where each source and the result is either FP32 or one half of a register."""
    target, *operands = instruction.operands
    choices = zip(operands, instruction.flags("op_sel_hi"), instruction.flags("op_sel"), strict=False)
    sources = (
        waves.read(operand, "f16", f"WORD_{half}") if is_f16 else waves.read(operand, "f32")
        for operand, is_f16, half in choices
    )
    value = _fma(*sources)
    if instruction.name.endswith("f32"):
        waves.write(target, value, "f32")
    else:
        shift = 16 * ("mixhi" in instruction.name)
        waves.set_word(target, to_bits(value, "f16") << shift | waves.word(target) & 0xFFFF0000 >> shift)


def truth_table(waves: Waves, instruction: Instruction) -> None:
    """Compute any function of three bits, as gfx950 can."""
    target, *operands = instruction.operands
    words, result = [waves.word(operand) for operand in operands], np.zeros_like(waves.word(target))
    for row in range(8):
        if instruction.number("bitop3") >> row & 1:
            a, b, c = (word if row >> 2 - index & 1 else ~word for index, word in enumerate(words))
            result |= a & b & c
    waves.write(target, result, "u16" if instruction.name.endswith("16") else "u32")
