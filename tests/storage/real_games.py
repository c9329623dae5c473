"""Stores with real rows and records, made without a net."""

from dataclasses import replace
from functools import cache

from katafleet.storage import Batch, Holder, Jobs, JobSpec, Lane
from katafleet.worker.lane.packing import batch_shard
from tests.worker.games import fake_search
from tests.worker.games.fake_search import play_games, small_config

CONFIG = small_config()
GAMES_PER_COMMIT = 3


@cache
def shards_of(seed):
    return played(CONFIG, GAMES_PER_COMMIT, seed)


def played(config, games, seed):
    """They have no origins, as in format 1, so they count as the work of whichever node commits them."""
    return [replace(shard, origins=()) for shard in fake_search.shards_of(play_games(config, games, seed), config)]


def new_lane(store, name=None):
    job = Jobs(store).submit(JobSpec(name=name, config_text=CONFIG.to_text()))
    return Lane.take(store, job, Holder.new(), 1000.0)


def batch_of(lane, seed):
    return Batch([lane.mint() for _ in range(GAMES_PER_COMMIT)], [batch_shard(shard) for shard in shards_of(seed)])


def commit_games(lane, seed):
    """Commits a batch of games, and returns the keys of its records and of its rows."""
    lane.commit(batch_of(lane, seed))
    return tuple(file.key for file in lane.last.files[-2:])


def rows_of(*seeds):
    return sum(shard.rows for seed in seeds for shard in shards_of(seed))
