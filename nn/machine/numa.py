"""Pins a worker to the cores of its GPU's NUMA node. Its memory follows, since Linux places pages on first use."""

import logging
import os
from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path

from katafleet.nn.machine.devices import Gpu, amd_gpus, nvidia_gpus
from katafleet.nn.machine.host import narrow_affinity

log = logging.getLogger(__name__)

AMPLE_CORES = 18
"""A number of cores that is enough for any worker."""
MIN_SHARE = 0.75
"""The fraction of its unpinned share of cores that a pinned worker must keep. Distant cores beat too few cores."""


def pin_near(gpu: Gpu, root: Path = Path("/")) -> None:
    """Pin this process to the GPU's NUMA node, if that has enough cores.

    Call it only in a process that uses no other GPU. `root` holds /sys and /dev.
    """
    if not hasattr(os, "sched_getaffinity"):
        return
    allowed = os.sched_getaffinity(0)
    # On one node there is nothing to gain, and listing NVIDIA's GPUs takes a moment.
    if set() < _local_cores(gpu, root) & allowed < allowed and (cores := cores_for(gpu, allowed, root)):
        narrow_affinity(cores)
        log.debug("pinned to the %d cores of the NUMA node of the GPU at %s", len(cores), gpu.pci_address)


def cores_for(gpu: Gpu, allowed: Set[int], root: Path = Path("/")) -> set[int] | None:
    """Return the cores of `allowed` on the GPU's NUMA node, or None if they are too few for the GPUs on that node."""
    local = _local_cores(gpu, root)
    gpus: Sequence[Gpu] = amd_gpus(root) or nvidia_gpus(root) or [gpu]
    neighbours = max(1, sum(_local_cores(other, root) == local for other in gpus))
    needed = min(MIN_SHARE * len(allowed) / len(gpus), AMPLE_CORES)
    return near if len(near := local.intersection(allowed)) / neighbours >= needed else None


def _local_cores(gpu: Gpu, root: Path) -> set[int]:
    """Return the cores of the GPU's NUMA node, or an empty set if they are unknown.

    Each partition of a GPU has its own address, but only function 0 is a PCI device, so that one is looked up.
    """
    with suppress(OSError, ValueError):
        listed = (root / f"sys/bus/pci/devices/{gpu.pci_address.rpartition('.')[0]}.0/local_cpulist").read_text()
        spans = [span.split("-") for span in listed.split(",")]
        return {core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)}
    return set()
