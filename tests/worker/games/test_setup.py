import numpy as np
import pytest

from katafleet.worker.games.line import Line
from katafleet.worker.games.rng import Rng
from katafleet.worker.games.setup import Kind, draw_setup
from katafleet.worker.games.start_positions import load_start_positions
from katafleet.worker.go import BLACK, WHITE, Position, Rules, move_at
from tests.worker.games.fake_search import small_config


def setups(count, starts=None, fork=None, **settings):
    config = small_config(**settings)
    return [draw_setup(config, starts, fork, Rng(seed, "test")) for seed in range(count)]


def test_boards_rules_and_kinds_come_in_the_configured_shares():
    drawn = setups(1500, taxRules="NONE,NONE,ALL")

    def share(condition):
        return pytest.approx(np.mean([condition(setup) for setup in drawn]), abs=0.04)

    assert share(lambda setup: setup.position.width != setup.position.height) == 0.15
    assert share(lambda setup: setup.position.rules.tax == "ALL") == 1 / 3
    assert share(lambda setup: setup.position.rules.has_button) == 0.25
    assert share(lambda setup: setup.extra_black_stones == 2) == 0.2
    assert share(lambda setup: setup.kind is Kind.HANDICAP) == 0.1
    assert share(lambda setup: setup.kind is Kind.ASYMMETRIC) == 0.26
    assert share(lambda setup: setup.stakes.white_playout_advantage < 0) == 0.08
    assert share(lambda setup: setup.make_fair) == 0.1
    assert share(lambda setup: setup.stakes.draw_equivalent_wins_for_white < 0.25) == 0.25
    assert all(setup.stakes.white_playout_advantage >= 0 for setup in drawn if setup.extra_black_stones)


@pytest.mark.parametrize(("side", "most"), [(10, 0), (11, 1), (14, 1), (15, 2), (17, 3), (18, 4), (19, 5)])
def test_larger_boards_get_larger_handicaps(side, most):
    drawn = setups(40, bSizes=side, dataBoardLen=19, handicapProb=1, numExtraBlackFixed="")
    assert {setup.extra_black_stones for setup in drawn} == (set(range(1, most + 1)) or {0})


def test_a_fork_keeps_its_moves_and_komi_and_gets_no_handicap_or_advantage():
    position = Position(5, 4, Rules(scoring="TERRITORY"), -3.5)
    position.play(move_at(2, 2))
    for setup in setups(20, fork=Line.of(position), handicapProb=1, normalAsymmetricPlayoutProb=1, komiStdev=0):
        assert Line.of(setup.position) == Line.of(position)
        assert (setup.kind, setup.extra_black_stones, setup.stakes.white_playout_advantage) == (Kind.FORK, 0, 0)


def test_sgf_positions_keep_their_history_and_turn_number(tmp_path):
    moves = ["cc", "bb", "dc", "bc", "cd", "cb", "db", "bd"]
    nodes = "".join(f";{'BW'[turn % 2]}[{point}]" for turn, point in enumerate(moves))
    (tmp_path / "game.sgf").write_text(f"(;SZ[5]{nodes})")
    settings = {"startPosesProb": 1, "startPosesFromSgfDir": tmp_path}
    drawn = setups(80, load_start_positions(small_config(**settings)), **settings)
    for setup in drawn:
        position = setup.position
        turn = position.initial_turn_number + position.turn
        assert (setup.kind, setup.extra_black_stones) == (Kind.SGF, 0)
        assert (len(position.stones()), position.turn) == (turn, min(turn, 5))
        assert position.to_move == (WHITE if turn % 2 else BLACK)
    assert max(setup.position.initial_turn_number for setup in drawn) == 3
