"""A store that an earlier release wrote must still be resumed. Never write this fixture again: add one beside it."""

import shutil

import katafleet
from katafleet.configs import parse_config
from katafleet.coordinator.jobs.drafts import Draft
from katafleet.coordinator.jobs.resuming import job_for
from katafleet.storage import JobReader, Jobs, ProgressReader, last_commit, open_store, reconcile
from katafleet.storage.data.retracting import settle
from katafleet.storage.lanes.recovery import saved_games
from katafleet.worker.games.record import config_revision_of
from katafleet.worker.verify import verify
from tests.support import DATA


def test_a_store_of_format_1_is_resumed(tmp_path, start):
    """Its job of 7 games was stopped with 3 finished and 4 saved."""
    store = open_store(str(shutil.copytree(DATA / "store-v1", tmp_path / "old")), create=True)
    before = verify(store.url)
    assert (before.games, before.rows, before.problems) == (3, 9, [])
    spec = Jobs(store).get(1).spec
    config = parse_config(spec.config_text)
    with job_for(store, Draft(spec.replace(config_text=config.to_text()), config)) as (job, resumed):
        running = start(store, job)
    assert (resumed, running.outcome()) == (True, "finished")
    status, after = running.worker.status(), verify(store.url)
    assert (status.resumed_games, status.counters.bad_saves) == (4, 0)
    assert (after.games, after.duplicate_games, after.problems) == (7, 0, [])


def test_a_gate_of_format_1_is_resumed(tmp_path, start):
    """It was stopped with some games finished, some saved, and no verdict."""
    store = open_store(str(shutil.copytree(DATA / "store-v1-gate", tmp_path / "old")), create=True)
    before, job = ProgressReader(store, 1).read(), Jobs(store).get(1)
    assert before.tally.games == verify(store.url).games > 0
    running = start(store, job)
    assert running.outcome() == "finished"
    status, after = running.worker.status(), JobReader(store).read(1)
    assert (status.resumed_games, status.counters.bad_saves) == (before.saved_games, 0)
    assert (before.saved_games > 0, after.verdict is not None, verify(store.url).problems) == (True, True, [])


def test_a_job_of_the_first_release_is_changed_and_finishes_its_saved_games(tmp_path, start):
    store = open_store(str(shutil.copytree(DATA / "store-v1", tmp_path / "old")), create=True)
    job = katafleet.change(store.url, "run-1", overrides=["maxVisits=12"], games=9)
    running = start(store, job)
    assert (running.outcome(), running.worker.status().counters.bad_saves) == ("finished", 0)
    assert (running.worker.status().resumed_games, verify(store.url).games, verify(store.url).problems) == (4, 9, [])


def test_an_edited_job_of_format_1_is_resumed(tmp_path, start):
    """It had no end and was given one. It has saved games of two config revisions, and a file that is retracted."""
    store = open_store(str(shutil.copytree(DATA / "store-v1-edited", tmp_path / "old")), create=True)
    job = Jobs(store).get(1)
    assert set(map(config_revision_of, saved_games(store, job, last_commit(store, job, 0)).values())) == {0, 1}
    settle(store)  # as a coordinator does when it starts
    running = start(store, reconcile(store, job.id).job)
    assert (running.outcome(), running.worker.status().counters.bad_saves) == ("finished", 0)
    assert verify(store.url).games == job.spec.games
    restored = katafleet.restore(store.url)
    assert (restored.files, verify(store.url).games, verify(store.url).problems) == (
        1,
        job.spec.games + restored.games,
        [],
    )


def test_a_joined_mirror_of_format_1_keeps_its_rows_and_carries_on(tmp_path, start):
    """Its store had a node's files retracted, and has since lost its oldest rows, which only the mirror still has."""
    store = open_store(str(shutil.copytree(DATA / "mirror-v1/store", tmp_path / "store")), create=True)
    folder = shutil.copytree(DATA / "mirror-v1/mirror", tmp_path / "mirror")
    before, files = verify(str(folder)), {path.read_bytes() for path in folder.rglob("*.npz")}
    report = katafleet.sync(store.url, folder)
    assert (report.games, report.rows, report.new_rows, report.problems) == (before.games, before.rows, 0, [])
    assert {path.read_bytes() for path in folder.rglob("dec20/**/*.npz")} == set()
    assert {path.read_bytes() for path in folder.rglob("*.npz")} == files
    assert (verify(str(folder)).problems, katafleet.data_stats(folder).total.rows) == ([], before.rows)

    running = start(store, Jobs(store).get(1))
    running.until(lambda status: status.committed_games)
    running.stop()
    restored = katafleet.restore(store.url, node="bad").rows
    report, after = katafleet.sync(store.url, folder), verify(str(folder))
    assert report.rows == after.rows == before.rows + restored + running.worker.status().committed_rows
    assert (restored > 0, after.problems, katafleet.get_job(store.url, "dec20").rows) == (True, [], after.rows)
