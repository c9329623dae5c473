"""Low-level operations that kernels need and Numba lacks: locks, atomics, prefetches, clocks and C calls by address."""

import ctypes
import time
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from katafleet.nn.native import CALL_ARGUMENTS
from katafleet.worker.kernel_records import CACHE_LINE

PTHREAD_WORDS = 8
"""An array of this many uint64 holds a pthread mutex or condition variable."""
WALL_CLOCK = time.CLOCK_MONOTONIC
THREAD_CLOCK = time.CLOCK_THREAD_CPUTIME_ID

_BYTE, _INT, _LONG, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_FOR_READING, _INTO_SECOND_LEVEL, _DATA_CACHE = _INT(0), _INT(2), _INT(1)


def _libc(name: str, arguments: int) -> Any:
    """Declare a libc function by name, since an address in cached code would be wrong in the next process."""
    return types.ExternalFunction(name, types.int32(*[types.intp] * arguments))


mutex_try_lock = _libc("pthread_mutex_trylock", 1)
mutex_lock = _libc("pthread_mutex_lock", 1)
mutex_unlock = _libc("pthread_mutex_unlock", 1)
condition_wait = _libc("pthread_cond_wait", 2)
condition_signal = _libc("pthread_cond_signal", 1)
condition_broadcast = _libc("pthread_cond_broadcast", 1)
yield_core = _libc("sched_yield", 0)
read_from_file = _libc("read", 3)
write_to_file = _libc("write", 3)


def initialise(kind: str, memory: NDArray[np.uint64]) -> None:
    """Initialise each row of `memory` [N, PTHREAD_WORDS] as a pthread object. `kind` is "mutex" or "cond"."""
    function = ctypes.PyDLL(None)[f"pthread_{kind}_init"]
    for row in memory:
        function(ctypes.c_void_p(row.ctypes.data), None)


def _data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def _address_of(_typing_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(_data(context, builder, array, arguments[0]), _LONG)

    return types.intp(array), generate


def _try_lock_flag(_typing_context: Any, flags: Any, _index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        flag = builder.gep(_data(context, builder, flags, arguments[0]), [arguments[1]])
        return builder.icmp_unsigned("==", builder.atomic_rmw("xchg", flag, _BYTE(1), "acquire"), _BYTE(0))

    return types.boolean(flags, types.int64), generate


def _unlock_flag(_typing_context: Any, flags: Any, _index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        flag = builder.gep(_data(context, builder, flags, arguments[0]), [arguments[1]])
        builder.atomic_rmw("xchg", flag, _BYTE(0), "release")

    return types.void(flags, types.int64), generate


def _fetch_and_increment(_typing_context: Any, counter: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", _data(context, builder, counter, arguments[0]), _LONG(1), "monotonic")

    return types.int64(counter), generate


def _read_clock(_typing_context: Any, _clock: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        now = cgutils.alloca_once(builder, ir.ArrayType(_LONG, 2))
        read = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_INT, [_INT, now.type]), "clock_gettime")
        builder.call(read, [arguments[0], now])
        whole, nanos = (builder.sitofp(part, _DOUBLE) for part in cgutils.unpack_tuple(builder, builder.load(now), 2))
        return builder.fadd(whole, builder.fmul(nanos, _DOUBLE(1e-9)))

    return types.float64(types.int32), generate


def _call_c(_typing_context: Any, call: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        words = _data(context, builder, call, arguments[0])
        address, *values = (builder.load(builder.gep(words, [_LONG(i)])) for i in range(1 + CALL_ARGUMENTS))
        function = builder.inttoptr(address, ir.FunctionType(_INT, [_LONG] * CALL_ARGUMENTS).as_pointer())
        return builder.call(function, values)

    return types.int32(call), generate


def _prefetch(_typing_context: Any, memory: Any, _size: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        start = _data(context, builder, memory, arguments[0]) if isinstance(memory, types.Array) else arguments[0]
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, _LONG(0), arguments[1], _LONG(CACHE_LINE)) as (offset, _):
            line = cgutils.pointer_add(builder, start, offset, cgutils.voidptr_t)
            builder.call(fetch, [line, _FOR_READING, _INTO_SECOND_LEVEL, _DATA_CACHE])

    return types.void(memory, types.int64), generate


prefetch = intrinsic(_prefetch)
"""`prefetch(memory, size)` starts to load the first bytes of a record or an array into the cache, and does not wait."""
address_of = intrinsic(_address_of)
"""`address_of(array)` returns the address of the array's first element."""
try_lock_flag = intrinsic(_try_lock_flag)
"""`try_lock_flag(flags, index)` locks one flag in an array of uint8. It returns False at once if the flag is locked."""
unlock_flag = intrinsic(_unlock_flag)
"""`unlock_flag(flags, index)` unlocks that flag."""
fetch_and_increment = intrinsic(_fetch_and_increment)
"""`fetch_and_increment(counter)` atomically adds one to an array of one int64, and returns the previous value."""
read_clock = intrinsic(_read_clock)
"""`read_clock(clock)` returns the time of WALL_CLOCK or THREAD_CLOCK, in seconds."""
call_c = intrinsic(_call_c)
"""`call_c(call)` calls the C function at address `call[0]` with the array's other int64s, and returns its status."""
