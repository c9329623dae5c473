"""Which cheap turns of a finished game are searched again in full."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from katafleet.configs.schema.play import PlayConfig
from katafleet.worker.games.rng import Rng


def pick_turns(cheap_turns: Sequence[int], surprises: NDArray[np.float64], play: PlayConfig, rng: Rng) -> list[int]:
    """In order. `surprises` [turns, 2] has each turn's policy surprise and value surprise."""
    count = sum(rng.chance(play.reanalyze_prop) for _ in cheap_turns)
    mix = play.reanalyze_policy_surprise_weight, play.reanalyze_value_surprise_weight
    claims = (surprises[list(cheap_turns)] @ mix) ** play.reanalyze_surprise_exponent
    # A race in which each turn runs at the speed of its claim is a draw without replacement. Those with none come last.
    waits = np.array([rng.gamma(1.0) for _ in cheap_turns])
    times = np.divide(waits, claims, out=np.full(len(waits), np.inf), where=claims > 1e-30)
    return sorted(cheap_turns[index] for index in np.lexsort((waits, times))[:count])
