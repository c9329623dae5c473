import subprocess
import sys
import time

import pytest

from katafleet.storage import (
    Batch,
    Commit,
    Fenced,
    Holder,
    JobReader,
    ProgressReader,
    announce_net,
    keys,
    open_store,
    reconcile,
    release_lane,
)
from katafleet.storage.lanes import recovery
from katafleet.storage.log import Log
from tests.storage.doubles import (
    CONFIG_TEXT,
    LAPSED,
    FakeWorker,
    HookedStore,
    MemoryStore,
    leftovers,
    new_job,
    published,
    ticket_shard,
)


def progress(store, job):
    return ProgressReader(store, job.id).read()


def test_a_commit_publishes_katagos_layout_with_the_config(store):
    player = FakeWorker(store, new_job(store, games=3))
    player.claim(3)
    player.play(finish=2)
    config, records, rows = player.lane.last.files
    assert sorted(entry.key for entry in store.list("job/")) == [config.key, records.key, rows.key]
    assert (records.key[:13], rows.key[:14], config.key[:17]) == (
        "job/net/sgfs/",
        "job/net/tdata/",
        "job/net/selfplay-",
    )
    assert store.get(config.key).decode() == CONFIG_TEXT
    assert len(leftovers(store)) == 1  # the snapshot


def test_a_zombie_is_fenced_and_its_files_are_swept(store):
    job = new_job(store, games=3)
    zombie = FakeWorker(store, job)
    zombie.claim(3)
    zombie.play()
    heir = FakeWorker(store, job, lane=zombie.lane.number)
    assert heir.moves == {0: 1, 1: 1, 2: 1}
    with pytest.raises(Fenced):
        zombie.play(finish=2)
    assert published(store, ".npz") == []
    heir.drain()
    assert published(store, ".npz") == [0, 1, 2]
    assert leftovers(store) == []


def test_tickets_that_a_zombie_claims_for_a_released_lane_are_played():
    store = MemoryStore()
    job = new_job(store, games=3)
    zombie, survivor = FakeWorker(store, job), FakeWorker(store, job)
    release_lane(store, job, zombie.lane.number)
    zombie.claim(3)
    assert survivor.drain().keys() == {0, 1, 2}


def test_a_new_worker_leaves_live_lanes_alone_and_prefers_saved_games():
    store = MemoryStore()
    job = new_job(store)
    live, empty, full = (FakeWorker(store, job) for _ in range(3))
    full.claim(2)
    full.play(release=True)
    empty.play(release=True)
    assert [FakeWorker(store, job).lane.number for _ in range(3)] == [2, 1, 3]
    live.play()


def test_the_lane_of_a_process_that_ended_on_this_machine_is_free_at_once():
    store = MemoryStore()
    job = new_job(store)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        here = Holder.new().model_copy(update={"pid": process.pid})
        FakeWorker(store, job, holder=here)
        FakeWorker(store, job, holder=Holder.new().model_copy(update={"pid": process.pid, "machine": "12345678"}))
        assert len(progress(store, job).held_lanes()) == 2
        process.communicate(b"\n")
    assert [head.lane for head in progress(store, job).held_lanes()] == [1]


def test_a_lapsed_lease_is_not_trusted_just_after_an_outage():
    store = MemoryStore()
    job = new_job(store)
    lane = FakeWorker(store, job).lane
    FakeWorker(store, job, LAPSED)
    assert lane.abandoned_lanes(progress(store, job), trust_leases=False) == []
    assert lane.abandoned_lanes(progress(store, job)) == [1]


def test_releasing_a_dead_holder_spares_its_replacement():
    store = MemoryStore()
    job, dead = new_job(store), Holder.new()
    FakeWorker(store, job, holder=dead)
    replacement = FakeWorker(store, job, lane=0)
    release_lane(store, job, 0, dead.token)
    replacement.play()
    assert len(progress(store, job).held_lanes()) == 1


def test_two_workers_share_the_saved_games_of_a_third(store):
    job = new_job(store, games=5)
    leaver, first, second = (FakeWorker(store, job) for _ in range(3))
    leaver.claim(5)
    leaver.play(release=True)
    assert first.adopt(2) == {0: 1, 1: 1}
    assert second.adopt(9) == {2: 1, 3: 1, 4: 1}
    assert progress(store, job).lanes[0].open_tickets == 0


@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: b"", lambda data: None])
@pytest.mark.parametrize("heir_lane", [0, 1])
def test_a_corrupt_snapshot_costs_its_play_and_no_ticket(damage, heir_lane, caplog, monkeypatch):
    monkeypatch.setattr(recovery.log, "handlers", [caplog.handler])
    store = MemoryStore()
    job = new_job(store, games=3)
    leaver = FakeWorker(store, job)
    leaver.claim(3)
    leaver.play(release=True)
    (key,) = leftovers(store)
    if (data := damage(store.objects.pop(key))) is not None:
        store.put(key, data)
    assert FakeWorker(store, job, lane=heir_lane).drain() == {0: 0, 1: 0, 2: 0}
    assert published(store, ".npz") == [0, 1, 2]
    assert "start again" in caplog.text


def test_a_game_that_waits_to_start_keeps_its_save_and_its_snapshot():
    store = MemoryStore()
    job = new_job(store, games=2)
    player = FakeWorker(store, job)
    player.claim(2)
    player.play()
    before = leftovers(store)
    player.lane.commit(Batch())
    assert leftovers(store) == before
    player.lane.commit(Batch(live={1: b"7"}), release=True)
    assert FakeWorker(store, job).moves == {0: 1, 1: 7}


def test_a_game_without_a_ticket_is_never_committed():
    store = MemoryStore()
    player = FakeWorker(store, new_job(store, games=2))
    player.claim(1)
    with pytest.raises(ValueError, match="the lane's"):
        player.lane.commit(Batch([1], [ticket_shard([1])]))


def test_lanes_of_an_endless_job_never_share_a_ticket():
    store = MemoryStore()
    job = new_job(store)
    for lane in (0, 1, 0):
        player = FakeWorker(store, job, lane=lane)
        player.claim(3)
        player.play(finish=3)
    assert len(set(published(store, ".npz"))) == 9


def test_rows_are_counted_towards_the_end_and_towards_each_nets_cap():
    store = MemoryStore()
    job = new_job(store, rows=5, rows_per_net=4)
    old = announce_net(store, job.id, "old", b"1")
    players = [FakeWorker(store, job) for _ in range(2)]
    for player in players:
        assert JobReader(store).read(job.id).state == "active"
        player.claim(3)
        player.play(finish=2, net=old)
    assert (reconcile(store, job.id).state, JobReader(store).read(job.id).is_draining) == ("capped", False)
    new = announce_net(store, job.id, "new", b"2")
    players[0].play(finish=1, net=new)
    assert progress(store, job).rows_of(new) == 1
    assert (reconcile(store, job.id).state, JobReader(store).read(job.id).is_draining) == ("active", True)
    players[0].play(release=True)
    players[1].play(release=True)
    assert reconcile(store, job.id).useful_workers == 1
    FakeWorker(store, job).drain()
    assert (reconcile(store, job.id).state, progress(store, job).rows) == ("finished", 6)


def test_cancelling_deletes_saved_games_and_no_data(store):
    job = new_job(store, games=4)
    player = FakeWorker(store, job)
    player.claim(4)
    player.play(finish=1, release=True)
    assert reconcile(store, job.id, "cancelled").state == "cancelled"
    assert (leftovers(store), published(store, ".npz")) == ([], [0])


def test_progress_costs_one_listing_however_many_commits_there_are():
    store, requests = MemoryStore(), []
    job = new_job(store)
    for player in [FakeWorker(store, job) for _ in range(3)] * 10:
        player.claim(2)
        player.play(finish=1)
    seen = progress(HookedStore(store, requests.append), job)
    assert (seen.games, seen.saved_games, requests) == (30, 30, ["list"])
    assert len(list(store.list(keys.heads(job.id)))) == 3


def test_a_published_file_has_the_time_of_its_commit(tmp_path):
    store = open_store(str(tmp_path), create=True)
    player = FakeWorker(store, new_job(store))
    player.lane.prepare(Batch([ticket := player.lane.mint()], [ticket_shard([ticket])]))
    time.sleep(0.05)
    player.lane.flush()
    commit = player.lane.last
    assert (tmp_path / commit.files[-1].key).stat().st_mtime == pytest.approx(commit.time, abs=0.001)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 7, 8, 100])
def test_the_end_of_a_log_is_found_from_any_known_entry(length):
    store = MemoryStore()
    store.objects = {str(number + 1): b"" for number in range(length)}
    assert {Log(store, Commit, str).end(known) for known in range(length + 1)} == {length}
