import numpy as np
import pytest

from katafleet.worker.games.rng import Rng
from katafleet.worker.games.sampling import policy_move, side_move
from katafleet.worker.go import MOVES, NO_MOVE

POLICY = np.full(MOVES, -1, np.float32)
POLICY[:4] = 0.5, 0.45, 0.05, 0


def test_side_moves_mix_the_policy_a_flatter_one_and_any_legal_move():
    rng = Rng(0, "test")
    shares = np.bincount([side_move(POLICY, rng, banned=0) for _ in range(5000)]) / 5000
    expected = (
        0.7 * np.array([0, 0.9, 0.1, 0]) + 0.25 * np.array([0, 0.75, 0.25, 0]) + 0.05 * np.array([0, 1, 1, 1]) / 3
    )
    assert shares == pytest.approx(expected, abs=0.012)
    assert shares[0] == 0


def test_there_is_no_move_when_the_only_one_is_banned():
    assert policy_move(np.where(POLICY == 0.5, 1, -1).astype(np.float32), 0.1, Rng(0, "test"), banned=0) == NO_MOVE
