"""The few calls of the CUDA or HIP runtime that a batch needs. The two differ here only in their prefix."""

import ctypes
from ctypes import byref, c_char_p, c_float, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from katafleet.common.errors import KatafleetError
from katafleet.nn.native import NativeCall

_NOT_READY = 600
_COPY_BY_ADDRESS = 4
_SLEEP_WHILE_WAITING = 1
_INDEPENDENT_STREAM = 1


@cache
def _function(name: str, *, blocking: bool = False) -> Any:
    """Looked up through torch's own library, so it comes from the very runtime that torch has loaded."""
    prefix = "hip" if torch.version.hip else "cuda"
    path = Path(torch.__file__).parent / "lib" / f"libtorch_{prefix}.so"
    return (ctypes.CDLL if blocking else ctypes.PyDLL)(str(path))[prefix + name]


def _error(name: str, status: int) -> KatafleetError:
    describe = _function("GetErrorString")
    describe.restype = c_char_p
    return KatafleetError(f"the GPU failed in {name}: {describe(status).decode()}. Check it with `katafleet doctor`")


def _check(status: int, name: str) -> None:
    if status:
        raise _error(name, status)


def _call(name: str, *arguments: Any) -> None:
    _check(_function(name)(*arguments), name)


def _later(name: str, *arguments: int) -> NativeCall:
    return NativeCall(_function(name), arguments, partial(_error, name))


def _handle(stream: torch.cuda.Stream) -> c_void_p:
    return c_void_p(stream.cuda_stream)


def new_stream(device: torch.device) -> torch.cuda.Stream:
    """torch hands out its own from a ring, so that in time two nets would be given the same."""
    handle = c_void_p()
    _call("StreamCreateWithFlags", byref(handle), _INDEPENDENT_STREAM)
    return torch.cuda.ExternalStream(handle.value, device)  # type: ignore[no-untyped-call]


def copy(target: torch.Tensor, source: torch.Tensor, size: int, stream: torch.cuda.Stream) -> NativeCall:
    """The first `size` bytes, between the device and pinned memory."""
    return _later("MemcpyAsync", target.data_ptr(), source.data_ptr(), size, _COPY_BY_ADDRESS, stream.cuda_stream)


def replay(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream) -> NativeCall:
    return _later("GraphLaunch", graph.raw_cuda_graph_exec(), stream.cuda_stream)


class Mark:
    """The moment at which a stream finishes all that it has been given so far."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self._event, self._stream = c_void_p(), stream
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

    def wait_anew(self) -> list[NativeCall]:
        """The calls that move this mark to the end of its stream, and sleep until it is reached."""
        event = self._event.value or 0
        return [_later("EventRecord", event, self._stream.cuda_stream), _later("EventSynchronize", event)]

    def seconds_since(self, earlier: "Mark") -> float:
        """Both must have been reached."""
        milliseconds = c_float()
        _call("EventElapsedTime", byref(milliseconds), earlier._event, self._event)
        return milliseconds.value / 1000
