"""The seeded fault run: `python -m benchmarks.faults [--faults 200] [--seed 0]`.

`katafleet serve` plays small jobs, one after another, on a three-node Ray cluster with MinIO as the store, while
everything around it is broken in a seeded order. Each job must end with exactly its games, none twice, all files valid.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from storage import Commit, Job, last_commit
from tests.coordinator.clusters import Katafleet, RayOnLoopback, is_running, kill_tree, wait_for, workers_under
from tests.coordinator.fleet import Observer, add_net, game_hashes, verified
from tests.servers import FaultProxy, Minio

PROCESS_FAULTS = {
    "killed worker": 7,
    "frozen worker": 3,
    "corrupt snapshot": 3,
    "killed node": 2,
    "drained node": 1.5,
    "killed coordinator": 3,
    "killed head": 1,
}
STORE_FAULTS = {"outage": 8, "full disk": 6, "409": 19, "503": 19, "lost reply": 22, "corrupt net": 5.5}
"""With `PROCESS_FAULTS`, the share of each kind in a hundred faults."""
NODES = 3
PATIENCE_SECONDS = 900
KEYS = {
    "maxVisits": 24,
    "commitSeconds": 2,
    "laneTimeoutSeconds": 15,
    "storePollSeconds": 1,
    "modelPollSeconds": 1,
    "spoolMegabytes": 0.2,
}
"""A frozen worker loses its lane long before it counts as hung, and an outage of a few seconds fills the spool."""


def schedule(faults: int, dice: random.Random) -> list[list[str]]:
    """Rounds of faults that strike together: some of the store's, then one of a process. Every kind is in it."""

    def drawn(shares: dict[str, float]) -> list[str]:
        kinds = [kind for kind, share in shares.items() for _ in range(max(1, round(faults * share / 100)))]
        return dice.sample(kinds, len(kinds))

    rounds = [[kind] for kind in drawn(PROCESS_FAULTS)]
    others = drawn(STORE_FAULTS)
    others += dice.choices(list(STORE_FAULTS), k=max(0, faults - len(rounds) - len(others)))
    for kind in others:
        dice.choice(rounds).insert(0, kind)
    return rounds


class FaultRun:
    def __init__(self, folder: Path, url: str, proxy: Any, ray: Any, games: int, dice: random.Random) -> None:
        self.folder, self.proxy, self.ray, self.games, self.dice = folder, proxy, ray, games, dice
        self.fleet = Observer(url)  # not through the proxy
        self.jobs: list[Job] = []
        self.nets = 0
        self.add_net(broken=False)
        self.start_cluster()

    def add_net(self, *, broken: bool) -> str:
        self.nets += 1
        add_net(self.folder / "models", f"net{self.nets}", seed=self.nets, broken=broken)
        return f"net{self.nets}"

    def start_cluster(self) -> None:
        for _ in range(NODES):
            self.ray.add_node(gpus=1)
        self.start_coordinator()

    def start_coordinator(self) -> None:
        arguments = ["serve", "--store", self.fleet.url, "--address", self.ray.address]
        self.serve = Katafleet(self.folder, *arguments, env=self.ray.environment)

    def wait(self, condition: Callable[[], Any], what: str) -> Any:
        """While waiting, keep a job open, and restart a coordinator that has exited, as Kubernetes would."""

        def check() -> Any:
            if not self.jobs or self.fleet.jobs.get(self.jobs[-1].id).is_over:
                model = str(self.folder / "models")
                self.jobs.append(self.fleet.submit(f"job{len(self.jobs) + 1}", KEYS, games=self.games, model=model))
            self.supervise()
            time.sleep(0.5)
            return condition()

        return wait_for(check, what, PATIENCE_SECONDS)

    def supervise(self) -> None:
        if self.serve.process.poll() is not None:
            self.serve.__exit__(None)
            self.start_coordinator()

    def victim(self, others: int = 0) -> tuple[psutil.Process, Job, Commit]:
        """A worker that has live games in its last commit."""

        def pick() -> tuple[psutil.Process, Job, Commit] | None:
            job, ours = self.jobs[-1], {worker.pid: worker for worker in self.ray.workers()}
            heads = [head for head in self.fleet.progress(job).held_lanes() if head.pid in ours and head.saved_games]
            if len(heads) <= others:
                return None
            head = self.dice.choice(heads)
            return ours[head.pid], job, last_commit(self.fleet.store, job, head.lane)

        found: tuple[psutil.Process, Job, Commit] = self.wait(pick, "a worker with live games")
        return found

    def strike(self, kinds: list[str]) -> None:
        """Each fault is seen to take effect before this returns."""
        self.victim()
        with contextlib.ExitStack() as effects:
            for kind in kinds[:-1]:
                effects.enter_context(self.store_fault(kind))
            while not self.process_fault(kinds[-1]):
                pass

    @contextlib.contextmanager
    def store_fault(self, kind: str) -> Iterator[None]:
        if kind == "corrupt net":
            name = self.add_net(broken=True)
            yield
            self.wait(lambda: f"rejected the net {name}," in self.all_messages(), f"the rejection of {name}")
            self.add_net(broken=False)
            return
        key = {"lost reply": "lost_reply", "full disk": "disk_full"}.get(kind, kind)
        before = self.proxy.injected[key]
        if kind in ("outage", "full disk"):
            switch = getattr(self.proxy, key)
            switch(True)
            self.wait(lambda: self.proxy.injected[key] > before, kind)
            # It ends by itself, perhaps in the middle of the next fault. Some outlast a lane's timeout.
            threading.Timer(self.dice.choice([1, 1, 2, 2, 3, 3, 6, 17]), switch, [False]).start()
        else:
            self.proxy.inject(key)
        yield
        self.wait(lambda: self.proxy.injected[key] > before, kind)

    def all_messages(self) -> str:
        return "".join(path.read_text() for path in self.folder.glob("serve-*.log"))

    def process_fault(self, kind: str) -> bool:
        """False if the victim got away first."""
        worker, job, commit = self.victim(others=int(kind == "frozen worker"))
        try:
            if kind == "killed worker":
                worker.kill()
            elif kind == "frozen worker":
                return self.freeze(worker, job, commit)
            elif kind == "corrupt snapshot":
                return self.corrupt_snapshot(worker, job, commit.lane)
            elif kind in ("killed node", "drained node"):
                return self.replace_node(worker, drain=kind == "drained node")
            elif kind == "killed coordinator":
                kill_tree(self.serve.process)
            else:
                kill_tree(self.ray.head)
                self.serve.process.wait(PATIENCE_SECONDS)  # it must notice, so that its supervisor can restart it
                self.serve.__exit__(None)
                self.ray.kill()
                self.ray.start_head()
                self.start_cluster()
        except psutil.NoSuchProcess:
            return False
        return True

    def freeze(self, worker: psutil.Process, job: Job, commit: Commit) -> bool:
        def taken() -> bool:
            return last_commit(self.fleet.store, job, commit.lane).holder != commit.holder

        worker.suspend()
        self.wait(lambda: taken() or not is_running(worker), "the frozen worker's lane to be taken")
        worker.resume()
        return True

    def corrupt_snapshot(self, worker: psutil.Process, job: Job, lane: int) -> bool:
        store = self.fleet.store
        worker.suspend()
        time.sleep(0.5)  # for a commit that is on its way
        snapshots = {
            key: data for key in last_commit(store, job, lane).snapshot_keys(job.id) if (data := store.get(key))
        }
        for key, data in snapshots.items():
            spot = self.dice.randrange(len(data))
            store.put(key, data[:spot] + bytes([data[spot] ^ 0xFF]) + data[spot + 1 :])
        worker.kill()
        return bool(snapshots)

    def replace_node(self, worker: psutil.Process, *, drain: bool) -> bool:
        node = next((node for node in self.ray.nodes if worker in workers_under(node.pid)), None)
        if node is None:
            return False
        if drain:
            node.send_signal(signal.SIGTERM)
            self.wait(lambda: not is_running(worker), "the drained worker's end")
        self.ray.remove_node(node)
        self.ray.add_node(gpus=1)
        return True

    def finish(self) -> dict[str, Any]:
        def over() -> bool:
            self.supervise()
            return all(self.fleet.jobs.get(j.id).is_over and not self.fleet.progress(j).held_lanes() for j in self.jobs)

        wait_for(over, "the last job's end", PATIENCE_SECONDS)
        report = verified(self.fleet.url)
        for job in self.jobs:
            assert self.fleet.jobs.get(job.id).state == "finished"
            assert game_hashes(self.fleet.url, job.folder).total() == self.games, f"{job.name} has the wrong count"
        assert report["games"] == self.games * len(self.jobs)
        return {"jobs": len(self.jobs), "games_asked": self.games * len(self.jobs), **report}


def run_faults(folder: Path, minio: Any, faults: int, seed: int, games: int) -> dict[str, Any]:
    """This process's environment must point boto3 at `minio`."""
    began, struck = time.monotonic(), Counter[str]()
    rounds = schedule(faults, random.Random(seed))
    with FaultProxy(minio.endpoint) as proxy, RayOnLoopback(minio.environment(proxy.endpoint)) as ray:
        run = FaultRun(folder, minio.new_bucket(), proxy, ray, games, random.Random(seed))
        try:
            for kinds in rounds:
                print(
                    f"{time.monotonic() - began:5.0f} s, {struck.total():3} faults: {', '.join(kinds)}", file=sys.stderr
                )
                run.strike(kinds)
                struck.update(kinds)
            result = run.finish()
        finally:
            run.serve.__exit__(None)
    return {
        "seed": seed,
        "faults": struck.total(),
        "kinds": struck,
        **result,
        "seconds": round(time.monotonic() - began),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--games", type=int, default=500, help="in each job")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the store and the logs")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cluster is taken down
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        (folder / "minio").mkdir(parents=True)
        with Minio(folder / "minio") as minio:
            os.environ.update(minio.environment())
            print(json.dumps(run_faults(folder, minio, options.faults, options.seed, options.games), indent=2))


if __name__ == "__main__":
    main()
