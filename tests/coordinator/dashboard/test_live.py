"""One real `katafleet run` with two workers, watched by Prometheus, Chromium and `katafleet status`."""

import json
import math
import re
from contextlib import ExitStack
from string import Template
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from katafleet.coordinator.dashboard import serve_dashboard
from tests.coordinator.clusters import Katafleet, wait_for, workers_under
from tests.coordinator.dashboard.browser import open_page, tile
from tests.coordinator.dashboard.simulated import fleet, job, node, trainer
from tests.coordinator.fleet import set_flags
from tests.k8s.prometheus import GRAFANA, prometheus
from tests.servers import free_port
from tests.support import in_process

pytestmark = pytest.mark.slow

LIVE = '{namespace="live"}'
_PLAYS = "katafleet_worker_playing == 1"
_NOT_ZERO = re.compile("^[1-9]")


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """The metrics of GPU drivers and of a trainer come from a simulated fleet under another `namespace`."""
    folder, address = tmp_path_factory.mktemp("live"), f"127.0.0.1:{free_port()}"
    store = folder / "store"
    with ExitStack() as stack:
        simulated = stack.enter_context(serve_dashboard("0", lambda: fleet([node("a")], [job(trainer=trainer())])))
        targets = {"live": address, "simulated": simulated.removeprefix("http://")}
        query = stack.enter_context(prometheus(folder, targets))
        flags = "--store", store, "--games", 100_000, "--workers", 2, "--backend", "onnxruntime", "--dashboard", address
        run = stack.enter_context(Katafleet(folder, "run", *flags, *set_flags(nnCacheSizePowerOfTwo=12, maxVisits=10)))

        def playing():
            assert run.process.poll() is None, run.messages()
            return len(query(f"rate(katafleet_committed_rows_total{LIVE}[1m]) > 0")) == 2

        wait_for(playing, "both workers to commit", timeout=500)
        yield SimpleNamespace(url=f"http://{address}", store=store, query=query, process=run.process)


def test_every_grafana_query_returns_data(live):
    expressions = [target["expr"] for panel in GRAFANA["panels"] for target in panel.get("targets", [])]
    assert len(expressions) > 20
    wait_for(lambda: live.query(f"katafleet_worker_pace_ratio{LIVE}"), "the workers to warm up")
    for expression in expressions:
        namespace = "simulated" if re.search("katafleet_(gpu_|train)", expression) else "live"
        filled = Template(expression).substitute(namespace=namespace, node=".*", job_name=".*", __rate_interval="1m")
        assert any(math.isfinite(value) for _, value in live.query(filled)), filled
    for variable in GRAFANA["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert all(labels[label] for labels, _ in live.query(metric + LIVE) or [({}, 0)])


def test_the_page_follows_the_run(live, chromium):
    with open_page(chromium, live.url) as page:
        expect(tile(page, "Evaluations/s")).to_have_text(_NOT_ZERO)
        expect(page.locator("tr.job")).to_contain_text(re.compile(r"run-1running.*about .* left"))
        page.locator("tr.node").click()
        expect(page.locator("tr.worker .badge.good")).to_have_text(["playing", "playing"])
        expect(page.locator(".board circle").first).to_be_visible()
        expect(page.locator("#events")).to_contain_text("starting run-1")
        rows, line = tile(page, "Rows stored"), page.locator(".chart .line").first
        before = rows.inner_text(), line.get_attribute("d")
        expect(rows).not_to_have_text(before[0])
        expect(line).not_to_have_attribute("d", before[1])


def test_status_sees_the_run_through_the_store(live):
    shown = json.loads(in_process("status", "--store", live.store, "--json").stdout)
    assert shown["coordinator"] == "running"
    assert [worker["gpu"] for worker in shown["nodes"][0]["workers"]] == ["cpu0", "cpu1"]


def test_series_survive_a_workers_death(live):
    series = [labels for labels, _ in live.query(f"katafleet_evals_total{LIVE}")]
    workers_under(live.process.pid)[0].kill()
    restarted = f"(katafleet_worker_restarts_total{LIVE} == 1)"
    wait_for(lambda: live.query(f"{restarted} and irate(katafleet_evals_total[5s]) > 0 and {_PLAYS}"), "a new worker")
    assert sorted(map(str, series)) == sorted(str(labels) for labels, _ in live.query(f"katafleet_evals_total{LIVE}"))
    for counter in ("evals", "visits", "rows", "batches", "host_seconds", "job_rows"):
        assert live.query(f"max(resets(katafleet_{counter}_total{LIVE}[1h]))") == [({}, 0)]


def test_the_row_counter_agrees_with_the_store(live):
    """It pauses the job, so it comes last."""
    assert in_process("job", "pause", "run-1", "--store", live.store).returncode == 0
    wait_for(lambda: live.query(f"katafleet_job_workers{LIVE} == 0"), "the workers to leave")
    report = json.loads(in_process("verify", live.store, "--json").stdout)
    assert report["rows"] > 0
    for kind in ("rows", "games"):
        counter = f"katafleet_job_{kind}_total{LIVE} == {report[kind]}"
        wait_for(lambda counter=counter: live.query(counter), counter, timeout=60)
