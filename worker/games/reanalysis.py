"""Chooses which cheap turns of a finished game get a second, full search."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from katafleet.configs.schema.play import PlayConfig
from katafleet.worker.games.rng import Rng


def pick_turns(cheap_turns: Sequence[int], surprises: NDArray[np.float64], play: PlayConfig, rng: Rng) -> list[int]:
    """Draw the turns to reanalyse, favouring surprising ones, and return them in ascending order.

    `surprises` [turns, 2] has each turn's policy surprise and value surprise.
    """
    count = sum(rng.chance(play.reanalyze_prop) for _ in cheap_turns)
    mix = play.reanalyze_policy_surprise_weight, play.reanalyze_value_surprise_weight
    scores = (surprises[list(cheap_turns)] @ mix) ** play.reanalyze_surprise_exponent
    # Weighted sampling without replacement: sort by an exponential variate over the score. Zero scores come last.
    waits = np.array([rng.gamma(1.0) for _ in cheap_turns])
    times = np.divide(waits, scores, out=np.full(len(waits), np.inf), where=scores > 1e-30)
    return sorted(cheap_turns[index] for index in np.lexsort((waits, times))[:count])
