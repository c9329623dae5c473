"""Queues a program on its stream as one C call, which an engine can make without the GIL."""

import ctypes
import functools
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t
from typing import Any

from katafleet.nn.migraphx_backend.library import Handle, Migraphx, failure
from katafleet.nn.native import NativeCall

_STREAM_TYPE = ctypes.create_string_buffer(b"ihipStream_t")
_MUTEX_WORDS = 8
"""Room for a `pthread_mutex_t` on any Linux."""
_libc = ctypes.CDLL(None)


class ProgramQueue:
    """Queues programs on a stream under a mutex. Two nets may share the programs, whose kernels must not interleave."""

    def __init__(self, migraphx: Migraphx, stream: Handle) -> None:
        self._stream, self._function = stream, _run_under_mutex(migraphx)
        self._mutex, self._results = (c_size_t * _MUTEX_WORDS)(), c_size_t()
        _libc.pthread_mutex_init(self._mutex, None)

    def run(self, program: Handle, binding: Handle) -> NativeCall:
        """Return the call that queues the program. It stays valid for as long as this object lives."""
        mutex, results, stream_type = map(ctypes.addressof, (self._mutex, self._results, _STREAM_TYPE))
        arguments = mutex, results, program, binding, self._stream, stream_type
        return NativeCall(self._function.ctypes, arguments, functools.partial(failure, "program_run_async"))


@functools.cache
def _run_under_mutex(migraphx: Migraphx) -> Any:
    """Return a C function that queues a program while it holds a mutex.

    It is compiled because a plain list of calls can neither free an earlier call's result nor unlock after a failure.
    """
    from numba import cfunc, types

    of_five = CFUNCTYPE(c_int, POINTER(c_size_t), *[c_size_t] * 4)
    run_async = ctypes.cast(migraphx.function("program_run_async"), of_five)
    destroy, lock, unlock = (
        ctypes.cast(function, CFUNCTYPE(c_int, c_size_t))
        for function in (migraphx.function("arguments_destroy"), _libc.pthread_mutex_lock, _libc.pthread_mutex_unlock)
    )

    def run(mutex: int, results: Any, program: int, binding: int, stream: int, stream_type: int) -> int:
        lock(mutex)
        # The results only point to the bound outputs, so they can be freed at once.
        status: int = run_async(results, program, binding, stream, stream_type) or destroy(results[0])
        unlock(mutex)
        return status

    return cfunc(types.intc(types.uintp, types.CPointer(types.uintp), *[types.uintp] * 4))(run)
