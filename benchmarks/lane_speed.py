"""What a real worker on a real store loses to commits, to a change of net, and to padding when games are few.

    python benchmarks/lane_speed.py NET_FILE [--config CFG] [--set KEY=VALUE] [--seconds N]

The net changes to a renamed copy of itself, since other weights would draw other power and run at another rate.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from katafleet import nn
from katafleet.configs import load_config
from katafleet.storage import Jobs, JobSpec, announce_net, open_store
from katafleet.worker.lane import LaneSpec, LaneWorker

FEW_GAMES = 64
SET_UP_EVALS = 300
"""A game's komi and opening take fewer evaluations than this."""


class Watched:
    def __init__(self, worker, announce):
        self.worker, self.announce = worker, announce

    def counters(self):
        status = self.worker.status()
        if status.error or status.rejections:
            raise SystemExit(status.error or str(status.rejections))
        return status.counters

    def reading(self):
        """Waits for the next batch to come back, and returns the time and the evaluations so far."""
        evals = self.counters().evals
        while (now := self.counters().evals) == evals:
            time.sleep(0.002)
        return time.perf_counter(), now

    def rate(self, seconds):
        start, before = self.reading()
        time.sleep(seconds)
        end, after = self.reading()
        return (after - before) / (end - start)


@contextmanager
def playing(options, *keys, games=None):
    config = load_config(options.config, [*options.set, "switchNetsMidGame=true", *keys])
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        store = open_store(folder, create=True)
        job = Jobs(store).submit(JobSpec(config_text=config.to_text(), games=games, seed=0))
        worker = LaneWorker(LaneSpec(folder, job.id, backend=options.backend))
        watched = Watched(worker, lambda name, data: announce_net(store, job.id, name, data))
        watched.announce("first", options.net.read_bytes())
        outcome = pool.submit(worker.run)
        try:
            while watched.reading()[1] < SET_UP_EVALS * (games or worker.status().games_in_flight):
                time.sleep(0.1)
            yield watched
        finally:
            worker.stop()
            outcome.result()


def change_net(watched, data, rate):
    start, before = watched.reading()
    watched.announce("second", data)
    while watched.worker.status().net != "second":
        time.sleep(0.1)
    now, evals = watched.reading()
    print(f"loading a net: {now - start:.1f} s, of which {now - start - (evals - before) / rate:.1f} s of play lost")
    while watched.counters().open_nets > 1:
        time.sleep(5)
        now, evals = watched.reading()
        print(f"  after {now - start:.0f} s: {now - start - (evals - before) / rate:.1f} s lost in all", flush=True)
    print(f"the new net alone: {watched.rate(3):,.0f} evals/s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("net", type=Path)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--config", default="mi300x")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    second = nn.net_bytes(replace(nn.read_net(options.net), name="second"), compressed=False)

    with playing(options, "commitSeconds=3600", "laneTimeoutSeconds=20000") as watched:
        rate = watched.rate(options.seconds)
        print(f"no commits: {rate:,.0f} evals/s", flush=True)
        largest = max(watched.counters().bucket_batches)
        change_net(watched, second, rate)
    with playing(options, "commitSeconds=1") as watched:
        print(f"a commit every second: {watched.rate(options.seconds):,.0f} evals/s", flush=True)
    for label, keys in (("the ladder of buckets", ()), ("one fixed shape", (f"nnBuckets={largest}",))):
        with playing(options, *keys, games=FEW_GAMES) as watched:
            print(f"{FEW_GAMES} games, {label}: {watched.rate(options.seconds / 4):,.0f} evals/s", flush=True)


if __name__ == "__main__":
    main()
