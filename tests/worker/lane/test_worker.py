"""The worker with the real engine."""

import io
import logging
import os
import pickle
import threading

import pytest

from katafleet.common.errors import InputError, KatafleetError
from katafleet.configs import parse_config
from katafleet.storage import ProgressReader, announce_net, last_commit, open_store, release_lane
from katafleet.storage.backends import s3
from katafleet.storage.lanes.recovery import saved_games
from katafleet.worker.data.shards import pack_shards
from katafleet.worker.games import GameMaker
from katafleet.worker.lane import packing, spool, stopping
from katafleet.worker.verify import verify
from tests.storage.doubles import force_state, leftovers
from tests.worker.lane.driving import assert_exactly, game_hash, has_played, net_file, records, rejected, start_job

SLOW = ("maxVisits=40", "maxMovesPerGame=14")


def test_a_job_ends_with_exactly_its_games(store, start):
    job = start_job(store, net=False, games=9)
    running = start(store, job)
    running.until(lambda status: status.phase == "waiting")
    announce_net(store, job.id, "first", net_file(1))
    assert running.outcome() == "finished"
    assert_exactly(store, job, 9)
    assert leftovers(store) == []
    status = pickle.loads(pickle.dumps(running.worker.status()))
    assert (status.phase, status.committed_games, status.net) == ("ended", 9, "first")
    assert status.committed_rows == status.counters.rows == verify(store.url).rows
    assert start(store, job).outcome() == "finished"


def test_a_stopped_run_finishes_the_very_same_games_from_their_moves(store, start, hold):
    hold.at(moves=8)
    job = start_job(store, *SLOW, "commitSeconds=100", games=4)
    first = start(store, job)
    first.until(has_played(8))
    assert first.stop() == "stopped"
    hold.release()
    maker = GameMaker(parse_config(job.spec.config_text))
    saves = saved_games(store, job, last_commit(store, job, 0))
    reached = {game_hash(job, ticket): maker.restore(saved).moves_played for ticket, saved in saves.items()}
    assert sum(reached.values()) >= 2
    done_before = records(store)

    second = start(store, job)
    assert second.outcome() == "finished"
    assert_exactly(store, job, 4)
    status = second.worker.status()
    assert (status.resumed_games, status.counters.bad_saves) == (len(saves), 0)
    left = sum(len(moves) - reached.get(game, 0) for game, moves in records(store).items() if game not in done_before)
    assert status.counters.moves == left


def test_a_seeded_run_repeats_exactly(tmp_path, start):
    stores = [open_store(str(tmp_path / name), create=True) for name in "ab"]
    for store in stores:
        assert start(store, start_job(store, "forkGameProb=0.3", games=12, seed=5)).outcome() == "finished"
    assert records(stores[0]) == records(stores[1])


def test_a_small_job_spreads_and_the_games_of_a_worker_that_leaves_are_taken_up(store, start, hold):
    hold.at(moves=3)
    job = start_job(store, *SLOW, net=False, games=4)
    stayer, leaver = start(store, job, workers=2), start(store, job, workers=2)
    for running in (stayer, leaver):
        running.until(lambda status: status.phase == "waiting")
    announce_net(store, job.id, "first", net_file(1))
    assert leaver.until(has_played(3)).counters.live_games <= 2
    assert leaver.stop() == "stopped"
    hold.release()
    assert stayer.outcome() == "finished"
    assert stayer.worker.status().resumed_games > 0
    assert_exactly(store, job, 4)


def test_an_endless_job_takes_up_saved_games_before_it_starts_new_ones(store, start, hold):
    hold.at(moves=8)
    job = start_job(store, *SLOW)
    leaver = start(store, job, lane=1)
    leaver.until(has_played(8))
    leaver.stop()
    hold.at(games=4)
    waiting = set(last_commit(store, job, 1).saved)
    status = start(store, job, lane=0).until(lambda status: len(status.boards) == 4)
    assert waiting
    assert waiting <= {board.ticket for board in status.boards}


def test_a_worker_whose_lane_is_taken_leaves(store, start, hold):
    hold.at(moves=4)
    job = start_job(store, *SLOW, games=5)
    zombie = start(store, job)
    release_lane(store, job, zombie.until(has_played(4)).lane)
    hold.release()
    heir = start(store, job)
    assert (zombie.outcome(), heir.outcome()) == ("fenced", "finished")
    assert_exactly(store, job, 5)


def test_pause_saves_the_live_games_and_cancel_gives_them_up(store, start, hold):
    hold.at(moves=6)
    job = start_job(store, *SLOW)
    for state, snapshots in (("paused", 1), ("cancelled", 0)):
        running = start(store, force_state(store, job.id, "active"))
        running.until(has_played(6))
        force_state(store, job.id, state)
        assert running.outcome() == state
        assert len(leftovers(store)) == snapshots


def test_a_job_of_rows_finishes_every_game_that_it_starts(store, start):
    job = start_job(store, "commitSeconds=100", rows=30)
    assert start(store, job).outcome() == "finished"
    report = verify(store.url)
    assert (report.rows >= 30, last_commit(store, job, 0).received_below) == (True, report.games)
    assert leftovers(store) == []


def test_a_row_cap_frees_the_worker_until_a_newer_net_comes(store, start):
    job = start_job(store, "commitSeconds=100", rows_per_net=20)
    assert start(store, job).outcome() == "capped"
    capped = start(store, job)
    assert (capped.outcome(), capped.worker.status().committed_rows) == ("capped", 0)
    second = announce_net(store, job.id, "second", net_file(2))
    assert start(store, job).outcome() == "capped"
    assert ProgressReader(store, job.id).read().rows_of(second) >= 20


def test_a_bad_net_is_reported_and_the_last_good_one_plays_on(store, start):
    job = start_job(store)
    running = start(store, job)
    running.until(has_played(1))
    announce_net(store, job.id, "cut", net_file(2)[:500])
    status = running.until(lambda status: "cut" in rejected(status))
    assert status.net == "first"
    running.until(has_played(status.counters.moves + 5))
    assert start(store, job).until(lambda status: status.net).net == "first"
    announce_net(store, job.id, "second", net_file(2))
    running.until(lambda _: any(store.list("second/tdata/")))


@pytest.mark.parametrize(
    ("backend", "net", "named"),
    [("tpu", net_file(1), "tpu"), ("onnxruntime", b"<html>", "broken")],
    ids=["backend", "net"],
)
def test_a_worker_that_cannot_play_says_why_and_frees_its_lane(store, start, backend, net, named):
    job = start_job(store, net=False)
    announce_net(store, job.id, "broken", net)
    running = start(store, job, backend=backend)
    with pytest.raises(InputError, match=named):
        running.outcome()
    assert named in running.worker.status().error
    assert ProgressReader(store, job.id).read().held_lanes() == []


def test_rows_that_fail_their_check_are_not_published_and_keep_their_tickets(store, start, monkeypatch):
    def refuse(games, _):
        if games:
            raise KatafleetError("bad rows")
        return []

    job = start_job(store, games=3)
    with monkeypatch.context() as patch, pytest.raises(KatafleetError, match="bad rows"):
        patch.setattr(packing, "pack_shards", refuse)
        start(store, job).outcome()
    assert records(store) == {}
    assert start(store, job).outcome() == "finished"
    assert (verify(store.url).games, verify(store.url).problems) == (3, [])


def test_one_game_that_fails_its_check_is_replaced_and_reported(store, start, monkeypatch):
    job = start_job(store, games=3)

    def refuse_one(games, config):
        if any(game.game_hash == game_hash(job, 1) for game in games):
            raise KatafleetError("bad rows")
        return pack_shards(games, config)

    warnings = io.StringIO()
    monkeypatch.setattr(spool.log, "handlers", [logging.StreamHandler(warnings)])
    monkeypatch.setattr(packing, "pack_shards", refuse_one)
    assert start(store, job).outcome() == "finished"
    assert (verify(store.url).games, verify(store.url).problems) == (3, [])
    assert [game_hash(job, ticket) in records(store) for ticket in range(3)] == [True, False, True]
    assert "game 1 is discarded" in warnings.getvalue()


def test_in_an_outage_play_goes_on_then_pauses_then_resumes(proxy, s3_url, start, monkeypatch):
    monkeypatch.setattr(s3, "RETRY_SECONDS", 0.1)
    store = open_store(s3_url, create=True)
    job = start_job(store, "spoolMegabytes=0.1")
    running = start(store, job)
    running.until(lambda status: status.committed_games)
    proxy.outage(True)
    status = running.until(lambda status: status.phase == "blocked" and status.store_error)
    assert status.spool_rows + status.spool_games >= 100
    proxy.inject("lost_reply", 5)
    proxy.inject("409", 2)
    proxy.outage(False)
    running.until(has_played(status.counters.moves + 30))
    assert running.stop() == "stopped"
    status, verdict = running.worker.status(), verify(s3_url)
    assert (verdict.games, verdict.problems) == (status.counters.games, [])
    assert status.upload_errors > 0


def test_a_stop_on_a_full_disk_gives_up_in_time_and_loses_no_ticket(store, start, monkeypatch, hold):
    hold.at(moves=2)

    def full(_):
        raise OSError(28, os.strerror(28))

    job = start_job(store, *SLOW, games=4)
    running = start(store, job)
    running.until(has_played(2))
    with monkeypatch.context() as patch:
        patch.setattr(stopping, "GIVE_UP_SECONDS", 0.5)
        patch.setattr(os, "fsync", full)
        running.until(lambda status: status.store_error)
        with pytest.raises(KatafleetError, match=r"last commit failed.*No space left"):
            running.stop()
        for thread in threading.enumerate():
            if thread.name == "lane-committer":
                thread.join()
    hold.release()
    release_lane(store, job, 0)
    assert start(store, job).outcome() == "finished"
    assert_exactly(store, job, 4)
