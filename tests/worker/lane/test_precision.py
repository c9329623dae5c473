"""Real workers in INT8, which torch simulates on the CPU."""

import logging

import numpy as np
import pytest

from katafleet import nn
from katafleet.configs import load_config, parse_config
from katafleet.storage import BotNet, JobSpec, MatchSpec
from katafleet.storage.lanes.commits import Commit
from katafleet.worker.engine.policy_games import POSITIONS_PER_GAME, policy_positions
from katafleet.worker.search.forest import NetTraits
from tests.nn.helpers import TINY, evaluator
from tests.storage.doubles import submit_match
from tests.worker.lane.driving import assert_exactly, net_file, start_job


def precisions(store):
    commits = [Commit.read(store, it.key) for it in store.list("_fleet/work/") if "/commits/" in it.key]
    return {commit.precision for commit in commits if commit.finished}


@pytest.mark.parametrize(("key", "recorded"), [("auto", "FP32"), ("8bit", "8bit")])
def test_commits_record_the_precision_and_the_layers_are_reported(store, start, caplog, key, recorded):
    caplog.set_level(logging.INFO)
    job = start_job(store, f"nnPrecision={key}", games=2)
    assert start(store, job, backend="torch").outcome() == "finished"
    assert_exactly(store, job, 2)
    assert precisions(store) == {recorded}
    assert ("4 of 4 layers use INT8" in caplog.text) == (key == "8bit")


def test_a_net_plays_itself_in_two_precisions_with_no_cached_result_shared(store, start):
    config = load_config("match", ["bSizes=4", "maxVisits=2", "numGamesTotal=2", "nnPrecision1=8bit"], kind="match")
    match = MatchSpec(nets=(BotNet.of("net", net_file(1)),) * 2, purpose="match")
    job = submit_match(
        store, JobSpec(name="duel", config_text=config.to_text(), games=2, match=match), [net_file(1)] * 2
    )
    assert start(store, job, backend="torch").outcome() == "finished"
    assert precisions(store) == {"8bit,FP32"}
    assert len({NetTraits.of(nn.random_net("tiny"), config.for_bot(bot)).cache_salt for bot in (0, 1)}) == 2


def test_calibration_sees_whole_games_on_the_jobs_boards():
    config = parse_config("bSizes = 4,6\nbSizeRelProbs = 1,1")
    planes = policy_positions(evaluator(TINY, frame=6, max_batch=4, slots=3), config).planes
    areas, stones = ((planes & bits != 0).sum(axis=1).reshape(12, POSITIONS_PER_GAME) for bits in (1, 6))
    assert set(areas.ravel()) == {16, 36} and (areas == areas[:, :1]).all()
    assert np.mean(stones[:, 0]) < 3 < 8 < np.mean(stones[:, -1])
