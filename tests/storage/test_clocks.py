"""Leases between machines whose clocks disagree."""

import time

import pytest

from katafleet.storage import Holder, ProgressReader, release_if_abandoned
from tests.storage.doubles import FakeWorker, MemoryStore, new_job, published

TIMEOUT, DAY = 300.0, 86_400.0


@pytest.fixture
def clock(monkeypatch):
    """Freezes `time.time` at `clock[0]`."""
    now = [1e9]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


def player_elsewhere(store, job, skew):
    return FakeWorker(store, job, TIMEOUT + skew, holder=Holder.new().model_copy(update={"machine": "f" * 8}))


def test_a_dead_worker_whose_clock_ran_ahead_loses_its_lane_after_one_timeout(clock):
    store = MemoryStore()
    job = new_job(store, games=3)
    player_elsewhere(store, job, DAY).claim(3)
    reader = ProgressReader(store, job.id, TIMEOUT)
    for seconds, held in ((0, 1), (TIMEOUT - 1, 1), (2, 0)):
        clock[0] += seconds
        assert len(reader.read().held_lanes()) == held
    release_if_abandoned(store, job, 0, seen=reader.known().lanes[0])
    FakeWorker(store, job).drain()
    assert published(store, ".npz") == [0, 1, 2]


@pytest.mark.parametrize("skew", [-DAY, DAY])
def test_a_worker_that_is_seen_to_commit_keeps_its_lane_whatever_its_clock(clock, skew):
    store = MemoryStore()
    job = new_job(store)
    reader = ProgressReader(store, job.id, TIMEOUT)
    reader.read()
    player = player_elsewhere(store, job, skew)
    for _ in range(5):
        assert reader.read().held_lanes()
        clock[0] += TIMEOUT / 3
        assert reader.read().held_lanes()
        player.play()
    reader.read()
    clock[0] += TIMEOUT + 1
    assert not reader.read().held_lanes()
