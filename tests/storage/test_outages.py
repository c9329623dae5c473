"""Stores that are unmounted or replaced, gateways that answer for them, and mirrors in trouble."""

import errno
import logging
import os
import shutil
from contextlib import suppress

import pytest

from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.storage import Jobs, StoreUnavailable, keys, open_job, open_store
from katafleet.storage.backends import s3
from katafleet.storage.lanes.commits import read_commit
from katafleet.storage.mirror.mirror import open_mirror
from tests.storage.doubles import (
    LAPSED,
    FakeWorker,
    HookedStore,
    MemoryStore,
    force_state,
    leftovers,
    new_job,
    published,
)


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("stand_in", ["nothing", "an empty folder", "another store"])
def test_a_folder_that_goes_at_any_request_of_a_commit_is_an_outage_and_nothing_is_written_in_its_place(
    tmp_path, stand_in
):
    root, away, other = tmp_path / "store", tmp_path / "away", tmp_path / "other"
    inner = open_store(str(root), create=True)
    store = HookedStore(inner)
    player = FakeWorker(store, new_job(inner, games=1000))
    if stand_in == "another store":
        new_job(open_store(str(other), create=True), games=1000)
    elif stand_in == "an empty folder":
        other.mkdir()
    untouched = files_under(other)

    def unmount_at(left):
        def hook(_):
            if next(left, None) == 0:
                root.rename(away)
                if other.exists():
                    root.symlink_to(other)

        return hook

    for games in range(1, 100):
        player.claim(1)
        store.hook = unmount_at(iter(range(games - 1, -1, -1)))
        with suppress(StoreUnavailable):
            player.play(finish=1)
        if not away.exists():
            break
        assert root.is_symlink() or not root.exists()
        with pytest.raises(StoreUnavailable, match="replaced" if stand_in == "another store" else "is gone"):
            inner.exists("anything")
        root.unlink(missing_ok=True)
        away.rename(root)
        player.lane.flush()
    assert games > 15
    assert files_under(other) == untouched
    assert published(inner, ".npz") == published(inner, ".sgfs") == list(range(games))


def test_a_new_worker_waits_for_the_store_of_its_job(tmp_path):
    job = new_job(open_store(str(tmp_path / "store"), create=True))
    new_job(open_store(str(tmp_path / "other"), create=True))
    for name in ("other", "absent"):
        with pytest.raises(StoreUnavailable):
            open_job(str(tmp_path / name), job.id, job.uid)
    assert open_job(str(tmp_path / "store"), job.id, job.uid)[1] == job


@pytest.mark.parametrize("key", [keys.FORMAT, keys.IDENTITY])
@pytest.mark.parametrize("damage", [None, b"", b'{"format":1,"crc32":"0'])
def test_a_store_outlives_the_damage_of_its_marks(tmp_path, key, damage):
    running = open_store(str(tmp_path), create=True)
    job, mark = new_job(running), running.get(keys.FORMAT)
    running.delete(key) if damage is None else running.put(key, damage)
    for store in (running, open_store(running.url), open_store(running.url, create=True)):
        assert Jobs(store).all() == [job]
    assert running.get(keys.FORMAT) == mark


@pytest.mark.parametrize("fault", ["plain_404", "plain_404_on_copy", "no_such_source", "no_such_key", "empty_listing"])
def test_false_replies_in_a_commit_lose_nothing(proxy, s3_url, fault):
    store = open_store(s3_url, create=True)
    player = FakeWorker(store, new_job(store))
    for count in (1, 2):
        player.claim(1)
        proxy.inject(fault, count)
        player.play(finish=1)
        assert not proxy.waiting
    assert published(store, ".npz") == published(store, ".sgfs") == [0, 1]
    assert leftovers(store) == []


def test_a_worker_that_dies_as_it_commits_loses_no_file_that_was_staged_elsewhere():
    inner = MemoryStore()
    store, job = HookedStore(inner), new_job(inner, games=2)
    player = FakeWorker(store, job, LAPSED)
    player.claim(2)
    forgotten = []

    def hook(request):
        if request == "reply to put" and len(forgotten) < 2:
            forgotten.append(inner.objects.popitem())
        if request == "reply to put_if_absent":
            raise StoreUnavailable("killed")

    store.hook = hook
    with pytest.raises(StoreUnavailable, match="killed"):
        player.play(finish=2)
    FakeWorker(inner, job)
    assert published(inner, ".npz") == published(inner, ".sgfs") == [0, 1]


def test_a_create_that_went_elsewhere_does_not_count(proxy, s3_url):
    store = open_store(s3_url, create=True)
    proxy.inject("forgotten_write")
    with pytest.raises(StoreUnavailable, match="does not have it"):
        store.create("key", b"data")
    assert store.create("key", b"data")


def test_a_bucket_in_which_nothing_is_found_is_an_outage_and_not_damage(proxy, s3_url):
    store = open_store(s3_url, create=True)
    job = new_job(store, games=2)
    player = FakeWorker(store, job)
    player.claim(2)
    proxy.gone(True)
    for step in (lambda: read_commit(store, job.id, 0, 1), lambda: player.play(finish=2), Jobs(store).all):
        with pytest.raises(StoreUnavailable, match="is gone"):
            step()
    proxy.gone(False)
    player.lane.flush()
    assert published(store, ".npz") == published(store, ".sgfs") == [0, 1]


def test_a_gateways_404_is_named_and_never_taken_for_absence(proxy, s3_url, monkeypatch):
    monkeypatch.setattr(s3, "RETRY_SECONDS", 0.0)
    store = open_store(s3_url, create=True)
    proxy.inject("plain_404")
    with pytest.raises(StoreUnavailable, match="answered 404, and not as S3 does"):
        store.exists("anything")


def test_an_expired_token_is_named_and_renewed_credentials_are_read(proxy, s3_url, monkeypatch):
    proxy.inject("expired_token")
    with pytest.raises(InputError, match="token has expired"):
        open_store(s3_url)
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "stale")
    store = s3.S3Store(s3_url)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    proxy.inject("expired_token")
    with pytest.raises(StoreUnavailable, match="token has expired"):
        store.put("key", b"data")
    assert store.create("key", b"data")


def interrupt():
    raise KeyboardInterrupt


def watch(store, folder, monkeypatch, *pauses):
    """Returns the reports that `sync --watch` shows, with each of `pauses` called between two passes."""
    steps, shown = iter([*pauses, interrupt]), []
    monkeypatch.setattr(clock, "sleep", lambda _: next(steps)())
    with open_mirror(store, folder) as opened, pytest.raises(KeyboardInterrupt):
        opened.watch(0, shown.append)
    return shown


def test_a_full_mirror_gets_one_message_that_names_it_and_is_caught_up(tmp_path, monkeypatch, caplog):
    store, folder = open_store(str(tmp_path / "store"), create=True), tmp_path / "mirror"
    player, write = FakeWorker(store, new_job(store, games=2)), os.fsync
    player.claim(2)

    def fill_disk():
        monkeypatch.setattr(os, "fsync", full_disk)

    def free_disk():
        monkeypatch.setattr(os, "fsync", write)

    def full_disk(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def nothing():
        pass

    with caplog.at_level(logging.INFO):
        steps = (lambda: (player.play(finish=2), fill_disk()), nothing, nothing, free_disk)
        shown = watch(store, folder, monkeypatch, *steps)
    failure, recovery = caplog.messages
    assert failure.startswith(f"cannot write {folder}/") and os.strerror(errno.ENOSPC) in failure
    assert recovery == "copying works again"
    assert (shown[-1].games, shown[-1].problems) == (2, [])


def test_a_mirror_that_is_unmounted_is_not_made_anew(tmp_path, monkeypatch, caplog):
    store, folder = open_store(str(tmp_path / "store"), create=True), tmp_path / "mirror"
    player = FakeWorker(store, new_job(store, games=2))
    player.claim(2)
    steps = (
        lambda: folder.rename(tmp_path / "away"),
        lambda: player.play(finish=2),
        lambda: (tmp_path / "away").rename(folder),
    )
    assert watch(store, folder, monkeypatch, *steps)[-1].games == 2
    assert f"the mirror {folder} is gone" in caplog.text
    assert len(list(folder.rglob("*.npz"))) == 1


def test_sync_names_a_finished_job_whose_commits_are_all_gone(tmp_path):
    store = open_store(str(tmp_path / "store"), create=True)
    job = new_job(store, games=2)
    FakeWorker(store, job).drain()
    force_state(store, job.id, "finished")
    for folder in (keys.WORK, f"{keys.FLEET}safeguards"):
        shutil.rmtree(store.root / folder)
    with open_mirror(store, tmp_path / "mirror") as opened:
        (problem,) = opened.update().problems
    assert "job ended with 2 games, and its commits hold 0" in problem
