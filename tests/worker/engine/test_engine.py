import dataclasses
import threading

import numpy as np
import pytest

from katafleet.nn import NonFiniteError
from katafleet.worker.engine import Ticket
from tests.worker.engine.playing import SEED_ALONE, Play, tickets


def test_several_threads_play_every_ticket_once():
    with Play(tickets(14), engineThreads=3, gamesInFlight=7, nnBatchesInFlight=2) as play:
        play.until_finished(14)
    assert sorted(play.finished) == list(range(14))
    assert len({game.game_hash for game in play.finished.values()}) == 14
    counters = play.engine.counters()
    assert (counters.games, counters.live_games) == (14, 0)
    assert counters.rows == sum(shard.rows for shard in play.shards()) > 0
    assert counters.batch_rows >= counters.evals > 0


def test_batches_are_full_while_tickets_last():
    with Play(tickets(10_000), nnCacheSizePowerOfTwo=-1) as play:
        play.until_finished(5)
    batches = play.engine.counters().bucket_batches
    assert sum(batches.values()) - batches[4] <= 4  # while the first games start


def test_one_thread_repeats_exactly():
    def data():
        with Play(tickets(6)) as play:
            play.until_finished(6)
        return [(shard.npz, shard.sgfs) for shard in play.shards()]

    assert data() == data()


@pytest.mark.parametrize("second_net", [False, True])
@pytest.mark.slow
def test_rows_that_wait_for_a_later_batch_still_get_their_own_results(second_net, hold):
    def play_with(buckets):
        if second_net:
            hold.at(games=8)
        with Play(tickets(12), gamesInFlight=8, nnBuckets=buckets, switchNetsMidGame=False, **SEED_ALONE) as play:
            if second_net:
                again = play.load("first", 1)
                play.until(lambda: play.engine.counters().live_games == 8)
                play.engine.switch(again)
                hold.release()
            play.until_finished(12)
        counters = play.engine.counters()
        return play.records(), counters.bucket_evals[8] / counters.bucket_batches[8]

    (padded, rows_when_padded), (held, rows_when_held) = play_with("8"), play_with("1,2,4,8")
    assert held == padded
    assert rows_when_held >= 7 > rows_when_padded  # of five or six rows, four go and the rest wait


def test_saved_games_go_on_in_another_engine_and_a_damaged_one_starts_again(hold):
    hold.at(moves=8)
    with Play(tickets(4)) as first:
        first.until(lambda: len(first.live) >= 3)
    hold.release()
    saved = [Ticket(number, 1000 + number, game) for number, game in first.live.items()]
    with Play([*saved, Ticket(9, 1009, b"damaged")]) as second:
        second.until_finished(len(saved) + 1)
    assert second.finished.keys() == {*first.live, 9}
    assert second.engine.counters().bad_saves == 1


@pytest.mark.parametrize("mid_game", [True, False])
def test_a_new_net_takes_over_and_the_old_one_is_closed(mid_game, hold):
    hold.at(games=4)
    with Play(tickets(4), switchNetsMidGame=mid_game, bSizes=7, maxMovesPerGame=30, sidePositionProb=0) as play:
        play.until(lambda: play.engine.counters().live_games == 4)
        play.engine.pause()
        play.engine.switch(play.load("second", 2))
        play.engine.resume()
        hold.release()
        play.until_finished(4)
        play.until(lambda: not play.net.evaluator.slots)
    assert {game.net_name for game in play.finished.values()} == {"second" if mid_game else "first"}
    assert play.engine.counters().evals > 0  # without mid_game, the closed net made them all, and they still count


def test_a_non_finite_output_stops_play_before_any_game_sees_it():
    play = Play(tickets(4))
    slot = play.net.evaluator.slots[0]
    submit = slot.submit

    def poisoned(count, frame):
        submit(count, frame)
        if play.engine.counters().moves > 8:
            slot.outputs.values[0, 0] = np.nan

    slot.submit = poisoned
    with pytest.raises(NonFiniteError), play:
        play.until_finished(4)
    with Play([dataclasses.replace(t, saved=play.live.get(t.number)) for t in tickets(4)]) as again:
        again.until_finished(4)
    assert again.engine.counters().bad_saves == 0
    assert sum(shard.games for shard in again.shards()) == 4


@pytest.mark.parametrize("threads", [1, 3])
def test_the_end_of_the_last_game_is_announced(threads):
    idle = threading.Event()
    with Play(tickets(3), engineThreads=threads, on_idle=idle.set) as play:
        idle.wait()
        assert play.engine.finished_games() == 3
