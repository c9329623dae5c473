"""Decides which bots play each numbered game of a match."""

from collections.abc import Sequence
from functools import lru_cache

from katafleet.worker.games.rng import derived_bits


def pair_of(pairs: Sequence[tuple[int, int]], seed: int, number: int) -> tuple[int, int]:
    """Return the (Black, White) bots of game `number`.

    Games come in rounds. Each round has every one of `pairs` once, in an order drawn from `seed`.
    """
    round_number, place = divmod(number, len(pairs))
    return pairs[_order(len(pairs), seed, round_number)[place]]


@lru_cache(maxsize=4)
def _order(count: int, seed: int, round_number: int) -> list[int]:
    """A round's permutation. It sorts by hash, so that workers agree on it whichever Python version they run."""
    return sorted(range(count), key=lambda index: derived_bits(seed, f"round {round_number}", index))
