"""Real fleets in trouble. The page, `katafleet status` and the metrics must each tell the truth about them."""

import contextlib
import os
import re
import signal
import threading
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest
from playwright.sync_api import expect

from katafleet.coordinator.control.core import Coordinator
from katafleet.coordinator.control.status_source import StatusSource
from katafleet.coordinator.events import EventLog
from katafleet.coordinator.hosts.runner import ThisProcess
from katafleet.coordinator.scheduling.placement import Settings
from katafleet.nn import random_net
from katafleet.storage import Batch, Jobs, open_store, reconcile
from tests.bad_outputs import net_file_bad_everywhere
from tests.coordinator.clusters import Katafleet, descendants, wait_for, workers_under
from tests.coordinator.dashboard.browser import tile
from tests.coordinator.dashboard.watching import wait_for_dashboard, watching
from tests.coordinator.fleet import Observer, add_net, set_flags, verified
from tests.servers import FaultProxy, free_port
from tests.storage.real_games import commit_games, new_lane

pytestmark = pytest.mark.slow

_NOT_ZERO = re.compile("^[1-9]")
_OUTAGE = "The store is out of reach"


def workers_of(status):
    return [worker for node in status["nodes"] for worker in node["workers"] if worker["phase"] != "stopped"]


def plays(status):
    return status["coordinator"] == "running" and status["totals"]["playing"] and status["totals"]["evals_per_s"]


def shows_an_outage_over_the_last_known_jobs(seen, job_name):
    expect(seen.page.get_by_role("alert")).to_contain_text(_OUTAGE)
    expect(seen.page.locator("tr.job th .name")).to_have_text([job_name])
    expect(tile(seen.page, "Rows stored")).to_have_text(_NOT_ZERO)
    status = seen.status_shows(lambda status: not status["store_reachable"], "the outage")
    assert status["notices"][0].startswith(_OUTAGE)
    assert ([job["name"] for job in status["jobs"]], status["totals"]["rows"] > 0) == ([job_name], True)
    assert (seen.metric("store_reachable"), seen.metric("job_rows_total", "job_name")) == ([0], [job_name])


def shows_the_outage_to_be_over(seen):
    expect(seen.page.get_by_role("alert")).to_have_count(0)
    rows = seen.status_shows(lambda status: status["store_reachable"], "the store")["totals"]["rows"]
    status = seen.status_shows(lambda status: plays(status) and status["totals"]["rows"] > rows, "new rows")
    assert len(workers_of(status)) == 1
    assert (seen.metric("store_reachable"), seen.metric("worker_playing")) == ([1], [1])


@contextmanager
def serving_here(store):
    """`serve`'s own coordinator and dashboard, with a worker in this process to spare the start of Ray."""
    events, done = EventLog(), threading.Event()
    source = StatusSource(store.url, events)
    with source.serve_at("0") as url:
        coordinator = Coordinator(store, ThisProcess(1, False), Settings("onnxruntime", on_gpus=False), events)
        source.coordinator = coordinator

        def loop():
            while not done.is_set():
                time.sleep(coordinator.step())
            coordinator.dismiss_all()
            coordinator.close()

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        try:
            yield url
        finally:
            done.set()
            thread.join()


def test_a_folder_store_goes_away_and_comes_back(chromium, tmp_path):
    folder, away = tmp_path / "store", tmp_path / "away"
    fleet = Observer(folder)
    fleet.submit("main")
    with serving_here(fleet.store) as url, watching(chromium, url, folder, tmp_path) as seen:
        wait_for(lambda: any(status["totals"]["rows"] for status in seen.statuses), "rows", timeout=500)
        folder.rename(away)
        try:
            shows_an_outage_over_the_last_known_jobs(seen, "main")
        finally:
            away.rename(folder)
        shows_the_outage_to_be_over(seen)


def add_ended_job(store, name, seed=None):
    lane = new_lane(store, name)
    if seed is not None:
        commit_games(lane, seed)
    lane.prepare(Batch(), release=True)
    lane.flush()
    reconcile(store, Jobs(store).all()[-1].id, "cancelled")


def test_the_totals_are_verifys_with_jobs_of_run_and_more_ended_jobs_than_are_listed(chromium, tmp_path):
    store = open_store(str(tmp_path / "store"), create=True)
    add_ended_job(store, None, seed=1)
    add_ended_job(store, "oldest", seed=2)
    for number in range(51):
        add_ended_job(store, f"empty-{number}")
    with serving_here(store) as url, watching(chromium, url, store.url, tmp_path) as seen:
        expect(tile(seen.page, "Games stored")).to_have_text("6")
        add_ended_job(store, None, seed=3)
        report = verified(store.url)
        assert report["games"] == 9
        for kind in ("games", "rows"):
            expect(tile(seen.page, f"{kind.title()} stored")).to_have_text(f"{report[kind]:,}")
            seen.status_shows(lambda status, kind=kind: status["totals"][kind] == report[kind], f"the {kind}")
            assert sum(seen.metric(f"job_{kind}_total")) == report[kind]
        expect(seen.page.locator("tr.job")).to_have_count(50)
        expect(seen.page.locator("tr.job th").first).to_have_text("run-54")
        expect(seen.page.locator("#jobs")).to_contain_text("The totals also count 4 older jobs")
    games = [status["totals"]["games"] for status in seen.statuses]
    assert games == sorted(games)


def test_three_runs_on_one_store_are_three_nodes(chromium, tmp_path):
    store, address = Observer(tmp_path / "store").url, f"127.0.0.1:{free_port()}"
    command = "run", "--no-ray", "--store", store, "--games", 100_000, "--backend", "onnxruntime", *set_flags()
    with ExitStack() as stack:
        stack.enter_context(Katafleet(tmp_path, *command, "--dashboard", address))
        wait_for_dashboard(f"http://{address}")
        ended, killed = (stack.enter_context(Katafleet(tmp_path, *command)) for _ in range(2))
        seen = stack.enter_context(watching(chromium, f"http://{address}", store, tmp_path))
        wait_for(lambda: any(status["totals"]["playing"] == 3 for status in seen.statuses), "three", timeout=500)
        status = seen.statuses[-1]
        assert (len({node["name"] for node in status["nodes"]}), [job["workers"] for job in status["jobs"]]) == (3, [3])
        expect(tile(seen.page, "Workers playing")).to_have_text("3")
        expect(seen.page.locator("tr.node")).to_have_count(3)
        assert (len(set(seen.metric("evals_total", "node"))), sorted(seen.metric("node_own"))) == (3, [0, 0, 1])

        os.kill(killed.process.pid, signal.SIGKILL)
        assert ended.end(signal.SIGTERM)[0] == 0
        expect(seen.page.locator("tr.node")).to_have_count(2)
        expect(seen.page.locator("tr.node").first).to_contain_text("its process died")
        expect(tile(seen.page, "Workers playing")).to_have_text("1")


# It plays until the module ends, so its tests come last.
class Served:
    """A `serve` on its private Ray, with one worker that plays the job `main`."""

    def __init__(self, stack, folder, store):
        self._stack, self._folder, self.store = stack, folder, store
        self.models, self.address = folder / "models", f"127.0.0.1:{free_port()}"
        add_net(self.models, "good", seed=1)
        Observer(store).submit("main", model=str(self.models))

    def start(self):
        flags = "--store", self.store, "--backend", "onnxruntime", "--dashboard", self.address
        self.serve = self._stack.enter_context(Katafleet(self._folder, "serve", *flags))


@pytest.fixture(scope="module")
def served_on_s3(tmp_path_factory, minio, chromium):
    folder = tmp_path_factory.mktemp("served")
    with ExitStack() as stack:
        proxy = stack.enter_context(FaultProxy(minio.endpoint))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in minio.environment(proxy.endpoint).items():
            patch.setenv(name, value)
        served = Served(stack, folder, minio.new_bucket())
        served.proxy = proxy
        served.start()
        served.seen = stack.enter_context(watching(chromium, f"http://{served.address}", served.store, folder))
        yield served


@pytest.fixture
def served(served_on_s3):
    wait_for(lambda: any(map(plays, served_on_s3.seen.statuses[-1:])), "the worker to play", timeout=500)
    expect(tile(served_on_s3.seen.page, "Evaluations/s")).to_have_text(_NOT_ZERO)
    return served_on_s3


def test_a_frozen_worker_is_silent_and_has_no_speed(served):
    seen, page = served.seen, served.seen.page
    page.locator("tr.node").click()
    (worker,) = workers_under(served.serve.process.pid)
    worker.suspend()
    try:
        status = seen.status_shows(lambda status: status["totals"]["silent"], "a silent worker")
        (shown,) = workers_of(status)
        assert (shown["phase"], shown["evals_per_s"], status["jobs"][0]["evals_per_s"]) == ("silent", 0, 0)
        assert shown["silent_seconds"] < 30
        expect(page.locator("tr.worker .badge.bad")).to_have_text("silent")
        expect(page.locator("tr.node .note")).to_contain_text("cpu0: silent for")
        expect(tile(page, "Evaluations/s")).to_have_text("0")
        assert (seen.metric("worker_silent"), seen.metric("worker_playing")) == ([1], [0])
    finally:
        worker.resume()
    expect(page.locator("tr.worker .badge.good")).to_have_text("playing")
    expect(page.locator("#troubles")).to_be_empty()
    page.locator("tr.node").click()


def test_a_killed_worker_shows_on_its_node(served):
    seen, page = served.seen, served.seen.page
    workers_under(served.serve.process.pid)[0].kill()
    recovered = re.compile("cpu0 failed .* ago, and is playing again: its process died")
    expect(page.locator("tr.node th")).to_contain_text(recovered)
    expect(page.locator("#troubles")).to_be_empty()
    status = seen.status_shows(lambda status: plays(status) and status["totals"]["restarts"], "its successor")
    assert status["nodes"][0]["failures"][0]["reason"] == "its process died"
    assert seen.metric("node_recent_failures") == [1]


def put_overflowing_net(path, seed):
    """It can be read, so only a worker's self-check finds its fault."""
    path.with_suffix(".tmp").write_bytes(net_file_bad_everywhere(random_net("tiny", seed)))
    path.with_suffix(".tmp").replace(path)


def test_a_rejected_net_is_never_the_jobs_and_is_shown_until_its_file_is_gone(served):
    seen, page, bad = served.seen, served.seen.page, served.models / "bad.bin.gz"
    note, first = page.locator("tr.job .note"), len(seen.statuses)
    for count in (1, 2):
        put_overflowing_net(bad, seed=count)
        seen.status_shows(lambda status, count=count: status["jobs"][0]["nets_rejected"] == count, "the rejection")
        job = seen.status_shows(lambda status: plays(status) and not status["jobs"][0]["next_net"], "play")["jobs"][0]
        assert job["note"].startswith("the net bad.bin.gz is withdrawn: it gives non-finite outputs")
        expect(note).to_have_text(job["note"])
        expect(page.locator("tr.job .net .name")).to_have_text("good")
        assert (seen.metric("job_net_rejected"), seen.metric("job_info", "net")) == ([1], ["good"])
    jobs = [status["jobs"][0] for status in seen.statuses[first:]]
    assert {job["net"] for job in jobs} <= {"good", ""}
    assert all(job["note"] for job in jobs if job["nets_rejected"])
    bad.unlink()
    expect(note).to_have_count(0)
    seen.status_shows(lambda status: not status["jobs"][0]["note"], "no warning")
    assert seen.metric("job_net_rejected") == [0]


def test_an_s3_outage(served):
    served.seen.status_shows(lambda status: status["totals"]["rows"], "rows")
    served.proxy.outage(True)
    try:
        shows_an_outage_over_the_last_known_jobs(served.seen, "main")
        expect(served.seen.page.locator("tr.node .note")).to_contain_text("uploads fail")
    finally:
        served.proxy.outage(False)
    shows_the_outage_to_be_over(served.seen)


def test_a_restarted_serve_is_starting_until_it_knows_the_fleet(served):
    seen, page = served.seen, served.seen.page
    rows = seen.status_shows(lambda status: status["totals"]["rows"], "rows")["totals"]["rows"]
    first = len(seen.statuses)
    assert served.serve.end(signal.SIGTERM)[0] == 0
    served.start()
    # Ray is held in its start, which would otherwise race with the checks.
    served.serve.wait_until_it_says("starting a private Ray")
    held = wait_for(lambda: descendants(served.serve.process.pid), "Ray's first process")
    signal_all(held, signal.SIGSTOP)
    try:
        expect(page.locator("#state")).to_have_text("starting")
        expect(page.locator(".tile dd:not(.detail)")).to_have_text(["\N{EN DASH}"] * 6)
        expect(page.locator("#jobs")).to_have_text("\N{EN DASH}")
        expect(page.locator("#events")).to_contain_text("starting a private Ray")
        seen.status_shows(lambda status: status["coordinator"] == "starting", "the start")
        assert (seen.metric("coordinator_starting"), seen.metric("job_rows_total")) == ([1], [])
    finally:
        signal_all(held, signal.SIGCONT)
    wait_for(lambda: seen.metric("coordinator_starting") == [0], "the start to end")
    assert seen.metric("job_rows_total")[0] >= rows
    expect(page.locator("#state")).to_have_text("running")
    seen.status_shows(lambda status: status["coordinator"] == "running", "the new coordinator")
    assert all(status["totals"]["rows"] >= rows for status in seen.statuses[first:])


def signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
