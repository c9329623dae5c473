"""What the commands on data cost as the commits grow tenfold.

python -m benchmarks.data_costs [--commits 10000]

Eight nodes each commit one file at a time. It has one real game on a small board, which is used again under new hashes.
"""

import argparse
import io
import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.store_costs import LEASE_SECONDS, cost
from katafleet.storage import Batch, BatchShard, Holder, Jobs, JobSpec, Lane, announce_net, open_store, reconcile
from katafleet.storage.records.origins import Origin
from katafleet.worker.channels import CHANNELS
from katafleet.worker.data.checks import row_game_hashes
from katafleet.worker.lane.packing import batch_shard
from tests.worker.games.fake_search import play_games, shards_of, small_config

NODES = 8
KEPT_COMMITS = 500


def renamed(shard: BatchShard, arrays: dict[str, np.ndarray], number: int) -> BatchShard:
    """Returns the shard with another hash for its game."""
    channel, buffer = CHANNELS["game_hash"], io.BytesIO()
    arrays[channel.array][:, channel.at][:, 0] = number
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    game_hash = row_game_hashes(arrays[channel.array][:1])[0].encode()
    return replace(shard, npz=buffer.getvalue(), sgfs=re.sub(rb"(?<=gameHash=)\w{32}", game_hash, shard.sgfs))


def fill(url: str, commits: int) -> int:
    """Makes a store with a finished run of this many commits. Returns the rows in each."""
    config, store = small_config(), open_store(url, create=True)
    (shard,) = map(batch_shard, shards_of(play_games(config, 1, seed=0), config))
    arrays = dict(np.load(io.BytesIO(shard.npz or b"")))
    spec = JobSpec(name="main", named_run=True, config_text=config.to_text(), rows=commits * shard.rows)
    job = Jobs(store).submit(spec)
    net = announce_net(store, job.id, shard.net_name, b"net")
    lanes = [Lane.take(store, job, Holder.new(f"node-{it}"), LEASE_SECONDS) for it in range(NODES)]
    for number in range(commits):
        lane = lanes[number % NODES]
        origin = Origin(net=net.name, net_sha256=net.sha256, node=lane.last.node)
        batch = Batch([lane.mint()], [replace(renamed(shard, arrays, number), origins=(origin,))], net=net)
        lane.commit(batch, release=number >= commits - NODES)
    reconcile(store, job.id)
    return shard.rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--commits", type=int, default=10_000, help="the smaller of the two numbers")
    smaller = parser.parse_args().commits
    for commits in (smaller, 10 * smaller):
        with tempfile.TemporaryDirectory() as folder:
            store, joined, kept = (Path(folder, name) for name in ("store", "joined", "kept"))
            with patch.object(os, "fsync", lambda _: None):
                rows = fill(str(store), commits)
            print(f"{commits:,} commits of {rows} rows", flush=True)
            for label, arguments in {
                "the check at the end of run": ("run", "--no-ray", "--name", "main", "--store", store),
                "verify": ("verify", store),
                "data stats": ("data", "stats", store),
                "a first sync --join": ("sync", store, joined, "--join"),
                "data stats of that mirror": ("data", "stats", joined),
                "a first sync --keep-rows": ("sync", store, kept, "--keep-rows", KEPT_COMMITS * rows),
                "a later start of it": ("sync", store, kept),
                "data retract of one node": ("data", "retract", store, "--node", "node-0", "--yes"),
                "data restore": ("data", "restore", store, "--node", "node-0"),
                "data prune of everything": ("data", "prune", store, "--job", "main", "--yes"),
            }.items():
                print(f"  {label}: {cost(*arguments)}", flush=True)


if __name__ == "__main__":
    main()
