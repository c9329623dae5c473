"""Jobs that have ended, or that a killed worker left, as later commands meet them."""

import time

import pytest

from katafleet.common.errors import InputError
from katafleet.coordinator.control.job_watch import JobWatch
from katafleet.coordinator.jobs import cancel_job, describe_jobs
from katafleet.coordinator.reporting.progress import describe
from katafleet.coordinator.resuming import job_for
from katafleet.coordinator.status import FleetStatus, JobStatus, NodeStatus, WorkerStatus
from katafleet.storage import DamagedObject, Holder, Jobs, JobSpec, JobSummaries, keys
from katafleet.storage.mirror import open_mirror
from tests.storage.doubles import (
    CONFIG_TEXT,
    LAPSED,
    FakeWorker,
    HookedStore,
    MemoryStore,
    die_before_publishing,
    new_job,
    published,
)


def store_with_ended_jobs(count):
    store = MemoryStore()
    first = Jobs(store).set_state(new_job(store).id, "finished")
    for number in range(2, count + 1):
        job = first.model_copy(update={"id": number, "spec": first.spec.model_copy(update={"name": f"job{number}"})})
        store.put(keys.job_record(number, job.revision), job.to_bytes())
        store.put(keys.rows_file(job.folder, "net", "0A"), b"")
    JobSummaries(store, save=True).read()
    return store


@pytest.mark.parametrize(
    "start",
    [
        lambda store: job_for(store, JobSpec(config_text=CONFIG_TEXT)),
        lambda store: new_job(store, "another"),
        lambda store: JobWatch(store).refresh(),
        lambda store: JobSummaries(store).read(),
    ],
    ids=["run", "job submit", "serve", "status"],
)
def test_a_start_costs_the_same_however_many_jobs_have_ended(start):
    def requests(jobs):
        made = []
        start(HookedStore(store_with_ended_jobs(jobs), made.append))
        return len(made)

    assert requests(60) == requests(120)


@pytest.mark.parametrize("revision", [1, 2])
@pytest.mark.parametrize("damage", [None, b'{"format":1,'])
@pytest.mark.parametrize("cached", [True, False])
def test_a_damaged_record_of_an_old_job_blocks_no_other(tmp_path, revision, damage, cached):
    store = MemoryStore()
    old = new_job(store, "old", games=2)
    FakeWorker(store, old).drain()
    cancel_job(store, old)
    new = new_job(store, "new", games=3)
    key = keys.job_record(old.id, revision)
    store.delete(key) if damage is None else store.put(key, damage)
    if not cached:
        store.delete(keys.ENDED_JOBS)

    FakeWorker(store, new).drain()
    watch = JobWatch(store)
    watch.refresh()
    assert watch.views[new.id].state == "finished"
    assert describe_jobs(store)[-1].games == 3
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
    status = FleetStatus(time=0, started_at=0, store="", jobs=[JobStatus(name="job", state="running")], nodes=[node])
    return describe(status, JobWatch(store, job.id).views[job.id])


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
