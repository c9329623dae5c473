import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.worker.channels import row_layout
from katafleet.worker.data import checks
from katafleet.worker.data.checks import check_npz, check_rows, check_sgfs, row_game_hashes
from tests.support import DATA, ROOT

NPZ = (DATA / "selfplay/rows.npz").read_bytes()
SGFS = (DATA / "selfplay/games.sgfs").read_bytes()
PLANES, INPUTS, POLICY, TARGETS, SCORES, MAPS, Q = row_layout(1, 9)


@pytest.fixture
def arrays():
    """Rows that KataGo wrote."""
    return dict(np.load(io.BytesIO(NPZ)))


def zipped(arrays):
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def mentions(problems, part):
    return any(part in problem for problem in problems)


def test_katagos_sample_is_valid_and_its_rows_name_its_games(arrays):
    rows, records = check_npz(NPZ), check_sgfs(SGFS)
    assert (rows.problems, records.problems, check_rows(arrays)) == ([], [], [])
    assert (rows.rows, rows.board_len, records.games) == (len(arrays[INPUTS]), 9, SGFS.count(b"\n"))
    assert rows.game_hashes == set(row_game_hashes(arrays[TARGETS])) <= set(records.game_hashes)
    assert len(rows.game_hashes) > 5


def test_katagos_whole_run_is_valid(shared):
    rows = check_npz((shared / "oracle/selfplay/rows.npz").read_bytes())
    records = check_sgfs((shared / "oracle/selfplay/games.sgfs").read_bytes())
    assert (rows.rows, rows.problems, records.games, records.problems) == (3225, [], 240, [])


def test_checking_needs_no_compiler():
    code = "import sys, katafleet.worker.data.checks; assert 'numba' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


@pytest.mark.parametrize("name", [PLANES, INPUTS, POLICY, TARGETS, SCORES, MAPS, Q])
def test_an_array_shifted_by_one_row_is_caught(arrays, name):
    arrays[name] = np.roll(arrays[name], 1, axis=0)
    assert check_rows(arrays)


@pytest.mark.parametrize(
    ("name", "where", "part"),
    [
        (INPUTS, 5, "komi input"),
        (INPUTS, 18, "parity"),
        (TARGETS, 20, "outcome does not fit"),
        (TARGETS, 47, "komi input"),
        (TARGETS, 61, "komi plus ownership"),
        (MAPS, 0, "komi plus ownership"),
        (MAPS, 2, "8 turns on"),
        (MAPS, 3, "32 turns on"),
        (MAPS, 4, "scoring target"),
    ],
)
def test_a_flipped_viewpoint_is_caught(arrays, name, where, part):
    arrays[name][:, where] *= -1
    assert mentions(check_rows(arrays), part)


def test_swapped_sides_are_caught(arrays):
    for name, first, second, part in ((TARGETS, 0, 1, "outcome"), (PLANES, 1, 2, "last move")):
        swapped = arrays[name].copy()
        swapped[:, [first, second]] = swapped[:, [second, first]]
        assert mentions(check_rows(arrays | {name: swapped}), part)
    assert mentions(check_rows(arrays | {SCORES: arrays[SCORES][:, ::-1]}), "score distribution")


@pytest.mark.parametrize(
    ("name", "channels", "part"),
    [
        (POLICY, [0], "the policy target"),
        (POLICY, [1], "next policy"),
        (Q, [0, 1, 2], "Q target"),
        (MAPS, [2], "8 turns"),
    ],
)
def test_a_transposed_board_is_caught(arrays, name, channels, part):
    flat = arrays[name].reshape(*arrays[name].shape[:2], -1)
    flat[:, channels, :81] = flat[:, channels][:, :, np.arange(81).reshape(9, 9).T.ravel()]
    assert mentions(check_rows(arrays), part)


@pytest.mark.parametrize(
    ("name", "where", "value", "part"),
    [
        (TARGETS, 30, np.nan, "globalTargetsNC is not finite"),
        (INPUTS, 5, np.inf, "globalInputNC is not finite"),
        (TARGETS, 63, 2, "channel 63 is not 3"),
        (TARGETS, 79, 1, "channel 79 is not 0"),
        (TARGETS, 25, 0, "weight 0"),
        (TARGETS, 9, 1.5, "channel 9 is not from 0 to 1"),
        (TARGETS, 18, 0.5, "sum to 1"),
        (TARGETS, 43, 2**20, "channel 43"),
        (TARGETS, 54, 9, "differ in its board, rules or set-up"),
        (INPUTS, 14, 0.5, "in steps of 1"),
        (INPUTS, 7, 0.25, "contradict"),
        (PLANES, (8, 0), 128, "plane 8"),
        (PLANES, (15, -1), 1, "off the board"),
        (PLANES, (0, 0), 127, "not a rectangle"),
        (PLANES, (9, 0), 192, "two moves in a turn"),
        (POLICY, 0, 0, "empty"),
        (SCORES, 0, 1, "score distribution"),
        (MAPS, (0, 0, 0), 2, "out of range"),
        (Q, (0, -1), 32_001, "out of range"),
    ],
)
def test_one_wrong_value_is_caught_in_its_row(arrays, monkeypatch, name, where, value, part):
    monkeypatch.setattr(checks, "CHUNK_ROWS", 64)
    games = row_game_hashes(arrays[TARGETS])
    row = next(row for row in range(70, len(games)) if games[row - 1] == games[row])
    arrays[name][row][where] = value
    assert any(part in problem and problem.endswith(f": row {row}") for problem in check_rows(arrays))


def test_a_repeated_game_is_caught_but_a_repeated_row_is_not(arrays):
    games = np.array(row_game_hashes(arrays[TARGETS]))
    every = np.arange(len(games))

    def problems(order):
        return check_rows({name: array[order] for name, array in arrays.items()})

    assert problems(np.repeat(every, 2)) == []
    assert mentions(problems(np.r_[every, every[games == games[0]]]), "repeated")
    assert mentions(problems(np.r_[every, every[games == games[-1]]]), "repeated")


def test_wrong_layouts_are_named(arrays):
    for wrong, part in (
        (arrays | {"extra": arrays[Q]}, "'extra' does not belong"),
        ({name: array for name, array in arrays.items() if name != Q}, f"{Q} is missing"),
        (arrays | {TARGETS: arrays[TARGETS][:, :70]}, "70), not float32"),
        (arrays | {POLICY: arrays[POLICY].astype(np.int32)}, "is int32"),
        (arrays | {SCORES: arrays[SCORES][1:]}, SCORES),
        (arrays | {INPUTS: arrays[INPUTS].astype(object)}, "is object"),
        ({name: array[:0] for name, array in arrays.items()}, "some rows"),
    ):
        assert mentions(check_rows(wrong), part)
        assert mentions(check_npz(zipped(wrong)).problems, part)


def test_a_zip_bomb_is_refused_before_it_is_unpacked():
    zeros = {name: np.zeros(shape, dtype) for name, (dtype, shape) in row_layout(2000, 19).items()}
    assert mentions(check_npz(zipped(zeros)).problems, "would expand")


@pytest.mark.parametrize(
    ("change", "part"), [(lambda data: data[:-1], "cut short"), (lambda data: data + b"0", "beyond")]
)
def test_an_array_that_does_not_fit_its_header_is_caught(change, part):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(NPZ)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.startswith(Q) else old.read(name))
    assert mentions(check_npz(file.getvalue()).problems, part)


@given(st.integers(0, len(NPZ) - 1) | st.integers(len(NPZ) - 500, len(NPZ) - 1), st.integers(1, 255))
def test_damage_to_a_file_is_reported_unless_the_rows_are_untouched(at, flip):
    assert check_npz(NPZ[:at]).problems
    damaged = NPZ[:at] + bytes([NPZ[at] ^ flip]) + NPZ[at + 1 :]
    if not check_npz(damaged).problems:
        assert all(
            np.array_equal(array, np.load(io.BytesIO(NPZ))[name])
            for name, array in np.load(io.BytesIO(damaged)).items()
        )


@given(st.sampled_from([INPUTS, TARGETS]), st.integers(0, 18) | st.integers(0, 79), st.floats(width=32))
@pytest.mark.filterwarnings("error")
def test_no_value_makes_the_checks_fail_themselves(name, channel, value):
    arrays = {name: array[:8].copy() for name, array in np.load(io.BytesIO(NPZ)).items()}
    arrays[name][3, channel % arrays[name].shape[1]] = value
    assert np.isfinite(value) or check_rows(arrays)
    assert check_npz(zipped(arrays)).problems == check_rows(arrays)


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        (b")\n", b"\n", "not one whole SGF game"),
        (b"gameHash=", b"gameHash=0", "no gameHash"),
        (b"SZ[", b"SZ[3", "no board size"),
        (b";W[", b";B[", "out of turn"),
        (b";W[", b";W[ss];B[aa];W[", "off the board"),
    ],
)
def test_a_damaged_record_is_named_by_its_line(old, new, part):
    report = check_sgfs(SGFS.replace(old, new, 1))
    [problem] = report.problems
    assert problem.startswith("line 1: ")
    assert part in problem
    assert report.game_hashes == check_sgfs(SGFS).game_hashes[1:]


def test_a_nets_name_cannot_pose_as_a_game_hash():
    posing = SGFS.replace(b"PB[", b"PB[C[gameHash=" + b"0" * 32 + b",\\]", 1)
    assert check_sgfs(posing) == check_sgfs(SGFS)


@pytest.mark.parametrize("in_encore", [False, True])
def test_only_a_pass_for_ko_may_lie_on_the_movers_stone(arrays, in_encore):
    planes = arrays[PLANES]
    row = np.flatnonzero(((arrays[INPUTS][:, 12] > 0) == in_encore) & planes[:, 1].any(axis=1))[0]
    own = np.unpackbits(planes[row, 1])
    planes[row, 9] = np.packbits(np.arange(len(own)) == own.argmax())
    assert mentions(check_rows(arrays), "last move holds the mover's stone") != in_encore
