"""A job's start positions reach its workers through the store."""

import shutil

import pytest

import katafleet
from katafleet.common.errors import InputError
from katafleet.storage import Jobs, announce_net, connect, open_store
from tests.position_files import position_line
from tests.worker.lane.driving import CONFIG, assert_exactly, net_file

GAME = b"(;SZ[5];B[bb];W[cc];B[dd])"


def submit(tmp_path, store, name, folder, **options):
    (tmp_path / "job.cfg").write_text(CONFIG)
    keys = ["startPosesProb=0.5", f"startPosesFromSgfDir={folder}", "hintPosesProb=1", f"hintPosesDir={folder}"]
    katafleet.submit(
        store.url, name, config=tmp_path / "job.cfg", overrides=[*keys, "dataBoardLen=7"], games=12, seed=1, **options
    )
    return Jobs(store).find(name)


def fill(folder):
    folder.put("deep/a.sgf", GAME)
    folder.put("b.hintposes.txt", position_line(xSize=7, board="......./" * 5).encode())


def test_they_are_stored_once_and_a_worker_needs_no_folder(tmp_path, store, start):
    fill(connect(str(tmp_path / "positions")))
    job, again = (submit(tmp_path, store, name, tmp_path / "positions") for name in ("first", "second"))
    assert job.spec.positions == again.spec.positions and len(list(store.list("_fleet/positions/"))) == 1
    shutil.rmtree(tmp_path / "positions")
    announce_net(store, job.id, "net", net_file(1))
    assert start(store, job).outcome() == "finished"
    assert_exactly(store, job, 12)
    records = b"".join(store.get(it.key) for it in store.list(job.folder) if it.key.endswith(".sgfs"))
    assert all(part in records for part in (b"gtype=sgfpos", b"gtype=hintpos", b"SZ[7:5]"))


def test_a_submitted_match_opens_from_the_store_on_a_larger_board_than_its_own(tmp_path, store, start):
    fill(connect(str(folder := tmp_path / "positions")))
    keys = f"nnModelFile=/dev/null bSizes=5 maxVisits=2 maxMovesPerGame=2 hintPosesProb=1 hintPosesDir={folder}"
    katafleet.submit(store.url, "duel", config="match", overrides=[*keys.split(), "storePollSeconds=0.05"], games=4)
    shutil.rmtree(folder)
    job = Jobs(store).find("duel")
    assert start(store, job).outcome() == "finished"
    records = b"".join(store.get(it.key) for it in store.list(job.folder) if it.key.endswith(".sgfs"))
    assert records.count(b"SZ[7:5]") == records.count(b";B[cc];W[db];") == records.count(b"v=8") == 4


def test_a_missing_folder_is_refused_before_there_is_a_job(tmp_path, store):
    with pytest.raises(InputError, match=r"startPosesFromSgfDir: cannot read the folder .*absent"):
        submit(tmp_path, store, "job", tmp_path / "absent")
    assert Jobs(store).all() == []


def test_a_bucket_gives_what_a_folder_does_and_the_nodes_own_folder_must_be_asked_for(tmp_path, s3_url):
    store, places = open_store(f"{s3_url}/fleet", create=True), (f"{s3_url}/positions", str(tmp_path / "positions"))
    for place in places:
        fill(connect(place))
    jobs = [submit(tmp_path, store, f"job{number}", it) for number, it in enumerate(places)]
    assert jobs[0].spec.positions == jobs[1].spec.positions is not None
    assert submit(tmp_path, store, "job", tmp_path / "absent", positions_on_nodes=True).spec.positions is None

    typo = [f"startPosesFromSgfDir={tmp_path}/typo"]
    with pytest.raises(InputError, match=r"typo.*--positions-on-nodes"):
        katafleet.change(store.url, "job0", overrides=typo)
    assert Jobs(store).get(1) == jobs[0]
    katafleet.change(store.url, "job0", overrides=typo, positions_on_nodes=True)
    assert Jobs(store).get(1).spec.positions is None
