"""Zobrist keys: https://en.wikipedia.org/wiki/Zobrist_hashing."""

import numpy as np

from katafleet.worker.go.records import POINTS
from katafleet.worker.jit import inner

# PCG64 guarantees the same stream in every release of NumPy.
_random = np.random.PCG64(19).random_raw

COLOR_KEYS = _random((4, POINTS))
BAN_KEYS = _random(POINTS)
BLOCK_KEYS = _random(POINTS)
PLAYER_KEYS = _random(3)
SPLITMIX_STEP = np.uint64(0x9E3779B97F4A7C15)


@inner
def mix_hash(value: np.uint64) -> np.uint64:
    """Mix a value with SplitMix64's output function, in which every input bit affects every output bit."""
    value += SPLITMIX_STEP
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))
