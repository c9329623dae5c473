"""Keeps a worker on the cores that are nearest to its GPU, and so its memory too, which Linux places on first use."""

import logging
import os
from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path

from katafleet.nn.machine.devices import Gpu, amd_gpus, nvidia_gpus
from katafleet.nn.machine.host import narrow_affinity

log = logging.getLogger(__name__)

AMPLE_CORES = 18
"""No worker uses more."""
SMALLEST_SHARE = 0.75
"""Of the cores that a worker would have anywhere. Distant cores are better than too few."""


def pin_near(gpu: Gpu, root: Path = Path("/")) -> None:
    """For a process that plays on this GPU alone. `root` holds /sys and /dev."""
    if not hasattr(os, "sched_getaffinity"):
        return
    allowed = os.sched_getaffinity(0)
    # On one node there is nothing to gain, and listing NVIDIA's GPUs takes a moment.
    if set() < _local_cores(gpu, root) & allowed < allowed and (cores := cores_for(gpu, allowed, root)):
        narrow_affinity(cores)
        log.debug("pinned to the %d cores of the NUMA node of the GPU at %s", len(cores), gpu.pci_address)


def cores_for(gpu: Gpu, allowed: Set[int], root: Path = Path("/")) -> set[int] | None:
    """Those of `allowed` on the GPU's NUMA node. None if the GPUs there would be left short."""
    local = _local_cores(gpu, root)
    gpus: Sequence[Gpu] = amd_gpus(root) or nvidia_gpus(root) or [gpu]
    neighbours = max(1, sum(_local_cores(other, root) == local for other in gpus))
    needed = min(SMALLEST_SHARE * len(allowed) / len(gpus), AMPLE_CORES)
    return near if len(near := local.intersection(allowed)) / neighbours >= needed else None


def _local_cores(gpu: Gpu, root: Path) -> set[int]:
    """Empty if unknown. The partitions of a GPU have addresses of their own, but only the first is a PCI device."""
    with suppress(OSError, ValueError):
        listed = (root / f"sys/bus/pci/devices/{gpu.pci_address.rpartition('.')[0]}.0/local_cpulist").read_text()
        spans = [span.split("-") for span in listed.split(",")]
        return {core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)}
    return set()
