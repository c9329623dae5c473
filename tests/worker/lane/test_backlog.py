"""A worker whose commits cannot keep up with its play."""

import threading

import pytest

from katafleet.configs import parse_config
from katafleet.storage import announce_net, open_store
from katafleet.storage.lanes.commits import commit_log
from katafleet.worker.data.shards import pack_shards
from katafleet.worker.lane import backlog, packing
from katafleet.worker.lane.backlog import Backlog
from katafleet.worker.verify import verify
from tests.worker.lane.driving import CONFIG, net_file, start_job

ROW_BYTES = 1000
"""On the 5x5 boards of these tests."""


def test_commits_shrink_to_what_can_be_saved_in_seconds_and_grow_again():
    bound = Backlog(parse_config(CONFIG))
    largest, smallest = bound.commit_size, backlog.MIN_COMMIT_BYTES // ROW_BYTES
    bound.note_commit(largest, 4 * backlog.COMMIT_SECONDS)
    assert bound.commit_size == largest // 4
    assert bound.is_full(largest // 2, store_is_failing=False)
    assert not bound.is_full(largest // 2, store_is_failing=True)
    bound.note_commit(smallest - 1, 100)  # which says nothing of the time that a row takes
    assert bound.commit_size == largest // 4
    bound.note_commit(smallest, 100)
    assert bound.commit_size == smallest
    bound.note_commit(smallest, 0.1)
    assert bound.commit_size == largest


@pytest.fixture
def may_pack(monkeypatch):
    """An event without which no game is packed. A commit is bounded at 40 games and rows."""
    event = threading.Event()

    def pack(games, config):
        if games:
            event.wait()
        return pack_shards(games, config)

    monkeypatch.setattr(packing, "pack_shards", pack)
    monkeypatch.setattr(backlog, "MAX_COMMIT_BYTES", 40 * ROW_BYTES)
    yield event
    event.set()


def test_while_packing_is_stuck_play_waits_and_a_net_is_taken_up_and_a_stop_then_saves_every_game(
    store, start, may_pack
):
    job = start_job(store)
    running = start(store, job)
    running.until(lambda status: status.phase == "blocked" and status.seconds_held.get("packing"))
    announce_net(store, job.id, "second", net_file(2))
    status = running.until(lambda status: status.net == "second")
    assert (status.phase, status.committed_games) == ("blocked", 0)

    running.worker.stop()
    may_pack.set()
    assert running.outcome() == "stopped"
    verdict, counters = verify(store.url), running.worker.status().counters
    assert (verdict.games, verdict.rows, verdict.problems) == (counters.games, counters.rows, [])
    log = commit_log(store, job.id, 0)
    commits = [log.read(number) for number in range(1, log.end() + 1)]
    sizes = [len(it.finished) + sum(file.rows for file in it.files) for it in commits if it.finished]
    assert len(sizes) > 1
    assert max(sizes) < 40 + 40  # the game that crosses the bound has under 40 rows
    assert commits[-1].holder is None
    assert len(commits[-1].saved) == counters.live_games


def test_a_net_is_not_taken_from_another_store_that_is_mounted_in_its_place(store, start, may_pack, tmp_path):
    other = open_store(str(tmp_path / "other"), create=True)
    announce_net(other, start_job(other).id, "foreign", net_file(2))
    running = start(store, start_job(store))
    running.until(lambda status: status.phase == "blocked")
    store.root.rename(tmp_path / "own")
    other.root.rename(store.root)
    running.worker.poll_net()
    wanted = running.worker._host.wanted.name
    store.root.rename(other.root)
    (tmp_path / "own").rename(store.root)
    may_pack.set()
    assert (wanted, running.stop()) == ("first", "stopped")
