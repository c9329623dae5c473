"""One real fleet as a user sees it in all three places: the page, `katafleet status --watch` and `/metrics`."""

import json
import threading
import urllib.request
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from tests.coordinator.clusters import Katafleet, wait_for
from tests.coordinator.dashboard.browser import open_page

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Watched:
    def __init__(self, url, page):
        self.url, self.page = url, page
        self.statuses = []
        """All that `status` has printed."""

    def status_shows(self, condition, what):
        """Waits for a new status that meets the condition."""
        seen = len(self.statuses)
        return wait_for(lambda: next(filter(condition, self.statuses[seen:]), None), f"status to show {what}", 120)

    def metric(self, name, label=None):
        """Its values, or else those of one of its labels."""
        with _DIRECT.open(f"{self.url}/metrics", timeout=60) as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = [sample for family in families for sample in family.samples if sample.name == f"katafleet_{name}"]
        return [sample.labels[label] if label else sample.value for sample in samples]


def wait_for_dashboard(url):
    def answers():
        try:
            return _DIRECT.open(f"{url}/healthz", timeout=60).close() is None
        except OSError:
            return False

    wait_for(answers, "the dashboard")


@contextmanager
def watching(chromium, url, store, folder, **options):
    """`options` are for the process of `status`."""
    wait_for_dashboard(url)
    with (
        Katafleet(folder, "status", "--store", store, "--watch", "--json", **options) as status,
        open_page(chromium, url) as page,
    ):
        watched = Watched(url, page)

        def listen():
            for line in status.process.stdout:
                watched.statuses.append(json.loads(line))

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            yield watched
        finally:
            status.process.kill()
            listener.join()
