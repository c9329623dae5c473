"""The few calls of the HIP runtime that the back end needs."""

import ctypes
import functools
import math
from ctypes import c_char_p, c_float, c_int, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from configs.errors import KatafleetError
from nn.migraphx_backend.library import INSTALL_REMEDY, Handle, bind, load_migraphx, loaded_file

TO_DEVICE, TO_HOST = 1, 2
NON_BLOCKING_STREAM = 1

_SIGNATURES = {
    "hipDeviceGetPCIBusId": "pii",
    "hipEventCreate": "p",
    "hipEventDestroy": "p",
    "hipEventElapsedTime": "ppp",
    "hipEventRecord": "pp",
    "hipFree": "p",
    "hipGetDeviceCount": "p",
    "hipHostFree": "p",
    "hipHostMalloc": "pni",
    "hipMalloc": "pn",
    "hipMemcpyAsync": "ppnip",
    "hipRuntimeGetVersion": "p",
    "hipSetDevice": "i",
    "hipStreamCreateWithFlags": "pi",
    "hipStreamDestroy": "p",
    "hipStreamSynchronize": "p",
}


class Hip:
    def __init__(self, library: Any) -> None:
        self._functions = {name: bind(library, name, kinds) for name, kinds in _SIGNATURES.items()}
        self._error_text = bind(library, "hipGetErrorString", "i")
        self._error_text.restype = c_char_p

    def call(self, name: str, *arguments: Any) -> None:
        if status := self._functions[name](*arguments):
            text = self._error_text(status).decode(errors="replace")
            raise KatafleetError(f"HIP failed in {name}: {text} ({status}). `katafleet doctor` checks this node")

    def release(self, name: str, handle: Handle) -> None:
        """For cleaning up, which must go on after a device has failed and must not hide why."""
        self._functions[name](handle)

    def get(self, name: str, *arguments: Any, kind: Any = c_void_p) -> Any:
        """Call a function whose first argument receives its result."""
        result = kind()
        self.call(name, ctypes.pointer(result), *arguments)
        return result.value

    def use_first_device(self) -> str:
        """Returns its PCI address."""
        if self.get("hipGetDeviceCount", kind=c_int) < 1:
            raise KatafleetError("HIP sees no GPU: `katafleet doctor` checks this node")
        self.call("hipSetDevice", 0)
        address = ctypes.create_string_buffer(64)
        self.call("hipDeviceGetPCIBusId", address, len(address), 0)
        return address.value.decode().lower()

    def pinned_zeros(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """The caller frees it with `hipHostFree` of its address."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = (ctypes.c_char * size).from_address(self.get("hipHostMalloc", size, 0))
        array: NDArray[Any] = np.ndarray(shape, dtype, memory)
        array.fill(0)
        return array

    def seconds_between(self, start: Handle, end: Handle) -> float:
        return float(self.get("hipEventElapsedTime", start, end, kind=c_float)) / 1000


@functools.cache
def load_hip() -> Hip:
    """The very copy that MIGraphX uses. A process may hold another, such as PyTorch's, whose streams it cannot use."""
    migraphx = load_migraphx()
    try:
        migraphx.call("target_destroy", migraphx.get("target_create", b"gpu"))  # this loads the target's library
        path = loaded_file("libmigraphx_gpu.so")
    except KatafleetError:
        path = None
    if path is None:
        raise KatafleetError(f"{migraphx.path} cannot load its gpu target: {INSTALL_REMEDY}")
    return Hip(ctypes.CDLL(str(path)))  # a symbol is also looked up in what a library links to
