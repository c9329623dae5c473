import dataclasses
import time

import numpy as np
import pytest

from nn import NonFiniteError, choose_backend, random_net
from tests.worker.games.fake_search import small_config
from worker.data import pack_shards
from worker.engine import Engine, Ticket, load_player, plan_engine


class Play:
    """An engine on the CPU with a tiny net, and all that its checkpoints have given."""

    def __init__(self, tickets, **overrides):
        self.config = small_config(**{"engineThreads": 1, "gamesInFlight": 4, **overrides})
        self.choice = choose_backend("onnxruntime", self.config.evaluator)
        self.plan = plan_engine(self.config, self.choice)
        self.player = self.load("first", 1)
        waiting = iter(tickets)
        self.engine = Engine(self.config, self.plan, self.player, lambda: next(waiting, None), seed=0)
        self.finished, self.live = {}, {}

    def load(self, name, seed):
        return load_player(name, random_net("tiny", seed), self.config, self.choice, self.plan)

    def __enter__(self):
        self.engine.start()
        return self

    def __exit__(self, *_):
        self.engine.stop()
        self.collect()

    def collect(self):
        checkpoint = self.engine.checkpoint()
        assert not self.finished.keys() & (checkpoint.finished.keys() | checkpoint.live.keys())
        assert not checkpoint.finished.keys() & checkpoint.live.keys()
        self.finished |= checkpoint.finished
        self.live = checkpoint.live

    def until(self, condition):
        while not condition():
            time.sleep(0.002)
            self.engine.check()
            self.collect()

    def until_finished(self, count):
        self.until(lambda: len(self.finished) >= count)

    def shards(self):
        return pack_shards([self.finished[number] for number in sorted(self.finished)], self.config)


def tickets(count):
    return [Ticket(number, seed=1000 + number) for number in range(count)]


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
    assert sum(batches.values()) - batches[4] <= 4  # while the seats first fill


def test_one_thread_repeats_exactly():
    def data():
        with Play(tickets(6)) as play:
            play.until_finished(6)
        return [(shard.npz, shard.sgfs) for shard in play.shards()]

    assert data() == data()


@pytest.mark.parametrize("second_player", [False, True])
def test_rows_that_wait_for_a_later_batch_still_get_their_own_answers(second_player):
    """With no cache and no forks, a game depends on its seed and the net alone."""
    alone = {"nnCacheSizePowerOfTwo": -1, "earlyForkGameProb": 0, "forkGameProb": 0, "sekiForkHackProb": 0}

    def play_with(buckets):
        with Play(tickets(12), gamesInFlight=8, nnBuckets=buckets, switchNetsMidGame=False, **alone) as play:
            if second_player:
                again = play.load("first", 1)
                play.until(lambda: play.engine.counters().live_games == 8)
                play.engine.switch(again)
            play.until_finished(12)
        counters = play.engine.counters()
        return [shard.sgfs for shard in play.shards()], counters.evals / counters.batch_rows

    (padded, fill_padded), (held, fill_held) = play_with("8"), play_with("1,2,4,8")
    assert held == padded
    assert fill_held > 0.9 > fill_padded


def test_saved_games_go_on_in_another_engine_and_a_damaged_one_starts_again():
    with Play(tickets(4)) as first:
        first.until(lambda: len(first.live) >= 3)
    saved = [Ticket(number, 1000 + number, game) for number, game in first.live.items()]
    with Play([*saved, Ticket(9, 1009, b"damaged")]) as second:
        second.until_finished(len(saved) + 1)
    assert second.finished.keys() == {*first.live, 9}
    assert second.engine.counters().bad_saves == 1


@pytest.mark.parametrize("mid_game", [True, False])
def test_a_new_net_takes_over_and_the_old_one_is_closed(mid_game):
    with Play(tickets(4), switchNetsMidGame=mid_game, bSizes=7, maxMovesPerGame=30, sidePositionProb=0) as play:
        play.until(lambda: play.engine.counters().live_games == 4)
        play.engine.pause()
        play.engine.switch(play.load("second", 2))
        play.engine.resume()
        play.until_finished(4)
        play.until(lambda: not play.player.evaluator.slots)
    assert {game.net_name for game in play.finished.values()} == {"second" if mid_game else "first"}
    assert play.engine.counters().evals >= sum(play.player.evaluator.counters().rows.values()) > 0


def test_a_non_finite_answer_stops_play_before_any_game_sees_it():
    play = Play(tickets(4))
    slot = play.player.evaluator.slots[0]
    submit = slot.submit

    def poisoned(count):
        submit(count)
        if play.engine.counters().moves > 8:
            slot.outputs.values[0, 0] = np.nan

    slot.submit = poisoned
    with pytest.raises(NonFiniteError), play:
        play.until_finished(4)
    with Play([dataclasses.replace(t, saved=play.live.get(t.number)) for t in tickets(4)]) as again:
        again.until_finished(4)
    assert again.engine.counters().bad_saves == 0
    assert sum(shard.games for shard in again.shards()) == 4
