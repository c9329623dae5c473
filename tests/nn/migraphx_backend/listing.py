"""Reads the main module of a program as MIGraphX prints it."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

LINE = re.compile(r"(\S+) = ([@\w:]+).*?(?:\(([^()]*)\)(?:, \[\w+])?)? -> \[?\w+, \{([\d, ]*)}.*")
KERNELS = re.compile(r"gpu::(code_object|convolution|\w*gemm|pooling)|group")
ROCMLIR_FUSES = re.compile(
    r"(?:(?:abs|add|ceil|clip|convert|div|erf|exp|floor|log|mul|neg|pow|recip|relu|rsqrt|sigmoid|sqrt|sub|tanh|where)_)+"
    r"kernel"
)
"""The names of kernels that MIGraphX 7.2 would fuse into a convolution. One other operator rules a kernel out."""


@dataclass(frozen=True)
class Instruction:
    text: str
    operator: str
    elements: int
    inputs: tuple["Instruction", ...] = field(repr=False, compare=False)
    last_weight: int
    """The highest number among the weights that it depends on, or -1."""

    @property
    def is_kernel(self):
        return bool(KERNELS.fullmatch(self.operator))


def instructions(listing):
    found = {}
    for line in listing.split('module: "')[1].splitlines():
        if match := LINE.fullmatch(line):
            name, operator, inputs, lengths = match.groups()
            inputs = tuple(found[each] for each in inputs.split(",")) if inputs else ()
            weights = [each.last_weight for each in inputs]
            weights += map(int, re.findall(r"^weight(\d+)$", name))
            elements = math.prod(map(int, re.findall(r"\d+", lengths)))
            found[name] = Instruction(line, operator, elements, inputs, max(weights, default=-1))
    return list(found.values())


def kernels_after_convolutions(program, weights):
    """Return the names of the kernels that read those convolutions whose last weight is among `weights`.

    A convolution's bias may be a kernel of its own, in which case the kernels after it are included too.
    """

    def follows(each):
        if each.operator == "gpu::convolution":
            return each.last_weight in weights
        return (not each.is_kernel or "=add_kernel" in each.text) and any(map(follows, each.inputs))

    readers = [each for each in program if "symbol_name=" in each.text and any(map(follows, each.inputs))]
    return [re.search(r"symbol_name=(\w+)", each.text)[1] for each in readers]


def kernels_by_part(listing, first_weights):
    """Count the kernels before the first of these weights, and from each to the next.

    A fused kernel counts towards the last part that it covers.
    """
    kernels = [each for each in instructions(listing) if each.is_kernel]
    parts = Counter(sum(first <= kernel.last_weight for first in first_weights) for kernel in kernels)
    return [parts[part] for part in range(len(first_weights) + 1)]
