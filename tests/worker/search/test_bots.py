"""Searches with several bots' settings and two trees in one forest."""

import pytest

from katafleet.worker.search.requests import EvalRequest, Stakes
from tests.worker.search.fake_net import Searcher
from tests.worker.search.test_forest import after, empty, favourite, search

PLAIN = "useGraphSearch=false\nsubtreeValueBiasFactor=0\ndynamicScoreUtilityFactor=0\nrootEndingBonusPoints=0"
BOTS = [
    "",
    "policyOptimism=1",
    "rootPolicyOptimism=0.5",
    "useUncertainty=true",
    "useNoisePruning=true\nnoisePruneUtilityScale=0.01",
    "nnPolicyTemperature=2",
]


def outcome(result):
    return result.moves["edge_visits"].tolist(), result.moves["prior"].tolist(), result.values


@pytest.mark.parametrize("cache_entries", [0, 1 << 14])
def test_each_bot_searches_as_it_would_alone_also_with_one_cache(cache_entries):
    options = {"optimistic": True, "cache_entries": cache_entries}
    together = Searcher(bots=BOTS, **options)
    found = [outcome(together(search(empty(), bot=bot))) for bot in range(len(BOTS))]
    assert found == [outcome(Searcher(bot, **options)(search(empty()))) for bot in BOTS]
    assert len(set(map(str, found))) == len(BOTS)


def test_an_evaluation_outside_a_search_is_never_optimistic():
    request = EvalRequest(empty(), Stakes(), 0)
    searcher = Searcher("policyOptimism=1\nrootPolicyOptimism=1", optimistic=True, cache_entries=1 << 10)
    searcher(search(empty()))
    assert searcher(request).policy.tolist() == Searcher()(request).policy.tolist()


def test_optimism_is_refused_where_the_evaluator_cannot_give_it():
    with pytest.raises(ValueError, match="optimistic=True"):
        Searcher("policyOptimism=1")(search(empty()))


@pytest.mark.parametrize(
    "options", ["", "useUncertainty=true\nuseNoisePruning=true\npolicyOptimism=1\nrootPolicyOptimism=1"]
)
def test_a_tree_is_kept_through_both_sides_moves_while_the_other_is_searched(options):
    config = f"{PLAIN}\n{options}"
    searcher = Searcher(config, trees=2, max_visits=400, optimistic=True, sharpness=4)
    position = after(empty(), favourite(searcher(search(empty(), 400, plain_root=True)))[0])
    position = after(position, favourite(searcher(search(position, 200, plain_root=True, tree=1)))[0])
    before = searcher.forest.playouts
    request = search(position, 400, keep_tree=True, plain_root=True)
    kept, fresh = searcher(request), Searcher(config, max_visits=400, optimistic=True, sharpness=4)(request)
    assert kept.visits == 400 > searcher.forest.playouts - before + 10
    assert kept.moves["edge_visits"].tolist() == fresh.moves["edge_visits"].tolist()
    assert kept.white_utility == pytest.approx(fresh.white_utility, abs=1e-6)


def test_a_bot_never_takes_over_anothers_tree():
    searcher = Searcher(bots=["", "cpuctExploration=2"], trees=2)
    position = after(empty(), favourite(searcher(search(empty())))[0])
    before = searcher.forest.playouts
    searcher(search(position, keep_tree=True, bot=1))
    assert searcher.forest.playouts - before == 100
