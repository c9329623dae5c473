"""A batch as a list of C calls, which an engine can make without the GIL."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

CALL_ARGUMENTS = 6
"""Each call is passed this many 64-bit integers. In the C calling conventions, a function ignores extra ones."""
IS_QUERY = 1 + CALL_ARGUMENTS
"""The index of `NativeCall.is_query` in `NativeCall.words`."""
CALL_WORDS = IS_QUERY + 1

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * CALL_ARGUMENTS)


@dataclass(frozen=True)
class NativeCall:
    """A C function that takes only integers and pointers, and returns 0 for success."""

    function: Any
    """A ctypes function."""
    arguments: tuple[int, ...]
    error: Callable[[int], Exception]
    """Builds the exception to raise for a non-zero status."""
    is_query: bool = False
    """True for a call that only asks whether the batch is done, and returns 0 if so.

    It may be repeated or left out. It comes before the call that sleeps, which also reports any failure.
    """

    def words(self) -> tuple[int, ...]:
        """Return the function's address, its arguments padded with zeros to CALL_ARGUMENTS, and `is_query`."""
        address = ctypes.cast(self.function, ctypes.c_void_p).value or 0
        return address, *self.arguments, *[0] * (CALL_ARGUMENTS - len(self.arguments)), self.is_query

    def run(self) -> None:
        address, *arguments, is_query = self.words()
        if not is_query and (status := _PROTOTYPE(address)(*arguments)):
            raise self.error(status)


@runtime_checkable
class NativeSlot(Protocol):
    """A back end's slot that needs no Python to run a batch."""

    def native_calls(self, bucket: int, frame: int) -> Sequence[NativeCall]:
        """Return the calls that launch this bucket in this frame and wait for it.

        Any thread may make them, and they stay valid until the back end is closed.
        """
