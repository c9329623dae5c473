"""The host's CPU time per evaluation, with noise in place of a net, so that it runs on any machine.

    python benchmarks/host_speed.py [--games 200 2000] [--evals-per-game 600] [--opening 0.08 0.4]

`--opening` is policyInitAreaProp: 0.08 leaves the games in their openings, and 0.4 puts them in the middle game.
Random moves make more ladders than a net's do, so the middle-game figure is on the high side.
"""

import argparse
import itertools
import time

import numpy as np

from configs import load_config
from nn import random_net
from nn.backend import host_buffers
from nn.evaluator import EvaluatorCounters
from worker.engine import Engine, EnginePlan, Player, Ticket
from worker.search.forest import NetTraits

FRAME = 19
POOL = 4096


class NoiseSlot:
    def __init__(self, owner, rows):
        self.owner = owner
        self.inputs, self.outputs = host_buffers(rows, FRAME)

    def submit(self, count):
        owner = self.owner
        first = int(owner.generator.integers(POOL - count))
        self.outputs.policy[:count] = owner.logits[first : first + count]
        self.outputs.values[:count] = owner.values[first : first + count]
        owner.evals += count

    def wait(self):
        pass


class NoiseEvaluator:
    def __init__(self, plan):
        self.generator = np.random.default_rng(0)
        # About as sharp as a trained net's policy, and with no taste for passing.
        self.logits = 4 * self.generator.normal(size=(POOL, FRAME * FRAME + 1)).astype(np.float32)
        self.logits[:, -1] = -20
        self.values = 0.05 * self.generator.normal(size=(POOL, 9)).astype(np.float32)
        self.slots = [NoiseSlot(self, plan.max_batch) for _ in range(plan.slots)]
        self.buckets = (plan.max_batch,)
        self.evals = 0

    def counters(self):
        return EvaluatorCounters({0: self.evals}, {0: 0}, 0.0)

    def close(self):
        pass


def measure(games, opening, evals_per_game):
    settings = ["bSizes=19", "bSizeRelProbs=1", "allowRectangleProb=0", f"policyInitAreaProp={opening}"]
    config = load_config("mi300x", settings)
    plan = EnginePlan(games, threads=1, slots=2, cache_entries=2**18)
    player = Player("noise", NoiseEvaluator(plan), NetTraits.of(random_net("tiny", 0), config))
    numbers = itertools.count()
    engine = Engine(config, plan, player, lambda: Ticket(n := next(numbers), seed=n), seed=0)
    engine.start()
    readings = []
    for evals in (evals_per_game, 2 * evals_per_game):  # the first stretch sets the games up
        while (counters := engine.counters()).evals < evals * games:
            engine.check()
            time.sleep(0.05)
        readings.append(counters)
    move = np.mean([board.moves for board in engine.boards(games)])
    engine.stop()
    before, after = readings
    microseconds = 1e6 * (after.host_seconds - before.host_seconds) / (after.evals - before.evals)
    print(f"{games:5} games around move {move:3.0f}: {microseconds:5.1f} us per evaluation", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--games", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--opening", type=float, nargs="+", default=[0.08, 0.4])
    parser.add_argument("--evals-per-game", type=int, default=600)
    arguments = parser.parse_args()
    for opening, games in itertools.product(arguments.opening, arguments.games):
        measure(games, opening, arguments.evals_per_game)
