"""The processor and the memory that this process may use, within the limits of its container or Slurm job."""

import math
import os
import platform
from collections.abc import Iterator, Set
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


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and of all its ancestors, since each one's limit applies.

    Some may not exist: a container can have its own cgroup mounted as the top one.
    """
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / folder for folder in (own, *own.parents))


def available_cores(root: Path = Path("/")) -> int:
    """Return the number of cores that this process may use, within its affinity and its cgroup's quota.

    `narrow_affinity` does not lower it, since a worker's shares of cores and memory are fractions of the whole machine.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = max(cores, _cores_before_narrowing)
    for cgroup in _cgroups(root, "cpu"):
        limit = _text(cgroup / "cpu.max") or _text(cgroup / "cpu.cfs_quota_us") + _text(cgroup / "cpu.cfs_period_us")
        match limit.split():
            case [quota, period] if quota.isdecimal():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def narrow_affinity(cores: Set[int]) -> None:
    """Restrict every thread of this process to `cores`. Threads and processes that they start inherit this."""
    global _cores_before_narrowing
    _cores_before_narrowing = max(_cores_before_narrowing, len(os.sched_getaffinity(0)))
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def memory_bytes(root: Path = Path("/")) -> int:
    """Return the installed memory, or the cgroup's limit if that is lower."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    names = ("memory.max", "memory.limit_in_bytes")
    limits = (_text(cgroup / name).strip() for cgroup in _cgroups(root, "memory") for name in names)
    return min([installed, *(int(limit) for limit in limits if limit.isdecimal())])
