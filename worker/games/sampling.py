"""Moves drawn from the net's raw policy. A policy is [MOVES], and negative for illegal moves."""

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.games.dice import Dice
from katafleet.worker.go import NO_MOVE

_WILD_OPENING_MOVE_CHANCE = 0.0002


def policy_move(policy: NDArray[np.float32], temperature: float, dice: Dice, *, banned: int = NO_MOVE) -> int:
    """`NO_MOVE` if the policy gives no other move a chance."""
    weights = np.maximum(policy, 0, dtype=np.float64)
    if banned != NO_MOVE:
        weights[banned] = 0
    top = weights.max()
    return dice.weighted_index((weights / top) ** (1 / temperature)) if top > 0 else NO_MOVE


def opening_move(policy: NDArray[np.float32], temperature: float, dice: Dice) -> int:
    if dice.chance(_WILD_OPENING_MOVE_CHANCE):
        return dice.weighted_index((policy > 0).astype(np.float64))
    return policy_move(policy, temperature, dice)


def side_move(policy: NDArray[np.float32], dice: Dice, *, banned: int = NO_MOVE) -> int:
    """A move whose refutation is worth learning: mostly a plausible one, now and then any legal one."""
    share = dice.random()
    if share < 0.95:
        return policy_move(policy, 1 if share < 0.7 else 2, dice, banned=banned)
    return policy_move((policy >= 0).astype(np.float32), 1, dice, banned=banned)
