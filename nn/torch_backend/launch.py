"""The types that describe work for the device: buffers, tiles, kernel launches and fused ops."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch

from katafleet.common.errors import KatafleetError

VENDOR = "amd" if torch.version.hip else "nvidia"
"""The GPU vendor that this build of torch supports."""


@dataclass(frozen=True)
class Buffer:
    """An array with one entry of `shape` per board, or per point. Equal buffers are the same memory."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float16
    per_point: bool = False

    @property
    def width(self) -> int:
        return self.shape[-1]


class Workspace:
    """The memory for one running batch of up to `boards` boards. A buffer is allocated when it is first asked for."""

    def __init__(
        self,
        boards: int,
        frame: int,
        device: torch.device,
        given: Mapping[Buffer, torch.Tensor] | None = None,
        vendor: str = VENDOR,
    ) -> None:
        self.boards = boards
        self.frame = self._largest_frame = frame
        self.vendor = vendor
        self.device = device
        self._tensors = dict(given or {})

    def in_frame(self, frame: int) -> "Workspace":
        """Return the same memory, laid out for a frame that is no larger."""
        space = copy.copy(self)
        space.frame = frame
        return space

    def __getitem__(self, buffer: Buffer) -> torch.Tensor:
        """Return the buffer as [B, *shape], or as [B, L, L, *shape] if it is per point."""
        if buffer not in self._tensors:
            self._tensors[buffer] = self._allocate(self._shape(buffer, self._largest_frame), buffer.dtype)
        shape = self._shape(buffer, self.frame)
        return self._tensors[buffer].view(-1)[: math.prod(shape)].view(shape)

    def _shape(self, buffer: Buffer, frame: int) -> tuple[int, ...]:
        return self.boards, *(frame, frame) * buffer.per_point, *buffer.shape

    def _allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def get(self, buffer: Buffer | None) -> torch.Tensor | None:
        return None if buffer is None else self[buffer]

    @property
    def layout(self) -> list[tuple[int, ...]]:
        return sorted(self._shape(buffer, self.frame) for buffer in self._tensors)


@dataclass(frozen=True)
class Tile:
    """How a kernel divides its work. It changes the speed and the rounding of sums, and nothing else."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    by_point: bool = False
    """True if a convolution's rows are the same point of many boards, rather than consecutive points."""
    registers: int | None = None
    """A cap per thread that lets more programs share a multiprocessor. NVIDIA only."""
    instruction: int | None = None
    """The side of the block that one matrix instruction makes, 16 or 32. AMD only."""
    waves: int | None = None
    """How many waves the compiler leaves room for on each SIMD unit, which has 512 registers a lane. AMD only."""
    hopper: bool = False
    """True if this is the one tile of a kernel of `kernels.hopper`."""

    @property
    def blocks(self) -> tuple[int, int]:
        """The columns split into two powers of two, of which the second may be 0 instead."""
        first = 1 << (self.columns.bit_length() - 1)
        return first, self.columns - first


@dataclass(frozen=True)
class Launch:
    """One call of a Triton kernel, with its grid and arguments."""

    kernel: Any
    programs: int
    arguments: dict[str, Any]
    tile: Tile | None = None
    before: Sequence["Launch"] = ()
    """The calls that come first, if the op takes several."""

    @property
    def options(self) -> dict[str, int]:
        fused = {"enable_fp_fusion": True}  # the default only up to Triton 3.9
        if (tile := self.tile) is None:
            return {"num_warps": 8, **fused}
        own = {"maxnreg": tile.registers, "matrix_instr_nonkdim": tile.instruction, "waves_per_eu": tile.waves}
        return {"num_warps": tile.warps, "num_stages": tile.stages, **fused} | {
            name: it for name, it in own.items() if it
        }

    def run(self) -> None:
        """Launch on the current stream, compiling the kernel first if `compile` has not."""
        for launch in self.before:
            launch.run()
        self.kernel[(self.programs,)](**self.arguments, **self.options)

    def fill_caches(self) -> None:
        """Do the slow parts of `compile`, and load nothing. Several threads may do this at once."""
        from triton.runtime import driver

        for launch in self.before:
            launch.fill_caches()
        compiled = self._compiled()
        driver.active.launcher_cls(compiled.src, compiled.metadata)

    def compile(self) -> None:
        """Compile and load the kernel, on one thread at a time. Raises if it exceeds the device's resources."""
        for launch in self.before:
            launch.compile()
        self._compiled()[(self.programs, 1, 1)]

    def _compiled(self) -> Any:
        return self.kernel.warmup(grid=(self.programs,), **self.arguments, **self.options)

    @cached_property
    def signature(self) -> str:
        """A description of the kernel and its options. Launches with the same signature run the same compiled code."""
        described = (
            f"{name}={value}" if name.isupper() else name + _type_of(value)
            for name, value in self.arguments.items()
            if value is not None
        )
        own = f"{self.kernel.fn.__name__}({', '.join(described)}) {self.options}"
        return "; ".join([*(launch.signature for launch in self.before), own])


def _type_of(argument: Any) -> str:
    """Return ":int8" for an INT8 tensor or view, else "". Apart from INT8, an argument's type never varies."""
    tensor = argument[0] if isinstance(argument, tuple) else getattr(argument, "base", argument)
    return ":int8" if getattr(tensor, "dtype", None) is torch.int8 else ""


class FusedOp(Protocol):
    """One kernel of a forward pass, with its weights and buffers."""

    @property
    def writes(self) -> Sequence[Buffer]: ...

    def candidates(self, vendor: str) -> Sequence[Tile]:
        """Return the tiles that may be faster than the cautious (default) tile on a large batch."""

    def launch(self, space: Workspace, boards: int, tile: Tile | None) -> Launch:
        """Return the launch for `boards` boards. With no tile, or a mostly empty one, it uses the cautious tile."""


def require_compiled(failures: Mapping[str, BaseException]) -> None:
    """Raise `KatafleetError` for the first compile failure, if there is one."""
    for error in failures.values():
        reason = str(error).strip().rpartition("\n")[2]
        raise KatafleetError(
            f"Triton cannot build the FP16 kernels for this GPU ({reason}). It needs a C compiler and Python's "
            "headers: install them, or set useFP16=false"
        ) from error
