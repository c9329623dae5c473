"""A model of what a kernel asks of one of gfx942's compute units, counted from the instructions that it executes.

A unit has four SIMDs, each with a matrix and a vector pipeline, and one shared memory. The model knows nothing of
latency, global memory or power, so its figures compare kernels and are not speeds.
"""

import math
import re
from dataclasses import dataclass

from tests.nn.torch_backend.cdna.assembly import declared
from tests.nn.torch_backend.cdna.execution import Kernel, execute
from tests.nn.torch_backend.cdna.transfers import bytes_per_lane
from tests.nn.torch_backend.cdna.waves import LANES

UNITS, HERTZ = 304, 2.1e9
"""An MI300X's compute units and peak clock."""
SHARED_BYTES = 64 * 1024
_SIMDS, _REGISTERS, _MAX_WAVES = 4, 512, 8


@dataclass(frozen=True)
class Cost:
    """The cycles for which one program keeps each part of a unit busy, and what else limits it."""

    matrix: float
    vector: float
    shared: float
    conflicts: float
    """The cycles of shared memory, as a multiple of what they would be without bank conflicts."""
    barriers: float
    loaded_bytes: float
    """From global memory."""
    resident: int
    """How many programs a unit holds at once."""

    @property
    def serial(self) -> float:
        """The cycles if nothing overlaps."""
        return self.matrix + self.vector + self.shared

    @property
    def overlapped(self) -> float:
        """The cycles if everything does."""
        return max(self.matrix, self.vector, self.shared)


def matrix_cycles(name: str) -> int:
    sizes = re.match(r"v_mfma_\w+?_(\d+)x(\d+)x(\d+)", name)
    return math.prod(map(int, sizes.groups())) // (512 if "i8" in name else 256) if sizes else 0


def vector_cycles(name: str) -> int:
    """A matrix instruction too holds the vector pipeline while it issues."""
    return 16 if re.match("v_(exp|log|rcp|rsq|sqrt)_", name) else 4 * name.startswith("v_")


def resident_programs(kernel: Kernel) -> int:
    registers = declared(kernel.assembly, "amdhsa_next_free_vgpr")
    waves = min(_MAX_WAVES, _REGISTERS // (registers + -registers % 8))
    return min(waves * _SIMDS // kernel.warps, SHARED_BYTES // max(kernel.shared_bytes, 1))


def cost_of(kernel: Kernel, samples: int = 6) -> Cost:
    """Execute a few programs from all over the grid, and return their average cost."""
    step = kernel.programs // (samples + 1)
    programs = sorted({((number + 1) * step + number) % kernel.programs for number in range(samples)})
    trace = execute(kernel, programs, watch_races=False)
    counts = {name: count / len(programs) for name, count in trace.instructions.items()}
    loads = (name for name in counts if re.match("(global|buffer)_load", name))
    return Cost(
        matrix=sum(matrix_cycles(name) * count for name, count in counts.items()) / _SIMDS,
        vector=sum(vector_cycles(name) * count for name, count in counts.items()) / _SIMDS,
        shared=trace.shared_cycles.taken * kernel.warps,
        conflicts=trace.shared_cycles.taken / max(trace.shared_cycles.conflict_free, 1),
        barriers=counts.get("s_barrier", 0) / kernel.warps,
        loaded_bytes=sum(LANES * bytes_per_lane(name) * counts[name] for name in loads),
        resident=resident_programs(kernel),
    )
