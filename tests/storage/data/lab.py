"""A store whose games are only numbers, for quick tests of retracting, pruning and mirroring."""

import io
import itertools
import re
from pathlib import Path

import numpy as np

import katafleet
from katafleet.storage import Batch, BatchShard, Holder, Jobs, JobSpec, Lane, announce_net, open_store
from katafleet.storage.lanes.retractions import RetractionLog
from katafleet.storage.records.origins import Origin
from tests.storage.doubles import CONFIG_TEXT

ROWS_PER_GAME = 3
_numbers = itertools.count(1)


class Killed(BaseException):
    pass


def shard_of(games, origins):
    buffer = io.BytesIO()
    np.savez(buffer, games=np.repeat(games, ROWS_PER_GAME)[:, None])
    sgfs = "".join(f"(;C[gameHash={game:032X}])\n" for game in games).encode()
    return BatchShard(origins[-1].net, buffer.getvalue(), sgfs, len(games), ROWS_PER_GAME * len(games), origins=origins)


def files_in(folder):
    """Returns the games of each training file, by its path."""
    return {path: np.load(path)["games"][::ROWS_PER_GAME, 0].tolist() for path in Path(folder).rglob("*.npz")}


def games_in(folder):
    """Returns the games that have rows in the folder, in order. One that is there twice is listed twice."""
    return sorted(game for games in files_in(folder).values() for game in games)


def records_in(folder):
    texts = (path.read_text() for path in Path(folder).rglob("*.sgfs"))
    return sorted(int(game, 16) for text in texts for game in re.findall(r"gameHash=(\w+)", text))


class Lab:
    def __init__(self, root, name="main", config_text=CONFIG_TEXT, **spec):
        self.url = str(root)
        self.store = open_store(self.url, create=True)
        self.job = Jobs(self.store).submit(JobSpec(name=name, config_text=config_text, **spec))
        self.lanes = {}
        self.switch("net")

    def switch(self, name, data=None):
        self.net = announce_net(self.store, self.job.id, name, data or name.encode())

    def origin(self, node):
        return Origin(net=self.net.name, net_sha256=self.net.sha256, node=node)

    def prepare(self, node="a", count=2, begun_by=()):
        """Prepares a commit of new games, as a worker does that has just looked for retractions. Returns the games."""
        if node not in self.lanes:
            self.lanes[node] = Lane.take(self.store, Jobs(self.store).get(self.job.id), Holder.new(node), 1e9)
        lane, games = self.lanes[node], list(itertools.islice(_numbers, count))
        if self.job.spec.games:
            lane.claim(count - lane.open_tickets)
        tickets = list(lane.arrivals()) if self.job.spec.games else [lane.mint() for _ in games]
        shards = [shard_of(games, (*begun_by, self.origin(node)))] if games else []
        lane.prepare(Batch(tickets, shards, net=self.net, retractions_seen=RetractionLog(self.store).read().number))
        return games

    def play(self, node="a", count=2, begun_by=()):
        games = self.prepare(node, count, begun_by)
        self.lanes[node].flush()
        return games

    def leave(self):
        for lane in self.lanes.values():
            lane.commit(Batch(retractions_seen=RetractionLog(self.store).read().number), release=True)
        self.lanes = {}

    def info(self):
        return katafleet.get_job(self.url, self.job.name)
