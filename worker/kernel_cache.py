"""Caches compiled kernels on disk between runs, in place of Numba's own cache.

Numba's cache has three problems. It runs a damaged file without checking it, it crashes the program when a write fails,
and workers that compile at the same time overwrite each other's index of a function's files.
"""

import hashlib
import logging
import pickle
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from katafleet.nn.files import write_atomically

log = logging.getLogger(__name__)

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache:
    """The cache of one function, with one checksummed file for each signature and CPU. Numba calls its methods."""

    def __init__(self, folder: Path, function_name: str) -> None:
        """Use `folder` for the files. It must be a different folder whenever any source of the function changes."""
        self.cache_path, self._function_name = folder, function_name

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the compiled code for a signature, or None if its file is missing or damaged."""
        path = self._path(signature, context.codegen())
        try:
            data = path.read_bytes()
        except OSError:
            return None
        checksum, code = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, code):
            _warn_once(f"compiled code in {self.cache_path.parent} is damaged, and is compiled again")
            return None
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Write the compiled code for a signature. A failed write only logs a warning."""
        if compiled.library.has_dynamic_globals:
            raise TypeError(f"the kernel {self._function_name} holds an address, which is wrong in any other process")
        path, code = self._path(signature, compiled.codegen), dumps(compiled._reduce())
        try:
            write_atomically(path, _checksum(path, code) + code)
        except OSError as error:
            _warn_once(
                f"compiled code cannot be kept in {self.cache_path.parent} ({error.strerror}), so the next run will "
                "compile it again: make room there, or set KATAFLEET_CACHE to another folder"
            )

    def _path(self, signature: Any, code_generator: Any) -> Path:
        variant = hashlib.sha256(repr((signature, code_generator.magic_tuple())).encode()).hexdigest()[:16]
        return self.cache_path / f"{self._function_name}-{variant}.nbc"


def _checksum(path: Path, code: bytes) -> bytes:
    """Hash the code together with its file name, so that one kernel's file cannot pass for another's."""
    return hashlib.sha256(path.name.encode() + code).digest()


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
