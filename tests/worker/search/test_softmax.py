import numba
import numpy as np
import pytest

from katafleet.worker.search.softmax import softmax


@numba.njit(error_model="numpy")
def compiled(logits, legal, sharpness, policy):
    softmax(logits, legal, sharpness, policy)


@pytest.mark.parametrize("length", [5, 82, 362])
def test_it_matches_a_softmax_in_double_precision_over_the_legal_moves(length):
    random = np.random.default_rng(length)
    for _ in range(300):
        spread, shift, sharpness = 10 ** random.uniform(-2, 2), random.normal(0, 30), random.uniform(0.2, 3)
        logits = random.normal(shift, spread, length).astype(np.float32)
        legal = (random.random(length) < random.random()).astype(np.uint8)
        legal[-1] = 1
        logits[legal == 0] += random.choice([0, 1e4])  # a net is not trained on illegal moves' logits
        policy = np.full(length, np.nan, np.float32)
        compiled(logits, legal, sharpness, policy)
        played = logits[legal == 1].astype(np.float64)
        terms = np.exp((played - played.max()) * sharpness)
        np.testing.assert_allclose(policy[legal == 1], terms / terms.sum(), rtol=2e-5, atol=1e-37)
        assert (policy[legal == 0] == -1).all()
