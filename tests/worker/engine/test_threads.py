"""Play on several threads, with batches that are run through C calls as on a GPU."""

import ctypes
import dataclasses
import itertools

import numpy as np
import pytest

from katafleet.common.errors import KatafleetError
from katafleet.nn.native import NativeCall
from katafleet.worker.engine import Engine
from tests.worker.engine.playing import SEED_ALONE, Play, tickets

THREADS = {"engineThreads": 3, "gamesInFlight": 12}


def through_c_calls(statuses):
    """Make a `prepare` hook that runs each batch through a C call, which returns the next of `statuses`."""

    def prepare(net):
        for slot in net.evaluator.slots:

            def run(bucket, frame, slot=slot):
                slot.submit(bucket, frame)
                slot.wait()
                return next(statuses)

            function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int64)(run)
            slot.native_calls = lambda bucket, frame, function=function: [
                NativeCall(function, (bucket, frame), lambda status: KatafleetError(f"status {status}"))
            ]

    return prepare


@pytest.mark.parametrize("search_threads", [pytest.param(1, marks=pytest.mark.slow), 5])
def test_games_are_the_same_however_they_are_searched_and_batched(search_threads):
    # One bucket, since a CPU's sums may differ in the last bit between sizes.
    settings = {**SEED_ALONE, "nnBuckets": 4, "nnMaxBatchSize": 4}
    with Play(tickets(16), **settings) as alone:
        alone.until_finished(16)

    play = Play([], prepare=through_c_calls(itertools.repeat(0)), **THREADS, **settings)
    waiting = iter(tickets(16))
    plan = dataclasses.replace(play.plan, threads=search_threads, on_cpu=False)
    play.engine = Engine(play.config, plan, [play.net], lambda: next(waiting, None), seed=0)
    with play:
        play.until_finished(16)
    assert play.records() == alone.records()
    assert play.engine.counters().evals == alone.engine.counters().evals


@pytest.mark.parametrize("polls", [False, True])
def test_a_query_is_repeated_only_while_threads_poll_and_never_fails_a_batch(polls):
    asked = itertools.count()
    not_ready = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 600 + 0 * next(asked))

    def prepare(net):
        through_c_calls(itertools.repeat(0))(net)
        for slot in net.evaluator.slots:
            query = NativeCall(not_ready, (), KatafleetError, is_query=True)
            slot.native_calls = lambda *batch, calls=slot.native_calls, query=query: [query, *calls(*batch)]

    play, waiting = Play([], prepare=prepare, **THREADS), iter(tickets(2))
    plan = dataclasses.replace(play.plan, on_cpu=not polls)
    play.engine = Engine(play.config, plan, [play.net], lambda: next(waiting, None), seed=0)
    with play:
        play.until_finished(2)
    assert (next(asked) > 0) == polls


def test_a_failed_call_ends_play_with_its_own_error():
    statuses = itertools.chain([0] * 50, itertools.repeat(700))
    with (
        pytest.raises(KatafleetError, match="status 700"),
        Play(tickets(1000), prepare=through_c_calls(statuses), **THREADS) as play,
    ):
        play.until_finished(1000)
    assert play.engine.counters().batches == 50


def test_games_on_different_threads_share_the_cache():
    settings = {**SEED_ALONE, "nnCacheSizePowerOfTwo": 16, "nnRandomize": False}
    play = Play([], **THREADS, **settings)
    plan = dataclasses.replace(play.plan, threads=2, on_cpu=False)
    # Game indices 0 and 1 are searched by different threads. The same game runs at both, and the second copy starts
    # once the first is well ahead.
    first, twin = tickets(1)[0], dataclasses.replace(tickets(1)[0], number=1)
    waiting = [twin, first]

    def next_ticket():
        is_due = len(waiting) == 2 or (waiting and play.engine.counters().moves >= 2)
        return waiting.pop() if is_due else None

    play.engine = Engine(play.config, plan, [play.net], next_ticket, seed=0)
    with play:
        play.until_finished(2)
    with Play([first], **settings) as once:
        once.until_finished(1)
    assert play.engine.counters().evals < 2 * once.engine.counters().evals


def test_a_sample_holds_the_outputs_for_its_own_inputs():
    with Play(tickets(1000), engineThreads=3, gamesInFlight=24) as play:
        play.until(lambda: play.engine.counters().batches > 20)
        (sample,) = play.engine.samples()
    slot = play.load("first", 1).evaluator.slots[0]
    rows = len(sample.inputs.symmetry)
    for name, array in vars(sample.inputs).items():
        getattr(slot.inputs, name)[:rows] = array
    slot.submit(rows)
    slot.wait()
    for name, array in vars(sample.outputs).items():
        np.testing.assert_allclose(getattr(slot.outputs, name)[:rows], array, atol=1e-4)


def test_a_sample_ends_with_a_row_of_the_latest_batch():
    play = Play(tickets(4))
    slot, batch_numbers = play.net.evaluator.slots[0], []
    wait = slot.wait

    def numbered():
        wait()
        batch_numbers.append(len(batch_numbers))
        slot.outputs.ownership[:, 0] = batch_numbers[-1]

    slot.wait = numbered
    with play:
        play.until(lambda: len(batch_numbers) > 20)
    (sample,) = play.engine.samples()
    assert sample.outputs.ownership[:, 0].tolist() == batch_numbers[-8:]
