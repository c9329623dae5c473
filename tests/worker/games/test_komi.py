import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.worker.games.coroutines import Seat
from katafleet.worker.games.komi import KomiFinder, KomiNoise, playable_komi
from katafleet.worker.games.rng import Rng
from katafleet.worker.go import Position, Rules
from katafleet.worker.search.requests import Stakes, Values
from tests.worker.games.fake_search import fake_result, run

TERRITORY = Rules(scoring="TERRITORY")


def komi_responder(lead, win_loss, tried=None):
    """Make a responder whose lead and win-loss depend on komi alone. It appends each komi to `tried`."""

    def respond(request):
        komi = request.position.komi
        assert request.plain_root
        if tried is not None:
            tried.append(komi)
        win = (1 + win_loss(komi)) / 2
        return replace(fake_result(request), values=Values(win, 1 - win, 0, 0, 1, lead(komi)))

    return respond


def finder(komi, rules=TERRITORY, seed=0, **options):
    return KomiFinder(Position(9, 9, rules, komi), [Seat(0, Stakes())], 2, Rng(seed, "test"), **options)


@pytest.mark.parametrize(("komi", "playable"), [(7.24, 7), (7.25, 7.5), (-7.25, -7.5), (500, 101), (-500, -101)])
def test_komi_is_rounded_away_from_zero_and_limited_by_the_board(komi, playable):
    assert playable_komi(komi, Position(9, 9, Rules(), 0)) == playable


def test_rounding_komi_keeps_its_mean():
    position, rng, noise = Position(9, 9, Rules(), 0), Rng(0, "test"), KomiNoise(0, True, False)
    counts = Counter(noise.around(7.1, position, rng) for _ in range(2000))
    assert set(counts) == {7, 7.5}
    assert counts[7.5] / 2000 == pytest.approx(0.2, abs=0.03)


def test_noise_is_cut_at_three_deviations_and_can_avoid_whole_numbers():
    position, rng, noise = Position(9, 9, Rules(), 0), Rng(0, "test"), KomiNoise(10, False, False)
    komis = np.array([noise.around(0, position, rng) for _ in range(3000)])
    assert (komis % 1 == 0.5).all()
    assert abs(komis).max() <= 30.5
    assert komis.std() == pytest.approx(9.87, abs=0.4)


@given(even=st.floats(-60, 60), komi=st.integers(-40, 40), exaggeration=st.floats(0.7, 1.3))
def test_the_lead_is_the_distance_to_the_even_komi(even, komi, exaggeration):
    tried = []
    respond = komi_responder(lambda k: exaggeration * (k - even), lambda k: math.tanh((k - even) / 30), tried)
    assert run(finder(komi).white_lead(), respond) == pytest.approx(komi - even, abs=0.01)
    assert len(tried) == len(set(tried)) <= 15


def test_a_fair_komi_is_one_of_the_two_around_the_even_one():
    respond = komi_responder(lambda k: k - 3.4, lambda k: math.tanh((k - 3.4) / 30))
    counts = Counter(run(finder(7.5, seed=seed).fair_komi(), respond) for seed in range(100))
    assert set(counts) == {3, 3.5}
    assert 68 <= counts[3.5] <= 92


def test_a_game_that_no_komi_can_save_ends_the_search_at_the_widest_bracket():
    assert run(finder(0).white_lead(), komi_responder(lambda k: 0, lambda k: -0.9)) == -31.75


def test_a_jump_that_makes_things_worse_is_half_taken_back():
    tried = []
    run(finder(0).white_lead(), komi_responder(lambda k: 20 - k, lambda k: 0.3, tried))
    assert tried[:3] == [0, -20, -10]


def test_area_scoring_averages_over_its_steps_of_two_points():
    def win_loss(komi):
        return {6: -0.5, 6.5: -0.1, 7: 0.1, 7.5: 0.7}.get(komi, math.copysign(0.9, komi - 6.75))

    respond = komi_responder(lambda k: k - 7, win_loss)
    assert run(finder(7).white_lead(), respond) == pytest.approx(0.25)
    # The means are -0.2 at 6.5 and 0.3 at 7.
    assert run(finder(7, Rules(scoring="AREA")).white_lead(), respond) == pytest.approx(0.3)
