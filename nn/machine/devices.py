"""Finds the GPUs that this process may use, without loading a framework or initialising a device."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

AMD_VENDOR_ID = 0x1002
MI300X_IDS = (0x74A1, 0x74B5, 0x74A9, 0x74BD)
"""The PCI device IDs of the MI300X and its virtual function, and then the same two for the HF model."""
_AMD_PRODUCTS = {0x74A0: "MI300A", 0x74A2: "MI308X", 0x74A5: "MI325X"} | dict.fromkeys(MI300X_IDS, "MI300X")


@dataclass(frozen=True)
class Gpu:
    """One GPU that this process may use, as its driver describes it."""

    vendor: Literal["amd", "nvidia"]
    name: str
    """The model, such as `AMD MI300X (gfx942, 304 CUs)` or `NVIDIA H100 80GB HBM3`. Equal names mean equal models."""
    uuid: str
    pci_address: str
    """Such as `0000:0c:00.0`."""
    architecture: str = ""
    """The gfx name of an AMD device."""
    accessible: bool = True
    """False if this user may not open the device's files."""


def find_gpus(root: Path = Path("/"), environ: Mapping[str, str] = os.environ) -> list[Gpu]:
    """Return the visible GPUs in the runtime's order: AMD's if any, else NVIDIA's. `root` holds /sys and /dev."""
    return visible_amd_gpus(amd_gpus(root), environ) or _select(nvidia_gpus(root), environ.get("CUDA_VISIBLE_DEVICES"))


def visible_amd_gpus(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> list[Gpu]:
    """Filter `gpus` by the visibility variables. ROCr's applies first, and HIP's or its CUDA alias indexes the rest."""
    for_hip = environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES"))
    return _select(_select(gpus, environ.get("ROCR_VISIBLE_DEVICES")), for_hip)


def amd_gpus(root: Path = Path("/")) -> list[Gpu]:
    """Return every GPU in the KFD topology whose render node exists here, ignoring the visibility variables."""
    nodes = [node for node in (root / "sys/class/kfd/kfd/topology/nodes").glob("*") if node.name.isdecimal()]
    gpus = []
    for node in sorted(nodes, key=lambda node: int(node.name)):
        try:
            if int((node / "gpu_id").read_text()) == 0:
                continue
            lines = [line.split() for line in (node / "properties").read_text().splitlines()]
            properties = {line[0]: int(line[1]) for line in lines if len(line) == 2}
        except (OSError, ValueError):
            continue  # a container may not read the nodes of devices that it was not given
        render_node = root / f"dev/dri/renderD{properties.get('drm_render_minor')}"
        if properties.get("vendor_id") == AMD_VENDOR_ID and render_node.exists():
            usable = all(os.access(path, os.R_OK | os.W_OK) for path in (render_node, root / "dev/kfd"))
            gpus.append(_amd_gpu(properties, usable))
    return gpus


def _amd_gpu(properties: Mapping[str, int], accessible: bool) -> Gpu:
    version = properties.get("gfx_target_version", 0)
    architecture = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    compute_units = properties.get("simd_count", 0) // (properties.get("simd_per_cu") or 1)
    product = _AMD_PRODUCTS.get(properties.get("device_id", 0), "GPU")
    location = properties.get("location_id", 0)
    return Gpu(
        vendor="amd",
        name=f"AMD {product} ({architecture}, {compute_units} CUs)",
        uuid=f"GPU-{properties.get('unique_id', 0):016x}",
        pci_address=f"{properties.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.{location & 7}",
        architecture=architecture,
        accessible=accessible,
    )


def nvidia_gpus(root: Path = Path("/")) -> list[Gpu]:
    """Return every GPU that NVIDIA's driver offers here, ignoring the visibility variables."""
    if not any((root / "dev" / name).exists() for name in ("nvidiactl", "dxg")):  # dxg is the driver under WSL
        return []
    return _query_nvml() or _read_nvidia_proc(root)


def _query_nvml() -> list[Gpu]:
    """List the GPUs through NVML, which knows which devices a container was given and creates no CUDA context."""
    import pynvml  # only on a machine with NVIDIA's driver, since it is slow to import

    gpus = []
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # a device that this process may not use
                device, address = pynvml.nvmlDeviceGetHandleByIndex(index), ""
                with suppress(pynvml.NVMLError):  # some virtual machines hide the bus
                    address = pynvml.nvmlDeviceGetPciInfo(device).busIdLegacy.lower()  # as sysfs writes it
                gpus.append(Gpu("nvidia", pynvml.nvmlDeviceGetName(device), pynvml.nvmlDeviceGetUUID(device), address))
        pynvml.nvmlShutdown()
    return gpus


def _read_nvidia_proc(root: Path) -> list[Gpu]:
    gpus = []
    for path in sorted(root.glob("proc/driver/nvidia/gpus/*/information")):
        try:
            pairs = [line.partition(":") for line in path.read_text().splitlines()]
        except OSError:
            continue
        facts = {key.strip(): value.strip() for key, _, value in pairs}
        if (root / f"dev/nvidia{facts.get('Device Minor')}").exists():
            gpus.append(Gpu("nvidia", facts.get("Model", "NVIDIA GPU"), facts.get("GPU UUID", ""), path.parent.name))
    return gpus


def _select(gpus: Sequence[Gpu], wanted: str | None) -> list[Gpu]:
    """Apply a list of indices or UUID prefixes. Like the runtimes, stop at the first entry that names no new device."""
    if wanted is None:
        return list(gpus)
    chosen: list[int] = []
    for entry in map(str.strip, wanted.split(",")):
        if entry.startswith("MIG-") and not chosen:
            return list(gpus[:1])  # a process can use only one slice of a GPU
        if entry.startswith("GPU-"):
            matches = [index for index, gpu in enumerate(gpus) if gpu.uuid.lower().startswith(entry.lower())]
        else:
            matches = [index for index in range(len(gpus)) if entry == str(index)]
        if not matches or matches[0] in chosen:
            break
        chosen.append(matches[0])
    return [gpus[index] for index in chosen]
