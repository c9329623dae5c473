"""The HTTP server, and the metrics of simulated fleets."""

import http.client
import json
import re
import socket
import time
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from katafleet.common.errors import InputError
from katafleet.coordinator.dashboard import serve_dashboard, server
from katafleet.coordinator.dashboard.metrics import exposition
from tests.coordinator.dashboard.simulated import MARKUP, fleet, fleet_named, node
from tests.support import ROOT, katafleet


def ask(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers
    finally:
        connection.close()


def samples(status):
    families = text_string_to_metric_families(exposition(status).decode())
    return [sample for family in families for sample in family.samples]


@pytest.fixture(scope="module")
def url():
    with serve_dashboard("0", lambda: fleet([node("a")])) as served:
        yield served


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        yield taken.getsockname()[1]


def test_the_page_needs_nothing_from_elsewhere(url):
    code, page, headers = ask(url, "/")
    assert code == 200
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "unsafe" not in headers["Content-Security-Policy"]
    paths = re.findall(r'(?:href|src)="(?!data:)([^"]+)"', page)
    assert {path: ask(url, f"/{path}")[0] for path in paths} == dict.fromkeys(paths, 200)
    assert json.loads(ask(url, "/api/status")[1])["totals"]["evals_per_s"] == 160_000


def test_it_only_reads_and_only_its_own_files(url):
    assert {ask(url, path, method)[0] for path in ("/", "/api/status") for method in ("POST", "PUT", "DELETE")} == {405}
    assert {ask(url, path)[0] for path in ("/../server.py", "/routes.py", "/static/")} == {404}


def test_on_loopback_it_answers_only_to_local_names(url):
    hosts = {"localhost:9": 200, "127.0.0.1": 200, "[::1]:80": 200, "site.example": 421, "localhost.example:80": 421}
    assert {host: ask(url, "/api/status", Host=host)[0] for host in hosts} == hosts


@pytest.mark.parametrize(
    ("changes", "codes"), [({}, [200, 200]), ({"standby": True}, [200, 503]), ({"time": 1000}, [503, 503])]
)
def test_probes(changes, codes):
    with serve_dashboard("localhost:0", lambda: fleet([], **changes)) as served:
        assert [ask(served, path)[0] for path in ("/healthz", "/readyz")] == codes


def test_a_port_alone_is_on_loopback_and_is_free_again_at_once():
    with serve_dashboard(":0", lambda: fleet([])) as first:
        ask(first, "/healthz")
    assert urlsplit(first).hostname == "127.0.0.1"
    with serve_dashboard(str(urlsplit(first).port), lambda: fleet([])) as second:
        assert (second, ask(second, "/healthz")[0]) == (first, 200)


def test_the_default_port_gives_way(taken_port, monkeypatch):
    monkeypatch.setattr(server, "DEFAULT_PORT", taken_port)
    with serve_dashboard(None, lambda: fleet([])) as served:
        assert urlsplit(served).port != taken_port
        assert ask(served, "/healthz")[0] == 200


@pytest.mark.parametrize(
    "address", ["", "localhost", "localhost:", ":70000", "http://localhost:80", "::1:80", "-1", "٣"]
)
def test_a_bad_address_is_refused(address):
    with pytest.raises(InputError, match="give HOST:PORT"), serve_dashboard(address, lambda: fleet([])):
        pass


def test_a_port_in_use_is_one_clear_error(taken_port, tmp_path):
    result = katafleet("run", "--no-ray", "--store", tmp_path / "store", "--dashboard", f"127.0.0.1:{taken_port}")
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith(f"error: --dashboard 127.0.0.1:{taken_port}: that port is in use")
    assert "Traceback" not in result.stderr


@given(st.just(MARKUP) | st.text())
def test_names_stay_labels(text):
    found = samples(fleet_named(text))
    (evals,) = (sample for sample in found if sample.name == "katafleet_evals_total")
    assert (evals.labels, evals.value) == ({"node": text, "gpu": "0", "job_name": text}, 9_000_000)
    assert all(sample.name.startswith("katafleet_") for sample in found)


def test_values():
    status = fleet([node("a", gpus=1, gpu_watts=None, last_commit_at=time.time() - 500)])
    values = {(sample.name, sample.labels.get("bucket")): sample.value for sample in samples(status)}
    assert values["katafleet_batch_capacity_total", "256"] == 36 * 256
    assert values["katafleet_batch_evals_total", "256"] == 9_000
    assert 500 <= values["katafleet_commit_age_seconds", None] < 600
    assert ("katafleet_gpu_power_watts", None) not in values


def test_a_standby_does_not_count_the_fleet_twice():
    found = samples(fleet([node("a")], standby=True))
    assert not any(sample.labels for sample in found)
    assert [sample.value for sample in found if sample.name == "katafleet_coordinator_leading"] == [0]


def test_every_metric_is_documented():
    exported = set(re.findall(r"# TYPE katafleet_(\w+)", exposition(fleet([])).decode()))
    assert exported - set(re.findall(r"`(\w+)`", (ROOT / "docs/metrics.md").read_text())) == set()
