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
    """Look up a runtime function through torch's library, so that it comes from the runtime that torch has loaded.

    A `blocking` function releases the GIL.
    """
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


def _deferred(name: str, *arguments: int, is_query: bool = False) -> NativeCall:
    return NativeCall(_function(name), arguments, partial(_error, name), is_query)


def _handle(stream: torch.cuda.Stream) -> c_void_p:
    return c_void_p(stream.cuda_stream)


def new_stream(device: torch.device) -> torch.cuda.Stream:
    """Create a stream. torch's own come from a fixed pool, so two nets would eventually get the same one."""
    handle = c_void_p()
    _call("StreamCreateWithFlags", byref(handle), _INDEPENDENT_STREAM)
    return torch.cuda.ExternalStream(handle.value, device)  # type: ignore[no-untyped-call]


def copy(target: torch.Tensor, source: torch.Tensor, size: int, stream: torch.cuda.Stream) -> NativeCall:
    """Return the call that copies the first `size` bytes between the device and pinned memory."""
    return _deferred("MemcpyAsync", target.data_ptr(), source.data_ptr(), size, _COPY_BY_ADDRESS, stream.cuda_stream)


def replay(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream) -> NativeCall:
    return _deferred("GraphLaunch", graph.raw_cuda_graph_exec(), stream.cuda_stream)


class Event:
    """A CUDA or HIP event, recorded on creation. It is reached when the stream finishes the work queued before it."""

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
        """Sleep until the event is reached, without the GIL."""
        if not self.reached():
            _check(_function("EventSynchronize", blocking=True)(self._event), "EventSynchronize")

    def record_and_wait_calls(self) -> list[NativeCall]:
        """Return the calls that record this event again at the end of its stream, and sleep until it is reached."""
        event = self._event.value or 0
        return [
            _deferred("EventRecord", event, self._stream.cuda_stream),
            _deferred("EventQuery", event, is_query=True),
            _deferred("EventSynchronize", event),
        ]

    def seconds_since(self, earlier: "Event") -> float:
        """Return the time from `earlier` to this event. Both must have been reached."""
        milliseconds = c_float()
        _call("EventElapsedTime", byref(milliseconds), earlier._event, self._event)
        return milliseconds.value / 1000
