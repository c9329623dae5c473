"""What the store's work costs: `verify` and `sync` as the data grows, a commit, and a look at a large job's progress.

python -m benchmarks.store_costs [--games 1000]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from katafleet.storage import Batch, Holder, Jobs, JobSpec, Lane, ProgressReader, Store, open_store
from katafleet.worker.lane.packing import batch_shard
from tests.worker.games.fake_search import play_games, shards_of, small_config

GAMES_PER_COMMIT = 5
LEASE_SECONDS = 3600.0

_MEASURED = """
import re, runpy, sys
try:
    runpy.run_module("katafleet", run_name="__main__")
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
"""


def _new_lane(folder: Path) -> tuple[Store, Lane]:
    store = open_store(str(folder), create=True)
    job = Jobs(store).submit(JobSpec(config_text=small_config().to_text()))
    return store, Lane.take(store, job, Holder.new(), LEASE_SECONDS)


def cost(*arguments: object) -> str:
    """Runs one `katafleet` command, and describes its wall time, CPU time and peak memory."""
    before = os.times()
    command = [sys.executable, "-c", _MEASURED, *map(str, arguments)]
    peak_kib = int(subprocess.run(command, check=True, capture_output=True).stderr.split()[-1])
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return f"{after.elapsed - before.elapsed:.1f} s, {seconds:.1f} s of CPU, {peak_kib / 1024:.0f} MiB"


def verify_and_sync(folder: Path, games: int) -> None:
    """Times `verify` and `sync` on real rows and records of small boards, made with a fake search."""
    store, lane = _new_lane(folder / "store")
    config = small_config()
    for wanted in (0, games, 10 * games):
        while lane.last.games < wanted:
            shards = shards_of(play_games(config, GAMES_PER_COMMIT, seed=lane.last.number), config)
            lane.commit(Batch([lane.mint() for _ in range(GAMES_PER_COMMIT)], [*map(batch_shard, shards)]))
        verify, sync = cost("verify", store.url), cost("sync", store.url, folder / f"mirror-{wanted}")
        print(f"{lane.last.games:,} games, {lane.last.rows:,} rows: verify {verify}; sync {sync}", flush=True)


def large_commit(folder: Path, games: int = 1024, game_bytes: int = 50_000) -> None:
    """Measures the CPU time of saving an engine's games, and the longest time that it blocks another Python thread."""
    _, lane = _new_lane(folder)
    live = {lane.mint(): bytes(random.choices(range(16), k=game_bytes)) for _ in range(games)}
    worker = threading.Thread(target=lane.commit, args=(Batch(live=live),))
    process, own, longest_wait = time.process_time(), time.thread_time(), 0.0
    worker.start()
    while worker.is_alive():
        asleep = time.perf_counter()
        time.sleep(0.001)
        longest_wait = max(longest_wait, time.perf_counter() - asleep)
    seconds = time.process_time() - process - (time.thread_time() - own)
    print(
        f"a commit of {games * game_bytes / 1e6:.0f} MB of saved games: {seconds:.2f} s of CPU; "
        f"another thread waited at most {longest_wait * 1000:.0f} ms",
        flush=True,
    )


def large_job(folder: Path, lanes: int = 1000) -> None:
    """Times reading a large job's progress. With markers the number of commits is irrelevant, so each lane has one."""
    store, _ = _new_lane(folder)
    job = Jobs(store).get(1)
    for lane in range(1, lanes):
        Lane.take(store, job, Holder.new(), LEASE_SECONDS, lane)
    start = time.process_time()
    seen = len(ProgressReader(store, job.id).read().lanes)
    print(f"the progress of {seen:,} lanes, from nothing: {time.process_time() - start:.3f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--games", type=int, default=1000, help="the smaller of the two amounts of data")
    games = parser.parse_args().games
    with tempfile.TemporaryDirectory() as folder:
        large_commit(Path(folder, "commit"))
        large_job(Path(folder, "job"))
        verify_and_sync(Path(folder), games)


if __name__ == "__main__":
    main()
