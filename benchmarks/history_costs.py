"""The size of 30 days of history, the store requests that it takes, and how long the page takes to load with it.

    python -m benchmarks.history_costs [--gpus 8 --gpus 512]

The history and the status are synthetic, and the store is a temporary folder. It needs Chromium and the `dev` extra.
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from functools import partial

from katafleet.coordinator.control.sampling import Sampler
from katafleet.coordinator.dashboard import serve_dashboard
from katafleet.coordinator.dashboard.overview import build_overview
from katafleet.coordinator.history.archive import Archive
from katafleet.coordinator.history.reading import read_history
from katafleet.storage import keys, open_store
from tests.coordinator.dashboard.browser import launched_chromium
from tests.coordinator.dashboard.simulated import fleet, job, node
from tests.coordinator.history.synthetic import write_history

MONTH = 30 * 86_400
LOADS = 7


def counting(store):
    """Return a counter of the store's requests from now on."""
    requests = Counter()

    def counted(name, function, *arguments):
        requests[name] += 1
        return function(*arguments)

    for name in ("list", "get_start", "put", "delete"):
        setattr(store, name, partial(counted, name.removesuffix("_start"), getattr(store, name)))
    return requests


def report(what, requests, work):
    requests.clear()
    began = time.process_time()
    work()
    counts = ", ".join(f"{count} {name}" for name, count in requests.items())
    print(f"  {what}: {1000 * (time.process_time() - began):.0f} ms of CPU; {counts or 'no request'}")


def seconds_to_load(browser, store, status, seconds):
    """Until the table of nodes and the heat map are drawn, from a server that has not read the history yet."""
    archive = Archive(store)
    with (
        serve_dashboard("0", lambda: status.replace(time=time.time()), lambda: archive) as url,
        browser.new_page() as page,
    ):
        began = time.perf_counter()
        page.goto(f"{url}/#range={seconds}")
        page.wait_for_function("() => document.querySelector('tr.node') && document.querySelector('.heat-row')")
        page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        return time.perf_counter() - began


def measure(browser, gpus, folder):
    store, now = open_store(folder, create=True), time.time()
    names = [f"node-{number:03}" for number in range(max(1, gpus // 8))]
    write_history(store, names, now, slow=[(names[-1], now - 9 * 3600, now - 8 * 3600)])
    sizes = [entry.size for entry in store.list(keys.HISTORY)]
    print(f"{8 * len(names)} GPUs: {sum(sizes) / 2**20:.1f} MiB in {len(sizes)} objects")
    status = fleet([node(name) for name in names], [job(workers=gpus)])
    for label, seconds in (("15 minutes", 900), ("30 days", MONTH)):
        loads = [seconds_to_load(browser, store, status, seconds) for _ in range(LOADS)]
        print(f"  the page with {label} loads in {statistics.median(loads):.2f} s")
    requests, archive = counting(store), Archive(store)
    report("reading 30 days", requests, lambda: read_history(archive, now - MONTH, now))
    report("reading them again", requests, lambda: read_history(archive, now - MONTH, now))
    report("one node's 30 days, with its devices", requests, lambda: read_history(archive, now - MONTH, now, names[:1]))
    sampler = Sampler(archive, now)
    for step in (1, 2):
        sample = lambda at=now + step: sampler.add(build_overview(status.replace(time=at), at).nodes, at)  # noqa: E731
        report("a sample", requests, sample)
        report("a write", requests, archive.flush)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpus", type=int, action="append")
    with launched_chromium() as browser:
        for gpus in parser.parse_args().gpus or (8, 512):
            with tempfile.TemporaryDirectory() as folder:
                measure(browser, gpus, folder)


if __name__ == "__main__":
    main()
