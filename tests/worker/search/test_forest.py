import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from katafleet.worker.go import BLACK, PASS, WHITE, Position, Rules, move_at
from katafleet.worker.search.requests import EvalRequest, SearchRequest, Stakes
from tests.worker.search.fake_net import TRAITS, Searcher

NOISY = "rootNoiseEnabled = true\nrootNumSymmetriesToSample = 4\nrootDesiredPerChildVisitsCoeff = 2"


def empty(side=7, komi=7.5):
    return Position(side, side, Rules(), komi)


def search(position, visits=100, seed=1, stakes=None, **options):
    return SearchRequest(position, stakes or Stakes(), seed, visits, **options)


def after(position, move):
    position = position.copy()
    position.play(move)
    return position


def favourite(result):
    best = result.moves["edge_visits"].argmax()
    return int(result.moves["move"][best]), int(result.moves["child_visits"][best])


def assert_every_policy_row_is_held_once(forest):
    workspace, graphs = forest.memory.workspaces[0], forest.memory.graphs
    held = graphs.nodes[1, : forest.memory.searches["node_count"][0]]["policy_row"]
    assert sorted([*held, *graphs.free_rows[0, : workspace["rows_free"]]]) == list(range(workspace["rows_touched"]))


@settings(max_examples=25)
@given(
    size=st.tuples(st.integers(2, 5), st.integers(2, 5)),
    ko=st.sampled_from(["SIMPLE", "POSITIONAL", "SITUATIONAL"]),
    scoring=st.sampled_from(["AREA", "TERRITORY"]),
    suicide=st.booleans(),
    graph=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_a_whole_game_on_kept_graphs_gives_legal_moves_and_sound_targets(size, ko, scoring, suicide, graph, seed):
    searcher = Searcher(f"{NOISY}\nuseGraphSearch = {graph}", frame=5, max_visits=60, cache_entries=256)
    position = Position(*size, Rules(ko=ko, scoring=scoring, suicide=suicide), 0.0)
    for turn in range(60):
        cheap = turn % 4 > 0
        result = searcher(search(position, 60, seed + turn, plain_root=cheap, keep_tree=cheap, warm_up=turn % 8 == 0))
        moves, values = result.moves, result.values
        assert result.visits == 1 + moves["edge_visits"].sum() >= 60
        assert len(set(moves["move"].tolist())) == len(moves["move"])
        assert position.legal_mask()[moves["move"]].all()
        assert result.move in moves["move"]
        assert moves["policy_target"].min() >= 0
        assert moves["policy_target"].max() >= 10
        assert values.white_win + values.white_loss + values.no_result == pytest.approx(1)
        assert np.isfinite([result.white_utility, result.policy_surprise, *moves["mover_lcb"]]).all()
        assert_every_policy_row_is_held_once(searcher.forest)
        position.play(result.move)
        if position.finished:
            break


def test_games_in_one_batch_do_not_affect_each_other():
    requests = [search(empty(side), seed=side) for side in (4, 5, 7)]
    together = Searcher(NOISY, games=3).all(requests)
    for request, result in zip(requests, together, strict=True):
        alone = Searcher(NOISY)(request)
        assert (alone.move, alone.values) == (result.move, result.values)
        assert alone.moves["edge_visits"].tolist() == result.moves["edge_visits"].tolist()


def test_a_kept_subtree_saves_the_visits_that_it_has():
    searcher = Searcher("useGraphSearch = false")
    move, kept = favourite(searcher(search(empty())))
    searcher(EvalRequest(empty(), Stakes(), 0))
    before = searcher.forest.playouts
    assert searcher(search(after(empty(), move), keep_tree=True, plain_root=True)).visits == 100
    assert searcher.forest.playouts - before == 100 - kept < 90


@pytest.mark.parametrize("playouts", [1, 30, 100])
def test_a_limit_on_playouts_counts_only_new_visits(playouts):
    searcher = Searcher("useGraphSearch = false")
    assert searcher(search(empty(), playouts=playouts)).visits == playouts
    assert searcher(search(empty(), playouts=30, warm_up=True)).visits == 40
    move, kept = favourite(searcher(search(empty())))
    result = searcher(search(after(empty(), move), keep_tree=True, playouts=playouts))
    assert result.visits == min(100, kept + playouts)


def test_keeping_a_subtree_continues_the_search_that_a_fresh_one_would_make():
    # With nothing that depends on the root, a subtree is exactly the start of a search from its own top.
    config = "useGraphSearch=false\nsubtreeValueBiasFactor=0\ndynamicScoreUtilityFactor=0\nrootEndingBonusPoints=0"
    searcher = Searcher(config)
    move, _ = favourite(searcher(search(empty(), plain_root=True)))
    request = search(after(empty(), move), 150, keep_tree=True, plain_root=True)
    kept, fresh = searcher(request), Searcher(config)(request)
    assert kept.moves["move"].tolist() == fresh.moves["move"].tolist()
    assert kept.moves["edge_visits"].tolist() == fresh.moves["edge_visits"].tolist()
    assert kept.white_utility == pytest.approx(fresh.white_utility, abs=1e-6)


@pytest.mark.parametrize("change", ["komi", "stakes", "net", "two moves"])
def test_a_subtree_is_not_kept_when_it_would_be_wrong(change):
    searcher = Searcher()
    position = after(empty(), favourite(searcher(search(empty())))[0])
    if change == "komi":
        position.komi = 0.5
    if change == "two moves":
        position.play(PASS)
    stakes = Stakes(no_result_utility_for_white=0.5 * (change == "stakes"))
    traits = dataclasses.replace(TRAITS, cache_salt=2) if change == "net" else TRAITS
    before = searcher.forest.playouts
    searcher(search(position, stakes=stakes, keep_tree=True, plain_root=True), traits)
    assert searcher.forest.playouts - before == 100


def test_the_cache_hits_for_the_same_net_and_stakes_only():
    searcher = Searcher(cache_entries=64)
    first = searcher(EvalRequest(empty(), Stakes(), 0))
    again = searcher(EvalRequest(empty(), Stakes(), 1))
    assert (searcher.slot.evals, searcher.forest.cache_hits) == (1, 1)
    assert again.values == first.values
    assert again.policy.tolist() == first.policy.tolist()
    searcher(EvalRequest(empty(), Stakes(), 0), dataclasses.replace(TRAITS, cache_salt=2**40))
    searcher(EvalRequest(empty(), Stakes(white_playout_advantage=1.0), 0))
    assert searcher.slot.evals == 3


def test_the_root_is_seen_in_different_symmetries():
    searcher = Searcher("rootNumSymmetriesToSample = 8")
    searcher(search(empty(), visits=1))
    assert sorted(searcher.slot.symmetries[-8:]) == list(range(8))


def test_the_roots_symmetries_follow_from_the_seed_and_not_from_earlier_searches():
    used, fresh = (Searcher("rootNumSymmetriesToSample = 4") for _ in range(2))
    used(search(empty(), visits=1, seed=5))
    for searcher in (used, fresh):
        searcher(search(empty(), visits=1, seed=9))
    assert used.slot.symmetries[-4:] == fresh.slot.symmetries[-4:]


def test_the_policys_temperature_acts_only_within_a_search():
    """Openings, handicap stones and a row's raw entropy come from plain evaluations, also through the cache."""
    hot, plain = (Searcher(text, cache_entries=1000) for text in ("nnPolicyTemperature = 2", ""))
    searched, expected = hot(search(empty(), 5, view_seed=1)), plain(EvalRequest(empty(), Stakes(), 1))
    np.testing.assert_array_equal(hot(EvalRequest(empty(), Stakes(), 1)).policy, expected.policy)
    assert searched.view.policy_entropy == pytest.approx(expected.policy_entropy)
    flatter = np.sqrt(np.maximum(expected.policy, 0))
    np.testing.assert_allclose(np.maximum(searched.net_policy, 0), flatter / flatter.sum(), rtol=1e-4)


def test_a_hint_gets_two_percent_of_the_prior_and_keeps_up_with_the_favourite():
    plain = Searcher(sharpness=1.0)(search(empty(), 200))
    hint = int(plain.moves["move"][plain.moves["edge_visits"].argmin()])
    moves = Searcher(sharpness=1.0)(search(empty(), 200, hint_move=hint)).moves
    (at,) = np.flatnonzero(moves["move"] == hint)
    np.testing.assert_allclose(
        moves["prior"], 0.98 * plain.net_policy[moves["move"]] + 0.02 * (moves["move"] == hint), rtol=1e-5
    )
    assert plain.moves["edge_visits"].min() + 5 < 0.8 * moves["edge_visits"].max() - 2 <= moves["edge_visits"][at]


def test_the_playout_advantage_is_shown_from_each_movers_side():
    searcher = Searcher()
    searcher(search(empty(), 30, stakes=Stakes(white_playout_advantage=2.0)))
    seen = {(np.sign(features[5]), features[16]) for features in searcher.slot.global_features}
    assert seen == {(1, 1.0), (-1, -1.0)}  # White is the one whose komi is positive


def test_noise_has_the_shaped_dirichlet_distribution():
    config = "rootNoiseEnabled = true\nrootDirichletNoiseWeight = 1"
    searcher = Searcher(config, frame=3, sharpness=4.0)
    draws = []
    for seed in range(3000):
        policy = searcher(search(empty(3), visits=1, seed=seed)).net_policy
        draws.append(searcher.forest.memory.searches["root_priors"][0, :10].copy())
    logs = np.log(np.minimum(policy[policy >= 0], 0.01))
    excess = np.maximum(logs - logs.mean(), 0)
    mean = 0.5 * (excess / excess.sum() + 0.1)
    assert mean.max() > 2 * mean.min()
    assert np.mean(draws, axis=0) == pytest.approx(mean, abs=0.007)
    assert np.var(draws, axis=0) == pytest.approx(mean * (1 - mean) / 11.83, rel=0.2)


def test_a_plain_root_has_the_nets_own_priors():
    result = Searcher(f"{NOISY}\nrootPolicyTemperature = 2")(search(empty(), plain_root=True))
    assert result.moves["prior"].tolist() == result.net_policy[result.moves["move"]].tolist()


def test_only_passing_is_left_when_the_opponent_keeps_passing_on_a_settled_board():
    position = Position(3, 5, Rules(), 7.5, stones=[(BLACK, move_at(1, 0))])
    for y in range(1, 5):
        position.play(move_at(1, y))
        position.play(PASS)
    assert Searcher()(search(position)).moves["move"].tolist() == [PASS]
    assert len(Searcher("rootPruneUselessMoves = false")(search(position)).moves["move"]) > 1


def test_a_win_by_passing_is_found():
    position = Position(3, 3, Rules(), 20.5)
    position.play(PASS)
    assert position.to_move == WHITE
    result = Searcher(sharpness=0.0)(search(position, 200))
    assert favourite(result)[0] == PASS
    assert result.values.white_win > 0.9


@pytest.mark.parametrize("cache_entries", [0, 256])
def test_a_view_is_the_plain_evaluation_that_could_have_been_asked_for_after_the_search(cache_entries):
    together, apart = (Searcher(NOISY, cache_entries=cache_entries) for _ in range(2))
    position, stakes = empty(), Stakes(white_playout_advantage=1.0)
    for turn in range(4):
        request = search(position, 30, turn, stakes, keep_tree=turn % 2 == 1, warm_up=turn == 2)
        result, alone = together(dataclasses.replace(request, view_seed=9 + turn)), apart(request)
        plain = apart(EvalRequest(position, Stakes(), 9 + turn))
        values = plain.values
        assert result.view == (values.white_win - values.white_loss, values.white_score, plain.policy_entropy)
        assert alone.view is None
        assert (result.move, result.values, result.net_values) == (alone.move, alone.values, alone.net_values)
        assert np.array_equal(result.net_policy, alone.net_policy)
        position = after(position, result.move)
    assert together.slot.symmetries == apart.slot.symmetries
    assert np.array_equal(together.slot.global_features, apart.slot.global_features)
