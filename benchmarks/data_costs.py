"""What `data stats` and a joining `sync` cost as the commits grow tenfold.

python -m benchmarks.data_costs [--commits 2000]

Each commit has one file of real rows of small boards, which is used again under another game's name.
"""

import argparse
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.store_costs import GAMES_PER_COMMIT, LEASE_SECONDS, cost
from katafleet.storage import Batch, Holder, Jobs, JobSpec, Lane, announce_net, open_store
from katafleet.worker.data import pack_shards
from katafleet.worker.lane.packing import batch_shard
from tests.worker.games.fake_search import play_games, small_config

NODES = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--commits", type=int, default=2000, help="the smaller of the two numbers")
    commits, config = parser.parse_args().commits, small_config()
    (shard,) = map(batch_shard, pack_shards(play_games(config, GAMES_PER_COMMIT, seed=0), config))
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(f"{folder}/store", create=True)
        job = Jobs(store).submit(JobSpec(config_text=config.to_text()))
        net = announce_net(store, job.id, shard.net_name, b"net")
        lanes, made = [Lane.take(store, job, Holder.new(f"node-{it}"), LEASE_SECONDS) for it in range(NODES)], 0
        for wanted in (0, commits, 10 * commits):
            for number in range(made, wanted):
                lane = lanes[number % NODES]
                renamed = replace(shard, sgfs=re.sub(rb"(?<=gameHash=)\w{8}", b"%08X" % number, shard.sgfs))
                lane.commit(Batch([lane.mint() for _ in range(shard.games)], [renamed], net=net))
            made = wanted
            stats = cost("data", "stats", store.url)
            joining = cost("sync", store.url, Path(folder, f"mirror-{wanted}"), "--join")
            print(
                f"{made:,} commits, {made * shard.rows:,} rows: data stats {stats}; sync --join {joining}", flush=True
            )


if __name__ == "__main__":
    main()
