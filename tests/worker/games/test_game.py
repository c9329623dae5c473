from dataclasses import replace

import numpy as np
import pytest

from katafleet.worker.data.checks import check_npz, check_sgfs
from katafleet.worker.data.rows import build_rows
from katafleet.worker.data.sgf import to_sgf_line
from katafleet.worker.games import GameMaker, max_search_visits
from katafleet.worker.games.setup import Kind
from katafleet.worker.go import BLACK, MAX_MOVES, PASS, AreaModes
from katafleet.worker.search.requests import SearchRequest
from tests.worker.games.fake_search import fake_result, finish, play_games, run, shards_of, small_config, stint_of

PLAIN = {
    "bSizes": 5,
    "handicapProb": 0,
    "normalAsymmetricPlayoutProb": 0,
    "earlyForkGameProb": 0,
    "forkGameProb": 0,
    "sekiForkHackProb": 0,
    "cheapSearchProb": 0,
    "reduceVisits": "false",
    "policySurpriseDataWeight": 0,
    "valueSurpriseDataWeight": 0,
    "initGamesWithPolicy": "false",
    "scoringRules": "AREA",
}


def never_pass(request):
    result = fake_result(request)
    if isinstance(request, SearchRequest) and result.move == PASS:
        return replace(result, move=int(request.position.legal_mask().argmax()))
    return result


@pytest.fixture(scope="module")
def games():
    return play_games(small_config(), 200)


def test_every_kind_of_game_is_played_and_passes_the_checks(games):
    assert {game.record.start.kind for game in games} == set(Kind) - {Kind.SGF, Kind.HINT, Kind.HINT_FORK}
    assert {game.record.hit_move_limit for game in games} == {False, True}
    assert {len(side.then) for game in games for side in game.record.sides} >= {1, 3, 5}
    (shard,) = shards_of(games, small_config())
    rows, records = check_npz(shard.npz), check_sgfs(shard.sgfs)
    assert rows.problems == records.problems == []
    assert rows.rows == shard.rows == sum(game.row_count for game in games)
    assert records.game_hashes == list(shard.game_hashes)
    assert rows.game_hashes == {game.game_hash for game in games if game.row_count}


def test_rounding_keeps_the_total_weight_and_only_rows_get_leads(games):
    assert sum(game.row_count for game in games) == pytest.approx(sum(game.weights.sum() for game in games), rel=0.03)
    assert all(game.copies[search] for game in games for search in game.white_leads)
    with_rows = sum(np.count_nonzero(game.copies) for game in games)
    assert sum(len(game.white_leads) for game in games) / with_rows == pytest.approx(0.1, abs=0.025)


def test_a_game_stops_once_the_board_is_settled_unless_it_is_one_of_the_few(games):
    assert 0 < sum(not game.record.start.stops_when_pass_alive for game in games) < 12
    ended_early = 0
    for game in games:
        if game.record.start.stops_when_pass_alive and game.record.moves:
            replay, turns = game.record.replay(), len(game.record.moves)
            assert not replay.at(turns - 1).copy().end_if_all_pass_alive()
            ended_early += not replay.at(turns).finished and not game.record.hit_move_limit
    assert ended_early > 0


def test_handicap_stones_and_cleanup_boards_are_set_up_with_no_history(games):
    for start in (game.record.start for game in games):
        if start.kind is Kind.CLEANUP:
            assert (start.line.moves, start.position().rules.scoring) == ((), "TERRITORY")
            assert start.line.encore_phase in (1, 2)
        elif start.extra_black_stones:
            assert [player for player, _ in start.line.stones] == [BLACK, BLACK]
            assert start.line.first_player == BLACK


def test_a_seed_repeats_every_byte_and_fixes_the_hash(games):
    again = play_games(small_config(), 20)
    assert shards_of(again, small_config()) == shards_of(games[:20], small_config())
    other_config = play_games(small_config(**PLAIN), 3)
    assert [game.game_hash for game in other_config] == [game.game_hash for game in games[:3]]
    assert len({game.game_hash for game in games}) == len(games)


def test_only_turns_and_leads_get_a_playout_advantage():
    config = small_config(normalAsymmetricPlayoutProb=1, handicapProb=0, sidePositionProb=0.5, estimateLeadProb=0.5)
    seen = set()

    def watch(request):
        searches = isinstance(request, SearchRequest)
        assert not searches or request.visits <= max_search_visits(config)
        kind = "evaluation" if not searches else "side" if request.lcb_picks_move else "other"
        seen.add((kind, request.stakes.white_playout_advantage != 0))
        return fake_result(request)

    rows = build_rows(finish(GameMaker(config).new(1), respond=watch), 7)
    assert seen == {("evaluation", False), ("side", False), ("other", True)}
    assert (rows["globalInputNC"][:, 15] == rows["globalTargetsNC"][:, 33]).all()


def test_a_change_of_net_is_recorded_and_leaves_the_scoring_as_it_was():
    config = small_config(**PLAIN, maxMovesPerGame=6, sidePositionProb=1)
    game, starts = GameMaker(config).new(1), []
    game.use_net(stint_of("first"), AreaModes(True, True))

    def switch(request):
        if game.may_switch_net:
            starts.append(request)
            if name := {3: "second", 5: "second", 8: "third"}.get(len(starts)):
                game.use_net(stint_of(name), AreaModes())
        return fake_result(request)

    finished = run(game.play(), switch)
    row_targets = build_rows(finished, 7)["globalTargetsNC"]
    assert finished.net_name == "third"
    assert row_targets[:, 50].tolist() == [2, 2, 1, 1, 1, 1, 1] + [0] * (len(starts) - 7)
    assert (row_targets[:, [49, 68, 69]] == 1).all()
    assert "PB[first]" in to_sgf_line(finished)
    assert ",newNeuralNetTurn2=second,newNeuralNetTurn6=third]" in to_sgf_line(finished)


def test_a_game_at_the_move_limit_is_scored_in_its_rows_but_has_no_result_in_its_record():
    (game,) = play_games(small_config(**PLAIN, maxMovesPerGame=4, sidePositionProb=0), 1)
    assert build_rows(game, 7)["globalTargetsNC"][:, [27, 28, 52, 62]].tolist() == [[1, 1, 1, 0]] * 3 + [[1, 0, 1, 0]]
    assert "RE[" not in to_sgf_line(game)


def test_a_cycle_gives_rows_with_no_score_ownership_or_lead():
    config = small_config(**{**PLAIN, "bSizes": 2}, koRules="SIMPLE", estimateLeadProb=1, sidePositionProb=0)
    played = [finish(GameMaker(config).new(seed), respond=never_pass) for seed in range(10)]
    void = [game for game in played if game.outcome.count is None]
    assert void
    for game in void:
        rows = build_rows(game, 7)
        assert (
            rows["globalTargetsNC"][:, [0, 1, 2, 3, 20, 27, 29, 33, 34, 62]] == [0, 0, 1, 0, 0, 0, 0, 1, 0, 1]
        ).all()
        assert not rows["valueTargetsNCHW"][:, [0, 1, 4]].any()
        assert "RE[Void]" in to_sgf_line(game)
    assert shards_of(void, config)[0].npz


@pytest.mark.slow
def test_a_game_that_would_never_end_stops_where_a_position_is_full():
    settings = {"bSizes": 9, "dataBoardLen": 9, "maxMovesPerGame": 10**6, "multiStoneSuicideLegals": "true"}
    config = small_config(**{**PLAIN, **settings}, koRules="SITUATIONAL", sidePositionProb=0.01, estimateLeadProb=0)
    maker = GameMaker(config)
    game = next(game for game in map(maker.new, range(1000)) if not game._opening._stops_when_pass_alive)
    finished = finish(game, respond=never_pass)
    assert (finished.record.hit_move_limit, len(finished.record.moves)) == (True, MAX_MOVES)
    assert maker.restore(game.save()).moves_played == MAX_MOVES


def test_komi_varies_more_while_the_net_is_random():
    config = small_config(**PLAIN, komiAuto="false", komiStdev=0, maxMovesPerGame=1)
    spreads = [
        np.std([game.record.start.line.komi for game in play_games(config, 80, net=net)]) for net in ("a", "random")
    ]
    assert spreads == [0, pytest.approx(7.2, rel=0.2)]
