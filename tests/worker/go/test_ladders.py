import numba
import numpy as np
import pytest

from katafleet.worker.go import WHITE, entry_points, new_scratch
from katafleet.worker.go.board import copy_board, point_of
from katafleet.worker.go.features import LADDER_ATTACK, LADDERED
from katafleet.worker.go.ladders import NODE_BUDGET, is_caught
from katafleet.worker.inspection.queries import read_queries, to_position
from tests.support import DATA
from tests.worker.go.drawn import drawn, marked, move, played

LADDER = """
    .........
    .........
    .........
    .........
    .........
    .X.......
    XO.......
    .XX......
    .........
"""

# K1 is caught, but it takes some 200,000 moves to prove it.
TANGLE = """
    XX......X.O.O
    X.XX.OXO..XX.
    O.OX....XX..X
    .OO....XXOXX.
    .XXO.XO..OOX.
    OO...X.XXXXXX
    X.X..O.XXO.OO
    XX..X...O....
    XOO...X..X.OX
    ..XX..OO.....
    .XX..XO.X..OO
    OX...OX.O.XXX
    OXXOXXO.XOX..
"""


@numba.njit(_nrt=False)
def _read(position, scratch, prey, budget):
    copy_board(scratch[0].branches[0].board, position[0].board)
    return is_caught(point_of(prey), budget, scratch[0])


def caught(position, name, budget=NODE_BUDGET):
    return _read(position.array, new_scratch(0), move(position, name), budget)


def test_a_ladder_to_the_edge_works_and_its_first_move_is_shown_to_the_attacker():
    position = drawn("......... ......... ......... ......... ......... ..X...... XO....... .X....... .........")
    assert marked(position, LADDERED) == {"B3"}
    assert marked(position, LADDER_ATTACK) == {"B4", "C3"}
    assert marked(position.restarted(to_move=WHITE), LADDER_ATTACK) == set()


def test_a_ladder_breaker_frees_the_prey_and_the_last_two_boards_keep_their_ladders():
    position = drawn(LADDER, to_move=WHITE, moves="G7")
    assert [marked(position, LADDERED + age) for age in range(3)] == [set(), {"B3"}, {"B3"}]
    played(position, "pass")
    assert [marked(position, LADDERED + age) for age in range(3)] == [set(), set(), {"B3"}]


def test_a_prey_is_free_once_the_budget_is_spent():
    position = drawn(TANGLE)
    assert caught(position, "K1", budget=10_000_000)
    assert not caught(position, "K1")
    assert "K1" not in marked(position, LADDERED)


def test_a_line_that_reaches_the_depth_cap_counts_as_a_capture():
    position = drawn(LADDER, to_move=WHITE, moves="G7")
    assert not caught(position, "B3")
    position.record["board"]["area"] = 4  # no real position is known to reach the cap, so shrink it to 6 moves
    assert caught(position, "B3")


def test_the_size_of_the_memo_changes_no_feature():
    def planes(position, scratch):
        result = np.empty(361, np.int32)
        entry_points.features(position.array, scratch, 19, 0.5, 0.0, result, np.empty(19, np.float32))
        return result

    smallest, largest = new_scratch(0), new_scratch()
    for query in read_queries(DATA / "positions.jsonl.gz")[::10]:
        game = to_position(query, False)
        for turn in range(game.turn):
            position = game.rewound(turn)
            assert np.array_equal(planes(position, smallest), planes(position, largest))
    with pytest.raises(ValueError, match="0 to 18 bits"):
        new_scratch(19)
