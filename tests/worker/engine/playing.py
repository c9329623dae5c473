"""An engine on the CPU with a tiny net, for tests."""

import time

from katafleet.nn import choose_backend, random_net
from katafleet.worker.data.shards import pack_shards
from katafleet.worker.engine import Engine, Ticket, load_net, plan_engine
from tests.worker.games.fake_search import small_config

SEED_ALONE = {"nnCacheSizePowerOfTwo": -1, "earlyForkGameProb": 0, "forkGameProb": 0, "sekiForkHackProb": 0}
"""With no cache and no forks, a game depends on its seed and the net alone."""


class Play:
    """An engine on the CPU with a tiny net, and the games that its checkpoints have returned."""

    def __init__(self, tickets, *, prepare=lambda net: None, on_idle=lambda: None, **overrides):
        self.config = small_config(**{"engineThreads": 1, "gamesInFlight": 4, **overrides})
        self.choice = choose_backend("onnxruntime", self.config.evaluator)
        self.plan = plan_engine(self.config, self.choice)
        self.net = self.load("first", 1)
        prepare(self.net)
        waiting = iter(tickets)
        self.engine = Engine(self.config, self.plan, [self.net], lambda: next(waiting, None), seed=0, on_idle=on_idle)
        self.finished, self.live = {}, {}

    def load(self, name, seed):
        return load_net(name, random_net("tiny", seed), self.config, self.choice, self.plan)

    def __enter__(self):
        self.engine.start()
        return self

    def __exit__(self, *_):
        self.engine.stop()
        self.collect()

    def collect(self):
        checkpoint = self.engine.checkpoint()
        assert not self.finished.keys() & (checkpoint.finished.keys() | checkpoint.live.keys())
        assert not checkpoint.finished.keys() & checkpoint.live.keys()
        self.finished |= checkpoint.finished
        self.live = checkpoint.live

    def until(self, condition):
        while not condition():
            time.sleep(0.002)
            self.engine.check()
            self.collect()

    def until_finished(self, count):
        self.until(lambda: len(self.finished) >= count)

    def shards(self):
        return pack_shards([self.finished[number] for number in sorted(self.finished)], self.config)

    def records(self):
        return [shard.sgfs for shard in self.shards()]


def tickets(count):
    return [Ticket(number, seed=1000 + number) for number in range(count)]
