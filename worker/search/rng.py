"""The RNG of a search. Its state is in the `Search` record, and is seeded by the game."""

import math

import numpy as np

from katafleet.worker.go.keys import SPLITMIX_STEP, mix_hash
from katafleet.worker.jit import inner
from katafleet.worker.search.records import Search


@inner
def uniform(search: Search) -> float:
    """Draw a uniform number strictly between 0 and 1, with SplitMix64."""
    bits = mix_hash(search.random)
    search.random += SPLITMIX_STEP
    return (float(bits >> np.uint64(12)) + 0.5) * 2.0**-52


@inner
def gamma(search: Search, shape: float) -> float:
    """Draw from a gamma distribution.

    The method is from Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).
    """
    shrink = 1.0
    if shape < 1:
        shrink = math.pow(uniform(search), 1.0 / shape)
        shape += 1.0
    mode = shape - 1.0 / 3.0
    while True:
        normal = math.sqrt(-2.0 * math.log(uniform(search))) * math.cos(2.0 * math.pi * uniform(search))
        root = 1.0 + normal / math.sqrt(9.0 * mode)
        cube = root * root * root
        if cube > 0 and math.log(uniform(search)) < 0.5 * normal * normal + mode * (1.0 - cube + math.log(cube)):
            return shrink * mode * cube
