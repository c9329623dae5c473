"""`data prune`."""

from pathlib import Path

import pytest

import katafleet
from katafleet.common import clock
from katafleet.storage import Batch, Fenced, JobReader, keys, reconcile, release_lane, withdraw_net
from katafleet.storage.data import archive
from katafleet.storage.data.audit import confirm_games
from tests.storage.data.lab import Lab, games_in
from tests.storage.doubles import FakeWorker, new_match
from tests.support import in_process


def contents(url):
    return {path: path.read_bytes() for path in Path(url).rglob("*") if path.is_file()}


def test_old_data_goes_while_the_job_plays_and_the_totals_stay(lab, tmp_path):
    old = lab.play()
    katafleet.sync(lab.url, tmp_path / "early")
    clock.sleep(7200)
    new, before = lab.play(), contents(lab.url)
    preview = katafleet.prune(lab.url, until="1h")
    assert (preview.done, preview.rows, contents(lab.url)) == (False, 6, before)
    report = katafleet.prune(lab.url, until="1h", yes=True)
    freed = sum(len(data) for path, data in before.items() if not path.exists())
    assert (report.kinds, report.kinds["data"].freed_bytes) == (preview.kinds, freed)
    new += lab.play()
    assert (games_in(lab.url), lab.info().rows, katafleet.prune(lab.url, until="1h").rows) == (new, 18, 0)
    assert [entry.pruned for entry in katafleet.list_data(lab.url)] == [True, False, False]
    for folder, games, dropped in (("early", old + new, 0), ("late", new, 6)):
        synced = katafleet.sync(lab.url, tmp_path / folder)
        assert (synced.problems, synced.dropped_rows, games_in(tmp_path / folder)) == ([], dropped, games)


def test_with_no_selection_no_game_is_deleted(lab):
    games = lab.play()
    result = in_process("data", "prune", lab.url, "--yes")
    assert (result.returncode, games_in(lab.url)) == (0, games)
    assert "training data" in result.stdout and "only if an option selects them" in result.stdout


def test_an_ended_job_shrinks_and_can_still_be_listed_checked_and_retracted(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "COMMITS_PER_VOLUME", 4)
    lab = Lab(tmp_path / "store", games=20)
    kept = [game for _ in range(9) for game in lab.play("a")]
    lab.play("b")
    lab.leave()
    job, listed = reconcile(lab.store, 1).job, katafleet.list_data(lab.url)
    katafleet.sync(lab.url, tmp_path / "m", join=True)
    assert katafleet.prune(lab.url, yes=True).jobs == ["main"]
    assert (len(list(lab.store.list(keys.commits(1)))), list(lab.store.list(keys.claims(1)))) == (2, [])
    assert (katafleet.list_data(lab.url), katafleet.prune(lab.url).jobs) == (listed, [])
    katafleet.prune(lab.url, job="main", yes=True)
    lab.store.delete(keys.ENDED_JOBS)
    assert (games_in(lab.url), lab.info().games, confirm_games(lab.store, job)) == ([], 20, (20, 60))
    katafleet.retract(lab.url, node="b", yes=True)
    assert (katafleet.sync(lab.url, tmp_path / "m").problems, games_in(tmp_path / "m")) == ([], kept)


@pytest.mark.parametrize("commits", [0, 1])
def test_a_frozen_worker_cannot_commit_into_an_archived_lane(lab, commits):
    lab.prepare(count=0), lab.lanes["a"].flush() if commits else None
    frozen = lab.lanes.pop("a")
    release_lane(lab.store, lab.job, 0)
    lab.play(), lab.play(), lab.leave()
    reconcile(lab.store, 1, "cancelled")
    katafleet.prune(lab.url, yes=True)
    with pytest.raises(Fenced):
        frozen.commit(Batch()) if commits else frozen.flush()


def test_an_open_job_keeps_the_nets_that_it_may_go_back_to(lab):
    nets = {}
    for name in "123456":
        lab.switch(name)
        nets[name] = lab.net
    withdraw_net(lab.store, nets["5"], "it is broken", only_in_fp16=False)
    lab.store.put(unknown := keys.net("0" * 64), b"about to be announced")
    assert katafleet.prune(lab.url, yes=True).nets == ["net", "1", "2", "5"]
    assert {entry.key for entry in lab.store.list(keys.NETS)} == {unknown, *(keys.net(nets[it].sha256) for it in "346")}


def test_a_match_keeps_its_result_and_an_open_one_its_records_and_nets(lab):
    ended, playing = (new_match(lab.store, name, games=4) for name in ("ended", "playing"))
    FakeWorker(lab.store, ended).drain()
    (player := FakeWorker(lab.store, playing)).claim(1), player.play(finish=1)
    tally = reconcile(lab.store, ended.id).progress.tally
    clock.sleep(10)
    assert katafleet.prune(lab.url, until="1s", yes=True).nets == []
    lab.store.delete(keys.ENDED_JOBS)
    assert JobReader(lab.store).read(ended.id).progress.tally == tally
    assert [path.parent.name for path in Path(lab.url).rglob("*.sgfs")] == ["playing"]
