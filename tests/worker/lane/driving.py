"""Real workers with a tiny net on tiny boards."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from katafleet import nn
from katafleet.configs import parse_config
from katafleet.storage import Jobs, JobSpec, Lane, announce_net, ticket_seed
from katafleet.worker.games.rng import derived_bits
from katafleet.worker.lane import LaneSpec, LaneWorker
from katafleet.worker.verify import verify

TIMEOUT_SECONDS = 400
"""The timeout for every wait. It is long because the first worker may have to compile the engine."""

CONFIG = """
dataBoardLen = 5
bSizes = 5
maxMovesPerGame = 24
maxVisits = 6
gamesInFlight = 4
engineThreads = 1
nnCacheSizePowerOfTwo = 10
commitSeconds = 0.3
storePollSeconds = 0.05
"""


def net_file(seed):
    return nn.net_bytes(nn.random_net(nn.DEFAULT_ARCHITECTURE, seed))


def start_job(store, *overrides, net=True, **settings):
    """The job has a seed unless it is given None, so that a test can tell each ticket's game."""
    job = Jobs(store).submit(JobSpec(config_text=parse_config(CONFIG, overrides).to_text(), **{"seed": 7} | settings))
    if net:
        announce_net(store, job.id, "first", net_file(1))
    return job


def game_hash(job, ticket):
    return f"{derived_bits(ticket_seed(job, ticket), 'identity'):032X}"


def records(store):
    """Returns each game's moves, by its hash."""
    lines = [line for e in store.list() if e.key.endswith(".sgfs") for line in store.get(e.key).decode().splitlines()]
    return {re.search(r"gameHash=(\w+)", line)[1]: re.findall(r";([BW]\[\w*\])", line) for line in lines}


def assert_exactly(store, job, games):
    verdict = verify(store.url)
    assert (verdict.games, verdict.duplicate_games, verdict.problems) == (games, 0, [])
    assert records(store).keys() == {game_hash(job, number) for number in range(games)}
    assert Jobs(store).get(job.id).state == "finished"


def has_played(moves):
    return lambda status: status.counters.moves >= moves


class Running:
    """A worker on a thread of its own."""

    def __init__(self, store, job, lane=None, watch=None, **options):
        self.worker = LaneWorker(LaneSpec(store.url, job.id, **{"backend": "onnxruntime", "cores": 1} | options), watch)
        if lane is not None:  # a worker goes back to a lane that is already held in its name
            Lane.take(store, job, self.worker._holder, TIMEOUT_SECONDS, lane)
        self._pool = ThreadPoolExecutor(1)
        self._future = self._pool.submit(self.worker.run)

    def until(self, condition):
        """Waits for a status that meets the condition, and returns it."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition(status := self.worker.status()):
            assert time.monotonic() < deadline, status
            assert status.phase != "ended", status
            time.sleep(0.01)
        return status

    def outcome(self):
        return self._future.result(TIMEOUT_SECONDS)

    def stop(self):
        self.worker.stop()
        return self.outcome()

    def close(self):
        self.worker.stop()
        self._pool.shutdown()


def rejected(status):
    """Returns the reason for each net that the worker has rejected, by the net's name."""
    return {net.name: net.reason for net in status.rejections}
