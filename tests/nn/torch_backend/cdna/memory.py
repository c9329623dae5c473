"""Global and shared memory, with the checks for stray accesses and races."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

POISON = 0x7FFF7FFF
"""NaN both as FP32 and as two FP16 numbers."""

# A stamp says who made an access. From the top, it has the program, how many barriers that has passed, and the wave.
PROGRAM_SHIFT, BARRIER_SHIFT = 32, 5
_SEVERAL_WAVES = (1 << BARRIER_SHIFT) - 1
_NOBODY = -1

_BASE_ADDRESS = 0x7F00_FFFF_0000
"""Just below a carry into the upper word, so that 32-bit arithmetic on a pointer shows."""
_GAP_BYTES = 4096


class Fault(Exception):
    """Something that a device would get wrong, or might."""


class Memory:
    """An array of 32-bit words. If it is watched for races, each word has the stamps of its last write and read."""

    def __init__(self, name: str, words: Array, watched: bool) -> None:
        self.name, self.words, self._watched = name, words, watched
        self._written, self._read = np.full((2, len(words) * watched), _NOBODY, np.int64)

    def load(self, indices: Array, stamps: Array) -> Array:
        if self._watched:
            stamps = np.broadcast_to(stamps, indices.shape)
            self._refuse(_unordered(self._written[indices], stamps), indices, "a read after another wave's write")
            before = self._read[indices]
            self._read[indices] = stamps
            self._read[indices[_unordered(before, stamps) | (self._read[indices] != stamps)]] |= _SEVERAL_WAVES
        return self.words[indices]

    def store(self, indices: Array, stamps: Array, values: Array) -> None:
        if not self._watched:
            self.words[indices] = values
            return
        # Triton lets several waves write the same value, which is harmless.
        stamps, changes = np.broadcast_to(stamps, indices.shape), self.words[indices] != values
        unordered = _unordered(self._read[indices], stamps) | _unordered(self._written[indices], stamps)
        self._refuse(unordered & changes, indices, "a write after another wave's access")
        self._written[indices[changes]] = stamps[changes]
        self.words[indices] = values
        self._refuse(self.words[indices] != values, indices, "two lanes write different values")

    def _refuse(self, races: Array, indices: Array, what: str) -> None:
        if races.any():
            raise Fault(f"race in {self.name} memory: {what}, at byte {4 * indices[races][0]}")


def _unordered(earlier: Array, stamps: Array) -> Array:
    """Return where an earlier access was by another program, or by another wave since the last barrier."""
    differing = earlier ^ stamps
    same_period, other_program = differing >> BARRIER_SHIFT == 0, differing >> PROGRAM_SHIFT != 0
    result: Array = (earlier != _NOBODY) & (differing != 0) & (same_period | other_program)
    return result


class GlobalMemory(Memory):
    """Copies of some arrays of bytes, with gaps between them that no instruction may touch."""

    def __init__(self, arrays: Sequence[Array], watched: bool) -> None:
        sizes = np.array([len(array) for array in arrays])
        self._starts = np.cumsum([_GAP_BYTES, *(sizes + -sizes % 256 + _GAP_BYTES)[:-1]])
        self._ends = self._starts + sizes
        super().__init__("global", np.zeros(self._ends[-1] // 4 + 1, np.uint32), watched)
        for number, array in enumerate(arrays):
            self.bytes_of(number)[:] = array

    def bytes_of(self, number: int) -> Array:
        return self.words.view(np.uint8)[self._starts[number] : self._ends[number]]

    def address_of(self, number: int) -> int:
        return _BASE_ADDRESS + int(self._starts[number])

    def offsets(self, addresses: Array, size: int) -> Array:
        """Return the addresses as offsets in bytes. The `size` bytes at each must lie within one array."""
        offsets = addresses.astype(np.int64) - _BASE_ADDRESS
        ends = self._ends[np.searchsorted(self._starts, offsets, "right") - 1]
        if (outside := (offsets < self._starts[0]) | (offsets + size > ends)).any():
            raise Fault(f"{size} bytes at {offsets[outside][0]} are outside all tensors, which start at {self._starts}")
        return offsets
