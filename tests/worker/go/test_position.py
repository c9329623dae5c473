import numpy as np
import pytest

from katafleet.worker.go import BLACK, EMPTY, MAX_MOVES, PASS, WHITE, IllegalMove, Position, Rules, entry_points
from katafleet.worker.go.features import KO_BAN, KO_BLOCK, RECENT_MOVES
from katafleet.worker.go.records import HISTORY
from tests.worker.go.drawn import drawn, marked, move, picture, played

KO = """
    .XO..
    XO.O.
    .XO..
"""
TERRITORY = Rules("SIMPLE", "TERRITORY", "SEKI", suicide=False)


def test_a_ko_cannot_be_taken_straight_back():
    position = drawn(KO, Rules("SIMPLE"), moves="C2")
    assert marked(position, KO_BAN) == {"B2"}
    with pytest.raises(IllegalMove, match="B2 is illegal"):
        played(position, "B2")
    assert played(position, "E1 E3 B2").stones_lost == (1, 1)


@pytest.mark.parametrize(("ko", "legal"), [("SIMPLE", True), ("SITUATIONAL", True), ("POSITIONAL", False)])
def test_a_suicide_that_restores_the_board_with_the_other_player_to_move(ko, legal):
    position = drawn("..O. OOO.", Rules(ko), moves="A2 pass")
    assert position.is_legal(move(position, "B2")) == legal


def test_a_pass_lifts_the_bans_of_the_spight_rule():
    position = drawn("..O. OOO.", Rules("SPIGHT"), moves="A2 pass")
    assert position.is_legal(move(position, "B2"))
    assert not played(position, "pass").finished
    assert played(position, "pass").finished


def test_suicide_needs_the_rule_and_more_than_one_stone():
    assert picture(drawn("X.O. OOO.", moves="B2").board()) == "..O. OOO."
    assert not drawn("X.O. OOO.", Rules(suicide=False)).is_legal(1)
    assert not drawn(".O. OO.").is_legal(0)


def test_a_triple_ko_ends_without_a_result_under_simple_ko():
    position = drawn(".XO. XO.O .XO. .... .OX. O.OX .OX. .... .XO. XO.O .XO.", Rules("SIMPLE"))
    played(position, "C10 pass B6 pass")  # Black now holds two of the kos
    position = position.restarted(to_move=WHITE)
    cycle = "B10 C2 C6 C10 B2 B6"
    assert not played(position, cycle).finished
    assert played(position, cycle).no_result


def test_the_first_pass_takes_the_button_and_does_not_count_towards_the_end():
    position = drawn("... ...", Rules(has_button=True), moves="pass pass")
    assert (position.finished, position.has_button, position.white_bonus) == (False, False, -0.5)
    assert played(position, "pass").finished
    assert position.count().winner == BLACK


def test_ending_now_gives_the_button_to_the_mover_once():
    position = drawn("X.O X.O", Rules(has_button=True), to_move=WHITE)
    assert position.count().white_score == 0.5
    position.end_now()
    position.end_now()
    assert (position.finished, position.white_bonus, position.count().white_score) == (True, 0.5, 0.5)


def test_a_territory_game_has_two_encores_and_each_hides_the_moves_before_it():
    position = drawn("... ...", TERRITORY, moves="A1 pass pass")
    assert position.encore_phase == 1
    assert marked(position, RECENT_MOVES + 2) == set()
    assert played(position, "pass pass").encore_phase == 2
    assert played(position, "pass pass").finished


@pytest.mark.parametrize("point", ["B2", "C2"])
def test_in_the_encore_a_ko_is_retaken_only_after_passing_for_it(point):
    position = drawn(KO, TERRITORY, moves="C2", encore_phase=1)
    before = picture(position.board())
    assert marked(position, KO_BLOCK) == {"C2"}
    assert position.is_pass_for_ko(move(position, point))
    assert not position.is_pass_for_ko(move(position, "E1"))
    assert picture(played(position, point).board()) == before
    assert picture(played(position, "pass B2").board()) == " ".join(KO.split())


def test_in_the_encore_a_ko_is_taken_once_in_any_position():
    position = drawn(KO, TERRITORY, moves="C2 B2 pass B2 C2 pass", encore_phase=1)
    assert marked(position, KO_BAN) == {"C2"}
    assert not position.is_legal(move(position, "C2"))


TWO_GROUPS = """
    .X.XO.O.
    XXXXOOO.
    XXXXOOO.
"""


@pytest.mark.parametrize(("tax", "corner"), [("NONE", 1), ("SEKI", 1), ("ALL", 0.5)])
def test_a_group_tax_is_spread_over_the_territory(tax, corner):
    count = drawn(TWO_GROUPS, Rules(tax=tax)).count()
    assert (count.white_score, count.winner) == (0, EMPTY)
    assert (count.white_scoring[0, 7], count.white_scoring[0, 0]) == (corner, 0 if tax == "ALL" else -1)


def test_an_eye_in_a_seki_scores_only_without_tax():
    seki = ".X.O. XXXOO"
    untaxed, taxed = drawn(seki).count(), drawn(seki, Rules(tax="SEKI")).count()
    assert picture(untaxed.ownership) == picture(taxed.full_area) == "XX.OO XXXOO"
    assert picture(taxed.ownership) == ".X.O. XXXOO"
    assert np.array_equal(taxed.seki, taxed.full_area != EMPTY)


def test_a_game_ends_early_only_when_every_point_is_pass_alive():
    assert not drawn(".X.XO... XXXXOOO. XXXXOOO.").end_if_all_pass_alive()
    position = drawn(TWO_GROUPS)
    assert position.end_if_all_pass_alive()
    assert position.finished


def test_an_eye_that_suicide_could_widen_does_not_count_in_the_suicide_mode():
    position = drawn("O.X. .XXX XXXX", Rules(suicide=False))
    assert position.count().pass_alive.all()
    position.pass_alive_under_suicide_rules = True
    assert not position.count().pass_alive.any()


def test_a_restart_keeps_the_territory_score_and_forgets_the_moves():
    position = drawn(KO, TERRITORY, komi=6.5, moves="C2 E1")
    restarted = position.restarted(encore_phase=1)
    assert restarted.count().white_score == position.count().white_score
    assert (restarted.moves, restarted.encore_phase, restarted.stones()) == ([], 1, position.stones())


def test_draws_shift_the_komi_only_where_one_is_possible():
    position = Position(9, 9, Rules(), 7)
    assert (position.self_komi(WHITE, 0.75), position.self_komi(BLACK, 0.75)) == (7.25, -7.25)
    position.komi = 7.5
    assert position.white_draw_adjustment(0.75) == 0
    assert Position(9, 9, Rules(has_button=True), 7.5).white_draw_adjustment(0.75) == 0.25


def test_a_smaller_frame_holds_the_same_features():
    position = drawn(KO, moves="C2 E1")
    assert np.array_equal(position.features(6)[0].reshape(6, 6), position.features(19)[0].reshape(19, 19)[:6, :6])
    with pytest.raises(ValueError, match="frame"):
        position.features(4)


def test_a_full_history_ends_the_game_and_overwrites_nothing():
    position = Position(9, 9, Rules("SIMPLE"), 7)
    for _ in range(MAX_MOVES):
        position.play(PASS)
    with pytest.raises(IllegalMove, match="more than 4096 moves"):
        position.play(0)
    for ko in ("SIMPLE", "POSITIONAL"):
        positions = np.repeat(Position(9, 9, Rules(ko), 7).array, 2)
        neighbor = positions[1].tobytes()
        entry_points.replay(positions, np.full(HISTORY + 50, PASS, np.int16))
        assert (positions[0]["turn"], positions[0]["no_result"], positions[1].tobytes()) == (HISTORY, True, neighbor)


@pytest.mark.parametrize("bad_move", [-1, 5, 19 * 3, 362, 10**6])
def test_moves_off_the_board_are_refused(bad_move):
    with pytest.raises(IllegalMove, match="off the board"):
        drawn(KO).play(bad_move)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"width": 1}, "sides"),
        ({"height": 20}, "sides"),
        ({"komi": 0.3}, "half"),
        ({"komi": float("nan")}, "half"),
        ({"to_move": EMPTY}, "not a player"),
        ({"encore_phase": 1}, "no encore"),
        ({"stones": [(BLACK, 3)]}, "not a stone"),
        ({"stones": [(BLACK, 0), (WHITE, 0)]}, "two stones on A3"),
        ({"stones": [(BLACK, 0), (WHITE, 1), (WHITE, 19)]}, "A3 has no liberties"),
    ],
)
def test_an_impossible_set_up_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Position(**{"width": 3, "height": 3, "rules": Rules(), "komi": 0} | change)


def test_a_position_draws_itself():
    assert str(drawn("X.O .X.")) == "   A B C\n 2 X . O\n 1 . X ."
