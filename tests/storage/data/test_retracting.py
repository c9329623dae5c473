"""Retractions, with the job's totals, its end and its row cap."""

import pytest

import katafleet
from katafleet.storage import JobReader, reconcile
from katafleet.storage.data.audit import confirm_games
from katafleet.storage.data.retracting import settle
from katafleet.storage.lanes.retractions import RetractionLog
from katafleet.storage.mirror.mirror import open_mirror
from katafleet.storage.records.origins import Selection
from tests.storage.data.lab import Killed, Lab, games_in


def test_games_that_a_bad_node_or_net_began_go_and_no_others(lab):
    bad_node, first_net = lab.origin("bad"), lab.origin("a")
    lab.switch("net", b"other weights")
    of_node, of_net, good = lab.play(begun_by=[bad_node]), lab.play(begun_by=[first_net]), lab.play()
    assert katafleet.retract(lab.url, node="bad", yes=True).games == 2
    assert games_in(lab.url) == of_net + good
    assert katafleet.retract(lab.url, net=first_net.net_sha256[:8], yes=True).unchanged_files == 1
    assert games_in(lab.url) == good
    katafleet.restore(lab.url, node="bad")
    assert games_in(lab.url) == of_node + good


def test_a_commit_that_was_under_way_is_retracted_too_and_a_later_one_is_not(lab, tmp_path):
    lab.play()
    lab.prepare()
    katafleet.retract(lab.url, node="a", yes=True)
    lab.lanes["a"].flush()
    assert (katafleet.sync(lab.url, tmp_path / "m").rows, list(katafleet.read_rows(lab.url))) == (0, [])
    later = lab.play()
    settle(lab.store)
    assert (games_in(lab.url), lab.info().games) == (later, 2)
    assert all(rule.is_settled for rule in RetractionLog(lab.store).read().rules)


def test_a_killed_retraction_reaches_a_watching_mirror(lab, tmp_path, monkeypatch):
    lab.play()
    with open_mirror(lab.store, tmp_path / "m") as mirror:
        assert mirror.update().games == 2
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr("os.replace", lambda *_, **__: (_ for _ in ()).throw(Killed))
            katafleet.retract(lab.url, job="main", yes=True)
        assert (mirror.update().games, games_in(tmp_path / "m")) == (0, [])


def test_retracted_rows_leave_the_row_cap_and_the_end_by_rows(tmp_path):
    lab = Lab(tmp_path, rows_per_net=6)
    lab.play()
    assert lab.info().capped
    katafleet.retract(lab.url, node="a", yes=True)
    assert (lab.info().capped, lab.info().rows, katafleet.status(lab.url).totals.rows) == (False, 0, 0)
    assert katafleet.change(lab.url, "main", rows=3).state == "active"
    lab.play("b")
    lab.leave()
    settle(lab.store)
    assert reconcile(lab.store, 1).job.state == "finished"


@pytest.mark.parametrize("restores", [False, True])
def test_a_job_of_games_plays_others_in_place_of_retracted_ones(tmp_path, restores):
    lab = Lab(tmp_path, games=6)
    lab.play("bad"), lab.play("good"), lab.play("good")
    lab.leave()
    katafleet.retract(lab.url, node="bad", yes=True)
    assert (reconcile(lab.store, 1).job.state, lab.info().games) == ("active", 4)
    katafleet.restore(lab.url, node="bad") if restores else (lab.play("good"), lab.leave())
    job = reconcile(lab.store, 1).job
    assert (job.state, job.spec.games, confirm_games(lab.store, job), len(games_in(lab.url))) == (
        "finished",
        6,
        (6, 18),
        6,
    )


def test_a_job_does_not_finish_on_games_whose_retraction_was_killed(tmp_path):
    lab = Lab(tmp_path, games=2)
    lab.play()
    lab.leave()
    RetractionLog(lab.store).add(Selection(node="a"), restores=False, above=0)
    assert reconcile(lab.store, 1).job.state == "active"
    settle(lab.store)
    assert (reconcile(lab.store, 1).job.games_to_play, JobReader(lab.store).read(1).games) == (4, 0)


def test_an_ended_job_shows_the_games_that_are_left(tmp_path):
    lab = Lab(tmp_path, games=4)
    lab.play("a"), lab.play("b")
    lab.leave()
    reconcile(lab.store, 1)
    katafleet.retract(lab.url, node="a", yes=True)
    assert [(job.state, job.games) for job in katafleet.list_jobs(lab.url)] == [("finished", 2)]
