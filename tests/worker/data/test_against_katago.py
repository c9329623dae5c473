"""KataGo's own games, rebuilt from its records, must give its rows and its records."""

import re

import numpy as np
import pytest

from katafleet.worker.data.rows import build_rows
from katafleet.worker.data.sgf import to_sgf_line
from tests.support import DATA
from tests.worker.data.rebuild import rebuild_folder

BLENDED_CHANCES = [4, 5, 6, 8, 9, 10, 12, 13, 14]
BLENDED_SCORES = [7, 11, 15]
VARIANCE_TIME = 22
IN_GAME = 33
RANDOM_OR_HASH = list(range(36, 47))
EXACT = sorted(set(range(80)) - {*BLENDED_CHANCES, *BLENDED_SCORES, VARIANCE_TIME, *RANDOM_OR_HASH})


def assert_same(rebuilt):
    want = rebuilt.rows
    got = build_rows(rebuilt.game, want["valueTargetsNCHW"].shape[-1])
    assert [(name, array.dtype, array.shape) for name, array in got.items()] == [
        (name, array.dtype, array.shape) for name, array in want.items()
    ]

    def close(name, tolerance, channels=slice(None)):
        np.testing.assert_allclose(
            got[name][:, channels], want[name][:, channels], rtol=0, atol=tolerance, err_msg=f"{name} of {rebuilt.sgf}"
        )

    close("binaryInputNCHWPacked", 0)
    close("globalInputNC", 1e-5)
    close("policyTargetsNCMove", 0)
    close("scoreDistrN", 0)
    close("valueTargetsNCHW", 0, slice(0, 4))
    close("globalTargetsNC", 1e-5, EXACT)
    close("qValueTargetsNCMove", 0, 2)
    # These two are rounded at random.
    close("qValueTargetsNCMove", 1, slice(0, 2))
    close("valueTargetsNCHW", 1, 4)
    # These look ahead to turns without rows, whose values the record gives to two decimals and whose scores to one.
    close("globalTargetsNC", 0.005, BLENDED_CHANCES)
    close("globalTargetsNC", 0.05, BLENDED_SCORES)
    # The root of the variance time is a weighted norm of the swings to come, and each swing is known to 0.02.
    turns_left = len(rebuilt.game.record.moves) - (want["globalTargetsNC"][:, 51] - want["globalTargetsNC"][:, 53])
    ours, katagos = (np.sqrt(rows["globalTargetsNC"][:, VARIANCE_TIME]) for rows in (got, want))
    assert (abs(ours - katagos) <= 0.02 * np.sqrt(turns_left * (turns_left + 1) / 2)).all()

    without_hash = [re.sub(r"gameHash=\w+", "", text) for text in (to_sgf_line(rebuilt.game), rebuilt.sgf + "\n")]
    assert without_hash[0] == without_hash[1]


@pytest.mark.parametrize("source", ["sample", "all"])
def test_katagos_games_give_katagos_rows_and_records(source, request):
    folder = DATA / "selfplay" if source == "sample" else request.getfixturevalue("shared") / "oracle" / "selfplay"
    compared = []
    for rebuilt in rebuild_folder(folder):
        assert_same(rebuilt)
        compared.extend(rebuilt.rows["globalTargetsNC"][:, IN_GAME])
    with np.load(folder / "rows.npz") as arrays:
        in_game = arrays["globalTargetsNC"][:, IN_GAME]
    assert sum(compared) == in_game.sum()
    # A side position can be placed only if its history planes reach back to the game.
    assert compared.count(0) >= 0.95 * (in_game == 0).sum()


def test_hinted_and_reanalysed_games_give_katagos_rows_and_records():
    games = list(rebuild_folder(DATA / "selfplay-hints"))
    assert {re.search(r"gtype=(\w+)", rebuilt.sgf)[1] for rebuilt in games} == {"hintpos", "hintfork", "sgfpos"}
    for rebuilt in games:
        assert rebuilt.game.record.reanalyses
        assert_same(rebuilt)


def test_games_whose_score_the_rule_of_1_18_changes_give_its_rows_and_records():
    games = list(rebuild_folder(DATA / "selfplay-1.18"))
    assert len(games) == 6
    for rebuilt in games:
        assert_same(rebuilt)
        without_rule = rebuilt.game.record.start.line.last_position()
        without_rule.play_all(rebuilt.game.record.moves)
        assert without_rule.count().white_score != rebuilt.game.outcome.count.white_score
