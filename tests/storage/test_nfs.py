"""A store on NFS, whose clients remember "not found": every node sees each other's writes at once."""

import random

import pytest

import katafleet
from katafleet.coordinator.nets.sources import open_source
from katafleet.storage import JobReader, announce_net, connect, open_store, reconcile
from katafleet.storage.data.audit import confirm_games
from katafleet.storage.lanes.retractions import RetractionLog
from tests.storage.data.lab import Lab, games_in
from tests.storage.doubles import FakeWorker, MemoryStore, leftovers, new_job, published
from tests.storage.nfs import Nfs


@pytest.fixture
def nfs(tmp_path, monkeypatch):
    return Nfs(tmp_path, monkeypatch)


def test_the_model_remembers_a_miss_until_the_folder_is_read(nfs, tmp_path):
    with nfs.on("a"):
        assert not (tmp_path / "file").exists()
    (tmp_path / "file").touch()
    with nfs.on("a"):
        assert not (tmp_path / "file").exists()
        assert list(tmp_path.glob("*"))
        assert (tmp_path / "file").exists()


@pytest.mark.parametrize("seed", range(4))
def test_each_request_gets_the_answer_that_one_machine_would(nfs, tmp_path, seed):
    rng, store, expected = random.Random(seed), connect(str(tmp_path / "deep/store")), MemoryStore()
    names = ["1", "a/1", "a/2", "a/b/c/1", "d/e/1"]
    for step in range(80):
        key, other = rng.sample(names, 2)
        method, *arguments = rng.choice(
            [
                *((method, key) for method in ("get", "exists", "delete")),
                *((method, key, b"%d" % step) for method in ("put", "create")),
                ("get_start", key, 1),
                ("move", key, other, 0.0),
            ]
        )
        with nfs.on(rng.choice("ab")):
            assert getattr(store, method)(*arguments) == getattr(expected, method)(*arguments), (step, method, key)
        folder = rng.choice(["a/", "a/b/c/", "d/e/"])
        with nfs.on(rng.choice("ab")):
            assert {it.key for it in store.list(folder)} == {it.key for it in expected.list(folder)}


def test_nodes_that_take_and_adopt_each_others_lanes_find_no_damage(nfs, tmp_path, caplog):
    rng, store = random.Random(0), open_store(str(tmp_path / "store"), create=True)
    job, workers = new_job(store, games=30), {}
    for _ in range(15):
        with nfs.on(node := rng.choice("abc")):
            worker = workers.pop(node, None) or FakeWorker(store, job)
            worker.adopt(2)
            worker.claim(2)
            worker.play(finish=1, release=(leaves := rng.random() < 0.4))
            if not leaves:
                workers[node] = worker
    for node in "abc":
        with nfs.on(node):
            (workers.get(node) or FakeWorker(store, job)).drain()
    with nfs.on("a"):
        assert reconcile(store, job.id).job.state == "finished"
        assert confirm_games(store, job) == (30, 30)
    assert (published(store, ".npz"), leftovers(store)) == (list(range(30)), [])
    assert not [record for record in caplog.records if record.levelname != "INFO"]


def test_changes_nets_and_retractions_reach_a_node_and_its_mirror_at_once(nfs, tmp_path):
    lab = Lab(tmp_path / "store")
    reader, rules = JobReader(lab.store), RetractionLog(lab.store)

    def seen():
        with nfs.on("reader"):
            (snapshot,) = reader.read_all(lambda _: True)
            report = katafleet.sync(lab.url, tmp_path / "mirror")
            return snapshot.state, snapshot.net.name, snapshot.games, rules.read().number, report.problems

    assert seen() == ("active", "net", 0, 0, [])
    good, _ = lab.play("good"), lab.play("bad")
    assert seen() == ("active", "net", 4, 0, [])
    lab.leave()
    katafleet.retract(lab.url, node="bad", yes=True)
    announce_net(lab.store, lab.job.id, "newer", b"newer")
    reconcile(lab.store, lab.job.id, "paused")
    assert seen() == ("paused", "newer", 2, 1, [])
    assert games_in(tmp_path / "mirror") == good


@pytest.mark.parametrize("source", ["models", "models/net.bin.gz"])
def test_a_model_source_that_appears_or_is_replaced_is_seen_at_once(nfs, tmp_path, source):
    files = open_source(str(tmp_path / source))
    with nfs.on("a"), pytest.raises(katafleet.InputError, match="does not exist"):
        files()
    for data in (b"first", b"the second"):
        connect(str(tmp_path)).put("models/net.bin.gz", data)
        with nfs.on("a"):
            assert [(file.size, file.read()) for file in files()] == [(len(data), data)]
