import io
import shutil

import numpy as np
import pytest

from katafleet.common.errors import InputError
from katafleet.storage import Jobs, StoreUnavailable, connect, keys, open_store
from katafleet.storage.mirror.mirror import open_mirror
from katafleet.worker.data.checks import check_npz, row_game_hashes
from katafleet.worker.verify import verify
from tests.servers import minio, s3_url  # noqa: F401 (fixtures)
from tests.storage.doubles import force_state
from tests.storage.real_games import batch_of, commit_games, new_lane, rows_of
from tests.support import DATA


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path), create=True)


def npz_of(arrays, rows):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **{name: array[rows] for name, array in arrays.items()})
    return buffer.getvalue()


def test_a_valid_store_on_s3_passes(s3_url):  # noqa: F811
    lane = new_lane(open_store(s3_url, create=True))
    for seed in (1, 2):
        commit_games(lane, seed)
    report = verify(s3_url)
    assert (report.games, report.rows, report.files, report.record_files) == (6, rows_of(1, 2), 2, 2)
    assert (report.duplicate_games, report.foreign_files, report.problems) == (0, 0, [])


@pytest.mark.parametrize("which", [0, 1])
def test_a_copied_file_is_a_repeat(store, which):
    key = commit_games(new_lane(store), 1)[which]
    store.put(f"other/{key}", store.get(key))
    report = verify(store.url)
    assert (report.games, report.duplicate_games, report.foreign_files) == (3, 3, 1)
    assert any(key in problem and "in both" in problem for problem in report.problems)


def test_rows_of_older_katagos_may_lie_beside_ours_in_a_store_and_a_mirror(tmp_path):
    store = open_store(str(tmp_path / "store"), create=True)
    commit_games(new_lane(store), 1)
    for folder in ("store", "mirror"):
        shutil.copytree(DATA / "selfplay-1.16", tmp_path / folder / "older")
    with open_mirror(store, tmp_path / "mirror") as mirror:
        assert mirror.update().problems == []
    for folder, mixes_sizes in (("store", []), ("mirror", [True])):  # a shuffler reads the whole of a mirror
        report = verify(str(tmp_path / folder))
        assert (report.games, report.rows) == (3 + 2, rows_of(1) + 7)
        assert ["has dataBoardLen = 19" in problem for problem in report.problems] == mixes_sizes


@pytest.mark.parametrize(
    ("row_format", "channel", "value", "problem"),
    [(2, 23, 0, None), (1, 62, 0, None), (2, 0, 0.5, "sum to 1"), (3, 23, 0, "channel 63"), (1, 0, np.nan, "finite")],
)
def test_rows_from_before_q_values_are_checked_as_far_as_their_format_allows(row_format, channel, value, problem):
    (path,) = (DATA / "selfplay-1.16").rglob("*.npz")
    arrays = {name: array for name, array in np.load(path).items() if name != "qValueTargetsNCMove"}
    arrays["globalTargetsNC"][:, 63], arrays["globalTargetsNC"][:, channel] = row_format, value
    report = check_npz(npz_of(arrays, slice(None)))
    assert report.rows == 7
    assert any(problem in it for it in report.problems) if problem else report.problems == []


def test_games_that_two_jobs_committed_are_repeats(store):
    for name in "ab":
        commit_games(new_lane(store, name), 1)
    assert verify(store.url).duplicate_games == 3


@pytest.mark.parametrize(
    ("which", "damage", "messages"),
    [
        (1, lambda data: None, ["is missing"]),
        (1, lambda data: data[:-40], ["does not match the hash", "not a readable .npz"]),
        (0, lambda data: None, ["is missing", "3 games with no record"]),
        (0, lambda data: data.partition(b"\n")[2], ["the hash", "has 2 games, and its commit says 3", "no record"]),
    ],
)
def test_a_damaged_file_is_named(store, which, damage, messages):
    key = commit_games(new_lane(store), 1)[which]
    data = damage(store.get(key))
    store.delete(key) if data is None else store.put(key, data)
    problems = verify(store.url).problems
    assert key in problems[0]
    assert all(message in problem for message, problem in zip(messages, problems, strict=True))


def test_a_damaged_or_missing_commit_is_named(store):
    lane = new_lane(store)
    for seed in (1, 2, 3):
        commit_games(lane, seed)
    store.delete(keys.commit(1, 0, 2))
    store.put(keys.commit(1, 0, 3), b"{}")
    report = verify(store.url)
    assert ["2.json is missing" in report.problems[0], "3.json is damaged" in report.problems[1]] == [True, True]
    assert report.games == 9


def test_a_finished_job_that_lacks_games_is_a_problem(store):
    new_lane(store)
    Jobs(store).update(1, lambda job: job.replace(spec=job.spec.replace(games=4)))
    assert verify(store.url).problems == []
    force_state(store, 1, "finished")
    assert verify(store.url).problems == ["the job run-1 is finished with 0 games committed, of 4 asked for"]


def test_a_commit_that_a_crash_left_unpublished_is_no_problem(store, monkeypatch):
    def crash(*_):
        raise StoreUnavailable("injected")

    lane = new_lane(store)
    monkeypatch.setattr(store, "move", crash)
    with pytest.raises(StoreUnavailable):
        lane.commit(batch_of(lane, 1))
    report = verify(store.url)
    assert (report.games, report.unpublished_files, report.problems) == (0, 3, [])


def test_katagos_output_passes_with_a_game_split_between_files_but_not_with_one_repeated(tmp_path):
    folder, arrays = connect(str(tmp_path)), dict(np.load(DATA / "selfplay" / "rows.npz"))
    games = row_game_hashes(arrays["globalTargetsNC"])
    cut = next(row for row in range(len(games) // 2, len(games)) if games[row - 1] == games[row])
    folder.put("net/sgfs/0A.sgfs", (DATA / "selfplay" / "games.sgfs").read_bytes())
    folder.put("net/tdata/0A.npz", npz_of(arrays, slice(cut)))
    folder.put("net/tdata/0B.npz", npz_of(arrays, slice(cut, None)))
    report = verify(folder.url)
    assert (report.rows, report.duplicate_games, report.problems) == (len(games), 0, [])
    folder.put("net/tdata/0C.npz", folder.get("net/tdata/0B.npz"))
    assert verify(folder.url).duplicate_games == len(set(games[cut:]))


def test_rows_of_two_sizes_in_one_jobs_folder_are_a_problem(store):
    commit_games(new_lane(store), 1)
    store.put("old/tdata/0A.npz", (DATA / "selfplay" / "rows.npz").read_bytes())
    assert any("dataBoardLen" in problem for problem in verify(store.url).problems)


def test_a_wrong_path_is_refused_and_an_empty_store_is_not(store, tmp_path):
    with pytest.raises(InputError, match="check the path"):
        verify(str(tmp_path / "typo"))
    assert verify(store.url).problems == []


def test_a_mirror_is_checked_against_its_manifest(tmp_path):
    store, folder = open_store(str(tmp_path / "store"), create=True), tmp_path / "mirror"
    lane = new_lane(store)
    (_, first), _, (records, _) = (commit_games(lane, seed) for seed in (1, 2, 3))
    with open_mirror(store, folder) as mirror:
        mirror.update()
    assert verify(str(folder)).problems == []
    (folder / first).unlink()
    (folder / records).write_bytes((folder / records).read_bytes().replace(b"GM[1]", b"GM[2]"))
    problems = verify(str(folder)).problems
    assert {f"{first} is missing", f"{records} does not match the hash in the manifest"} <= set(problems)
    (folder / keys.manifest_page(0)).unlink()
    assert "manifest.json counts" in verify(str(folder)).problems[0]
