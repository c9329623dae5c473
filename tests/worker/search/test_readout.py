import numba
import numpy as np
import pytest

from katafleet.worker.search.readout import draw_move, policy_target
from katafleet.worker.search.records import SCORE_TABLE_RADIUS
from katafleet.worker.search.tables import score_table

MERITS = np.array([60.0, 0.0, 30.0, 10.0])


@numba.njit
def drawn(merits, temperature, only_below, uniform):
    return draw_move(merits, temperature, only_below, uniform)


def targets(*merits):
    return [policy_target(merit, max(merits)) for merit in merits]


def shares(temperature, only_below=1.0):
    draws = [drawn(MERITS.copy(), temperature, only_below, u) for u in np.linspace(0.0005, 0.9995, 1000)]
    return np.bincount(draws, minlength=4) / 1000


def test_moves_are_drawn_by_merit_to_the_power_of_one_over_the_temperature():
    assert shares(1.0) == pytest.approx([0.6, 0, 0.3, 0.1], abs=0.002)
    assert shares(0.5) == pytest.approx(np.array([36, 0, 9, 1]) / 46, abs=0.002)
    assert shares(0.0).tolist() == [1, 0, 0, 0]


def test_the_temperature_can_spare_the_likely_moves():
    assert shares(0.5, only_below=0.2) == pytest.approx(np.array([60, 0, 30, 5]) / 95, abs=0.002)


def test_targets_are_scaled_into_their_range():
    assert targets(2.0, 1.0) == [10, 5]
    assert targets(90.0, 2.5) == [90, 3]
    assert targets(3e6, 1e6) == [30_000, 10_000]


@pytest.mark.parametrize(("mean", "stdev"), [(0.5, 0), (-20.5, 7), (100.5, 40)])
def test_the_score_table_holds_the_expected_squashed_score(mean, stdev):
    scores = np.random.default_rng(0).normal(mean, stdev, 400_000)
    expected = np.mean(np.arctan(scores / 19) * 2 / np.pi)
    assert score_table()[int(mean + SCORE_TABLE_RADIUS + 0.5), stdev] == pytest.approx(expected, abs=1e-3)
