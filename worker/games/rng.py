"""A game's randomness.

Each step of a game has a stream of its own, named by the game's seed and the step. A saved game therefore needs no
random state but its seed, and a step that is repeated after a restart draws the same numbers.
"""

import hashlib
import math
import random

import numpy as np
from numpy.typing import NDArray


def derived_bits(seed: int, purpose: str, index: int = 0) -> int:
    """128 bits that are independent of those for any other seed, purpose or index."""
    return int.from_bytes(hashlib.blake2b(f"{seed:x} {purpose} {index}".encode(), digest_size=16).digest())


class Rng:
    """One random stream."""

    def __init__(self, seed: int, purpose: str, index: int = 0) -> None:
        stream = random.Random(derived_bits(seed, purpose, index))
        self._stream = stream
        self.random = stream.random
        self.between = stream.uniform
        self.below = stream.randrange
        self.choice = stream.choice

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def request_seed(self) -> int:
        return self._stream.getrandbits(63)

    def normal(self, *, within: float) -> float:
        """A standard normal number, drawn again until it is no further than `within` from zero."""
        while abs(value := self._stream.normalvariate()) > within:
            pass
        return value

    def gamma(self, mean: float, shape: float = 1.0) -> float:
        """The default shape gives the exponential distribution."""
        return mean * self._stream.gammavariate(shape, 1 / shape)

    def rounded(self, value: float) -> int:
        """Round down or up so that the mean is `value`."""
        return math.floor(value + self.random())

    def weighted_index(self, weights: NDArray[np.float64]) -> int:
        """An index drawn in proportion to `weights`, of which one at least is above zero."""
        totals = np.cumsum(weights)
        return int(np.searchsorted(totals, self.random() * totals[-1], side="right"))
