"""The compile options of every Numba kernel, and the folder that keeps the compiled code."""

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
from katafleet.worker.kernel_cache import KernelCache

log = logging.getLogger(__name__)

double = cast(Callable[[Any], float], np.float64)
"""Widens a float32 in a kernel, where `float` leaves it as it is. A function given both kinds would compile twice."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Kernels may call those of their own folder and of the folders before it.
_KERNEL_FOLDERS = ("go", "search", "dispatch")
_LAST_TO_COMPILE = {"go": "features", "dispatch": "run_searches"}
# Compiled code also holds the constants that it takes from these.
_OTHER_SOURCES = (
    "worker/channels",
    "worker/jit",
    "worker/kernel_cache",
    "worker/kernel_records",
    "worker/native",
    "nn/batch",
    "nn/native",
)

# No fastmath: a NaN must stay visible. Without the runtime (_nrt) a kernel cannot allocate, and compiles sooner.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: _Function) -> _Function:
    """Compile a short function that Python calls. It keeps the GIL, which takes longer to win back than it runs."""
    return _compile(function)


def long_kernel(function: _Function) -> _Function:
    """Compile a function that Python calls, and that lets other threads run meanwhile."""
    return _compile(function, nogil=True)


def inner(function: _Function) -> _Function:
    """Compile a function that only other kernels call. It compiles sooner, and crashes if Python calls it."""
    return _compile(function, no_cpython_wrapper=True)


@cache
def compiled_code_folder(kernel_folder: str) -> Path:
    """Numba misses a change in a function called from another file, so the folder is named by all the sources."""
    root = Path(__file__).parents[1]
    sources = [root / f"{name}.py" for name in _OTHER_SOURCES]
    for name in _KERNEL_FOLDERS[: _KERNEL_FOLDERS.index(kernel_folder) + 1]:
        sources += sorted((root / "worker" / name).glob("*.py"))
    digest = hashlib.sha256(f"{numba.__version__} {sys.version}".encode())
    for source in sources:
        digest.update(source.read_bytes())
    return cache_dir("engine", f"{kernel_folder}-{digest.hexdigest()[:16]}")


def announce_compiling(kernel_folder: str = "dispatch") -> None:
    """Tell the user why they must wait, if these kernels have not been compiled yet."""
    if not any(compiled_code_folder(kernel_folder).glob(f"*{_LAST_TO_COMPILE[kernel_folder]}*.nbc")):
        log.info("compiling the engine, which takes a minute or two on the first run only")


def _compile(function: _Function, **options: bool) -> _Function:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    *_, folder, module = function.__module__.split(".")
    dispatcher._cache = KernelCache(compiled_code_folder(folder), f"{module}.{function.__qualname__}")

    # Left alone, Numba compiles a callee again for every constant and every width of integer that it is passed.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda arguments, keywords: resolve(tuple(map(_widened, arguments)), keywords)
    return cast(_Function, dispatcher)


def _widened(argument_type: Any) -> Any:
    plain = numba.types.unliteral(argument_type)
    return numba.types.int64 if isinstance(plain, numba.types.Integer) and plain != numba.types.uint64 else plain
