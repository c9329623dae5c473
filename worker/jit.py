"""The decorators that compile every Numba kernel, and the folder that caches the compiled code."""

import hashlib
import logging
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from katafleet.common.paths import cache_dir
from katafleet.worker.inner_kernels import register_inner
from katafleet.worker.kernel_cache import KernelCache

log = logging.getLogger(__name__)

double = cast(Callable[[Any], float], np.float64)
"""Converts a float32 to float64 in a kernel, which `float` does not. A function passed both types compiles twice."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

# A kernel may call the kernels of its own folder and of the folders listed before it.
_KERNEL_FOLDERS = ("go", "search", "dispatch")
_SLOWEST_KERNEL = {"go": "features", "dispatch": "run_searches"}
# The compiled code also depends on constants and definitions in these modules.
_OTHER_SOURCES = (
    "worker/channels",
    "worker/inner_kernels",
    "worker/jit",
    "worker/kernel_cache",
    "worker/kernel_records",
    "worker/native",
    "nn/batch",
    "nn/frames",
    "nn/native",
)

# No fastmath: a NaN must stay visible. Without the runtime (_nrt) a kernel cannot allocate, and compiles faster.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: _Function) -> _Function:
    """Compile a short function that Python calls. It holds the GIL, since reacquiring it would outlast the call."""
    return _compile(function)


def long_kernel(function: _Function) -> _Function:
    """Compile a long-running function that Python calls. It releases the GIL."""
    return _compile(function, nogil=True)


def inner(function: _Function) -> _Function:
    """Declare a function that only other kernels call. It is compiled as a part of each of them."""
    register_inner(function, _OPTIONS)
    return function


@cache
def compiled_code_folder(kernel_folder: str) -> Path:
    """Return the cache folder for one package's kernels.

    Its name has a hash of every source that they depend on, because Numba does not notice a change in a function that
    is called from another file.
    """
    root = Path(__file__).parents[1]
    sources = [root / f"{name}.py" for name in _OTHER_SOURCES]
    for name in _KERNEL_FOLDERS[: _KERNEL_FOLDERS.index(kernel_folder) + 1]:
        sources += sorted((root / "worker" / name).glob("*.py"))
    digest = hashlib.sha256(f"{numba.__version__} {sys.version}".encode())
    for source in sources:
        digest.update(source.read_bytes())
    return cache_dir("engine", f"{kernel_folder}-{digest.hexdigest()[:16]}")


def announce_compiling(kernel_folder: str = "dispatch") -> bool:
    """Log that the engine is being compiled and return True, unless these kernels are already in the cache."""
    if any(compiled_code_folder(kernel_folder).glob(f"*{_SLOWEST_KERNEL[kernel_folder]}*.nbc")):
        return False
    log.info("compiling the engine, which takes up to a minute on the first run only")
    return True


def _compile(function: _Function, **options: bool) -> _Function:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    *_, folder, module = function.__module__.split(".")
    dispatcher._cache = KernelCache(compiled_code_folder(folder), f"{module}.{function.__qualname__}")
    return cast(_Function, dispatcher)
