"""A stand-in for a worker's `EngineHost`. The rest of the worker, its lane and its commits are real."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

from katafleet.storage import Batch, GameResult, bot_nets
from katafleet.worker.counters import Counters
from katafleet.worker.engine import Checkpoint
from tests.storage.doubles import ticket_shard

SHORT, LONG = 2, 20


def moves_of(seed):
    """Half of all games are ten times as long as the others. A game gives a row for each move."""
    return LONG if seed % 2 else SHORT


@dataclass(frozen=True)
class FakeGame:
    seed: int
    net: str
    row_count: int
    result: GameResult | None
    stints = ()


class FakeEngineHost:
    """Each call of `play` makes one move in each game. A saved game is its number of moves."""

    precision, backend_and_device = "FP32", ("fake", "fake")
    is_timing = must_end = False
    device_fault = None

    def __init__(self, spec, store, job, config, starts, shared, on_change, watch):
        self.config, self._shared, self._bots = config, shared, bot_nets(job)
        self.plan = SimpleNamespace(games=config.engine.games_in_flight, is_repeatable=False)
        self.net = self.wanted = None
        self._live, self._finished, self._counters = {}, {}, Counters()
        self._started = self._halted = self._paused = False
        shared.update(backend="fake", device="fake", on_gpu=True, games_in_flight=self.plan.games, threads=1)

    def play(self):
        if self._halted or self._paused or not self._started:
            return
        while len(self._live) < self.plan.games and (ticket := self._next_ticket()):
            self._live[ticket] = int(ticket.saved or 0)
        counters, moves = self._counters, len(self._live)
        self._live = {ticket: made + 1 for ticket, made in self._live.items()}
        ended = [ticket for ticket, made in self._live.items() if made >= moves_of(ticket.seed)]
        for ticket in ended:
            result = self._result(ticket.number) if self._bots else None
            rows = self._live.pop(ticket)
            self._finished[ticket.number] = FakeGame(ticket.seed, self.net.name, 0 if result else rows, result)
        totals = {"evals": counters.evals + 10 * moves, "moves": counters.moves + moves}
        self._counters = replace(counters, **totals, games=counters.games + len(ended), live_games=len(self._live))

    def _result(self, number):
        """A net whose name starts with `weak` loses every game. Other games are drawn."""
        black, white = self.config.match.pairs[number % len(self.config.match.pairs)]
        white_points = (1 + self._bots[black].name.startswith("weak") - self._bots[white].name.startswith("weak")) / 2
        winner = {0: "B", 0.5: None, 1: "W"}[white_points]
        return GameResult(black=black, white=white, winner=winner, white_points=white_points)

    def want(self, net):
        self.wanted = self.net = net
        if net:
            self._shared.update(net=net.name, net_announced=net.announced)

    def connect(self, next_ticket, forks, seed):
        self._next_ticket = next_ticket

    def start(self):
        self._started = True

    def halt(self, *, wait):
        self._halted = True

    def set_paused(self, paused):
        self._paused = paused

    def check(self):
        """It never fails."""

    recover = check

    def waiting(self):
        return len(self._finished), sum(game.row_count for game in self._finished.values())

    def started_games(self):
        return len(self._live) + len(self._finished)

    def checkpoint(self, size):
        finished, self._finished = self._finished, {}
        return Checkpoint(finished, {ticket.number: b"%d" % made for ticket, made in self._live.items()})

    def counters(self):
        return self._counters

    def take_evals(self):
        return {}

    def boards(self):
        return []


def pack_fake_batch(checkpoint, config, net):
    """Each file lists the seeds of its games, one to a line."""
    games, shards = checkpoint.finished.values(), []
    for name in sorted({game.net for game in games}):
        own = [game for game in games if game.net == name]
        shard = ticket_shard([game.seed for game in own], name, config.revision)
        shards.append(replace(shard, rows=sum(game.row_count for game in own), npz=None if config.match else shard.npz))
    results = [game.result for game in games if game.result]
    return Batch(list(checkpoint.finished), shards, checkpoint.live, None if config.match else net, results=results), {}
