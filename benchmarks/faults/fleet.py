"""The fleet that the faults strike, and the check of what it leaves in its store."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from katafleet.nn import net_bytes, random_net
from katafleet.storage import Commit, Job, last_commit
from tests.coordinator.clusters import Katafleet, wait_for
from tests.coordinator.fleet import Observer, game_hashes, verified
from tests.support import in_process

NODES = 3
PATIENCE_SECONDS = 900
FIRST_JOB_GAMES = 6
"""Few, so that there soon is an ended job to damage."""
KEYS = {
    "maxVisits": 24,
    "cheapSearchProb": 0,
    "commitSeconds": 2,
    "laneTimeoutSeconds": 15,
    "storePollSeconds": 1,
    "modelPollSeconds": 1,
    "spoolMegabytes": 0.2,
}
"""A frozen worker loses its lane long before it counts as hung, and an outage of a few seconds fills the spool."""


class FaultyFleet:
    """`serve` on a cluster, with a job always open."""

    def __init__(self, folder: Path, url: str, proxy: Any, ray: Any, games: int, rng: random.Random) -> None:
        self.folder, self.proxy, self.ray, self.games, self.rng = folder, proxy, ray, games, rng
        self.observer = Observer(url)  # not through the proxy
        self.store = self.observer.store
        self.jobs: list[Job] = []
        self.cancelled: set[int] = set()
        self.backup: dict[str, bytes] = {}
        """By key, the objects that were damaged beyond rebuilding."""
        self.nets = 0
        self.add_net()
        self.start_cluster()

    def add_net(self, data: bytes | None = None) -> str:
        """A good net, unless its file is given. Returns its name."""
        self.nets += 1
        (self.folder / "models").mkdir(exist_ok=True)
        (self.folder / "new").write_bytes(data or net_bytes(random_net("tiny", self.nets)))
        return (self.folder / "new").rename(self.folder / "models" / f"net{self.nets}.bin.gz").name

    def start_cluster(self) -> None:
        for _ in range(NODES):
            self.ray.add_node(gpus=1)
        self._start_coordinator()

    def _start_coordinator(self) -> None:
        arguments = ["serve", "--store", self.store.url, "--address", self.ray.address]
        self.serve = Katafleet(self.folder, *arguments, env=self.ray.environment)

    def _supervise(self) -> None:
        if self.serve.process.poll() is not None:
            self.serve.__exit__(None)
            self._start_coordinator()

    def is_over(self, job: Job) -> bool:
        return bool(self.observer.jobs.get(job.id).is_over)

    def wait(self, condition: Callable[[], Any], what: str) -> Any:
        """While waiting, keep a job open, and restart a coordinator that has exited, as Kubernetes would."""

        def check() -> Any:
            self._keep_job_open()
            self._supervise()
            return condition()

        return wait_for(check, what, PATIENCE_SECONDS)

    def _keep_job_open(self) -> None:
        if not self.jobs or self.is_over(self.jobs[-1]):
            games, model = self.games if self.jobs else FIRST_JOB_GAMES, str(self.folder / "models")
            self.jobs.append(self.observer.submit(f"job{len(self.jobs) + 1}", KEYS, games=games, model=model))

    def messages(self) -> str:
        """Of every coordinator so far."""
        return "".join(path.read_text() for path in self.folder.glob("serve-*.log"))

    def victim(self, others: int = 0) -> tuple[psutil.Process, Job, Commit]:
        """A worker that has live games in its last commit, while at least `others` more hold lanes."""

        def pick() -> tuple[psutil.Process, Job, Commit] | None:
            if len(self.jobs) < 2:
                return None
            job = self.jobs[-1]
            heads = self.observer.progress(job).held_lanes()
            ours = {worker.pid: worker for worker in self.ray.workers()} if heads else {}
            heads = [head for head in heads if head.pid in ours]
            if len(heads) <= others or not (playing := [head for head in heads if head.saved_games]):
                return None
            head = self.rng.choice(playing)
            return ours[head.pid], job, last_commit(self.store, job, head.lane)

        found: tuple[psutil.Process, Job, Commit] = self.wait(pick, "a worker with live games")
        return found

    def wait_until_closed(self, jobs: list[Job]) -> None:
        def is_closed(job: Job) -> bool:
            self._supervise()
            return self.is_over(job) and self.observer.progress(job).is_closed

        for job in jobs:
            wait_for(lambda job=job: is_closed(job), f"the end of {job.name}", PATIENCE_SECONDS)

    def finish(self) -> dict[str, Any]:
        self.wait_until_closed(self.jobs)
        self._restore_what_verify_names()
        report = verified(self.store.url)
        games = {job.id: game_hashes(self.store.url, job.folder).total() for job in self.jobs}
        for job in self.jobs:
            assert games[job.id] == self.observer.progress(job).games, f"{job.name} has lost a committed game"
            if job.id not in self.cancelled:
                self._check_end(self.observer.jobs.get(job.id), games[job.id])
        assert (report["games"], report["unpublished_files"], report["foreign_files"]) == (sum(games.values()), 0, 0)
        return {
            "jobs": len(self.jobs),
            "cancelled_jobs": len(self.cancelled),
            "games_of_cancelled_jobs": sum(games[job_id] for job_id in self.cancelled),
            "games_asked": sum(job.spec.games or 0 for job in self.jobs if job.id not in self.cancelled),
            "named_as_damaged": len(self.backup),
            **report,
        }

    def _check_end(self, job: Job, games: int) -> None:
        assert (job.state, games) == ("finished", job.spec.games), job.name

    def _restore_what_verify_names(self) -> None:
        problems = "\n".join(json.loads(in_process("verify", self.store.url, "--json").stdout)["problems"])
        for key, data in self.backup.items():
            assert key in problems, f"verify does not name {key}:\n{problems}"
            self.store.put(key, data)
