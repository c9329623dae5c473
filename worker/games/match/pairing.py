"""Who plays each numbered game of a match."""

from collections.abc import Sequence
from functools import lru_cache

from katafleet.worker.games.rng import derived_bits


def pair_of(pairs: Sequence[tuple[int, int]], seed: int, number: int) -> tuple[int, int]:
    """Black's and White's bot. Games come in rounds that have each of `pairs` once, in an order drawn from `seed`."""
    round_number, place = divmod(number, len(pairs))
    return pairs[_order(len(pairs), seed, round_number)[place]]


@lru_cache(maxsize=4)
def _order(count: int, seed: int, round_number: int) -> list[int]:
    """By hashes, since workers must agree on it whichever Python they run."""
    return sorted(range(count), key=lambda index: derived_bits(seed, f"round {round_number}", index))
