"""Mirrors that join files or keep only the newest, and retracted files in every kind."""

import io
import itertools
import logging
import re
import shutil
from functools import cache

import numpy as np
import pytest

import katafleet
from katafleet.common import clock
from katafleet.storage import Holder, Jobs, JobSpec, Lane, announce_net, keys, open_store
from katafleet.storage.mirror.mirror import open_mirror
from katafleet.worker.data.checks import check_npz, row_game_hashes
from katafleet.worker.verify import verify
from tests.fake_clock import FakeClock
from tests.storage.doubles import FakeWorker, force_state, new_job
from tests.storage.real_games import CONFIG, batch_of, commit_games, new_lane, rows_of, shards_of


@pytest.fixture
def local(tmp_path):
    return open_store(str(tmp_path / "store"), create=True)


def commit_at(lane, seed, time):
    fake = FakeClock(start=time)
    fake.monotonic = clock.Clock().monotonic  # the lane was taken on the real clock
    with clock.use(fake):
        lane.prepare(batch_of(lane, seed))
    lane.flush()


def two_nodes(store):
    job = Jobs(store).submit(JobSpec(name="main", config_text=CONFIG.to_text()))
    return [Lane.take(store, job, Holder.new(node), 1e9) for node in ("a", "b")]


def by_time(folder, suffix):
    return sorted(folder.rglob(f"*{suffix}"), key=lambda path: path.stat().st_mtime)


def games_in(folder):
    """Returns the games in the records, and those in the rows, in the order of the files' times."""
    records = [game for path in by_time(folder, ".sgfs") for game in re.findall(r"gameHash=(\w+)", path.read_text())]
    files = (row_game_hashes(np.load(path)["globalTargetsNC"]) for path in by_time(folder, ".npz"))
    return records, [game for rows in files for game, _ in itertools.groupby(rows)]


@cache
def games_of(*seeds):
    """Returns what `games_in` should find for these seeds. A short game may have no row."""
    shards = [shards_of(seed)[0] for seed in seeds]
    games, with_rows = [it for shard in shards for it in shard.game_hashes], [check_npz(it.npz) for it in shards]
    return games, [game for game in games if any(game in report.game_hashes for report in with_rows)]


def test_joined_files_hold_the_same_rows_in_order_of_time(store, tmp_path):
    lanes = two_nodes(store)
    for seed in range(1, 6):
        commit_at(lanes[seed % 2], seed, 1e9 + 10 * seed)
    report = katafleet.sync(store.url, tmp_path / "m", join=rows_of(1, 2, 3))
    assert (report.games, report.rows, report.files, report.problems) == (15, rows_of(1, 2, 3, 4, 5), 2, [])
    first, second = by_time(tmp_path / "m", ".npz")
    assert (first.stat().st_mtime, second.stat().st_mtime) == (1e9 + 30, 1e9 + 50)
    parts = [np.load(io.BytesIO(shards_of(seed)[0].npz)) for seed in (1, 2, 3)]
    joined = np.load(first)
    assert joined.files == parts[0].files
    for name in joined.files:
        assert np.array_equal(joined[name], np.concatenate([part[name] for part in parts]))
    assert (verify(str(tmp_path / "m")).problems, games_in(tmp_path / "m")) == ([], games_of(1, 2, 3, 4, 5))


def test_a_layout_changes_only_when_asked_and_nothing_in_the_mirror_is_fetched_again(local, tmp_path):
    lane, folder = new_lane(local), tmp_path / "m"
    names = [commit_games(lane, seed)[1] for seed in (1, 2)]
    assert katafleet.sync(local.url, folder).files == 2
    for name in names:
        local.delete(name)
    assert katafleet.sync(local.url, folder, join=True).files == 1
    commit_games(lane, 3)
    report = katafleet.sync(local.url, folder)
    assert (report.files, report.new_rows, report.problems, games_in(folder)) == (1, rows_of(3), [], games_of(1, 2, 3))
    before = [path.stat().st_ino for path in by_time(folder, ".npz")]
    assert katafleet.sync(local.url, folder, join=True).new_rows == 0
    assert before == [path.stat().st_ino for path in by_time(folder, ".npz")]


@pytest.mark.parametrize("lost", [[".katafleet-sync"], [".katafleet-sync", "_manifest"]])
def test_a_joined_mirror_that_has_lost_its_state_doubles_and_loses_no_game(local, tmp_path, lost):
    lane, folder = new_lane(local), tmp_path / "m"
    names = [commit_games(lane, seed)[1] for seed in (1, 2, 3)]
    katafleet.sync(local.url, folder, join=True)
    local.delete(names[1])
    for name in lost:
        shutil.rmtree(folder / name)
    report = katafleet.sync(local.url, folder)
    assert (report.files, report.new_rows, report.problems, verify(str(folder)).problems) == (1, 0, [], [])
    assert list(map(sorted, games_in(folder))) == list(map(sorted, games_of(1, 2, 3)))


@pytest.mark.parametrize("join", [False, True])
def test_only_the_newest_rows_are_kept_and_older_ones_are_never_fetched(local, tmp_path, join):
    lanes, folder = two_nodes(local), tmp_path / "m"
    for seed in range(1, 5):
        commit_at(lanes[seed % 2], seed, 1e9 + 10 * seed)
    local.delete(katafleet.list_data(local.url)[0].file)
    (folder / "katago/tdata").mkdir(parents=True)
    (folder / "katago/tdata/notes.txt").write_text("not ours")
    report = katafleet.sync(local.url, folder, keep_rows=rows_of(4) + 1, join=join and 1)
    assert (report.dropped_rows, report.problems, games_in(folder)) == (rows_of(1, 2), [], games_of(3, 4))
    commit_at(lanes[0], 5, 1e9 + 50)
    report = katafleet.sync(local.url, folder, keep_rows=rows_of(5) + 1)
    assert (report.rows, report.dropped_rows, games_in(folder)) == (rows_of(4, 5), rows_of(1, 2, 3), games_of(4, 5))
    assert (folder / "katago/tdata/notes.txt").exists()


def test_a_file_that_the_store_lacks_is_named_once_and_joined_when_it_is_back(local, tmp_path):
    lane = new_lane(local)
    _, lost, _ = (commit_games(lane, seed)[1] for seed in (1, 2, 3))
    data = local.get(lost)
    local.delete(lost)
    with open_mirror(local, tmp_path / "m") as mirror:
        mirror.arrange(join_rows=10**5)
        first, second = mirror.update(), mirror.update()
        assert (first.rows, len(first.problems), lost in first.problems[0], second.problems) == (
            rows_of(1, 3),
            1,
            True,
            [],
        )
        local.put(lost, data)
        assert mirror.update().rows == rows_of(1, 2, 3)
    assert games_in(tmp_path / "m") == games_of(1, 2, 3)


def test_a_retracted_file_leaves_the_store_and_a_watching_mirror_and_comes_back(store, tmp_path):
    lanes, folder = two_nodes(store), tmp_path / "m"
    for seed in (1, 2):
        commit_at(lanes[seed - 1], seed, 1e9 + 10 * seed)
    with open_mirror(store, folder) as mirror:
        mirror.update()
        preview = katafleet.retract(store.url, node="a")
        assert (preview.done, preview.rows, preview.nodes, mirror.update().games) == (False, rows_of(1), {"a": 3}, 6)
        assert katafleet.retract(store.url, node="a", yes=True).files == 1
        assert (mirror.update().games, games_in(folder)) == (3, games_of(2))
        assert [len(rows) for rows in katafleet.read_rows(store.url)] == [rows_of(2)]
        verdict = verify(store.url)
        assert (verdict.games, verdict.retracted_files, verdict.problems) == (3, 2, [])
        assert [entry.retracted for entry in katafleet.list_data(store.url)] == [True, False]
        assert katafleet.restore(store.url).rows == rows_of(1)
        assert (mirror.update().games, games_in(folder)) == (6, games_of(1, 2))
    assert (verify(store.url).games, verify(store.url).problems, list(store.list(keys.RETRACTED))) == (6, [], [])


def test_a_file_that_only_a_mirror_still_has_is_retracted_too(local, tmp_path):
    records, rows = commit_games(new_lane(local), 1)
    katafleet.sync(local.url, tmp_path / "m")
    local.delete(rows)
    katafleet.retract(local.url, yes=True)
    assert (katafleet.sync(local.url, tmp_path / "m").problems, games_in(tmp_path / "m")) == ([], ([], []))
    katafleet.restore(local.url)
    assert (local.exists(records), local.exists(rows)) == (True, False)


def test_a_watch_logs_once_that_its_job_is_at_its_cap_and_that_it_has_ended(local, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "katafleet")
    job = new_job(local, "main", rows_per_net=2)
    net, player = announce_net(local, job.id, "net", b"net"), FakeWorker(local, job)
    player.claim(4)
    pauses = [
        lambda: player.play(finish=2, net=net),
        lambda: None,
        lambda: announce_net(local, job.id, "newer", b"newer"),
        lambda: force_state(local, job.id, "cancelled"),
        lambda: None,
    ]

    def pause(_):
        if not pauses:
            raise KeyboardInterrupt
        pauses.pop(0)()

    monkeypatch.setattr(clock, "sleep", pause)
    shown = []
    with open_mirror(local, tmp_path / "m", "main") as mirror, pytest.raises(KeyboardInterrupt):
        mirror.watch(0, shown.append)
    assert [report.jobs["main"] for report in shown] == ["active", "capped", "active", "cancelled"]
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "main is at its row cap",
        "main has ended, since it was cancelled",
    ]
