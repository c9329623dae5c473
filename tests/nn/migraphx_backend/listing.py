"""Reads the main module of a program as MIGraphX prints it."""

import math
import re
from collections import Counter
from dataclasses import dataclass

LINE = re.compile(r"(\S+) = ([@\w:]+).*?(?:\(([^()]*)\)(?:, \[\w+])?)? -> \[?\w+, \{([\d, ]*)}.*")
KERNELS = re.compile(r"gpu::(code_object|convolution|\w*gemm|pooling)|group")


@dataclass(frozen=True)
class Instruction:
    text: str
    operator: str
    elements: int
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
            weights = [found[each].last_weight for each in inputs.split(",")] if inputs else []
            weights += map(int, re.findall(r"^weight(\d+)$", name))
            elements = math.prod(map(int, re.findall(r"\d+", lengths)))
            found[name] = Instruction(line, operator, elements, max(weights, default=-1))
    return list(found.values())


def kernels_by_part(listing, first_weights):
    """Count the kernels before the first of these weights, and from each to the next.

    A fused kernel counts towards the last part that it covers.
    """
    kernels = [each for each in instructions(listing) if each.is_kernel]
    parts = Counter(sum(first <= kernel.last_weight for first in first_weights) for kernel in kernels)
    return [parts[part] for part in range(len(first_weights) + 1)]
