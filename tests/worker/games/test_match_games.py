"""Games between two bots, against a stand-in for the search."""

import dataclasses
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sgfmill import sgf

from katafleet.configs import parse_config, with_bot_names
from katafleet.worker.data.checks import check_sgfs
from katafleet.worker.games import BadSave, GameMaker, MatchGameMaker, max_search_visits
from katafleet.worker.games.match.pairing import pair_of
from katafleet.worker.games.start_positions import load_start_positions
from katafleet.worker.go import BLACK, NO_MOVE, PASS, AreaModes, from_gtp
from katafleet.worker.search.requests import SearchRequest
from tests.position_files import position_line
from tests.worker.games.fake_search import fake_result, run, shards_of, small_config, stint_of, values_for

MATCH = (
    "numGamesTotal = 8\nnumBots = 2\nbSizes = 5\nkomiMean = 0.5\nmaxMovesPerGame = 40\nmaxVisits0 = 10\nmaxVisits1 = 30"
)
RESIGNING = ("allowResignation=true", "resignThreshold=-0.9", "resignConsecTurns=3")


def maker_for(*overrides, modes=(False, False)):
    config = parse_config(MATCH, overrides)
    return config, MatchGameMaker(config, 1, [AreaModes(mode, mode) for mode in modes], load_start_positions(config))


def record_of(game, config):
    (shard,) = shards_of([game], config)
    assert check_sgfs(shard.sgfs).problems == []
    return shard.sgfs.decode()


def seeing(white_lead_at):
    """Make a responder that avoids passing, and whose searches return the lead `white_lead_at(request)`."""

    def respond(request):
        result = fake_result(request)
        move = next(
            move for move in [*result.moves["move"].tolist(), PASS] if move != PASS or len(result.moves["move"]) == 1
        )
        return dataclasses.replace(result, move=move, values=values_for(white_lead_at(request)))

    return respond


def requests_of(game):
    seen = []

    def respond(request):
        seen.append(dataclasses.replace(request, position=request.position.copy()))
        return fake_result(request)

    return run(game.play(), respond), seen


@given(st.integers(2, 5), st.integers(0, 2**63), st.integers(0, 10**9))
def test_each_round_has_every_pair_once(bots, seed, round_number):
    pairs = parse_config(f"numGamesTotal = 1\nnumBots = {bots}").match.pairs
    numbers = range(round_number * len(pairs), (round_number + 1) * len(pairs))
    assert Counter(pair_of(pairs, seed, number) for number in numbers) == Counter(pairs)
    assert len(pairs) == bots * (bots - 1)


@pytest.mark.parametrize("clears", [False, True])
def test_each_bot_searches_its_own_turns_in_its_own_tree(clears):
    game, requests = requests_of(maker_for(f"clearBotBeforeSearch={clears}")[1].new(5, 0))
    assert {game.black, game.white} == {0, 1}
    for turn, request in enumerate(requests):
        is_black = request.position.to_move == BLACK
        assert (request.bot, request.tree) == ((game.black, 0) if is_black else (game.white, 1))
        assert (request.visits, request.keep_tree) == ((10, 30)[request.bot], turn >= 2 and not clears)


@pytest.mark.parametrize(("clears", "playouts", "visits"), [(True, 9, 9), (False, 9, 1024), (False, 100, 1600)])
def test_a_bot_with_a_limit_on_playouts_has_room_for_the_trees_that_it_keeps(clears, playouts, visits):
    config, maker = maker_for("maxVisits1=1e8", f"maxPlayouts1={playouts}", f"clearBotBeforeSearch={clears}")
    assert {(it.bot, it.visits, it.playouts) for it in requests_of(maker.new(5, 0))[1]} == {
        (0, 10, None),
        (1, visits, playouts),
    }
    assert max_search_visits(config) == max(visits, config.play.compensate_komi_visits)


def test_a_hint_gets_one_long_search_and_its_game_resumes(tmp_path):
    (tmp_path / "a.hintposes.txt").write_text(position_line())
    config, maker = maker_for(f"hintPosesDir={tmp_path}", "hintPosesProb=1", "maxVisits0=30")
    game = maker.new(5, 0)
    finished, (first, *later) = requests_of(game)
    assert (first.hint_move, first.visits, max_search_visits(config)) == (from_gtp("A1", 5, 5), 120, 120)
    assert {(it.hint_move, it.visits) for it in later} == {(NO_MOVE, 30)}
    assert re.search(r"gtype=hintpos.*;B\[cc\];W\[db\];B", record_of(finished, config))
    assert run(maker.restore(game.save()).play()).record.moves == finished.record.moves


def test_a_playout_advantage_holds_in_the_searches_for_komi_too_but_not_in_the_opening():
    advantages = "playoutDoublingAdvantage0=1", "playoutDoublingAdvantage1=2", "playoutDoublingAdvantagePla1=black"
    maker = maker_for(*advantages, "initGamesWithPolicy=true", "policyInitAreaProp=0.3")[1]
    requests = [request for number in range(12) for request in requests_of(maker.new(number, number))[1]]
    seen = {
        (it.bot, it.position.to_move == BLACK, it.plain_root, it.stakes.white_playout_advantage)
        for it in requests
        if isinstance(it, SearchRequest)
    }
    for_white = {(0, True): -1, (0, False): 1, (1, True): -2, (1, False): -2}
    assert seen == {(*key, for_komi, value) for key, value in for_white.items() for for_komi in (False, True)}
    assert {it.stakes.white_playout_advantage for it in requests if not isinstance(it, SearchRequest)} == {0}


def test_both_bots_judge_the_fair_komi_and_both_must_want_an_area_mode():
    for modes in [(True, False), (True, True)]:
        game, requests = requests_of(maker_for("komiMean=", "komiAuto=true", modes=modes)[1].new(5, 0))
        judged = Counter(it.bot for it in requests if isinstance(it, SearchRequest) and it.plain_root)
        assert judged[0] == judged[1] > 0
        assert game.record.start.area_modes == (all(modes), all(modes))


@pytest.mark.parametrize(("white_lead", "winner", "turns"), [(50, "W", 7), (-50, "B", 8)])
def test_the_loser_resigns_after_a_fifth_of_the_board_and_its_last_move_is_left_out(white_lead, winner, turns):
    config, maker = maker_for(*RESIGNING)
    game = run(maker.new(5, 0).play(), seeing(lambda _: white_lead))
    assert (game.ending, game.winner, game.white_points, len(game.record.turns)) == (
        "resignation",
        winner,
        winner == "W",
        turns,
    )
    record = record_of(game, config)
    assert f"RE[{winner}+R]" in record
    assert len(re.findall(r";[BW]\[", record)) == turns - 1
    assert "weight=" not in record


def test_nobody_resigns_unless_both_bots_agree_and_the_move_limit_has_points_but_no_winner():
    config, maker = maker_for(*RESIGNING, "maxMovesPerGame=14")
    game = run(maker.new(5, 0).play(), seeing(lambda request: 50 * request.bot))
    assert (game.ending, game.winner, game.white_points) == ("move_limit", None, game.white_score > 0)
    assert "RE[" not in record_of(game, config)


@settings(max_examples=25)
@given(seed=st.integers(0, 2**64), stop=st.integers(1, 30))
def test_a_game_that_is_saved_at_any_request_ends_as_it_would_have(seed, stop):
    maker = maker_for(*RESIGNING, "scoringRules=AREA,TERRITORY", "initGamesWithPolicy=true", "policyInitAreaProp=0.1")[
        1
    ]
    game, saves = maker.new(seed, 3), []
    whole = run(game.play(), lambda request: (saves.append(game.save()), fake_result(request))[1])
    saved = [*saves, game.save()][min(stop, len(saves))]
    resumed = run((maker.restore(saved) if saved else maker.new(seed, 3)).play())
    assert (resumed.record.match_start, resumed.record.moves) == (whole.record.match_start, whole.record.moves)
    assert (resumed.ending, resumed.white_points) == (whole.ending, whole.white_points)


def test_neither_kind_of_saved_game_passes_for_the_other():
    maker = maker_for()[1]
    match, selfplay = maker.new(5, 0), GameMaker(small_config()).new(5)
    selfplay.use_net(stint_of("net"), AreaModes())
    for game, other in ((match, GameMaker(small_config())), (selfplay, maker)):
        run(game.play())
        with pytest.raises(BadSave):
            other.restore(game.save())


@pytest.mark.parametrize(
    "names", [['a]C[b\\ # "c", d', "网 = @include"], ["新\u3000ネット", "old\xa0net 👩\u200d🔬 \ue000"]]
)
def test_a_bots_name_stays_text_in_its_config_and_its_record(names):
    config, maker = maker_for()
    config = parse_config(with_bot_names(config, names).to_text())
    game = run(maker.new(5, 0).play())
    root = sgf.Sgf_game.from_bytes(record_of(game, config).encode(), override_encoding="utf-8").get_root()
    assert [root.get("PB"), root.get("PW")] == [names[game.black], names[game.white]]
