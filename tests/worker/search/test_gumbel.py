import gzip
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.configs import load_config
from katafleet.worker.channels import MAX_TOP_TARGET
from katafleet.worker.go import Position, Rules, move_at
from katafleet.worker.search import gumbel
from tests.support import ROOT
from tests.worker.search.fake_net import Searcher
from tests.worker.search.test_forest import empty, search

GUMBEL = "rootGumbelMoves = 8\n"
ANSWERS = gzip.decompress((ROOT / "tests/fixtures/gumbel-answers.jsonl.gz").read_bytes()).splitlines()


@pytest.mark.parametrize("line", ANSWERS, ids=range(len(ANSWERS)))
def test_each_choice_and_the_target_are_those_of_mctx(line):
    answer = json.loads(line)
    logits, playouts = np.array(answer["logits"]), answer["playouts"]
    priors, noisy = np.float32(np.exp(logits) / np.exp(logits).sum()), np.float32(logits + answer["gumbels"])
    visits, sums = np.zeros((2, len(logits)))

    def value_logits():
        values = sums / np.maximum(visits, 1)
        gumbel.values_to_logits(values, visits, priors, answer["value"])
        return values

    for number, (move, value) in enumerate(playouts):
        wanted = gumbel.visits_in_turn(min(answer["moves"], len(logits)), len(playouts), number)
        assert gumbel.best_with_visits(noisy, value_logits(), visits, wanted) == move
        visits[move] += 1
        sums[move] += value
    assert gumbel.best_with_visits(noisy, value_logits(), visits, visits.max()) == answer["move"]
    target = np.exp(logits + value_logits())
    assert target / target.sum() == pytest.approx(answer["target"], abs=1e-5)


@pytest.mark.parametrize("turn", [0, 1])
def test_a_search_halves_its_moves_and_shifts_the_policy_towards_the_movers_best(turn):
    position = empty()
    if turn:
        position.play(move_at(3, 3))
    result = Searcher(GUMBEL)(search(position, 97))
    moves = result.moves
    visited = moves[moves["edge_visits"] > 0]
    assert sorted(visited["edge_visits"]) == [4, 4, 4, 4, 12, 12, 28, 28]
    assert result.move in visited["move"][visited["edge_visits"] == 28]
    best = visited[np.lexsort((visited["policy_target"], visited["edge_visits"]))[-1]]
    assert result.white_utility == pytest.approx(best["white_utility"])

    # The shift is linear in the mover's utility, and spans (50 + the most visits) * 0.1.
    exact = visited[visited["policy_target"] > 50]
    shifts = np.log(exact["policy_target"] / exact["prior"])
    per_utility = 7.8 / np.ptp(visited["mover_utility"])
    assert len(exact) > 2 and np.ptp(shifts - per_utility * exact["mover_utility"]) < 0.03
    assert np.corrcoef(visited["white_utility"], visited["mover_utility"])[0, 1] * (1 if turn else -1) > 0.99
    assert moves["policy_target"].max() == MAX_TOP_TARGET and moves[len(visited) :]["policy_target"].min() > 0


def test_one_playout_samples_the_move_from_the_policy():
    searcher, position, games = Searcher(GUMBEL, sharpness=1.0), empty(3), 3000
    results = [searcher(search(position, 2, seed)) for seed in range(games)]
    played, policy = Counter(result.move for result in results), results[0].net_policy
    for move in np.flatnonzero(policy > 0):
        assert abs(played[move] - games * policy[move]) < 4 * np.sqrt(games * policy[move])


@pytest.mark.parametrize("options", [{"plain_root": True}, {"hint_move": move_at(0, 0)}])
def test_cheap_searches_and_hints_stay_puct(options):
    own, usual = (Searcher(config)(search(empty(), **options)) for config in (GUMBEL, ""))
    assert own.move == usual.move and own.moves.tobytes() == usual.moves.tobytes()


@settings(max_examples=25)
@given(
    size=st.tuples(st.integers(2, 5), st.integers(2, 5)),
    ko=st.sampled_from(["SIMPLE", "POSITIONAL"]),
    scoring=st.sampled_from(["AREA", "TERRITORY"]),
    considered=st.integers(1, 40),
    visits=st.integers(2, 60),
    seed=st.integers(0, 2**32),
)
def test_a_whole_game_gives_legal_moves_and_sound_targets(size, ko, scoring, considered, visits, seed):
    config = f"rootGumbelMoves = {considered}\nrootNumSymmetriesToSample = {1 + seed % 2}"
    searcher = Searcher(config, frame=5, max_visits=60, cache_entries=256)
    position = Position(*size, Rules(ko=ko, scoring=scoring, suicide=True), 0.0)
    for turn in range(60):
        result = searcher(search(position, visits, seed + turn, plain_root=turn % 3 == 1, keep_tree=True))
        moves = result.moves
        if turn % 3 != 1:
            assert result.visits == 1 + moves["edge_visits"].sum() == visits
            assert np.count_nonzero(moves["edge_visits"]) <= considered
        assert len(set(moves["move"].tolist())) == len(moves) and position.legal_mask()[moves["move"]].all()
        assert result.move in moves["move"] and moves["policy_target"].min() >= 0 < moves["policy_target"].max()
        assert np.isfinite([result.white_utility, result.policy_surprise, result.search_entropy]).all()
        position.play(result.move)
        if position.finished:
            break


@pytest.mark.parametrize(
    ("preset", "keys"),
    [
        ("small", ["rootGumbelMoves=16"]),
        ("match", ["nnModelFile=a.bin", "rootGumbelMoves1=16", "rootNoiseEnabled=true"]),
    ],
)
def test_it_is_refused_together_with_noise(preset, keys):
    with pytest.raises(InputError, match="set rootNoiseEnabled = false"):
        load_config(preset, keys, kind=None)
