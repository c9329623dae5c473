"""A game's random number generators.

Each step of a game has its own RNG, seeded from the game's seed and the step's name. A saved game therefore needs no
RNG state but its seed, and a step that is repeated after a restart draws the same numbers.
"""

import hashlib
import math
import random

import numpy as np
from numpy.typing import NDArray


def derived_bits(seed: int, purpose: str, index: int = 0) -> int:
    """Derive 128 bits that are independent of those for any other seed, purpose or index."""
    return int.from_bytes(hashlib.blake2b(f"{seed:x} {purpose} {index}".encode(), digest_size=16).digest())


class Rng:
    """The random number generator for one seed, purpose and index."""

    def __init__(self, seed: int, purpose: str, index: int = 0) -> None:
        stream = random.Random(derived_bits(seed, purpose, index))
        self._stream = stream
        self.random = stream.random
        self.between = stream.uniform
        self.below = stream.randrange
        self.choice = stream.choice

    def chance(self, probability: float) -> bool:
        """Return True with this probability."""
        return self.random() < probability

    def request_seed(self) -> int:
        """Draw the 63-bit seed of a search or evaluation request."""
        return self._stream.getrandbits(63)

    def normal(self, *, within: float) -> float:
        """Draw from the standard normal distribution, truncated at `within` either side of zero."""
        while abs(value := self._stream.normalvariate()) > within:
            pass
        return value

    def gamma(self, mean: float, shape: float = 1.0) -> float:
        """Draw from the gamma distribution with this mean. The default shape gives the exponential distribution."""
        return mean * self._stream.gammavariate(shape, 1 / shape)

    def rounded(self, value: float) -> int:
        """Round `value` down or up at random, so that the expected result is `value`."""
        return math.floor(value + self.random())

    def weighted_index(self, weights: NDArray[np.float64]) -> int:
        """Draw an index in proportion to `weights`, of which at least one must be positive."""
        totals = np.cumsum(weights)
        return int(np.searchsorted(totals, self.random() * totals[-1], side="right"))
