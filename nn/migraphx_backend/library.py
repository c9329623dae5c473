"""Finds and loads MIGraphX's C library, and calls it with checked types and statuses."""

import ctypes
import functools
import hashlib
import os
from collections.abc import Mapping
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from katafleet.common.errors import KatafleetError

SONAME = "libmigraphx_c.so.3"
INSTALL_REMEDY = (
    "install AMD's package (migraphx up to ROCm 7.2, later amdrocm-migraphx or amdrocm10-migraphx; the PyPI package is "
    "empty), or set MIGRAPHX_PATH or ROCM_PATH to where it is. From ROCm 10, put the lib folders of both on "
    "LD_LIBRARY_PATH"
)

Handle = int
"""A pointer to one of the library's objects."""

_KINDS = {"p": c_void_p, "s": c_char_p, "n": c_size_t, "b": c_bool}
_SIGNATURES = {
    "argument_buffer": "pp",
    "argument_create": "ppp",
    "argument_destroy": "p",
    "argument_shape": "pp",
    "arguments_destroy": "p",
    "arguments_get": "ppn",
    "compile_options_create": "p",
    "compile_options_destroy": "p",
    "compile_options_set_exhaustive_tune_flag": "pb",
    "compile_options_set_fast_math": "pb",
    "compile_options_set_offload_copy": "pb",
    "file_options_create": "p",
    "file_options_destroy": "p",
    "load": "psp",
    "onnx_options_create": "p",
    "onnx_options_destroy": "p",
    "onnx_options_set_default_dim_value": "pn",
    "parse_onnx_buffer": "ppnp",
    "program_compile": "ppp",
    "program_destroy": "p",
    "program_get_parameter_shapes": "pp",
    "program_parameter_shapes_destroy": "p",
    "program_parameter_shapes_get": "pps",
    "program_parameter_shapes_names": "pp",
    "program_parameter_shapes_size": "pp",
    "program_parameters_add": "psp",
    "program_parameters_create": "p",
    "program_parameters_destroy": "p",
    "program_run": "ppp",
    "program_run_async": "pppps",
    "save": "psp",
    "shape_bytes": "pp",
    "shape_lengths": "ppp",
    "shape_strides": "ppp",
    "shape_type": "pp",
    "target_create": "ps",
    "target_destroy": "p",
}


def bind(library: Any, name: str, kinds: str) -> Any:
    """Return a C function that returns a status, with its argument types set. Otherwise ctypes truncates pointers."""
    try:
        function = getattr(library, name)
    except AttributeError:
        raise KatafleetError(f"this ROCm release has no function {name}: use ROCm 7.0 to 7.2") from None
    function.argtypes, function.restype = [_KINDS.get(kind, ctypes.c_int) for kind in kinds], ctypes.c_int
    return function


def failure(name: str, status: int) -> KatafleetError:
    return KatafleetError(f"MIGraphX failed in {name} with status {status}: its own message precedes this one")


class Migraphx:
    """MIGraphX's C API. Names omit the `migraphx_` prefix."""

    def __init__(self, library: Any, path: Path) -> None:
        self.path = path
        self._functions = {name: bind(library, f"migraphx_{name}", kinds) for name, kinds in _SIGNATURES.items()}

    def call(self, name: str, *arguments: Any) -> None:
        if status := self._functions[name](*arguments):
            raise failure(name, status)

    def function(self, name: str) -> Any:
        """Return the raw ctypes function, for compiled code to call."""
        return self._functions[name]

    def get(self, name: str, *arguments: Any, kind: Any = c_void_p) -> int:
        """Call a function whose first argument receives its result."""
        result = kind()
        self.call(name, ctypes.pointer(result), *arguments)
        return int(result.value or 0)

    def siblings(self, pattern: str) -> list[Path]:
        """Return MIGraphX's libraries that match `pattern`, from beside the C library or from its private folder."""
        found = (*self.path.parent.glob(pattern), *self.path.parent.glob(f"migraphx/lib/{pattern}"))
        return sorted({path.resolve() for path in found if path.is_file()})

    @functools.cached_property
    def build(self) -> str:
        """A hash that stands in for the version, which the C API lacks. It is equal on nodes with the same packages."""
        files = [f"{path.name} {path.stat().st_size}" for path in self.siblings("libmigraphx*.so*")]
        return hashlib.sha256(self.path.read_bytes() + repr(files).encode()).hexdigest()


def library_candidates(root: Path = Path("/"), environ: Mapping[str, str] = os.environ) -> list[Path]:
    """Return the copies of the C library under ROCm's usual prefixes, the preferred one first."""
    prefixes = [Path(environ[name]) for name in ("MIGRAPHX_PATH", "ROCM_PATH") if environ.get(name)]
    prefixes += [root / "opt/rocm", *sorted(root.glob("opt/rocm-*"), key=_version_order, reverse=True)]
    folders = (folder for prefix in prefixes for folder in (prefix / "lib", *sorted(prefix.glob("*/lib"))))
    return [folder / SONAME for folder in folders if (folder / SONAME).exists()]


def _version_order(prefix: Path) -> list[int]:
    return [int(part) for part in prefix.name.removeprefix("rocm-").split(".") if part.isdecimal()]


def loaded_file(name: str) -> Path | None:
    """Return the path of the loaded library whose file name starts with `name`, or None if none is loaded."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return next((Path(line[line.index("/") :]) for line in lines if f"/{name}" in line), None)


@functools.cache
def load_migraphx() -> Migraphx:
    failures = []
    for candidate in (*map(str, library_candidates()), SONAME):
        try:
            library = ctypes.CDLL(candidate)
        except OSError as error:
            failures.append(str(error))
        else:
            return Migraphx(library, loaded_file("libmigraphx_c.so") or Path(candidate))
    raise KatafleetError(f"MIGraphX cannot be loaded ({failures[0]}): {INSTALL_REMEDY}")
