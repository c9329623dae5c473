"""Games that run in child processes, as they do on a GPU when searches are short."""

import signal

import psutil
import pytest

from katafleet.common.errors import KatafleetError
from katafleet.worker.engine import Ticket
from tests.worker.engine.playing import SEED_ALONE, Play, tickets

LONG_GAMES = {"bSizes": 7, "maxMovesPerGame": 200}


def game_processes():
    return [child for child in psutil.Process().children() if "game_process" in " ".join(child.cmdline())]


def test_games_are_the_same_as_on_the_engines_own_thread():
    # One bucket, since a CPU's sums may differ in the last bit between sizes.
    settings = {**SEED_ALONE, "nnBuckets": 4, "nnMaxBatchSize": 4, "maxMovesPerGame": 20}
    with Play(tickets(8), **settings) as alone:
        alone.until_finished(8)
    with Play([*tickets(8), Ticket(8, 1, b"damaged")], gameProcesses=2, gamesInFlight=9, **settings) as play:
        play.until_finished(9)
    del play.finished[8]
    assert play.shards() == alone.shards()
    assert play.engine.counters().bad_saves == 1
    assert play.engine.counters().moves > alone.engine.counters().moves


@pytest.mark.slow
def test_they_take_up_a_new_net_outlast_a_stop_signal_and_hand_over_their_games():
    open_files = psutil.Process().num_fds()
    with Play(tickets(10_000), gameProcesses=2, switchNetsMidGame=True, forkGameProb=0.5) as play:
        play.until(lambda: len(play.live) == 4)
        for process in game_processes():
            process.terminate()
        play.engine.switch(play.load("second", 2))
        play.until(lambda: not play.net.evaluator.slots)
        play.until(lambda: any(it.net_name == "second" and b"gtype=fork" in it.sgf for it in play.finished.values()))
        play.engine.pause()
        play.until(lambda: len(play.engine.boards(100)) == play.engine.counters().live_games)
        play.engine.resume()
        play.until(lambda: len(play.live) == 4)
        play.engine.pause()
    assert play.live
    assert not game_processes()
    assert psutil.Process().num_fds() <= open_files + 1  # the shared memory stays mapped until it is collected


@pytest.mark.slow
@pytest.mark.parametrize(("number", "message"), [(signal.SIGKILL, "killed by SIGKILL"), (signal.SIGSTOP, "silent")])
def test_a_process_that_dies_or_hangs_ends_play_and_the_others_games_are_saved(number, message):
    play = Play(tickets(10_000), gameProcesses=2, gamesInFlight=16, hangSeconds=8, **LONG_GAMES)
    with pytest.raises(KatafleetError, match=message), play:
        play.until(lambda: len(play.live) == 16)
        game_processes()[0].send_signal(number)
        play.until_finished(10_000)
    assert 0 < len(play.live) <= 8
    assert not game_processes()
