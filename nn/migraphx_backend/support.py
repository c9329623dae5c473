"""Which AMD architectures are supported, and whether the installed libraries have code for one."""

import mmap
import os
import re
from collections.abc import Mapping
from pathlib import Path

from katafleet.common.errors import KatafleetError
from katafleet.nn.machine.devices import Gpu
from katafleet.nn.migraphx_backend.library import Migraphx, load_migraphx


def support_level(architecture: str) -> str:
    if architecture == "gfx942":
        return "targeted"
    if architecture in ("gfx90a", "gfx950"):
        return "expected to work"
    return "experimental" if re.fullmatch(r"gfx1[12]\w\w", architecture) else "unsupported"


def check_device(gpu: Gpu) -> None:
    """Raise `KatafleetError` if MIGraphX is missing, or lacks code for this GPU and would abort at a launch."""
    try:
        migraphx = load_migraphx()
    except KatafleetError as error:
        raise KatafleetError(f"found an {gpu.name}, but {error}. Or use --backend torch") from None
    architecture = _architecture_in_use(gpu, os.environ)
    for library, architectures in built_architectures(migraphx).items():
        if architecture not in architectures:
            raise KatafleetError(
                f"{library} has no code for {architecture}, only for {', '.join(sorted(architectures))}: "
                f"install a ROCm build for the {gpu.name}, or use --backend torch"
            )


def built_architectures(migraphx: Migraphx) -> dict[str, set[str]]:
    """Return the architectures that each library was built for, omitting any with compressed or generic device code."""
    own: set[str] = set()
    for path in migraphx.siblings("libmigraphx_device.so*"):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            own.update(name.decode() for name in re.findall(rb"amdgcn-amd-amdhsa--(gfx[\w-]+)", contents))
    # From ROCm 10, MIGraphX has a prefix of its own.
    folders = [migraphx.path.parent, *([Path(prefix, "lib")] if (prefix := os.environ.get("ROCM_PATH")) else [])]
    kernels = " ".join(path.name for folder in folders for path in folder.glob("rocblas/**/*gfx*"))
    found = {"MIGraphX": own, "rocBLAS": set(re.findall(r"gfx[0-9a-f]+(?:[-\d]*-generic)?", kernels))}
    return {name: names for name, names in found.items() if names and not any("generic" in each for each in names)}


def _architecture_in_use(gpu: Gpu, environ: Mapping[str, str]) -> str:
    if override := re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", environ.get("HSA_OVERRIDE_GFX_VERSION", "")):
        return f"gfx{override[1]}{int(override[2]):x}{int(override[3]):x}"
    return gpu.architecture
