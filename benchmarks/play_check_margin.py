"""Measures a healthy device's errors in play against the thresholds of the check before each commit, and its cost.

python -m benchmarks.play_check_margin NET_FILE [--config CFG] [--seconds 30] [--backend B] [--set KEY=VALUE]
"""

import argparse
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from katafleet import nn
from katafleet.configs import DEFAULT_PRESET, load_config
from katafleet.nn.play_check import SUSPECT_ERROR, WRONG_ERROR, find_mismatch, row_errors
from katafleet.worker.engine import Engine, Ticket, load_net, plan_engine


def _errors(engine: Engine, until: float) -> list[float]:
    errors: list[float] = []
    while time.monotonic() < until:
        engine.check()
        for sample in engine.samples():
            errors += row_errors(sample, np.arange(len(sample.inputs.planes))).tolist()
        time.sleep(0.002)
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("net", type=Path)
    parser.add_argument("--config", default=DEFAULT_PRESET)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--checkers", type=int, default=8, help="threads that compare")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    config, net, numbers = load_config(options.config, options.set), nn.read_net(options.net), itertools.count()
    choice = nn.choose_backend(options.backend, config.evaluator)
    plan = plan_engine(config, choice, net=net)
    loaded_net = load_net(net.name, net, config, choice, plan)
    engine = Engine(config, plan, [loaded_net], lambda: Ticket(number := next(numbers), seed=number), seed=0)
    engine.start()
    until = time.monotonic() + options.seconds
    with ThreadPoolExecutor(options.checkers) as pool:
        errors = np.concatenate(list(pool.map(lambda _: _errors(engine, until), range(options.checkers))))
    while not (samples := engine.samples()):
        time.sleep(0.002)
    engine.stop()
    began = time.thread_time()
    find_mismatch(samples[0])
    print(
        f"{net.name} on {choice.device}, {samples[0].precision}: {len(errors):,} rows, "
        f"{engine.counters().games} games ended. A check takes {time.thread_time() - began:.3f} s of one core"
    )
    shares = ", ".join(f"{share:.1%}: {np.quantile(errors, share):.3f}" for share in (0.5, 0.99, 0.999, 1))
    print(f"errors, where {SUSPECT_ERROR} is suspect and {WRONG_ERROR} wrong: {shares}")


if __name__ == "__main__":
    main()
