"""Parses LLVM's assembly for CDNA."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

VCC, M0, EXEC = 106, 124, 126
"""The numbers of the scalar registers that have names."""
ACCUMULATORS = 256
"""The accumulator registers follow the ordinary vector registers, from this number on."""

_NAMED = {
    "vcc": (VCC, 2),
    "vcc_lo": (VCC, 1),
    "vcc_hi": (VCC + 1, 1),
    "m0": (M0, 1),
    "exec": (EXEC, 2),
    "exec_lo": (EXEC, 1),
    "exec_hi": (EXEC + 1, 1),
}
_MODIFIER = re.compile(
    r"\b([a-z]\w*):(\[[\d,]+]|swizzle\(.*\)|-?\w+)(?![\d\]])|\b(offen|idxen|clamp|row_\w*mirror|sc[01]|nt|glc|slc|lds)\b"
)
_UNSUPPORTED_MODIFIERS = {"idxen", "clamp", "mul", "div", "cbsz", "abid", "blgp"}


@dataclass(frozen=True)
class Operand:
    """A run of registers, a constant, or a word such as a label."""

    text: str
    file: Literal["vector", "scalar"] | None = None
    first: int = 0
    count: int = 1
    constant: int | float | None = None
    negated: bool = False
    absolute: bool = False
    sign_extended: bool = False


@dataclass(frozen=True, eq=False)
class Instruction:
    """One line of assembly."""

    text: str
    name: str
    """The mnemonic, without the suffix that names its encoding."""
    operands: tuple[Operand, ...]
    modifiers: dict[str, str]
    is_dpp: bool
    """True if each lane reads the first source from another lane."""

    def number(self, modifier: str) -> int:
        return int(self.modifiers.get(modifier) or "0", 0)

    def flags(self, modifier: str, default: int = 0) -> list[int]:
        """Return a modifier's list, such as `op_sel:[0,1]`, filled up to four entries."""
        given = [int(digit) for digit in self.modifiers.get(modifier, "")[1::2]]
        return given + [default] * (4 - len(given))


@dataclass(frozen=True, eq=False)
class Code:
    """A kernel's instructions, and the index of the one that follows each label."""

    instructions: list[Instruction]
    labels: dict[str, int]


@cache
def parse_operand(text: str) -> Operand:
    negated, absolute = bool(re.match(r"-[vsa|]|neg\(", text)), "|" in text or "abs(" in text
    bare = re.sub(r"^-(?=[vsa|])|neg\(|abs\(|sext\(|[|)]", "", text)
    file: Literal["vector", "scalar"] | None = None
    constant: int | float | None = None
    first, count = 0, 1
    if bare in _NAMED:
        file, (first, count) = "scalar", _NAMED[bare]
    elif match := re.fullmatch(r"([vsa])\[?(\d+)(?::(\d+)])?", bare):
        file = "scalar" if match[1] == "s" else "vector"
        first, count = int(match[2]) + ACCUMULATORS * (match[1] == "a"), int(match[3] or match[2]) - int(match[2]) + 1
    elif re.fullmatch(r"-?\d+\.\d+", bare):
        constant = float(bare)
    elif re.fullmatch(r"-?(0x[0-9a-f]+|\d+)", bare):
        constant = int(bare, 0)
    return Operand(bare, file, first, count, constant, negated, absolute, "sext(" in text)


def _parse_instruction(text: str) -> Instruction:
    mnemonic, _, rest = text.partition(" ")
    rest = "" if mnemonic == "s_waitcnt" else rest
    modifiers = {match[1] or match[3]: match[2] or "" for match in _MODIFIER.finditer(rest)}
    if modifiers.keys() & _UNSUPPORTED_MODIFIERS:
        raise NotImplementedError(text)
    operands = tuple(parse_operand(word.strip()) for word in _MODIFIER.sub("", rest).split(",") if word.strip())
    name = re.sub(r"_(e32|e64|dpp|sdwa)$", "", mnemonic)
    return Instruction(text, name, operands, modifiers, mnemonic.endswith("_dpp"))


@cache
def parse(assembly: str) -> Code:
    code = Code([], {})
    for line in assembly.partition(".amdhsa_kernel")[0].splitlines():
        line = line.partition(";")[0].strip()
        if line.endswith(":"):
            code.labels[line[:-1]] = len(code.instructions)
        elif line and not line.startswith("."):
            code.instructions.append(_parse_instruction(line))
    return code


def declared(assembly: str, name: str) -> int:
    """Return a number from the kernel's descriptor or metadata, such as `vgpr_count`, or 0 if it is left out."""
    match = re.search(rf"\.{name}:?\s+(\d+)", assembly)
    return int(match[1]) if match else 0
