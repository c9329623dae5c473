"""Jobs that have ended, or that a killed worker left, as later commands meet them."""

import time
from unittest.mock import patch

import pytest

import katafleet
from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.coordinator.control.job_watch import JobWatch
from katafleet.coordinator.events import EventLog
from katafleet.coordinator.playing.progress import describe
from katafleet.coordinator.reporting.store_reading import StoreReader
from katafleet.coordinator.status import FleetStatus, JobActivity, NodeStatus, WorkerStatus
from katafleet.storage import DamagedObject, Holder, JobReader, Jobs, JobSpec, announce_net, keys, reconcile
from katafleet.storage.mirror.mirror import open_mirror
from tests.coordinator.test_resuming import job_for
from tests.fake_clock import FakeClock
from tests.storage.doubles import (
    CONFIG_TEXT,
    LAPSED,
    FakeWorker,
    HookedStore,
    MemoryStore,
    die_before_publishing,
    force_state,
    match_spec,
    new_job,
    new_match,
    published,
)


def store_with_ended_jobs(count):
    store = MemoryStore()
    first = force_state(store, new_job(store).id, "finished")
    for number in range(2, count + 1):
        spec = match_spec(f"job/gate-{number}", 9, required_share=0.5, parent=1) if number % 2 else first.spec
        job = first.replace(id=number, spec=spec if spec.match else spec.replace(name=f"job{number}"))
        store.put(keys.job_record(number, job.revision), job.to_bytes())
        store.put(keys.rows_file(job.folder, "net", "0A"), b"")
    JobWatch(store, EventLog()).refresh()
    return store


def list_jobs(store):
    with patch("katafleet.api.fleet.open_store", lambda url: store):
        return katafleet.list_jobs(store.url)


@pytest.mark.parametrize(
    "start",
    [
        lambda store: job_for(store, JobSpec(config_text=CONFIG_TEXT)),
        lambda store: new_job(store, "another"),
        lambda store: JobWatch(store, EventLog()).refresh(),
        lambda store: StoreReader(store).read(),
        list_jobs,
    ],
    ids=["run", "job submit", "serve", "status", "job list"],
)
def test_a_start_costs_the_same_however_many_jobs_have_ended(start):
    def requests(jobs):
        made = []
        start(HookedStore(store_with_ended_jobs(jobs), made.append))
        return len(made)

    assert requests(60) == requests(120)


def test_the_cache_of_ended_jobs_gives_what_their_records_and_commits_do():
    store = MemoryStore()
    for job in (new_job(store, games=3, model="/nets", priority=2), new_match(store, games=6, required_share=0.5)):
        announce_net(store, job.id, "net", b"weights")
        FakeWorker(store, job).drain()
        reconcile(store, job.id)
    cached = list_jobs(store)
    store.delete(keys.ENDED_JOBS)
    assert (cached, [it.state for it in cached], cached[1].verdict) == (list_jobs(store), ["finished"] * 2, "passed")


def test_readers_never_write(tmp_path):
    store, requests = MemoryStore(), []
    job = new_job(store, games=2)
    die_before_publishing(store, job, 2, LAPSED)
    force_state(store, job.id, "cancelled")
    FakeWorker(store, new_job(store, "done", games=2)).drain()
    hooked = HookedStore(store, requests.append)
    StoreReader(hooked).read()
    with patch("katafleet.api.fleet.open_store", lambda url: hooked), open_mirror(hooked, tmp_path) as mirror:
        assert [katafleet.show_job("", it.name).state for it in list_jobs(hooked)] == ["cancelled", "active"]
        assert katafleet.wait("", "job").state == "cancelled"
        mirror.update()
    assert set(requests) == {"get", "exists", "list", "folders"}


@pytest.mark.parametrize("revision", [1, 2])
@pytest.mark.parametrize("damage", [None, b'{"format":1,'])
@pytest.mark.parametrize("cached", [True, False])
def test_a_damaged_record_of_an_old_job_blocks_no_other(tmp_path, revision, damage, cached):
    store = MemoryStore()
    old = new_job(store, "old", games=2)
    FakeWorker(store, old).drain()
    reconcile(store, old.id, "cancelled")
    new = new_job(store, "new", games=3)
    key = keys.job_record(old.id, revision)
    store.delete(key) if damage is None else store.put(key, damage)
    if not cached:
        store.delete(keys.ENDED_JOBS)

    FakeWorker(store, new).drain()
    watch = JobWatch(store, EventLog())
    watch.refresh()
    assert watch.jobs[new.id].state == "finished"
    assert list_jobs(store)[-1].games == 3
    assert new_job(store, "third").id == 3
    assert job_for(store, JobSpec(config_text=CONFIG_TEXT))[0].id == 4
    with open_mirror(store, tmp_path) as mirror:
        assert mirror.update().games == 5
    if damage and revision == 2:
        with pytest.raises(DamagedObject, match=key):
            Jobs(store).find("old")


def test_a_run_with_other_settings_publishes_what_the_killed_one_committed():
    store = MemoryStore()
    job, _ = job_for(store, JobSpec(config_text=CONFIG_TEXT, games=4))
    die_before_publishing(store, job, 2, LAPSED)
    with pytest.raises(InputError, match="job cancel run-1"):
        job_for(store, JobSpec(config_text=CONFIG_TEXT, games=4, seed=1))
    assert published(store, ".npz") == [0, 1]


def progress_of_idle_worker(store, job):
    node = NodeStatus(name="node", state="alive", workers=[WorkerStatus(job="job", gpu="0", phase="waiting")])
    status = FleetStatus(time=0, started_at=0, store="", activity=[JobActivity(name="job", workers=1)], nodes=[node])
    return describe(status, JobReader(store).read(job.id))


@pytest.mark.parametrize("commits", [0, 1])
def test_a_run_says_how_long_it_waits_for_a_killed_workers_games(commits, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)
    store = MemoryStore()
    job = new_job(store, games=2)
    killed = FakeWorker(store, job, 120, holder=Holder.new().model_copy(update={"machine": "f" * 8}))
    killed.claim(2)
    for _ in range(commits):
        killed.play()
    FakeWorker(store, job, 300)
    doing, figures = progress_of_idle_worker(store, job)
    assert (doing, "taken over in 120 s" in figures) == ("waiting for games that another worker holds", True)


def test_a_run_does_not_take_its_own_worker_for_another():
    store = MemoryStore()
    job = new_job(store, games=4)
    ours = FakeWorker(store, job)
    ours.claim(2)
    ours.play()
    assert "taken over" not in progress_of_idle_worker(store, job)[1]


def test_a_new_coordinator_closes_an_ended_job_whose_dead_worker_had_a_fast_clock():
    with clock.use(FakeClock()):
        store = MemoryStore()
        job = new_job(store, games=2)
        FakeWorker(store, job, lease=86_400, holder=Holder.new().replace(machine="ffffffff"))
        force_state(store, job.id, "cancelled")
        watch = JobWatch(store, EventLog())
        for is_closed in (False, True):
            watch.refresh()
            assert watch.jobs[job.id].is_closed == is_closed
            clock.sleep(1000)
