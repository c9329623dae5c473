"""Forks and sekis pass from one worker, or one job, to the next."""

from collections import Counter

import pytest

from katafleet.storage import StoredPositions, keys
from katafleet.worker.data.encoding import encode_game
from katafleet.worker.data.shards import pack_shards
from katafleet.worker.games.forks import ForkPool
from katafleet.worker.lane import packing
from tests.worker.lane.driving import records, start_job

GAMES = 48
AT_ONCE = (
    f"gamesInFlight={GAMES}",
    "maxVisits=2",
    "maxMovesPerGame=60",
    "earlyForkGameProb=0.1",
    "forkGameProb=0.2",
    "sekiForkHackProb=0.2",
)


@pytest.fixture
def played(monkeypatch):
    """Every game that a worker packs."""
    ended, games = {}, []

    def encode(game, config):
        ended[game.game_hash] = game
        return encode_game(game, config)

    def pack(some, config):
        games.extend(ended[game.game_hash] for game in some)
        return pack_shards(some, config)

    monkeypatch.setattr("katafleet.worker.engine.game_loop.encode_game", encode)
    monkeypatch.setattr(packing, "pack_shards", pack)
    return games


@pytest.fixture
def left(monkeypatch):
    """Every position that a game leaves."""
    forks, add = [], ForkPool.add

    def note(pool, waiting):
        if waiting.uncommitted_seed is not None:
            forks.append(waiting.fork)
        add(pool, waiting)

    monkeypatch.setattr(ForkPool, "add", note)
    return forks


def starts(games):
    return Counter(game.record.fork for game in games if game.record.fork)


def test_jobs_whose_games_all_start_together_play_the_forks_of_the_job_before(store, start, played, left):
    shares = []
    for _ in range(3):
        earlier, waiting = len(played), Counter(left) - starts(played)
        assert start(store, start_job(store, *AT_ONCE, games=GAMES, seed=1)).outcome() == "finished"
        taken = starts(played[earlier:])
        assert taken <= waiting
        shares.append(Counter(fork.from_seki for fork in taken.elements()))
    assert not shares[0]
    assert all(0.5 * 0.28 * GAMES < share[False] < 1.4 * 0.28 * GAMES for share in shares[1:]), shares
    assert all(0 < share[True] < 2 * 0.2 * GAMES for share in shares[1:]), shares

    # The forks that are left must not fill a small job, nor reach a job with other settings.
    for overrides, max_forks in (((), 3), (("komiMean=3",), 0)):
        earlier = len(played)
        assert start(store, start_job(store, *AT_ONCE, "gamesInFlight=6", *overrides, games=6)).outcome() == "finished"
        assert sum(not fork.from_seki for fork in starts(played[earlier:]).elements()) <= max_forks


def test_a_stop_keeps_the_waiting_positions_and_a_damaged_one_is_skipped(store, start, played, left):
    job = start_job(store, *AT_ONCE, "gamesInFlight=4", "sekiForkHackProb=0.01")
    running = start(store, job)
    running.until(lambda _: sum(fork.from_seki for fork in left) >= 8)
    assert not any(store.list(f"{keys.FLEET}forks/"))
    assert running.stop() == "stopped"
    (folder,) = store.folders(f"{keys.FLEET}forks/")
    sekis = StoredPositions(store, folder.split("/")[-2], "sekis", 1)
    assert len(sekis.take(100)) >= 4

    StoredPositions(store, folder.split("/")[-2], "forks", 1).put([b"{}"])
    games = len(records(store))
    job = start_job(store, *AT_ONCE, "gamesInFlight=4", "sekiForkHackProb=0.01", games=4)
    assert start(store, job).outcome() == "finished"
    assert len(records(store)) == games + 4
