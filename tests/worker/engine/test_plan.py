import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.configs import load_config
from katafleet.nn import choose_backend, random_net
from katafleet.worker.engine import plan_engine
from katafleet.worker.engine.plan import plan_frames


def plan(*overrides, on_gpu=True, cores=12, net=None):
    config = load_config("quick", overrides)
    choice = dataclasses.replace(choose_backend("onnxruntime", config.evaluator), on_gpu=on_gpu)
    return plan_engine(config, choice, cores, net)


@given(games=st.integers(1, 3000), threads=st.integers(1, 9), batch=st.integers(1, 600), on_gpu=st.booleans())
def test_no_thread_slot_or_batch_is_without_games(games, threads, batch, on_gpu):
    made = plan(f"gamesInFlight={games}", f"engineThreads={threads}", f"nnMaxBatchSize={batch}", on_gpu=on_gpu)
    assert made.games == games
    assert 1 <= made.search_threads <= made.threads == min(threads, games)
    assert 1 <= made.slots <= games
    assert 1 <= made.max_batch <= min(batch, games)


def test_a_small_net_gets_more_threads_on_a_gpu_but_leaves_a_core_free():
    assert plan("gameProcesses=0", net=random_net("tiny", 0), cores=4).threads == 3


@pytest.mark.parametrize(
    ("net", "side", "visits", "cores", "processes", "threads"),
    [
        ("b6c96", 9, 48, 16, 8, 15),
        ("b6c96", 9, 48, 2, 0, 1),
        ("b6c96", 9, 2000, 16, 0, 15),
        ("b18c384nbt", 19, 600, 16, 0, 4),
    ],
)
def test_only_short_searches_on_a_fast_net_get_game_processes(net, side, visits, cores, processes, threads):
    boards = f"dataBoardLen={side}", f"bSizes={side}", "bSizeRelProbs=1"
    searches = f"maxVisits={visits}", f"cheapSearchVisits={visits // 4}", "reducedVisitsMin=10"
    made = plan(*boards, *searches, net=random_net(net, 0), cores=cores)
    assert (made.game_processes, made.threads) == (processes, threads)


def test_a_net_with_less_arithmetic_gets_more_threads():
    full_boards = "dataBoardLen=19", "bSizes=19", "bSizeRelProbs=1"
    small, large = (plan(*full_boards, net=random_net(name, 0)) for name in ("b10c384h6nbttflrs", "b18c384nbt"))
    assert small.threads > large.threads > 1


def test_mostly_small_boards_get_the_threads_and_games_of_a_small_net():
    net, sizes = random_net("b10c384h6nbttflrs", 0), ("dataBoardLen=19", "bSizes=9,19")
    large, small = (plan(*sizes, f"bSizeRelProbs={odds}", net=net) for odds in ("1,1000", "1000,1"))
    assert small.threads > large.threads
    assert small.games > large.games > large.slots * large.max_batch


@pytest.mark.parametrize(
    ("backend", "games", "odds", "frames"),
    [
        ("torch", 2048, "1,1", (9,)),
        ("torch", 256, "1,1", ()),
        ("migraphx", 2048, "1,1", ()),
        ("migraphx", 2048, "9,1", (9,)),
    ],
)
def test_a_frame_must_pay_for_its_batches_and_its_compile(backend, games, odds, frames):
    config = load_config("quick", ["dataBoardLen=19", "bSizes=9,19", f"bSizeRelProbs={odds}"])
    choice = dataclasses.replace(choose_backend("onnxruntime", config.evaluator), name=backend, on_gpu=True)
    assert plan_frames(config, choice, random_net("b6c96", 0), games) == frames


def test_a_gpu_has_a_second_batch_ready_and_the_games_to_fill_it():
    made = plan()
    assert made.slots >= 2
    assert made.games >= made.slots * made.max_batch


def test_games_that_cannot_fit_in_memory_are_refused_at_the_start():
    with pytest.raises(InputError, match="lower gamesInFlight or maxVisits"):
        plan("gamesInFlight=16000", "maxVisits=1000000")


def test_a_match_plays_only_as_many_games_as_it_has_memory_for(monkeypatch):
    monkeypatch.setattr("katafleet.worker.engine.plan.memory_bytes", lambda: 2**34)
    configs = [load_config("match", ["maxVisits=", f"maxPlayouts={playouts}"], kind="match") for playouts in (9, 1600)]
    choice = dataclasses.replace(choose_backend("onnxruntime", configs[0].evaluator), on_gpu=True)
    short, long = (plan_engine(config, choice) for config in configs)
    assert short.games >= 1024 > long.games >= long.max_batch > 64


def test_a_cache_sized_for_a_larger_machine_is_capped():
    assert 2**16 < plan("nnCacheSizePowerOfTwo=48").cache_entries < 2**34
    assert plan("nnCacheSizePowerOfTwo=-1").cache_entries == 0


def test_a_cache_far_larger_than_the_games_can_use_is_capped_with_a_notice(caplog, monkeypatch):
    monkeypatch.setattr("katafleet.worker.engine.plan.memory_bytes", lambda: 2**42)
    large = "dataBoardLen=19", "bSizes=19", "bSizeRelProbs=1", "nnCacheSizePowerOfTwo=24", "maxVisits=2000"
    with caplog.at_level("INFO"):
        few, many = (plan(*large, f"gamesInFlight={games}").cache_entries for games in (1024, 4096))
    assert 1024 * 2000 < few < 2**22 < many < 2**24
    assert "nnCacheSizePowerOfTwo is more than 1,024 games can use" in caplog.text
