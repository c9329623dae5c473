"""A mirror is always what it says, whatever happens to it, its store or the clocks."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from dateutil.parser import ParserError, parse

import katafleet
from katafleet.common import clock
from katafleet.configs import load_config
from katafleet.storage import Batch, Holder, Lane, keys, reconcile
from katafleet.storage.mirror.mirror import open_mirror
from tests.fake_clock import FakeClock
from tests.storage.data.lab import Lab, files_in, games_in, shard_of
from tests.storage.doubles import FakeWorker, HookedStore, new_match

DAY = 86_400


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "mirror"


def test_another_store_is_refused_by_name_and_a_moved_one_is_not(lab, folder, tmp_path):
    games, other = lab.play(), Lab(tmp_path / "other")
    other.play()
    katafleet.sync(lab.url, folder)
    with pytest.raises(katafleet.InputError, match=f"is a mirror of {lab.url}"):
        katafleet.sync(other.url, folder)
    games += lab.play()
    katafleet.sync(shutil.move(lab.url, tmp_path / "moved"), folder)
    assert games_in(folder) == games


@pytest.mark.parametrize("commits_after", [0, 2, 5])
def test_a_store_that_was_put_back_is_refused_however_far_it_has_played_on(lab, folder, tmp_path, commits_after):
    lab.play()
    lab.leave()
    shutil.copytree(lab.url, tmp_path / "backup")
    lab.play(), lab.play()
    with open_mirror(lab.store, folder) as watching:
        watching.update()
        held = games_in(folder)
        shutil.rmtree(lab.url)
        shutil.copytree(tmp_path / "backup", lab.url)
        lab.lanes = {}
        for _ in range(commits_after):
            clock.sleep(1)
            lab.play()
        with pytest.raises(katafleet.InputError, match="older state"):
            watching.update()
            lab.play()
            watching.update()
    with pytest.raises(katafleet.InputError, match="older state"):
        katafleet.sync(lab.url, folder)
    assert games_in(folder) == held


def test_rows_of_another_size_are_refused_by_name(lab, folder, tmp_path):
    games = lab.play()
    katafleet.sync(lab.url, folder)
    side = Lab(lab.url, "side", load_config("quick", ["dataBoardLen=11"]).to_text())
    side_games = side.play()
    (problem,) = katafleet.sync(lab.url, folder).problems
    assert ("side has dataBoardLen = 11" in problem, games_in(folder)) == (True, games)
    with pytest.raises(katafleet.InputError, match="main has dataBoardLen = 19 and side has 11"):
        katafleet.sync(lab.url, tmp_path / "new")
    katafleet.sync(lab.url, tmp_path / "new", job="side")
    assert games_in(tmp_path / "new") == side_games


def test_a_late_commit_leaves_every_full_file_alone(lab, folder):
    late = lab.prepare("slow")
    for _ in range(5):
        clock.sleep(1)
        lab.play("fast")
    katafleet.sync(lab.url, folder, join=12)
    before = {path: path.stat().st_ino for path, games in files_in(folder).items() if len(games) == 4}
    lab.lanes["slow"].flush()
    katafleet.sync(lab.url, folder)
    assert len(before) == 2 and before == {path: path.stat().st_ino for path in before}
    assert set(late) < set(games_in(folder))


@pytest.mark.parametrize("syncs_between", [False, True])
def test_commits_from_the_future_keep_no_newer_rows_out(lab, folder, syncs_between):
    with clock.use(FakeClock(start=clock.now() + DAY)):
        lab.play("fast", 9)
    if syncs_between:
        katafleet.sync(lab.url, folder, keep_rows=6)
    newest = lab.play()
    katafleet.sync(lab.url, folder, keep_rows=6)
    assert games_in(folder) == newest


def test_rows_from_a_slow_clock_are_the_newest_when_they_come(lab, folder):
    lab.play()
    katafleet.sync(lab.url, folder, keep_rows=6)
    with clock.use(FakeClock(start=clock.now() - DAY)):
        newest = lab.play("slow")
    katafleet.sync(lab.url, folder)
    assert games_in(folder) == newest


@pytest.mark.parametrize("error", [DAY, -DAY])
def test_a_worker_with_a_wrong_clock_dates_its_commits_by_the_store(lab, error, caplog):
    right = clock.Clock().now()
    with clock.use(FakeClock(start=right + error)):
        lane = Lane.take(lab.store, lab.job, Holder.new(), 100)
        lane.date_by_store()
        for game in (1, 2):
            lane.commit(Batch([lane.mint()], [shard_of([game], (lab.origin("a"),))]))
    assert [entry.time for entry in katafleet.list_data(lab.url)] == pytest.approx([right] * 2, abs=60)
    assert len(caplog.messages) == 1 and "clock" in caplog.text


def test_retracting_one_file_keeps_the_rows_that_only_the_mirror_has(lab, folder):
    good, _, later = lab.play("a"), lab.play("bad"), lab.play("a")
    katafleet.sync(lab.url, folder, join=True)
    for path in files_in(lab.url):
        path.unlink()
    katafleet.retract(lab.url, node="bad", yes=True)
    assert (katafleet.sync(lab.url, folder).problems, games_in(folder)) == ([], good + later)


def test_a_damaged_file_that_cannot_be_fetched_again_is_set_aside_and_named(lab, folder):
    lab.play("a")
    kept = lab.play("b")
    katafleet.sync(lab.url, folder, join=True)
    katafleet.prune(lab.url, node="a", yes=True)
    (path,) = files_in(folder)
    path.write_bytes(damaged := path.read_bytes() + b"!")
    (problem,) = katafleet.sync(lab.url, folder).problems
    assert path.name in problem and games_in(folder) == kept
    assert [it.read_bytes() for it in (folder / keys.MIRROR_DAMAGED).rglob("*.npz.*")] == [damaged]


@pytest.mark.parametrize("deleted", [["."], ["main", "_manifest", "manifest.json"], ["main"]])
def test_a_watching_mirror_that_is_deleted_comes_back_with_its_layout(lab, folder, deleted):
    games = lab.play() + lab.play()
    with open_mirror(lab.store, folder) as mirror:
        mirror.arrange(join_rows=100)
        mirror.update()
        for path in (folder / name for name in deleted):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        assert (mirror.update().rows, len(files_in(folder)), games_in(folder)) == (12, 1, games)


def test_old_files_are_dropped_in_batches_and_their_rows_are_written_down(lab, folder):
    sizes = []
    for _ in range(26):
        clock.sleep(1)
        lab.play()
        report = katafleet.sync(lab.url, folder, keep_rows=120)
        sizes.append(report.rows)
        assert int((folder / "dropped_rows.txt").read_text()) == report.dropped_rows == 6 * len(sizes) - report.rows
    assert sizes[19:] == [120, 126, 132, 120, 126, 132, 120]
    assert katafleet.sync(lab.url, folder, keep_rows=1000).rows == 6 * 26


def test_a_start_with_keep_rows_reads_and_keeps_as_little_after_a_long_history_as_after_a_short_one(lab, folder):
    costs = []
    for commits in (5, 60):
        for _ in range(commits):
            clock.sleep(1)
            lab.play()
        katafleet.sync(lab.url, folder, keep_rows=12)
        requests = []
        with open_mirror(HookedStore(lab.store, requests.append), folder) as mirror:
            assert mirror.update().rows == 12
        costs.append((len(requests), len(list(sqlite3.connect(folder / keys.MIRROR_INDEX).iterdump()))))
    assert costs[0] == costs[1]


def test_a_file_that_has_grown_is_not_read_beyond_its_size(lab, folder):
    lab.play()
    (path,) = files_in(lab.url)
    with path.open("r+b") as file:
        file.truncate(1 << 40)
    (problem,) = katafleet.sync(lab.url, folder).problems
    assert "does not match the hash" in problem


@pytest.mark.parametrize("name", ["2026-12-01", "dec20", "7", "may", "20261228"])
def test_no_folder_of_a_job_or_net_reads_as_a_date(tmp_path, folder, name):
    lab = Lab(tmp_path / "store", name)
    lab.switch(name)
    lab.play()
    katafleet.sync(lab.url, folder)
    (path,) = (it.relative_to(folder) for it in files_in(folder))
    assert (Path(lab.url) / path).exists() and keys.in_mirror(f"{name}/{name}/tdata/{path.name}") == str(path)
    for part in path.parts[:-1]:
        with pytest.raises(ParserError):
            parse(part)


def test_one_jobs_gates_can_be_mirrored_with_it(lab, folder):
    lab.play()
    gate = new_match(lab.store, "main/gate-1", games=2, parent=lab.job.id, required_share=0.5)
    FakeWorker(lab.store, gate).drain()
    reconcile(lab.store, gate.id)
    for matches in (False, True):
        katafleet.sync(lab.url, folder, job="main", matches=matches)
        assert len(list(folder.glob("_matches/main/gate-1/*.sgfs"))) == matches


def test_someone_elses_manifest_is_not_overwritten(lab, folder):
    folder.mkdir()
    (folder / "manifest.json").write_text(json.dumps({"mine": 1}))
    with pytest.raises(katafleet.InputError, match="is not katafleet's"):
        katafleet.sync(lab.url, folder)


def test_a_watching_mirror_notices_that_a_retraction_was_lost_with_a_restored_backup(lab, folder):
    lab.play()
    lab.leave()
    katafleet.retract(lab.url, node="a", yes=True)
    with open_mirror(lab.store, folder) as mirror:
        mirror.update()
        shutil.rmtree(Path(lab.url, keys.retractions(1)).parent)
        with pytest.raises(katafleet.InputError, match="no longer has a retraction"):
            mirror.update()
