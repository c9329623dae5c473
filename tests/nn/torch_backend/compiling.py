"""Compiles launches for GPUs that this machine lacks."""

from dataclasses import dataclass
from typing import Any

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from katafleet.nn.torch_backend.launch import Launch
from tests.nn.torch_backend import cdna

GFX942 = GPUTarget("hip", "gfx942", 64)
GFX950 = GPUTarget("hip", "gfx950", 64)
HOPPER = GPUTarget("cuda", 90, 32)


@dataclass
class _AbsentDevice:
    """All that Triton asks of a driver in order to compile."""

    target: GPUTarget

    def get_current_target(self) -> GPUTarget:
        return self.target

    def get_current_device(self) -> Any:
        return self.target.arch

    def get_current_stream(self, device: Any) -> int:
        return 0


def compiled_for(target: GPUTarget, launch: Launch) -> Any:
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton.runtime.driver, "_active", _AbsentDevice(target))
        return launch.kernel.warmup(grid=(1,), **launch.arguments, **launch.options)


def for_emulator(launch: Launch, target: GPUTarget = GFX942) -> cdna.Kernel:
    def flat(kind: Any, value: Any) -> list[Any]:
        if isinstance(kind, tuple):
            return [leaf for pair in zip(kind, value, strict=True) for leaf in flat(*pair)]
        return [] if kind == "constexpr" else [value]

    compiled = compiled_for(target, launch)
    given = [leaf for name, kind in compiled.src.signature.items() for leaf in flat(kind, launch.arguments.get(name))]
    arguments = [*given, 0, 0]  # Triton adds two pointers to scratch memory, which our kernels do not use
    metadata = compiled.metadata
    return cdna.Kernel(compiled.asm["amdgcn"], arguments, launch.programs, metadata.num_warps, metadata.shared)


def with_full_boards(launch: Launch) -> Launch:
    """Make every board fill the frame for attention, whose work depends on that. No other kernel's does."""
    if "extent" in launch.arguments:
        area = launch.arguments["side"] ** 2
        launch.arguments["extent"][:] = torch.tensor([0, area, area])
    return launch
