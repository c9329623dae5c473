"""Nets and devices that go wrong during play."""

import math
import os
from types import SimpleNamespace

import pytest

from katafleet import nn
from katafleet.common.paths import cache_dir
from katafleet.storage import ProgressReader, announce_net, current_net, keys, last_commit, repair_net, withdrawal_of
from katafleet.storage.lanes.recovery import saved_games
from katafleet.worker.games.journal import is_seed_only
from katafleet.worker.lane import engine_host, net_loader
from katafleet.worker.lane.faults import DeviceFault, UnusableNet
from katafleet.worker.verify import verify
from tests.bad_outputs import net_file_bad_after_a_pass, net_file_bad_everywhere, spoil_outputs
from tests.worker.lane.driving import assert_exactly, has_played, net_file, records, rejected, start_job

NET = nn.random_net("tiny", 2)


@pytest.mark.parametrize("switch", ["true", "false"])
def test_a_net_that_is_bad_on_some_positions_is_withdrawn_and_the_same_worker_plays_on(store, start, switch):
    job = start_job(store, f"switchNetsMidGame={switch}")
    running = start(store, job)
    running.until(has_played(1))
    bad = announce_net(store, job.id, "bad", net_file_bad_after_a_pass(NET))
    before = running.until(lambda status: status.rejections and status.net == "first")
    assert "withdrawn" in rejected(before)["bad"]
    assert not withdrawal_of(store, bad.sha256, False).only_in_fp16
    assert (current_net(store, job.id).name, current_net(store, job.id).number) == ("first", 3)

    running.until(lambda status: status.committed_games > before.committed_games + 8)
    assert running.stop() == "stopped"
    status, verdict = running.worker.status(), verify(store.url)
    assert (verdict.games, verdict.duplicate_games, verdict.problems) == (status.counters.games, 0, [])
    assert len(last_commit(store, job, 0).saved + last_commit(store, job, 0).unstarted) <= 4  # none was left behind


def test_a_new_worker_goes_back_past_any_number_of_bad_nets(store, start):
    job = start_job(store, games=6)
    for seed in range(4):
        announce_net(store, job.id, "bad", net_file_bad_everywhere(nn.random_net("tiny", seed)))
        announce_net(store, job.id, "cut", net_file(seed)[:500])
    announce_net(store, job.id, "worse", net_file_bad_after_a_pass(NET))
    running = start(store, job)
    assert running.outcome() == "finished"
    assert running.worker.status().net == "first"
    assert len(running.worker.status().rejections) == 9
    assert_exactly(store, job, 6)


def test_a_net_that_overflows_only_fp16_is_not_blamed_on_the_device_and_may_play_in_fp32(store, start):
    job = start_job(store, "useFP16=true", net=False, games=20)
    large = net_file_bad_after_a_pass(NET, 1e7)
    announce_net(store, job.id, "large", large)
    with pytest.raises(UnusableNet, match="overflows FP16"):
        start(store, job).outcome()
    sha256 = current_net(store, job.id).sha256
    assert (bool(withdrawal_of(store, sha256, None)), withdrawal_of(store, sha256, False)) == (True, None)


@pytest.mark.parametrize("error", [0.5, math.nan, pytest.param(0.0, id="only the driver knows")])
def test_nothing_is_kept_that_a_device_played_since_its_last_good_check(store, start, monkeypatch, error):
    job = start_job(store, "forkGameProb=0.5", "commitSeconds=100", "commitRows=20", games=40)
    errors, committed = [0.0], []
    spoil_outputs(monkeypatch.setattr, lambda: errors[0])
    checkpoint = engine_host.EngineHost.checkpoint

    def go_wrong_after_the_first(host, size):
        committed.append(checkpoint(host, size))
        errors[0] = error
        return committed[-1]

    monkeypatch.setattr(engine_host.EngineHost, "checkpoint", go_wrong_after_the_first)
    watch = SimpleNamespace(problem=lambda fresh: "its memory failed" if fresh and committed else "")
    with pytest.raises(DeviceFault, match="the device went wrong" if error else "its memory failed"):
        start(store, job, watch=None if error else watch).outcome()
    monkeypatch.undo()
    assert records(store).keys() == {game.game_hash for game in committed[0].finished.values()}
    saves = saved_games(store, job, last_commit(store, job, 0)), committed[0].live
    kept, checked = ({ticket: it for ticket, it in games.items() if not is_seed_only(it)} for games in saves)
    assert kept == checked
    assert ProgressReader(store, job.id).read().held_lanes() == []
    assert withdrawal_of(store, current_net(store, job.id).sha256, None) is None

    assert start(store, job).outcome() == "finished"
    assert_exactly(store, job, 40)


def test_a_worker_stops_for_its_driver_without_waiting_for_a_commit(store, start):
    job, problems = start_job(store, "commitSeconds=100", "commitRows=100000"), [""]
    running = start(store, job, watch=SimpleNamespace(problem=lambda fresh: problems[-1]))
    running.until(lambda status: status.counters.games)
    problems.append("its memory failed")
    with pytest.raises(DeviceFault, match="its memory failed"):
        running.outcome()
    assert (records(store), ProgressReader(store, job.id).read().held_lanes()) == ({}, [])


def test_a_worker_waits_for_a_damaged_net_to_be_repaired(store, start, monkeypatch):
    job = start_job(store, games=2)
    store.put(keys.net(current_net(store, job.id).sha256), b"rot")
    with monkeypatch.context() as patch, pytest.raises(UnusableNet, match=r"nets/\w+\.net is damaged"):
        patch.setattr(net_loader, "REPAIR_WAIT_SECONDS", 0)
        start(store, job).outcome()
    running = start(store, job)
    assert running.until(lambda status: status.rejections).rejections[0].damaged
    assert repair_net(store, net_file(1))
    assert running.outcome() == "finished"
    assert running.worker.status().rejections == ()


def test_a_net_that_a_full_cache_disk_keeps_out_plays_once_there_is_room(store, start, monkeypatch):
    def full(*_):
        raise OSError(28, os.strerror(28))

    job = start_job(store)
    running = start(store, job)
    running.until(has_played(1))
    with monkeypatch.context() as patch:
        patch.setattr(net_loader, "load_net", full)
        announce_net(store, job.id, "second", net_file(2))
        assert f"{cache_dir()} (No space" in running.until(lambda status: status.rejections).rejections[0].reason
    running.until(lambda status: status.net == "second" and not status.rejections)
