"""The checks of `katafleet doctor` that concern this node's devices and their libraries."""

import importlib.util
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from katafleet.common.errors import KatafleetError
from katafleet.nn.choice import ACCESS_REMEDY, ROCM_TORCH_REMEDY, TORCH_REMEDY, rocm_torch_build
from katafleet.nn.machine.devices import AMD_VENDOR_ID, Gpu, amd_gpus, find_gpus, nvidia_gpus
from katafleet.nn.migraphx_backend.library import load_migraphx
from katafleet.nn.migraphx_backend.support import check_device, support_level

CORES_PER_GPU = 4
GIB_PER_GPU = 16
_VISIBILITY = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_GPU_CLASSES = ("0x03", "0x12")
"""PCI's classes for display controllers and for accelerators."""


@dataclass(frozen=True)
class Finding:
    """The result of one of `katafleet doctor`'s checks."""

    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    remedy: str = ""


def check_devices(root: Path = Path("/"), environ: Mapping[str, str] = os.environ) -> Iterator[Finding]:
    """Yield findings on the driver, the GPUs, their visibility and their libraries. `root` holds /sys and /dev."""
    amd = amd_gpus(root)
    present, visible = amd or nvidia_gpus(root), find_gpus(root, environ)
    if amd or (not present and _has_amd_hardware(root)):
        yield _kfd(root, amd)
    counts = Counter(gpu.name for gpu in present)
    listed = ", ".join(f"{count} x {name}" for name, count in counts.items())
    yield Finding("gpus", "ok", listed or "none, so selfplay runs on the CPU")
    if present:
        yield _visibility(environ, len(present), len(visible), amd=bool(amd))
    for architecture in sorted({gpu.architecture for gpu in amd}):
        yield _architecture(architecture)
    if amd:
        yield _migraphx((visible or amd)[0])
        if rocm_torch_build():
            yield Finding("torch", "ok", "its ROCm build is installed")
        else:
            yield Finding("torch", "warning", "no ROCm build, so MIGraphX plays untimed and alone", ROCM_TORCH_REMEDY)
        yield _amdsmi()
    elif present:
        found = importlib.util.find_spec("torch") is not None
        yield Finding("torch", "ok", "installed") if found else Finding("torch", "failed", "missing", TORCH_REMEDY)


def check_host(gpus: Sequence[Gpu], cores: int, memory_bytes: int) -> Finding:
    """Check that the host has enough cores and memory for its GPUs."""
    gib = memory_bytes / 2**30
    if not gpus:
        return Finding("host", "ok", f"{cores} cores and {gib:.0f} GiB")
    detail = f"{cores / len(gpus):.3g} cores and {gib / len(gpus):.0f} GiB for each GPU"
    if cores < CORES_PER_GPU * len(gpus) or gib < GIB_PER_GPU * len(gpus):
        remedy = f"the host may hold the GPUs back: give each at least {CORES_PER_GPU} cores and {GIB_PER_GPU} GiB"
        return Finding("host", "warning", detail, remedy)
    return Finding("host", "ok", detail)


def _has_amd_hardware(root: Path) -> bool:
    for device in root.glob("sys/bus/pci/devices/*"):
        try:
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
        except OSError:
            continue
        if vendor.strip() == f"{AMD_VENDOR_ID:#x}" and kind.startswith(_GPU_CLASSES):
            return True
    return (root / "dev/kfd").exists()


def _kfd(root: Path, gpus: Sequence[Gpu]) -> Finding:
    pass_in = "give the container /dev/kfd and /dev/dri (--device, or an amd.com/gpu limit on Kubernetes)"
    # With no usable GPU these are only warnings: a CPU pod on a GPU node sees the hardware too.
    if not (root / "sys/class/kfd").exists():
        return Finding("kfd", "warning", "there is an AMD GPU, but no KFD driver", "install and load amdgpu")
    if not (root / "dev/kfd").exists():
        return Finding("kfd", "failed" if gpus else "warning", "the driver is loaded, but /dev/kfd is missing", pass_in)
    if not gpus:
        return Finding("kfd", "failed", "/dev/kfd is there, but no GPU's /dev/dri/renderD* is", pass_in)
    if not all(gpu.accessible for gpu in gpus):
        return Finding("kfd", "failed", "this user cannot open /dev/kfd or a render node", ACCESS_REMEDY)
    return Finding("kfd", "ok", "/dev/kfd and the render nodes can be opened")


def _visibility(environ: Mapping[str, str], present: int, visible: int, *, amd: bool) -> Finding:
    rocr, hip, cuda = (environ.get(name) for name in _VISIBILITY)
    given = " ".join(f"{name}={environ[name]}" for name in _VISIBILITY if name in environ)
    detail = f"{visible} of {present} GPUs are visible" + (f" with {given}" if given else "")
    in_turn = "HIP's and CUDA's numbers count from 0 within what ROCR_VISIBLE_DEVICES leaves"
    last = next((value for value in ((hip, cuda, rocr) if amd else (cuda,)) if value is not None), None)
    if not visible:
        remedy = f"unset all but one: {in_turn}" if amd and rocr and (hip or cuda) else "unset it, or list GPUs from 0"
        return Finding("visibility", "failed", detail, remedy)
    if amd and None not in (hip, cuda) and hip != cuda:
        return Finding("visibility", "failed", detail, "unset CUDA_VISIBLE_DEVICES: HIP takes it for the same list")
    if last and len(last.split(",")) != visible:
        return Finding("visibility", "warning", detail, "drop the entries that name no GPU" + f": {in_turn}" * amd)
    if amd and rocr is not None and hip is None:
        remedy = f"`ray start` refuses it alone: also set HIP_VISIBLE_DEVICES={','.join(map(str, range(visible)))}"
        return Finding("visibility", "warning", detail, remedy)
    return Finding("visibility", "ok", detail)


def _architecture(architecture: str) -> Finding:
    level = support_level(architecture)
    if level in ("targeted", "expected to work"):
        return Finding("architecture", "ok", f"{architecture} is {level}")
    remedy = "rely on the self-check, and prefer gfx942, gfx90a or gfx950"
    return Finding("architecture", "warning", f"{architecture} is {level}", remedy)


def _amdsmi() -> Finding:
    if importlib.util.find_spec("amdsmi"):
        return Finding("amdsmi", "ok", "installed")
    detail = "missing, so temperature, throttling and ECC errors are not read"
    return Finding("amdsmi", "warning", detail, "run `pip install /opt/rocm/share/amd_smi`")


def _migraphx(gpu: Gpu) -> Finding:
    try:
        check_device(gpu)
    except KatafleetError as error:
        return Finding("migraphx", "failed", str(error))
    path = load_migraphx().path
    version = next((file for parent in path.parents[:3] if (file := parent / ".info/version").is_file()), None)
    return Finding("migraphx", "ok", f"{path}" + (f", of ROCm {version.read_text().strip()}" if version else ""))
