"""The coordinator's cost with a large fleet: `python -m benchmarks.many_workers [--workers 1000] [--commits 100000]`.

The coordinator, Ray's calls and the store are real. The workers are simulated: a few actors answer for all of them with
reports of the real size, and go on committing to their lanes once a minute each. The list of nodes is made up too.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from katafleet import __version__
from katafleet.configs import load_config
from katafleet.coordinator.cluster import Found, Need, Node, Order, Report
from katafleet.coordinator.control.core import Coordinator
from katafleet.coordinator.events import EventLog
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.coordinator.scheduling.placement import Settings
from katafleet.storage import Commit, Holder, Jobs, JobSpec, Store, last_commit, open_store
from katafleet.storage.lanes.progress import mark
from katafleet.storage.lanes.recovery import append
from katafleet.worker.counters import BoardView, Counters
from katafleet.worker.lane import LaneSpec, LaneStatus

GPUS_PER_NODE = 8
HOSTS = 2
COMMIT_SECONDS = 60
BUCKETS = (8, 16, 32, 64, 128, 256)


def commit_next(store: Store, job: Any, last: Commit) -> Commit:
    now, holder = time.time(), Holder(token=f"{last.lane:016x}", node="node", machine="11111111", pid=last.lane)
    totals = {"games": last.games + 8, "rows": last.rows + 600, "saved": tuple(range(512))}
    commit = last.following(now, holder=holder, expires=now + 3600, **totals)
    append(store, job, commit)
    return commit


def fill_lane(store: Store, job: Any, commits: int, lane: int) -> None:
    commit = last_commit(store, job, lane)
    for _ in range(commits):
        commit = commit_next(store, job, commit)
    mark(store, job.id, commit)


def keep_committing(store: Store, job: Any, lanes: int, stop: threading.Event) -> None:
    turn = 0
    while not stop.wait(COMMIT_SECONDS / lanes):
        mark(store, job.id, commit_next(store, job, last_commit(store, job, turn % lanes)))
        turn += 1


class Host:
    """An actor that answers for many workers."""

    def report(self, lane: int) -> Report:
        evals = int(time.monotonic() * 20_000)
        counters: dict[str, Any] = dict.fromkeys(("evals", "cache_hits", "visits", "moves", "games", "rows"), evals)
        counters |= {key: dict.fromkeys(BUCKETS, evals) for key in ("bucket_evals", "bucket_batches")}
        boards = [BoardView(move, 19, 19, "." * 361, move, 7.5, "") for move in range(4)]
        status = LaneStatus(
            "playing", lane=lane, threads=2, counters=Counters(**counters, live_games=512), boards=boards
        )
        order = Order(f"worker{lane}", f"node{lane // GPUS_PER_NODE}", LaneSpec("store", 1))
        return Report(order, str(lane % GPUS_PER_NODE), status)


class SimulatedCluster:
    id = "simulated"
    may_grow = autoscales = False

    def __init__(self, workers: int) -> None:
        self.workers = workers

    def nodes(self) -> list[Node]:
        names = (f"node{index}" for index in range(-(-self.workers // GPUS_PER_NODE)))
        return [Node(name, name, "alive", 96, GPUS_PER_NODE) for name in names]

    def start(self, order: Order) -> Any:
        raise AssertionError("every GPU has a worker already, so a restarted coordinator must start none")

    def find_workers(self, known: Container[str]) -> list[Found]:
        import ray

        from katafleet.coordinator.on_ray.cluster import ActorLink

        def find(lane: int) -> Found:
            host = ray.get_actor(f"host{lane % HOSTS}")  # one look-up each, as for real workers
            actor = SimpleNamespace(report=SimpleNamespace(remote=partial(host.report.remote, lane)))
            return Found(f"worker{lane}", 1, f"node{lane // GPUS_PER_NODE}", ActorLink(actor), __version__)

        return [find(lane) for lane in range(self.workers) if f"worker{lane}" not in known]

    def set_demand(self, needs: dict[Need, int]) -> None:
        pass


def coordinate(url: str, address: str, workers: int, seconds: float) -> None:
    """Runs in a new process, so that its CPU time and its start are the coordinator's alone."""
    import psutil
    import ray

    ray.init(address, namespace="simulation", log_to_driver=False, logging_level="ERROR")
    coordinator = Coordinator(open_store(url, create=True), SimulatedCluster(workers), Settings(), EventLog())

    def playing() -> int:
        return sum(worker.phase == "playing" for node in coordinator.status().nodes for worker in node.workers)

    while playing() < workers or not coordinator.jobs:
        time.sleep(coordinator.step())
    restart = time.time() - psutil.Process().create_time()
    began, cpu = time.monotonic(), time.process_time()
    while time.monotonic() - began < seconds:
        time.sleep(coordinator.step())
    cores = (time.process_time() - cpu) / (time.monotonic() - began)
    memory = psutil.Process().memory_info().rss / 2**20
    figures = {"restart_seconds": round(restart, 1), "cpu_cores": round(cores, 3), "rss_mb": round(memory)}
    print(json.dumps(figures | {"playing": playing(), "games_seen": coordinator.jobs[1].progress.games}), flush=True)
    os._exit(0)  # as a crash would: the next one gets no help from this one


def measure(url: str, workers: int, commits: int, seconds: float) -> dict[str, Any]:
    from tests.coordinator.clusters import RayOnLoopback

    store = open_store(url, create=True)
    job = Jobs(store).submit(JobSpec(name="large", config_text=load_config("quick").to_text(), max_gpus=workers))
    NetFeed(None).announce(store, job)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(fill_lane, store, job, commits // workers), range(workers)))
    with RayOnLoopback() as cluster:
        os.environ.update(cluster.environment)
        import ray

        ray.init(cluster.address, namespace="simulation", log_to_driver=False, logging_level="ERROR")
        hosts = [ray.remote(Host).options(name=f"host{index}", num_cpus=0).remote() for index in range(HOSTS)]
        ray.get([host.report.remote(0) for host in hosts])
        stop = threading.Event()
        threading.Thread(target=keep_committing, args=(store, job, workers, stop), daemon=True).start()
        call = f"from benchmarks.many_workers import coordinate; coordinate{url, cluster.address, workers, seconds}"
        runs = [json.loads(subprocess.check_output([sys.executable, "-c", call])) for _ in range(2)]
        stop.set()
        ray.shutdown()
    return {"workers": workers, "commits": commits, "first_start": runs[0], "after_a_crash": runs[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1000)
    parser.add_argument("--commits", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=30, help="to measure the CPU time over")
    parser.add_argument("--minio", action="store_true", help="use MinIO as the store, not a folder")
    options = parser.parse_args()
    with ExitStack() as stack:
        url = stack.enter_context(tempfile.TemporaryDirectory())
        if options.minio:
            from tests.servers import Minio

            minio = stack.enter_context(Minio(Path(url)))
            os.environ.update(minio.environment())
            url = minio.new_bucket()
        print(json.dumps(measure(url, options.workers, options.commits, options.seconds), indent=2))


if __name__ == "__main__":
    main()
