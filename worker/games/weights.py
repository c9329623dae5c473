"""Computes the training weight, in rows, of each turn of a finished game. T is the number of turns.

Part of the game's weight moves to the turns that surprised the net, from which it has the most to learn.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from katafleet.configs.schema.play import PlayConfig

Floats = NDArray[np.float64]

_NOTABLE_SURPRISE = 1.5
"""A cheap turn gets weight for the part of its policy surprise that exceeds this multiple of the mean."""
_LOW_VALUE_SURPRISE = 0.01
"""Below this mean, value surprise is mostly noise from a one-sided game, so its share is scaled down."""


def look_ahead(values: Floats, horizons: Floats) -> Floats:
    """Average each turn's values with those of the turns after it, the last of which is the game's result.

    `values` is [T + 1, V] and the output is [T + 1, H, V]. Each of the H horizons is the mean number of turns ahead.
    """
    carried = (horizons / (1 + horizons))[:, None]
    blends = (1 - carried) * values[:, None, :]
    blends[-1] = values[-1]
    for turn in range(len(values) - 2, -1, -1):
        blends[turn] += carried * blends[turn + 1]
    return blends


def turn_weights(
    turns: NDArray[np.void], white_result: Floats, area: int, play: PlayConfig, not_reanalysed: Sequence[int] = ()
) -> Floats:
    """Compute each turn's weight, [T], from the turns' summaries and the game's win, loss and no-result.

    `not_reanalysed` lists the cheap turns that reanalysis did not pick. They get no extra weight for a notable
    surprise.
    """
    weights = turns["weight"].astype(np.float64)
    total = weights.sum()
    if total < 1:
        return weights

    policy_surprise = np.maximum(turns["search_statistics"][:, 0].astype(np.float64), 0)
    threshold = _NOTABLE_SURPRISE * (weights * policy_surprise).sum() / total
    notable = np.maximum(policy_surprise - threshold, 0)
    notable[list(not_reanalysed)] = 0
    policy_scores = weights * policy_surprise + (1 - weights) * notable
    value_scores = weights * value_surprise(turns, white_result, area, play)

    policy_share = play.policy_surprise_data_weight
    value_share = play.value_surprise_data_weight * min(1.0, value_scores.sum() / total / _LOW_VALUE_SURPRISE)
    weights *= max(0.0, 1 - policy_share - value_share)
    for share, scores in ((policy_share, policy_scores), (value_share, value_scores)):
        weights += share * total * scores / max(scores.sum(), 1e-10)
    return weights


def value_surprise(turns: NDArray[np.void], white_result: Floats, area: int, play: PlayConfig) -> Floats:
    """Each turn's KL divergence between the net's raw value and what the searches found, capped at 1. Shape [T]."""
    truth = turns["white_values"][:, :3].astype(np.float64)
    if not play.use_search_value_surprise:
        truth = look_ahead(np.vstack([truth, white_result]), np.array([0.016 * area]))[:-1, 0]
    guess = turns["white_root_net_values"].astype(np.float64)
    divergence: Floats = (truth * np.log(np.maximum(truth, 1e-100) / np.maximum(guess, 1e-100))).sum(axis=1)
    return np.clip(divergence, 0, 1)
