"""The few calls of the HIP runtime that the back end needs."""

import ctypes
import functools
from collections.abc import Mapping
from contextlib import ExitStack
from ctypes import c_char_p, c_float, c_int, c_void_p
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from katafleet.common.errors import KatafleetError
from katafleet.nn.migraphx_backend.library import INSTALL_REMEDY, Handle, bind, load_migraphx, loaded_file
from katafleet.nn.native import NativeCall

TO_DEVICE, TO_HOST = 1, 2
_NON_BLOCKING_STREAM = 1
_BLOCKING_EVENT = 1
_SCHEDULE_BLOCKING_SYNC = 4
"""Makes a thread sleep while it waits for the device. Otherwise it spins, on a core that the games need."""
_ALIGNMENT = 256
"""The alignment of `hipMalloc`, which compiled kernels assume."""
_Key = TypeVar("_Key")

SIGNATURES = {
    "hipDeviceGetPCIBusId": "pii",
    "hipEventCreateWithFlags": "pi",
    "hipEventDestroy": "p",
    "hipEventElapsedTime": "ppp",
    "hipEventRecord": "pp",
    "hipEventSynchronize": "p",
    "hipFree": "p",
    "hipGetDeviceCount": "p",
    "hipHostFree": "p",
    "hipHostMalloc": "pni",
    "hipMalloc": "pn",
    "hipMemcpyAsync": "ppnip",
    "hipRuntimeGetVersion": "p",
    "hipSetDevice": "i",
    "hipSetDeviceFlags": "i",
    "hipStreamCreateWithFlags": "pi",
    "hipStreamDestroy": "p",
    "hipStreamSynchronize": "p",
}


class Hip:
    """A binding to the HIP runtime. What a method creates with a `cleanup` stack is freed when that stack closes."""

    def __init__(self, library: Any) -> None:
        self._functions = {name: bind(library, name, kinds) for name, kinds in SIGNATURES.items()}
        self._error_text = bind(library, "hipGetErrorString", "i")
        self._error_text.restype = c_char_p

    def call(self, name: str, *arguments: Any) -> None:
        if status := self._functions[name](*arguments):
            raise self._failure(name, status)

    def deferred(self, name: str, *arguments: int) -> NativeCall:
        """Return a `NativeCall` that makes this call later."""
        return NativeCall(self._functions[name], arguments, functools.partial(self._failure, name))

    def release(self, name: str, handle: Handle) -> None:
        """Call a cleanup function and ignore its status, so cleanup goes on after a failure and does not hide it."""
        self._functions[name](handle)

    def get(self, name: str, *arguments: Any, kind: Any = c_void_p) -> Any:
        """Call a function whose first argument receives its result."""
        result = kind()
        self.call(name, ctypes.pointer(result), *arguments)
        return result.value

    def use_first_device(self) -> str:
        """Select device 0, and return its PCI address."""
        if self.get("hipGetDeviceCount", kind=c_int) < 1:
            raise KatafleetError("HIP sees no GPU: `katafleet doctor` checks this node")
        self.call("hipSetDevice", 0)
        self.call("hipSetDeviceFlags", _SCHEDULE_BLOCKING_SYNC)
        address = ctypes.create_string_buffer(64)
        self.call("hipDeviceGetPCIBusId", address, len(address), 0)
        return address.value.decode().lower()

    def stream(self, cleanup: ExitStack) -> Handle:
        """Create a stream that does not synchronise with the null stream."""
        return self._own("hipStreamDestroy", self.get("hipStreamCreateWithFlags", _NON_BLOCKING_STREAM), cleanup)

    def event(self, cleanup: ExitStack) -> Handle:
        """Create an event on which a waiting thread sleeps instead of spinning."""
        return self._own("hipEventDestroy", self.get("hipEventCreateWithFlags", _BLOCKING_EVENT), cleanup)

    def device_memory(self, sizes: Mapping[_Key, int], cleanup: ExitStack) -> dict[_Key, int]:
        """Allocate device memory for each size in bytes, and return the addresses.

        They share one allocation, because each free waits for the whole device.
        """
        offsets, total = _laid_end_to_end(sizes)
        start = self._own("hipFree", self.get("hipMalloc", total), cleanup)
        return {key: start + offset for key, offset in offsets.items()}

    def pinned_memory(self, sizes: Mapping[_Key, int], cleanup: ExitStack) -> dict[_Key, NDArray[np.uint8]]:
        """Allocate zeroed, pinned host memory for each size in bytes. The arrays share one allocation too."""
        offsets, total = _laid_end_to_end(sizes)
        start = self._own("hipHostFree", self.get("hipHostMalloc", total, 0), cleanup)
        block = np.frombuffer(memoryview((ctypes.c_char * total).from_address(start)), np.uint8)
        block.fill(0)
        return {key: block[offset : offset + sizes[key]] for key, offset in offsets.items()}

    def upload(self, arrays: Mapping[_Key, NDArray[Any]], cleanup: ExitStack) -> dict[_Key, int]:
        """Copy arrays to the device and return their addresses. It uses its own stream, so as not to delay batches."""
        if not arrays:
            return {}
        addresses = self.device_memory({name: array.nbytes for name, array in arrays.items()}, cleanup)
        with ExitStack() as uploading:
            stream = self.stream(uploading)
            uploading.callback(self.call, "hipStreamSynchronize", stream)
            for name, array in arrays.items():
                self.call("hipMemcpyAsync", addresses[name], array.ctypes.data, array.nbytes, TO_DEVICE, stream)
        return addresses

    def seconds_between(self, start: Handle, end: Handle) -> float:
        return float(self.get("hipEventElapsedTime", start, end, kind=c_float)) / 1000

    def _failure(self, name: str, status: int) -> KatafleetError:
        text = self._error_text(status).decode(errors="replace")
        return KatafleetError(f"HIP failed in {name}: {text} ({status}). `katafleet doctor` checks this node")

    def _own(self, release: str, handle: Handle, cleanup: ExitStack) -> Handle:
        cleanup.callback(self.release, release, handle)
        return handle


def _laid_end_to_end(sizes: Mapping[_Key, int]) -> tuple[dict[_Key, int], int]:
    """Return each part's aligned offset in one allocation, and the total size."""
    offsets, total = {}, 0
    for key, size in sizes.items():
        offsets[key] = total
        total += size + -size % _ALIGNMENT
    return offsets, total


@functools.cache
def load_hip() -> Hip:
    """Load the copy of HIP that MIGraphX uses. It cannot use the streams of another copy, such as PyTorch's."""
    migraphx = load_migraphx()
    try:
        migraphx.call("target_destroy", migraphx.get("target_create", b"gpu"))  # this loads the target's library
        path = loaded_file("libmigraphx_gpu.so")
    except KatafleetError:
        path = None
    if path is None:
        raise KatafleetError(f"{migraphx.path} cannot load its gpu target: {INSTALL_REMEDY}")
    return Hip(ctypes.CDLL(str(path)))  # a symbol is also looked up in what a library links to
