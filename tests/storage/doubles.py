"""Fake games that are only their tickets, and stores that fail on demand, to test the protocol without an engine."""

import itertools
from dataclasses import replace

import pytest

from katafleet.common import clock
from katafleet.configs import Config
from katafleet.storage import (
    Batch,
    BatchShard,
    BotNet,
    Entry,
    GameResult,
    Holder,
    Jobs,
    JobSpec,
    Lane,
    MatchSpec,
    ProgressReader,
    Store,
    StoreUnavailable,
    keys,
    release_if_abandoned,
    repair_net,
)

CONFIG_TEXT = Config().to_text()
LEASE = 1000.0
LAPSED = -10.0
"""A lease that has always expired already, so that its holder looks dead to other workers."""


def new_job(store, name="job", **settings):
    return Jobs(store).submit(JobSpec(name=name, config_text=CONFIG_TEXT, **settings))


NETS = {"old": b"old weights", "new": b"new weights"}


def match_spec(name="match", games=None, **settings):
    """Returns the spec of a match, which is a gate if it has a `required_share`."""
    settings.setdefault("purpose", "gate" if "required_share" in settings else "match")
    match = MatchSpec(nets=tuple(BotNet.of(*net) for net in NETS.items()), **settings)
    return JobSpec(name=name, config_text=CONFIG_TEXT, games=games, match=match)


def submit_match(store, spec, net_files):
    for data in net_files:
        repair_net(store, data)
    return Jobs(store).submit(spec)


def force_state(store, job_id, state):
    """Writes a state and nothing else, as a process does that is killed right afterwards."""
    return Jobs(store).update(job_id, lambda job: job.replace(state=state))


def new_match(store, *arguments, **settings):
    return submit_match(store, match_spec(*arguments, **settings), NETS.values())


def result_of(ticket):
    """Returns a game's result. Bot 1 wins two in three. Points differ by ticket, so a tally identifies its games."""
    white, bot_1_wins, margin = ticket % 2, ticket % 3 > 0, ticket % 997 / 2**20
    winner, white_points = ("W", 1 - margin) if white == bot_1_wins else ("B", margin)
    return GameResult(black=1 - white, white=white, winner=winner, white_points=white_points)


def ticket_shard(tickets, net_name="net", config_revision=0):
    """Returns a shard whose two files both list the tickets, one to a line."""
    data = "".join(f"{ticket}\n" for ticket in tickets).encode()
    return BatchShard(net_name, data, data, len(tickets), len(tickets), config_revision)


def published(store, suffix):
    files = [entry.key for entry in store.list() if entry.key.endswith(suffix)]
    assert not any(key.startswith(keys.FLEET) for key in files)
    return sorted(int(line) for key in files for line in store.get(key).split())


def leftovers(store):
    return [entry.key for entry in store.list(keys.FLEET) if "/staging/" in entry.key]


class FakeWorker:
    """A fake worker, whose saved game is just the number of moves made."""

    def __init__(self, store, job, lease=LEASE, lane=None, holder=None):
        self.store, self.job = store, job
        self.lane = Lane.take(store, job, holder or Holder.new(), lease, lane)
        self.moves = {}
        self.collect()

    def collect(self):
        arrivals = {ticket: int(saved or 0) for ticket, saved in self.lane.arrivals().items()}
        assert not arrivals.keys() & self.moves.keys()
        self.moves |= arrivals
        return arrivals

    def claim(self, count):
        if self.job.tickets is not None:
            self.lane.claim(count)
        else:
            self.moves |= {self.lane.mint(): 0 for _ in range(count)}
        return self.collect()

    def adopt(self, count):
        reader = ProgressReader(self.store, self.job.id)
        for lane in self.lane.abandoned_lanes(reader.read()):
            release_if_abandoned(self.store, self.job, lane)
        for head in reader.read().lanes.values():
            if head.is_released and head.open_tickets:
                self.lane.adopt(head.lane, count)
        return self.collect()

    def play(self, finish=0, release=False, net=None):
        """Makes a move in every game, ends the first `finish` games, and commits."""
        finished = tuple(itertools.islice(self.moves, finish))
        self.moves = {ticket: moves + 1 for ticket, moves in self.moves.items() if ticket not in finished}
        live = {ticket: b"%d" % moves for ticket, moves in self.moves.items()}
        shards = [ticket_shard(finished, net.name if net else "net", self.job.config_revision)] if finished else []
        results = [result_of(ticket) for ticket in finished if self.job.spec.match]
        shards = [replace(it, npz=None, rows=0) for it in shards] if self.job.spec.parent else shards
        self.lane.commit(Batch(finished, shards, live, net, results=results), release=release)

    def drain(self):
        """Finishes every game that it can get. Returns the moves that each had when it arrived."""
        resumed = dict(self.moves)
        for _ in range(4):  # a marker that lags is repaired in one round, and acted on in the next
            resumed |= self.adopt(1000)
            resumed |= self.claim(self.job.spec.games or 0)
            self.play(finish=len(self.moves))
        self.play(release=True)
        return resumed


class MemoryStore(Store):
    """It dates its objects by `time`. One that a test puts straight into `objects` is as old as can be."""

    url = "memory"

    def __init__(self):
        self.objects, self.time, self._dates = {}, clock.now, {}

    def get(self, key):
        return self.objects.get(key)

    def exists(self, key):
        return key in self.objects

    def put(self, key, data):
        self._dates[key] = self.time()
        self.objects[key] = data

    def put_if_absent(self, key, data):
        if key in self.objects:
            return False
        self._dates[key] = self.time()
        return self.objects.setdefault(key, data) is data

    def delete(self, key):
        self.objects.pop(key, None)

    def move(self, source, target, modified):
        if source in self.objects:
            self._dates[target] = modified
            self.objects[target] = self.objects.pop(source)
            return True
        return False

    def list(self, folder=""):
        objects = self.objects.copy()  # other threads write meanwhile
        found = [(key, data) for key, data in objects.items() if key.startswith(folder)]
        return iter([Entry(key, len(data), self._dates.get(key, 0.0)) for key, data in found])

    def folders(self, folder=""):
        names = (entry.key[len(folder) :].partition("/") for entry in self.list(folder))
        return iter({f"{folder}{name}/" for name, slash, _ in names if slash})


def _hooked(method):
    def call(self, *arguments):
        self.hook(method)
        result = getattr(self.inner, method)(*arguments)
        if method in ("put", "put_if_absent", "delete"):
            self.hook(f"reply to {method}")
        return result

    return call


class HookedStore(Store):
    """Calls `hook` before each request, and between each write and its reply."""

    def __init__(self, inner, hook=lambda _: None):
        self.inner, self.hook, self.url = inner, hook, inner.url

    get, exists, put, put_if_absent, delete, list, folders = map(
        _hooked, ("get", "exists", "put", "put_if_absent", "delete", "list", "folders")
    )

    def move(self, source, target, modified):
        """Moves by a copy and a delete, as on S3."""
        if (data := self.get(source)) is None:
            return False
        self.put(target, data)
        self.delete(source)
        return True


class ForgetfulStore(HookedStore):
    """Answers "not found" to each read for which `forgets()` is true."""

    def __init__(self, inner, forgets):
        super().__init__(inner)
        self.forgets = forgets

    def get(self, key):
        return None if self.forgets() else super().get(key)

    def exists(self, key):
        return not self.forgets() and super().exists(key)

    def list(self, folder=""):
        return iter(()) if self.forgets() else super().list(folder)

    def folders(self, folder=""):
        return iter(()) if self.forgets() else super().folders(folder)


def die_before_publishing(store, job, finish, lease=LAPSED):
    """Runs a worker that is killed just after it creates a commit. Returns the number of games in that commit."""

    def kill(request):
        if request == "reply to put_if_absent":
            raise StoreUnavailable("killed")

    hooked = HookedStore(store)
    player = FakeWorker(hooked, job, lease, lane=3)
    player.claim(finish)
    finished = len(player.moves)
    hooked.hook = kill
    with pytest.raises(StoreUnavailable):
        player.play(finish=finished)
    return finished
