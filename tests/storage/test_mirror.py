import os

import pytest

from katafleet.common.errors import InputError
from katafleet.storage import StoreUnavailable, keys, open_store
from katafleet.storage.mirror.mirror import open_mirror
from katafleet.worker.verify import verify
from tests.storage.doubles import HookedStore
from tests.storage.real_games import commit_games, new_lane, rows_of


def sync(store, folder, job=None):
    with open_mirror(store, folder, job) as mirror:
        return mirror.update()


@pytest.fixture
def local(tmp_path):
    return open_store(str(tmp_path / "store"), create=True)


def test_a_mirror_has_the_committed_files_with_the_times_they_were_made(store, tmp_path):
    lane, folder = new_lane(store), tmp_path / "mirror"
    commit_games(lane, 1)
    store.put("net/tdata/FF.npz", b"in no commit")
    report = sync(store, folder)
    assert (report.games, report.rows, report.new_files, report.problems) == (3, rows_of(1), 1, [])
    for file in lane.last.files:
        assert (folder / file.key).read_bytes() == store.get(file.key)
        assert (folder / file.key).stat().st_mtime == pytest.approx(lane.last.time, abs=0.001)
    verdict = verify(str(folder))
    assert (verdict.games, verdict.files, verdict.problems) == (3, 1, [])


def test_a_later_pass_reads_only_what_is_new(local, tmp_path):
    lane, requests = new_lane(local), []
    for seed in (1, 2):
        commit_games(lane, seed)
    sync(local, tmp_path / "mirror")
    commit_games(lane, 3)
    report = sync(HookedStore(local, requests.append), tmp_path / "mirror")
    assert (report.rows, report.new_rows) == (rows_of(1, 2, 3), rows_of(3))
    assert requests.count("get") == 6  # the ended jobs, the job, any retraction, the commit and its two files


def test_what_was_deleted_or_cut_in_the_mirror_comes_back(local, tmp_path):
    lane, folder = new_lane(local), tmp_path / "mirror"
    records, rows = commit_games(lane, 1)
    commit_games(lane, 2)
    sync(local, folder)
    (folder / rows).unlink()
    os.truncate(folder / records, 10)
    (folder / keys.MIRROR_INDEX).write_bytes(b"damaged" * 1000)
    for new_rows in (rows_of(1), 0):
        report = sync(local, folder)
        assert (report.games, report.rows, report.new_rows) == (6, rows_of(1, 2), new_rows)
    assert verify(str(folder)).problems == []


def test_a_damaged_file_is_reported_and_kept_out_until_it_is_repaired(local, tmp_path):
    lane, folder = new_lane(local), tmp_path / "mirror"
    _, rows = commit_games(lane, 1)
    commit_games(lane, 2)
    good = local.get(rows)
    local.put(rows, good[::-1])
    for _ in range(2):
        report = sync(local, folder)
        assert (report.rows, len(report.problems), (folder / rows).exists()) == (rows_of(2), 1, False)
    local.put(rows, good)
    assert sync(local, folder).rows == rows_of(1, 2)


def test_an_outage_at_any_request_miscounts_nothing(local, tmp_path):
    lane = new_lane(local)
    for seed in (1, 2):
        commit_games(lane, seed)
    for step in range(11):
        requests = iter(range(1000))

        def hook(_, requests=requests, step=step):
            if next(requests) == step:
                raise StoreUnavailable("injected")

        with open_mirror(HookedStore(local, hook), tmp_path / str(step)) as mirror:
            with pytest.raises(StoreUnavailable):
                mirror.update()
            assert mirror.update().rows == rows_of(1, 2)


def test_jobs_stay_apart_and_one_can_be_picked(local, tmp_path):
    commit_games(new_lane(local, "<b>one</b>"), 1)
    commit_games(new_lane(local, "two"), 2)
    assert sync(local, tmp_path / "mirror", "two").rows == rows_of(2)
    assert sync(local, tmp_path / "mirror").rows == rows_of(1, 2)
    assert {path.parent.parent.parent.name for path in (tmp_path / "mirror").rglob("*.npz")} == {
        "%3Cb%3Eone%3C%2Fb%3E",
        "two",
    }


def test_a_folder_that_overlaps_the_store_or_is_in_use_is_refused(local, tmp_path):
    for folder in (local.root, local.root / "mirror", tmp_path):
        with pytest.raises(InputError, match="overlaps"):
            sync(local, folder)
    (tmp_path / "loop").symlink_to("loop")
    for folder, named in ((tmp_path / "loop", "cannot write"), ("~no-such-user/mirror", "unknown user")):
        with pytest.raises(InputError, match=named):
            sync(local, folder)
    with open_mirror(local, tmp_path / "mirror"), pytest.raises(InputError, match="another `katafleet sync`"):
        sync(local, tmp_path / "mirror")
