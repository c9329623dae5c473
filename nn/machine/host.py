"""The processor and the memory that this process may use, within a container's limits."""

import math
import os
import platform
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

_cores_before_narrowing = 0


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def cpu_name() -> str:
    lines = _text(Path("/proc/cpuinfo")).splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"CPU ({next(models, platform.machine())})"


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the number of cores that this process may use, within its affinity and its cgroup's quota.

    `narrow_affinity` does not lower it, since a worker's shares of cores and memory are fractions of the whole machine.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = max(cores, _cores_before_narrowing)
    quota, _, period = _text(cgroup / "cpu.max").partition(" ")
    return min(cores, math.ceil(int(quota) / int(period))) if quota.isdecimal() else cores


def narrow_affinity(cores: Set[int]) -> None:
    """Restrict every thread of this process to `cores`. Threads and processes that they start inherit this."""
    global _cores_before_narrowing
    _cores_before_narrowing = max(_cores_before_narrowing, len(os.sched_getaffinity(0)))
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def memory_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the installed memory, or the cgroup's limit if that is lower."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _text(cgroup / "memory.max").strip()
    return min(installed, int(limit)) if limit.isdecimal() else installed
