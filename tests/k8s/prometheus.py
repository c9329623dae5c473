"""A real Prometheus on loopback, its `promtool`, and the rules and queries that we ship."""

import json
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import yaml

from tests.coordinator.clusters import wait_for
from tests.k8s.manifests import K8S
from tests.k8s.processes import answer, running
from tests.servers import free_port
from tests.support import SERVERS, need

_BIN = SERVERS / "prometheus" / "usr" / "bin"
RULES = yaml.safe_load((K8S / "monitoring/alerts.yaml").read_text())["spec"]
GRAFANA = json.loads((K8S / "monitoring/katafleet.json").read_text())


def _program(name):
    need((_BIN / name).exists(), f"Prometheus is not installed in {_BIN}")
    return _BIN / name


def promtool(*arguments, **options):
    result = subprocess.run([_program("promtool"), *arguments], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@contextmanager
def prometheus(folder, targets):
    """Scrapes each HOST:PORT under its `namespace`. Yields a function from a query to its labels and values."""
    listed = [{"targets": [target], "labels": {"namespace": namespace}} for namespace, target in targets.items()]
    scrape = {"job_name": "pods", "scrape_interval": "1s", "static_configs": listed}
    (folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [scrape]}))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        reply = answer(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
        assert reply, f"Prometheus refuses {expression}"
        return [(series["metric"], float(series["value"][1])) for series in json.loads(reply)["data"]["result"]]

    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=series", f"--web.listen-address={address}"
    with running([_program("prometheus"), *flags], folder / "prometheus.log", cwd=folder):
        wait_for(lambda: answer(f"http://{address}/-/ready"), "Prometheus")
        yield query
