from collections import Counter

import numpy as np
import pytest

from katafleet.worker import channels as c
from katafleet.worker.data.checks import check_rows
from katafleet.worker.data.rows import build_rows
from katafleet.worker.data.sgf import to_sgf_line
from katafleet.worker.games import GameMaker
from katafleet.worker.games.reanalysis import pick_turns
from katafleet.worker.games.rng import Rng
from katafleet.worker.go import AreaModes
from katafleet.worker.search.requests import SearchRequest
from tests.worker.games.fake_search import fake_result, finish, play_games, small_config, stint_of

EVEN = {"normalAsymmetricPlayoutProb": 0, "handicapAsymmetricPlayoutProb": 0, "reduceVisits": False}


def rows_of(game):
    arrays = build_rows(game, 7)
    assert not game.row_count or check_rows(arrays) == []
    return c.by_name(arrays)


def test_turns_are_picked_in_proportion_to_their_surprise_and_evenly_if_there_is_none():
    play = small_config(
        useReanalyze=True, reanalyzeProp=0.25, reanalyzeValueSurpriseWeight=2, reanalyzeSurpriseExponent=2
    ).play
    surprises = np.array([[9, 9], [1, 0], [1, 1], [0, 0], [0, 0]], float)
    draws = [pick_turns([1, 2, 3, 4], surprises, play, Rng(seed, "test")) for seed in range(3000)]
    assert np.mean([len(it) for it in draws]) == pytest.approx(1, abs=0.06)
    first = Counter(it[0] for it in draws if len(it) == 1)
    assert first.keys() == {1, 2} and first[2] / first.total() == pytest.approx(0.9, abs=0.03)
    assert {tuple(it) for it in draws if len(it) == 3} == {(1, 2, 3), (1, 2, 4)}


@pytest.mark.parametrize("outcome", [True, False])
def test_a_picked_turn_gets_a_full_search_and_says_so_in_its_rows_and_record(outcome):
    config = small_config(useReanalyze=True, reanalyzeProp=0.5, reanalyzeUseOutcomeTargets=outcome, **EVEN)
    games, seen = play_games(config, 12), 0
    for game in games:
        rows = rows_of(game)
        again = rows["reanalysed"] == 1
        assert (rows["visits"][again] == 40).all() and (rows["before_reanalysis"][again, 2] == 16).all()
        assert (rows["future_weight"][again] == outcome).all() and (
            rows["finished"][again] != game.record.hit_move_limit
        ).all()
        assert outcome or not any(
            rows[name][again].any() for name in ("ownership", "future_boards", "next_policy_weight")
        )
        assert (rows["visits"] == 40).all(), "a cheap turn that was not picked has a row"
        assert to_sgf_line(game).count(" v=16 rv=40 ") == len(game.record.reanalyses)
        seen += again.sum()
    assert seen > 20


def test_reanalysis_leaves_the_moves_alone_and_at_a_share_of_0_still_takes_the_cheap_turns_weight():
    plain, none, every = (
        play_games(small_config(useReanalyze=on, reanalyzeProp=share, **EVEN), 1, seed=3)[0]
        for on, share in ((False, 0), (True, 0), (True, 1))
    )
    assert plain.record.moves == none.record.moves == every.record.moves
    cheap = np.flatnonzero(plain.summaries["visits"] == 16)
    assert plain.weights[cheap].any() and not none.weights[cheap].any()
    assert (none.record.reanalyses, sorted(every.record.reanalyses)) == ({}, cheap.tolist())


def test_a_game_that_is_stopped_at_any_search_gives_the_same_rows_and_repeats_none():
    maker = GameMaker(small_config(useReanalyze=True, reanalyzeProp=0.6, maxMovesPerGame=12, estimateLeadProb=0))
    game, saves = maker.new(5), []

    def respond(request):
        if isinstance(request, SearchRequest) and game.is_set_up:
            saves.append(game.save())
        return fake_result(request)

    whole = finish(game, respond=respond)
    assert len(whole.record.reanalyses) >= 2
    for done, saved in enumerate(saves):
        asked = []
        resumed = finish(maker.restore(saved), respond=lambda it, asked=asked: asked.append(it) or fake_result(it))
        assert sum(isinstance(it, SearchRequest) for it in asked) == len(saves) - done
        assert to_sgf_line(resumed) == to_sgf_line(whole)
        np.testing.assert_equal(build_rows(resumed, 7), build_rows(whole, 7))


def test_a_reanalysis_by_a_newer_net_is_not_behind():
    game = GameMaker(small_config(useReanalyze=True, reanalyzeProp=1, maxMovesPerGame=12, **EVEN)).new(5)

    def respond(request):
        if game.may_switch_net and game.moves_played == 12:
            game.use_net(stint_of("newer"), AreaModes())
        return fake_result(request)

    rows = rows_of(finish(game, respond=respond))
    turns = rows["future_weight"] == 1
    assert set(zip(rows["reanalysed"][turns], rows["nets_behind"][turns], strict=True)) == {(0, 1), (1, 0)}
