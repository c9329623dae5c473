import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.worker.go import PASS, Rules, from_gtp, move_at, to_gtp, to_sgf
from katafleet.worker.go.rules import KO_RULES, TAX_RULES
from tests.worker.go.drawn import from_sgf


def test_points_are_spelled_as_in_gtp_and_sgf():
    moves = [move_at(0, 0), move_at(8, 0), move_at(0, 8), PASS]
    assert [to_gtp(move, 9) for move in moves] == ["A9", "J9", "A1", "pass"]
    assert [to_sgf(move) for move in moves] == ["aa", "ia", "ai", ""]


@given(st.integers(0, PASS))
def test_every_move_is_read_back(move):
    assert from_gtp(to_gtp(move, 19).lower(), 19, 19) == from_sgf(to_sgf(move)) == move


@pytest.mark.parametrize("text", ["", "I4", "K1", "Z1", "A0", "A8", "4D", "A-1", "A٣"])
def test_what_is_not_a_point_of_the_board_is_refused(text):
    with pytest.raises(ValueError, match=r"not a point|off the 9x7 board"):
        from_gtp(text, 9, 7)


def test_rule_strings_are_those_of_katago_and_are_read_back():
    assert str(Rules("SIMPLE", "AREA", "SEKI", False, True)) == "koSIMPLEscoreAREAtaxSEKIsui0button1"
    scorings = [("AREA", False), ("AREA", True), ("TERRITORY", False)]
    for ko, (scoring, button), tax, suicide in itertools.product(KO_RULES, scorings, TAX_RULES, (False, True)):
        rules = Rules(ko, scoring, tax, suicide, button)
        assert Rules.parse(str(rules)) == rules


@pytest.mark.parametrize("text", ["chinese", "koODDscoreAREAtaxNONEsui1", "koSIMPLEscoreTERRITORYtaxNONEsui1button1"])
def test_other_rules_are_refused(text):
    with pytest.raises(ValueError, match=r"rule|button"):
        Rules.parse(text)
