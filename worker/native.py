"""What kernels need of the machine and Numba lacks: locks, clocks, and calls of C functions by address."""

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

PTHREAD_WORDS = 8
"""An array of this many uint64 holds a pthread mutex or condition variable."""
WALL_CLOCK = time.CLOCK_MONOTONIC
THREAD_CLOCK = time.CLOCK_THREAD_CPUTIME_ID

_BYTE, _INT, _LONG, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()


def _libc(name: str, arguments: int) -> Any:
    """By name, since an address would be wrong in the next process that loads the compiled code."""
    return types.ExternalFunction(name, types.int32(*[types.intp] * arguments))


mutex_try_lock = _libc("pthread_mutex_trylock", 1)
mutex_lock = _libc("pthread_mutex_lock", 1)
mutex_unlock = _libc("pthread_mutex_unlock", 1)
condition_wait = _libc("pthread_cond_wait", 2)
condition_signal = _libc("pthread_cond_signal", 1)
condition_broadcast = _libc("pthread_cond_broadcast", 1)
write_to_file = _libc("write", 3)


def initialise(kind: str, memory: NDArray[np.uint64]) -> None:
    """Make each row of `memory` [N, PTHREAD_WORDS] a pthread `mutex` or `cond`."""
    function = ctypes.PyDLL(None)[f"pthread_{kind}_init"]
    for row in memory:
        function(ctypes.c_void_p(row.ctypes.data), None)


def _data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def _address_of(_typing_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(_data(context, builder, array, arguments[0]), _LONG)

    return types.intp(array), generate


def _try_to_take(_typing_context: Any, flags: Any, _index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        flag = builder.gep(_data(context, builder, flags, arguments[0]), [arguments[1]])
        return builder.icmp_unsigned("==", builder.atomic_rmw("xchg", flag, _BYTE(1), "acquire"), _BYTE(0))

    return types.boolean(flags, types.int64), generate


def _give_back(_typing_context: Any, flags: Any, _index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        flag = builder.gep(_data(context, builder, flags, arguments[0]), [arguments[1]])
        builder.atomic_rmw("xchg", flag, _BYTE(0), "release")

    return types.void(flags, types.int64), generate


def _count_up(_typing_context: Any, counter: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", _data(context, builder, counter, arguments[0]), _LONG(1), "monotonic")

    return types.int64(counter), generate


def _seconds_on(_typing_context: Any, _clock: Any) -> Any:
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


address_of = intrinsic(_address_of)
"""`address_of(array)`: where its first element is."""
try_to_take = intrinsic(_try_to_take)
"""`try_to_take(flags, index)`: lock one of an array of uint8, or return False at once if another thread has it."""
give_back = intrinsic(_give_back)
"""`give_back(flags, index)`: unlock it."""
count_up = intrinsic(_count_up)
"""`count_up(counter)`: add one to an array of one int64 that threads share, and return what it was."""
seconds_on = intrinsic(_seconds_on)
"""`seconds_on(clock)`: read WALL_CLOCK or THREAD_CLOCK."""
call_c = intrinsic(_call_c)
"""`call_c(call)`: call the function at `call[0]` with the rest of that array of int64, and return its status."""
