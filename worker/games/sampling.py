"""Samples moves from the net's raw policy. A policy is [MOVES], and negative for illegal moves."""

import numpy as np
from numpy.typing import NDArray

from katafleet.worker.games.rng import Rng
from katafleet.worker.go import NO_MOVE

_UNIFORM_OPENING_MOVE_CHANCE = 0.0002


def policy_move(policy: NDArray[np.float32], temperature: float, rng: Rng, *, banned: int = NO_MOVE) -> int:
    """Sample a move other than `banned` at this temperature. Returns `NO_MOVE` if all have probability zero."""
    weights = np.maximum(policy, 0, dtype=np.float64)
    if banned != NO_MOVE:
        weights[banned] = 0
    top = weights.max()
    return rng.weighted_index((weights / top) ** (1 / temperature)) if top > 0 else NO_MOVE


def opening_move(policy: NDArray[np.float32], temperature: float, rng: Rng) -> int:
    """Sample an opening move from the policy or, very rarely, uniformly from the moves that it allows."""
    if rng.chance(_UNIFORM_OPENING_MOVE_CHANCE):
        return rng.weighted_index((policy > 0).astype(np.float64))
    return policy_move(policy, temperature, rng)


def side_move(policy: NDArray[np.float32], rng: Rng, *, banned: int = NO_MOVE) -> int:
    """Sample the move that leads to a side position: usually a plausible one, and sometimes any legal one."""
    share = rng.random()
    if share < 0.95:
        return policy_move(policy, 1 if share < 0.7 else 2, rng, banned=banned)
    return policy_move((policy >= 0).astype(np.float32), 1, rng, banned=banned)
