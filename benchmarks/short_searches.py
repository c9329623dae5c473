"""Whether a real worker keeps up with short searches: its commits, its nets, its memory, and a stop at full speed.

    python -m benchmarks.short_searches CFG [--net NET_FILE] [--games 12000] [--net-seconds 10] [--set KEY=VALUE]

The job has no end. A renamed copy of the net is announced every `--net-seconds`, and the worker is stopped once it has
finished `--games`. Without `--net`, the device is the stand-in of `benchmarks.host_speed`.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from benchmarks.host_speed import load_stand_in, stand_in_choice
from katafleet import nn
from katafleet.configs import load_config
from katafleet.storage import Jobs, JobSpec, ProgressReader, announce_net, open_store
from katafleet.worker.lane import LaneSpec, LaneWorker, backend_picker, engine_host, net_loader

LATENCY_US = 200
LINES = 10


def use_stand_in():
    backend_picker.choose_backend = lambda name, settings: stand_in_choice(settings, LATENCY_US)
    net_loader.load_net = partial(load_stand_in, latency_us=LATENCY_US)
    engine_host.find_mismatch = lambda sample, rows: None  # its outputs are noise


def memory_mib():
    """Of this process and its children, with shared pages counted once."""
    own = psutil.Process()
    return sum(process.memory_full_info().pss for process in (own, *own.children())) / 2**20


def describe(before, after, seconds):
    def rate(name):
        return (getattr(after.counters, name) - getattr(before.counters, name)) / seconds

    held = (sum(after.seconds_held.values()) - sum(before.seconds_held.values())) / seconds
    return (
        f"{after.counters.games:,} games: {rate('evals'):,.0f} evals/s, {rate('moves'):,.0f} moves/s, "
        f"{1e6 * rate('python_seconds') / max(1, rate('moves')):.0f} us of Python a move; games at the games' threads "
        f"{rate('seconds_at_games'):.0%}, at the search {rate('seconds_at_search'):.0%}; held by commits {held:.0%}; "
        f"{memory_mib():,.0f} MiB"
    )


def watch(worker, playing, announce, options):
    """Return the most nets that the worker was ever behind, and the most rows in its spool."""
    nets = behind = spool = 0
    while not (before := worker.status()).counters.evals and not playing.done():
        time.sleep(0.05)
    began = shown_at = time.monotonic()
    while (status := worker.status()).counters.games < options.games and not playing.done():
        if (now := time.monotonic()) - began >= (nets + 1) * options.net_seconds:
            nets += 1
            announce(nets)
        behind, spool = max(behind, nets - int(status.net)), max(spool, status.spool_rows)
        if status.counters.games - before.counters.games >= options.games / LINES:
            print(describe(before, status, now - shown_at), flush=True)
            before, shown_at = status, now
        time.sleep(0.1)
    return behind, spool


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("--net", type=Path)
    parser.add_argument("--games", type=int, default=12_000)
    parser.add_argument("--net-seconds", type=float, default=10)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    net = nn.read_net(options.net) if options.net else nn.random_net("tiny", 0)
    if not options.net:
        use_stand_in()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        store = open_store(folder, create=True)
        job = Jobs(store).submit(JobSpec(config_text=load_config(options.config, options.set).to_text()))

        def announce(number):
            announce_net(store, job.id, str(number), nn.net_bytes(replace(net, name=f"n{number}"), compressed=False))

        announce(0)
        worker = LaneWorker(LaneSpec(folder, job.id))
        playing = pool.submit(worker.run)
        try:
            behind, spool = watch(worker, playing, announce, options)
        finally:
            began = time.monotonic()
            worker.stop()
            playing.result()
        seconds, counters, progress = (
            time.monotonic() - began,
            worker.status().counters,
            ProgressReader(store, job.id).read(),
        )
    print(f"at most {behind} nets behind, and {spool:,} rows in the spool")
    print(
        f"the stop took {seconds:.1f} s, and stored {progress.games:,} of {counters.games:,} finished games "
        f"and {progress.saved_games:,} of {counters.live_games:,} live ones"
    )


if __name__ == "__main__":
    main()
