import pytest

from katafleet.worker.games import max_search_visits
from katafleet.worker.games.budget import draw_budget
from katafleet.worker.games.rng import Rng
from katafleet.worker.go import BLACK, WHITE, Position, Rules
from katafleet.worker.search.requests import Stakes
from tests.worker.games.fake_search import small_config


def budget(history=(), advantage=0.0, to_move=BLACK, has_tree=True, **settings):
    config = small_config(**{"maxVisits": 600, "reducedVisitsMin": 100, "cheapSearchProb": 0, **settings})
    request, weight = draw_budget(
        config,
        Position(5, 5, Rules(), 7, to_move=to_move),
        Stakes(white_playout_advantage=advantage),
        Rng(0, "test"),
        cheap=config.play.cheap_search_prob == 1,
        has_tree=has_tree,
        last_win_losses=lambda count: list(history[-count:]),
    )
    assert request.visits <= max_search_visits(config)
    flags = {name for name in ("plain_root", "keep_tree", "warm_up", "lcb_picks_move") if getattr(request, name)}
    return request.visits, pytest.approx(weight), flags


def test_a_full_search_starts_afresh_with_noise():
    assert budget() == (600, 1, set())


def test_a_limit_on_playouts_is_scaled_as_that_on_visits_and_leaves_room_for_the_warm_up():
    limits = {"maxVisits": 10**9, "maxPlayouts": 600}
    assert budget(**limits) == (610, 1, set())
    assert budget([0.95] * 3, **limits) == (485, 0.775, {"warm_up"})
    assert budget([1] * 3, **limits) == (100, 0.1, {"warm_up"})
    assert budget(cheapSearchProb=1, **limits) == (16, 0, {"plain_root", "keep_tree"})


def test_an_unrecorded_cheap_search_keeps_the_tree_and_drops_the_noise():
    assert budget(cheapSearchProb=1) == (16, 0, {"plain_root", "keep_tree"})
    assert budget(cheapSearchProb=1, has_tree=False) == (16, 0, {"plain_root"})


def test_a_recorded_cheap_search_is_a_small_full_one():
    assert budget(cheapSearchProb=1, cheapSearchTargetWeight=0.25) == (16, 0.25, {"warm_up"})
    assert budget(cheapSearchProb=1, cheapSearchTargetWeight=0.25, cheapSearchVisits=10) == (10, 0.25, set())


@pytest.mark.parametrize("side", [1, -1])
def test_visits_fall_with_the_square_of_the_least_recent_certainty(side):
    assert budget([side * value for value in (0, 0.99, 0.95, 1)]) == (475, 0.775, {"warm_up"})
    assert budget([side] * 3) == (100, 0.1, {"warm_up"})


@pytest.mark.parametrize("history", [(1, 1), (1, -1, 1), (1, 0.9, 1)])
def test_visits_stay_full_until_one_side_has_been_winning_for_long_enough(history):
    assert budget(history) == (600, 1, set())


def test_asymmetric_playouts_share_out_the_same_total_and_never_keep_a_tree():
    assert budget(advantage=1, to_move=WHITE) == (800, 1, {"warm_up"})
    assert budget(advantage=1, to_move=BLACK) == (400, 1, {"warm_up"})
    assert budget(advantage=-1, cheapSearchProb=1) == (21, 0, {"plain_root", "warm_up"})


def test_the_largest_search_may_be_one_for_komi():
    assert max_search_visits(small_config(compensateKomiVisits=500)) == 500
