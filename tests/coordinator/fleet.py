"""Small, quick jobs, and checks of what they leave in a store."""

import json
import re
from collections import Counter

from katafleet.common import clock
from katafleet.configs import load_config
from katafleet.coordinator.reporting.store_reading import StoreReader
from katafleet.nn import net_bytes, random_net
from katafleet.storage import Jobs, JobSpec, ProgressReader, connect, open_store
from tests.coordinator.clusters import wait_for
from tests.support import in_process

QUICK = {
    "dataBoardLen": 5,
    "bSizes": 5,
    "maxVisits": 4,
    "cheapSearchVisits": 2,
    "reducedVisitsMin": 2,
    "gamesInFlight": 4,
    "engineThreads": 1,
    "nnCacheSizePowerOfTwo": 8,
    "commitSeconds": 1,
    "storePollSeconds": 0.3,
    "modelPollSeconds": 0.3,
}
"""A game takes a small part of a second."""
SLOW = {"maxVisits": 40, "cheapSearchVisits": 20, "maxMovesPerGame": 30}
"""Added to `QUICK` on the stand-in device, a game takes long enough to be caught in mid-play."""


def settings(**changes):
    return [f"{key}={value}" for key, value in (QUICK | changes).items()]


def set_flags(**changes):
    return [word for setting in settings(**changes) for word in ("--set", setting)]


def add_net(folder, name, seed, broken=False):
    """As KataGo's export script does: a folder, renamed into place."""
    data = net_bytes(random_net("tiny", seed))
    (folder / "new.tmp").mkdir(parents=True)
    (folder / "new.tmp/model.bin.gz").write_bytes(data[: len(data) // 2] if broken else data)
    (folder / "new.tmp").rename(folder / name)


def game_hashes(url, folder=""):
    """How often each game is in the records under a folder, counted without the fleet's own books."""
    store = connect(str(url))
    records = (store.get(entry.key).decode() for entry in store.list(folder) if entry.key.endswith(".sgfs"))
    return Counter(found for text in records for found in re.findall(r"gameHash=(\w+)", text))


def verified(url):
    """The report of `katafleet verify`, which must find nothing wrong."""
    result = in_process("verify", url, "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert (report["problems"], report["duplicate_games"]) == ([], 0)
    assert list(game_hashes(url).values()) == [1] * report["games"]
    return report


def read_status(store):
    return StoreReader(store).read().status(clock.now())


class Observer:
    """Submits jobs, and sees the fleet as any user with the store's credentials does."""

    def __init__(self, url):
        self.url = str(url)
        self.store = open_store(self.url, create=True)
        self.jobs = Jobs(self.store)

    def submit(self, name, keys=None, **spec):
        config_text = load_config("quick", settings(**keys or {})).to_text()
        return self.jobs.submit(JobSpec(name=name, config_text=config_text, **spec))

    def progress(self, job):
        return ProgressReader(self.store, job.id).read()

    def status(self):
        return wait_for(lambda: read_status(self.store), "a status")

    def job_status(self, job):
        return wait_for(lambda: next((shown for shown in self.status().jobs if shown.name == job.name), None), job.name)

    def workers_of(self, job, phase="playing"):
        """The node and the status of each of a job's workers."""
        workers = ((node, worker) for node in self.status().nodes for worker in node.workers)
        return [(node, worker) for node, worker in workers if (worker.job, worker.phase) == (job.name, phase)]

    def wait_until_playing(self, job, workers):
        def playing():
            found = self.workers_of(job)
            return len(found) == self.job_status(job).workers == workers and found

        return wait_for(playing, f"{workers} workers to play {job.name}")

    def wait_for_more_games(self, job):
        before = self.progress(job).games
        wait_for(lambda: self.progress(job).games > before, f"more games of {job.name}")

    def wait_until_over(self, job, timeout=500):
        def over():
            return self.jobs.get(job.id).is_over and not self.progress(job).held_lanes()

        wait_for(over, f"the end of {job.name}", timeout)
