"""`model publish`."""

import os

import pytest

import katafleet
from katafleet.coordinator.nets.publishing import Publisher
from katafleet.coordinator.nets.sources import open_source
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.backends.s3 import S3Store
from tests.coordinator.fleet import add_net


@pytest.fixture(params=["local", "s3"])
def destination(request, tmp_path):
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "published")


def export(folder, *names, broken=False):
    """Each is newer than the last, whatever its name."""
    for name in names:
        count = len(list(folder.glob("*")))
        add_net(folder, name, seed=count, broken=broken)
        os.utime(folder / name / "model.bin.gz", (1e9 + count, 1e9 + count))


def offered(source):
    return [offer.name for offer in open_source(source)()]


def test_nets_keep_their_order_and_an_old_one_is_never_the_newest(tmp_path, destination, monkeypatch):
    folder, newest = tmp_path / "models", []
    export(folder, "z", "s9", "s10")
    for kind in (LocalStore, S3Store):
        for method in ("put", "delete"):
            write = getattr(kind, method)

            def watched(self, *arguments, write=write):
                write(self, *arguments)
                newest.extend(offered(destination)[:1])

            monkeypatch.setattr(kind, method, watched)
    assert katafleet.publish(folder, destination) == katafleet.Published(["z", "s9", "s10"], "s10")
    assert (offered(destination), set(newest)) == (["s10", "s9", "z"], {"s10"})
    assert katafleet.publish(folder, destination).uploaded == []


def test_a_bulk_copy_in_the_wrong_order_is_put_right(tmp_path):
    folder, destination = tmp_path / "models", tmp_path / "published"
    export(folder, "a", "b")
    for age, name in enumerate("ab"):
        LocalStore(destination).put(f"{name}/model.bin.gz", (folder / name / "model.bin.gz").read_bytes(), 1.1e9 - age)
    assert katafleet.publish(folder, destination).uploaded == ["b"]
    assert offered(str(destination)) == ["b", "a"]


def test_a_watch_passes_over_a_half_written_net_until_it_is_whole(tmp_path, destination):
    folder = tmp_path / "models"
    export(folder, "s1")
    export(folder, "s2", broken=True)
    publisher = Publisher(str(folder), destination)
    first, second = publisher.publish(), publisher.publish()
    assert (first.uploaded, len(first.problems), second.uploaded, second.problems) == (["s1"], 1, [], [])
    (folder / "s2/model.bin.gz").write_bytes((folder / "s1/model.bin.gz").read_bytes())
    assert (publisher.publish().uploaded, offered(destination)) == (["s2"], ["s2", "s1"])


def test_a_publisher_that_was_killed_is_completed_by_the_next(tmp_path, monkeypatch):
    folder, destination = tmp_path / "models", tmp_path / "published"
    export(folder, "s1", "s2")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(LocalStore, "delete", None)
        katafleet.publish(folder, destination)
    assert offered(str(destination)) == ["s2"]
    assert (katafleet.publish(folder, destination).uploaded, offered(str(destination))) == ([], ["s2", "s1"])


def test_a_nets_own_folder_keeps_its_name_and_overlapping_folders_are_refused(tmp_path):
    export(tmp_path / "models", "s1")
    katafleet.publish(tmp_path / "models/s1", tmp_path / "published")
    assert offered(str(tmp_path / "published")) == ["s1"]
    with pytest.raises(katafleet.InputError, match="overlaps"):
        katafleet.publish(tmp_path / "models", tmp_path / "models/copy")


def test_a_rollback_and_a_deletion_at_the_destination_are_left_alone(tmp_path):
    folder, destination = tmp_path / "models", tmp_path / "published"
    export(folder, "old", "good", "bad")
    katafleet.publish(folder, destination)
    os.utime(destination / "bad/model.bin.gz", (1.1e9, 1.1e9))
    (destination / "old/model.bin.gz").unlink()
    for path in folder.glob("*/model.bin.gz"):  # as when the trainer's folder is copied to another disk
        os.utime(path, (path.stat().st_mtime + 10,) * 2)
    assert (katafleet.publish(folder, destination).uploaded, offered(str(destination))) == ([], ["good", "bad"])

    add_net(folder, "found-late", seed=9)
    os.utime(folder / "found-late/model.bin.gz", (1e8, 1e8))
    assert (katafleet.publish(folder, destination).uploaded, offered(str(destination))[0]) == (["found-late"], "good")
    export(folder, "next")
    os.utime(folder / "next/model.bin.gz", (1.2e9, 1.2e9))
    assert (katafleet.publish(folder, destination).uploaded, offered(str(destination))[0]) == (["next"], "next")
    os.utime(folder / "good/model.bin.gz", (1.3e9, 1.3e9))  # a rollback on the trainer's side
    assert (katafleet.publish(folder, destination).uploaded, offered(str(destination))[0]) == (["good"], "good")
