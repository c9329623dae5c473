"""How statuses age and merge, and what is kept of a worker. `dashboard/test_troubles.py` has real fleets."""

import os
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.common.errors import KatafleetError
from katafleet.coordinator.cluster import Order, Report
from katafleet.coordinator.dashboard.overview import build_overview
from katafleet.coordinator.repeat import Repeater
from katafleet.coordinator.reporting.device_stats import DeviceStats
from katafleet.coordinator.reporting.job_status import with_jobs
from katafleet.coordinator.reporting.merging import STALE_SECONDS, as_of, merge
from katafleet.coordinator.reporting.published import Publisher, announce_start, starting_status
from katafleet.coordinator.status import JobActivity
from katafleet.coordinator.workers.live_workers import SILENT_SECONDS, LiveWorker, LiveWorkers
from katafleet.storage import JobSnapshot, Progress, Tally, keys, open_store
from katafleet.worker.counters import Counters
from katafleet.worker.lane import LaneSpec, LaneStatus
from tests.coordinator.dashboard.simulated import fleet, node
from tests.coordinator.fleet import read_status
from tests.storage.doubles import MemoryStore, new_job

NOW = 1e9


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path), create=True)


def run(pid, host="host", age=0.0, ray_id="", **changes):
    nodes = [node(host, gpus=1).model_copy(update={"ray_id": ray_id})]
    fields = {"of_run": True, "pid": pid, "machine": host, "time": NOW - age, "started_at": NOW - 3600 + pid}
    return fleet(nodes, [], activity=[JobActivity(name="main", workers=1)], **fields | changes)


def stored(name="main", games=7, state="active"):
    job = new_job(MemoryStore(), name, named_run=True).replace(state=state)
    return JobSnapshot(job, Progress.closed(games, 10 * games, 0.0, Tally()))


_RUNS = st.lists(
    st.fixed_dictionaries(
        {
            "host": st.sampled_from("ab"),
            "ray_id": st.sampled_from(["", "shared"]),
            "age": st.sampled_from([0, STALE_SECONDS + 1, 10_000]),
            "died": st.booleans(),
            "stopped": st.booleans(),
        }
    ),
    min_size=1,
    max_size=5,
)


@given(_RUNS)
def test_each_live_worker_counts_once_and_no_other_has_a_speed(runs):
    status = merge([run(pid, **each) for pid, each in enumerate(runs)], NOW)
    shown = build_overview(with_jobs(status, [stored()], NOW), NOW)
    live = sum(not (each["age"] or each["died"] or each["stopped"]) for each in runs)
    assert (shown.totals.playing, shown.totals.evals_per_s) == (live, 20_000 * live)
    assert (shown.coordinator == "running") == bool(live)
    assert (shown.totals.rows, shown.jobs[0].workers if live else 0) == (70, live)
    series = [(each.name, worker.gpu) for each in shown.nodes for worker in each.workers]
    assert len(series) == len(set(series))


def test_ageing_twice_changes_nothing():
    once = as_of(run(1, age=40, died=True, of_run=False), NOW)
    assert as_of(once, NOW) == once
    assert (once.nodes[0].workers[0].silent_seconds, len(once.nodes[0].failures)) == (40, 1)


def test_a_killed_run_is_shown_until_one_takes_its_place():
    killed = run(1, age=60, died=True)
    assert [each.workers[0].phase for each in merge([killed, run(2)], NOW).nodes] == ["playing", "stopped"]
    assert [(each.state, each.workers) for each in with_jobs(merge([killed], NOW), [stored()], NOW).jobs] == [
        ("waiting", 0)
    ]
    assert len(merge([killed, run(2, started_at=NOW - 30)], NOW).nodes) == 1


def test_a_standby_shows_its_leaders_fleet():
    leader, standby = run(1, of_run=False), fleet([node("host", gpus=0)], standby=True, time=NOW)
    shown = build_overview(merge([leader], NOW, own=standby), NOW)
    assert (shown.coordinator, shown.totals.nodes, shown.totals.playing) == ("standby", 1, 1)


def test_the_store_corrects_a_coordinator_that_has_gone():
    jobs = [stored("main", 300_000, "cancelled"), stored("new", 1)]
    shown = build_overview(with_jobs(run(1, stopped=True), jobs, NOW), NOW)
    assert {it.name: (it.state, it.workers) for it in shown.jobs} == {"main": ("cancelled", 0), "new": ("waiting", 0)}
    assert shown.totals.games == 300_001


def test_a_writer_whose_clock_is_ahead_goes_stale_too(store, tmp_path):
    Publisher(store, of_run=False).write(fleet([node("a")], time=time.time() + 3600))
    os.utime(tmp_path / keys.coordinator_document("status"), (0, time.time() - 2 * STALE_SECONDS))
    assert build_overview(read_status(store), time.time()).coordinator == "stale"


def test_a_damaged_status_is_named_and_hides_no_other(store):
    Publisher(store, of_run=False).write(fleet([node("a")]))
    store.put(keys.coordinator_document("run"), b"{")
    shown = build_overview(read_status(store), time.time())
    assert shown.totals.playing == 8
    assert "run.json is damaged" in shown.notices[0]


def test_runs_leave_one_document_however_they_end(store, tmp_path):
    Publisher(store, of_run=True).write(fleet([node("killed")]))
    for entry in store.list(keys.COORDINATOR):
        os.utime(tmp_path / entry.key, (0, 0))
    publisher, status = Publisher(store, of_run=True), starting_status(store.url, of_run=True)
    publisher.write_if_due(status)
    publisher.write(status.model_copy(update={"stopped": True}))
    assert [entry.key for entry in store.list(keys.COORDINATOR)] == [keys.coordinator_document("run")]


@pytest.mark.parametrize("leader_stopped", [False, True])
def test_a_starting_serve_does_not_speak_over_a_leader(store, leader_stopped):
    Publisher(store, of_run=False).write(fleet([node("a")], stopped=leader_stopped))
    announce_start(store)
    assert read_status(store).starting == leader_stopped


def heard_worker():
    workers = LiveWorkers()
    lane = LaneStatus(phase="playing", counters=Counters(evals=5))
    report = Report(Order("worker", "node", LaneSpec("store", 1)), "0", lane)
    worker = LiveWorker("worker", 1, "node", None, 0.0, 0.0, 120.0, report=report)
    workers.add(worker)
    device_stats = DeviceStats(workers)
    device_stats.record_report(worker, "node", "main")
    return workers, device_stats, worker


def test_a_worker_is_silent_well_within_half_a_minute():
    _, device_stats, _ = heard_worker()
    assert [device_stats.by_node(now)["node"][0].phase for now in (SILENT_SECONDS, 20)] == ["playing", "silent"]


def test_a_worker_that_is_not_live_leaves_no_ghost_whatever_its_job_was_called():
    workers, device_stats, worker = heard_worker()
    device_stats.record_report(worker, "node", "job 1")
    workers.by_name.clear()
    assert [worker.phase for worker in device_stats.by_node(0)["node"]] == ["stopped"]


def test_a_lone_worker_that_answers_and_does_nothing_is_slow():
    _, device_stats, worker = heard_worker()
    worker.reported_at = 31.0
    device_stats.record_report(worker, "node", "main")
    (shown,) = build_overview(
        fleet([node("a").model_copy(update={"workers": device_stats.by_node(31)["node"]})]), time.time()
    ).nodes
    assert (shown.trouble, shown.note) == ("slow", "GPU 0: it has made no evaluation for half a minute")


def test_a_step_that_makes_no_attempt_does_not_end_a_problem():
    steps, done = [], threading.Event()

    def step():
        steps.append(None)
        if len(steps) == 1:
            raise KatafleetError("it is gone")
        if len(steps) == 3:
            done.set()

    repeater = Repeater("write", step, retry=0)
    assert done.wait(60)
    repeater.close(wait=60)
    assert repeater.problem == "it is gone"
