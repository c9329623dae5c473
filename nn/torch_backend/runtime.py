"""The few calls of the CUDA or HIP runtime that a batch needs, made without letting go of the GIL.

torch releases the GIL in each of them. While an engine thread runs Python, getting it back takes up to 5 ms each time,
which is several batches of a small net. The two runtimes differ here only in their prefix.
"""

import ctypes
from ctypes import byref, c_char_p, c_float, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch

from configs.errors import KatafleetError

_NOT_READY = 600
_COPY_BY_ADDRESS = 4
_SLEEP_WHILE_WAITING = 1


@cache
def _function(name: str, *, blocking: bool = False) -> Any:
    """Looked up through torch's own library, so it comes from the very runtime that torch has loaded."""
    prefix = "hip" if torch.version.hip else "cuda"
    path = Path(torch.__file__).parent / "lib" / f"libtorch_{prefix}.so"
    return (ctypes.CDLL if blocking else ctypes.PyDLL)(str(path))[prefix + name]


def _check(status: int, name: str) -> None:
    if status:
        describe = _function("GetErrorString")
        describe.restype = c_char_p
        raise KatafleetError(f"the GPU failed in {name}: {describe(status).decode()}. Check it with `katafleet doctor`")


def _call(name: str, *arguments: Any) -> None:
    _check(_function(name)(*arguments), name)


def _handle(stream: torch.cuda.Stream) -> c_void_p:
    return c_void_p(stream.cuda_stream)


def copy(target: torch.Tensor, source: torch.Tensor, stream: torch.cuda.Stream) -> None:
    """Between the device and pinned memory, both of one size."""
    addresses = c_void_p(target.data_ptr()), c_void_p(source.data_ptr())
    _call("MemcpyAsync", *addresses, c_size_t(source.nbytes), _COPY_BY_ADDRESS, _handle(stream))


def replay(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream) -> None:
    _call("GraphLaunch", c_void_p(graph.raw_cuda_graph_exec()), _handle(stream))


class Mark:
    """The moment at which a stream finishes all that it has been given so far."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self._event = c_void_p()
        self._destroy = _function("EventDestroy")
        _call("EventCreateWithFlags", byref(self._event), _SLEEP_WHILE_WAITING)
        _call("EventRecord", self._event, _handle(stream))

    def __del__(self) -> None:
        if self._event:
            self._destroy(self._event)

    def reached(self) -> bool:
        status = _function("EventQuery")(self._event)
        if status == _NOT_READY:
            _function("GetLastError")()  # or torch would later take it for a failure of its own
            return False
        _check(status, "EventQuery")
        return True

    def wait(self) -> None:
        """Sleeps, without the GIL."""
        if not self.reached():
            _check(_function("EventSynchronize", blocking=True)(self._event), "EventSynchronize")

    def seconds_since(self, earlier: "Mark") -> float:
        """Both must have been reached."""
        milliseconds = c_float()
        _call("EventElapsedTime", byref(milliseconds), earlier._event, self._event)
        return milliseconds.value / 1000
