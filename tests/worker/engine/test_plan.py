import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from configs import load_config
from configs.errors import InputError
from nn import choose_backend, random_net
from worker.engine import plan_engine


def plan(*overrides, on_gpu=True, cores=12, net=None):
    config = load_config("quick", overrides)
    choice = dataclasses.replace(choose_backend("onnxruntime", config.evaluator), on_gpu=on_gpu)
    return plan_engine(config, choice, cores, net)


@given(games=st.integers(1, 3000), threads=st.integers(1, 9), batch=st.integers(1, 600), on_gpu=st.booleans())
def test_every_game_has_a_place_in_a_batch_that_is_not_too_large(games, threads, batch, on_gpu):
    made = plan(f"gamesInFlight={games}", f"engineThreads={threads}", f"nnMaxBatchSize={batch}", on_gpu=on_gpu)
    sizes = [made.games_of_slot(slot) for thread in range(made.threads) for slot in made.slots_of_thread(thread)]
    assert sum(sizes) == games
    assert 1 <= min(sizes) <= max(sizes) == made.max_batch <= batch
    assert all(made.slots_of_thread(thread) for thread in range(made.threads))


def test_a_small_net_gets_more_threads_on_a_gpu_but_leaves_a_core_free():
    assert plan(net=random_net("tiny", 0), cores=4).threads == 3


@pytest.mark.parametrize(("architecture", "threads"), [("b10c384h6nbttflrs", 3), ("b18c384nbt", 2)])
def test_a_net_that_outruns_one_thread_gets_more(architecture, threads):
    assert plan("dataBoardLen=19", "bSizes=19", "bSizeRelProbs=1", net=random_net(architecture, 0)).threads == threads


def test_a_gpu_has_a_second_batch_ready():
    made = plan()
    assert made.slots == 2 * made.threads


def test_games_that_cannot_fit_in_memory_are_refused_at_the_start():
    with pytest.raises(InputError, match="lower gamesInFlight or maxVisits"):
        plan("gamesInFlight=16000", "maxVisits=1000000")


def test_a_cache_sized_for_a_larger_machine_is_capped():
    assert 2**16 < plan("nnCacheSizePowerOfTwo=48").cache_entries < 2**34
    assert plan("nnCacheSizePowerOfTwo=-1").cache_entries == 0
