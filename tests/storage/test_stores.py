"""What both kinds of store promise, and what the S3 one survives."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.storage import StoreUnavailable, connect, keys, open_store, read_status, write_status
from katafleet.storage.backends import s3
from katafleet.storage.backends.local import LocalStore


def test_objects_round_trip(store):
    assert store.get("a/b") is None
    assert not store.exists("a/b")
    store.put("a/b", b"one")
    store.put("a/b", b"two")
    assert store.get("a/b") == b"two"
    assert store.move("a/b", "c%20d+e/f/g", 1000.0)
    assert not store.move("a/b", "c%20d+e/f/g", 1000.0)
    assert [(entry.key, entry.size) for entry in store.list("c%20d+e/")] == [("c%20d+e/f/g", 3)]
    assert list(store.folders("c%20d+e/")) == ["c%20d+e/f/"]
    store.delete("c%20d+e/f/g")
    store.delete("c%20d+e/f/g")
    assert list(store.list("c%20d+e/")) == list(store.list("never/")) == []


def test_one_of_many_racing_creators_wins(store):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: store.create("key", b"%d" % number), range(8)))
    assert sum(won) == 1
    assert store.get("key") == b"%d" % won.index(True)


def test_a_listing_goes_on_past_its_first_page(s3_url):
    store = connect(s3_url)
    store._client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=2)
    )
    for number in range(5):
        store.put(f"many/{number}/x", b"")
    assert len(list(store.list("many/"))) == len(list(store.folders("many/"))) == 5


@pytest.mark.parametrize("fault", ["409", "503", "lost_reply"])
def test_a_create_that_meets_a_fault_still_knows_who_won(proxy, s3_url, fault):
    store = connect(s3_url)
    proxy.inject(fault, 2)
    assert store.create("key", b"mine")
    assert proxy.injected[fault] == 2
    proxy.inject(fault)
    assert not store.create("key", b"another's")
    assert store.get("key") == b"mine"


def test_an_outage_is_named_and_passes(proxy, s3_url, monkeypatch):
    monkeypatch.setattr(s3, "RETRY_SECONDS", 0.2)
    store = connect(s3_url)
    proxy.outage(True)
    with pytest.raises(StoreUnavailable, match=f"no answer from {proxy.endpoint}"):
        store.put("key", b"data")
    proxy.outage(False)
    assert store.create("key", b"data")


def test_a_missing_bucket_is_named(s3_url):
    with pytest.raises(InputError, match="no bucket named absent"):
        open_store("s3://absent/data", create=True)


def test_wrong_credentials_are_named_and_not_shown(s3_url, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    with pytest.raises(InputError, match="credentials were refused") as caught:
        open_store(s3_url, create=True)
    assert "not-the-secret" not in str(caught.value)


def test_missing_credentials_are_named(s3_url, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_CONTAINER") or "ACCESS_KEY" in name]:
        monkeypatch.delenv(name)
    with pytest.raises(InputError, match="no credentials were found"):
        open_store(s3_url)


def test_a_store_that_ignores_the_condition_is_refused(s3_url, monkeypatch):
    monkeypatch.setattr(s3.S3Store, "put_if_absent", lambda store, key, data: store._put(key, data))
    with pytest.raises(InputError, match="games could be doubled"):
        open_store(s3_url, create=True)


@pytest.mark.parametrize("url", ["", "gs://bucket/x", "https://example.invalid/x", "s3:/bucket", "s3://", "s3://a b/c"])
def test_what_is_not_a_store_is_refused(url):
    with pytest.raises(InputError, match="s3://BUCKET/PREFIX"):
        connect(url)


def test_reading_makes_no_store(tmp_path):
    with pytest.raises(InputError, match="no katafleet store"):
        open_store(str(tmp_path / "typo"))
    assert not (tmp_path / "typo").exists()


def test_a_path_through_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        open_store(str(tmp_path / "file"), create=True)
    with pytest.raises(InputError, match="Not a directory"):
        open_store(str(tmp_path / "file" / "store"), create=True)


def test_a_newer_format_is_refused(store):
    store.put(keys.FORMAT, b'{"format":3,"anything":"else"}')
    with pytest.raises(InputError, match=r"format 3.*upgrade"):
        open_store(store.url, create=True)


def test_a_full_disk_leaves_no_part_of_a_file(tmp_path, monkeypatch):
    store = open_store(str(tmp_path), create=True)

    def full(_):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreUnavailable, match="No space left"):
        store.create("key", b"data")
    assert {entry.key for entry in store.list()} == {keys.FORMAT, keys.IDENTITY}


def test_only_old_scratch_files_are_removed(tmp_path):
    store = LocalStore(tmp_path)
    store.put(f"{keys.SCRATCH}old", b"", modified=1000.0)
    store.put(f"{keys.SCRATCH}new", b"")
    open_store(store.url, create=True)
    assert [entry.key for entry in store.list(keys.SCRATCH)] == [f"{keys.SCRATCH}new"]


def test_the_status_round_trips(store):
    assert read_status(store) is None
    write_status(store, {"nodes": [{"name": "<b>", "rate": 1.5}]})
    assert read_status(store)[0] == {"nodes": [{"name": "<b>", "rate": 1.5}]}


@given(st.text(max_size=150), st.text(max_size=150))
def test_any_name_gives_one_harmless_folder_of_its_own(name, other):
    folder = keys.folder_for(name)
    assert folder.count("/") == 1
    assert folder[0] not in "._"
    assert len(folder) <= 255
    assert keys.is_data_key(keys.rows_file(folder, other, "0A"))
    assert (folder == keys.folder_for(other)) == (name == other)


def test_a_volumes_lost_and_found_is_not_read(tmp_path):
    store = LocalStore(tmp_path)
    store.put("lost+found/tdata/0A.npz", b"")
    assert list(store.list()) == []
    assert list(store.folders()) == [keys.FLEET]
