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
from katafleet.worker.kernel_cache import KernelCache

log = logging.getLogger(__name__)

double = cast(Callable[[Any], float], np.float64)
"""Converts a float32 to float64 in a kernel, which `float` does not. A function passed both types compiles twice."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

# A kernel may call the kernels of its own folder and of the folders listed before it.
_KERNEL_FOLDERS = ("go", "search", "dispatch")
_LAST_TO_COMPILE = {"go": "features", "dispatch": "run_searches"}
# The compiled code also depends on constants and definitions in these modules.
_OTHER_SOURCES = (
    "worker/channels",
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
    """Compile a function that only other kernels call. It compiles faster, but crashes if Python calls it."""
    return _compile(function, no_cpython_wrapper=True)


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


def announce_compiling(kernel_folder: str = "dispatch") -> None:
    """Log that the engine is being compiled, unless these kernels are already in the cache."""
    if not any(compiled_code_folder(kernel_folder).glob(f"*{_LAST_TO_COMPILE[kernel_folder]}*.nbc")):
        log.info("compiling the engine, which takes a minute or two on the first run only")


def _compile(function: _Function, **options: bool) -> _Function:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    *_, folder, module = function.__module__.split(".")
    dispatcher._cache = KernelCache(compiled_code_folder(folder), f"{module}.{function.__qualname__}")

    # By default, Numba compiles a callee again for every constant and every width of integer that it is passed.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda arguments, keywords: resolve(tuple(map(_widened, arguments)), keywords)
    return cast(_Function, dispatcher)


def _widened(argument_type: Any) -> Any:
    plain = numba.types.unliteral(argument_type)
    return numba.types.int64 if isinstance(plain, numba.types.Integer) and plain != numba.types.uint64 else plain
