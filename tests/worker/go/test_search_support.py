"""Tests of the hashes and local checks that only a search's kernels call."""

from collections import namedtuple

import numba
import numpy as np
import pytest

from katafleet.worker import go
from katafleet.worker.go import WHITE, Position, Rules
from tests.worker.go.drawn import drawn, move, played

SCRATCH = go.new_scratch(0)
KO = ".XO.... XO.O... .XO...."
Shape = namedtuple("Shape", "pattern captures touches_opponent connects has_ko")


@numba.njit(_nrt=False)
def _hashes(position, scratch, previous, rep_bound, draw):
    return go.evaluation_hash(position[0], draw), go.graph_hash(previous, position[0], rep_bound, draw, scratch[0])


@numba.njit(_nrt=False)
def _shape(position, move, pass_alive):
    pos = position[0]
    return (
        go.local_pattern_hash(pos, move),
        go.would_capture(pos, move),
        go.is_adjacent_to(pos, move, 3 - pos.to_move),
        go.connects_unsettled_chains(pos, move, pass_alive),
        go.has_simple_ko(pos),
    )


def evaluation_hash(position, draw=0.5):
    return _hashes(position.array, SCRATCH, np.uint64(0), 0, draw)[0]


def graph_hash(position, moves, rep_bound=11):
    result = 0
    for name in moves.split():
        result = _hashes(played(position, name).array, SCRATCH, np.uint64(result), rep_bound, 0.5)[1]
    return result


def shape(position, name):
    pass_alive = np.zeros(go.MOVES, np.uint8)
    pass_alive[: go.PASS].reshape(19, 19)[: position.height, : position.width] = position.count().pass_alive
    return Shape(*_shape(position.array, move(position, name), pass_alive))


def test_the_evaluation_hash_ignores_the_order_of_moves():
    assert evaluation_hash(drawn(KO, moves="G1 G3 F1 F3")) == evaluation_hash(drawn(KO, moves="F1 F3 G1 G3"))


def test_the_evaluation_hash_distinguishes_all_inputs_of_the_net():
    territory = Rules(scoring="TERRITORY")
    taken = drawn(KO, moves="C2")
    positions = [
        drawn(KO),
        drawn(KO + " ......."),
        drawn(KO, to_move=WHITE),
        drawn(KO, komi=0.5),
        drawn(KO, to_move=WHITE, moves="pass"),
        drawn(KO, moves="pass pass"),
        taken,
        taken.restarted(),
        drawn(KO, Rules(suicide=False), pass_alive_under_suicide_rules=True),
        *(drawn(KO, territory, encore_phase=phase) for phase in range(3)),
        *(drawn(KO, rules) for rules in (Rules("SIMPLE"), Rules(tax="ALL"), Rules(suicide=False))),
        drawn(KO, Rules(has_button=True)),
        drawn(KO, territory, exclude_territory_adjacent_to_atari=True),
    ]
    hashes = [*map(evaluation_hash, positions), evaluation_hash(drawn(KO), draw=0.6)]
    assert len(set(hashes)) == len(hashes)


def test_settings_without_an_effect_share_an_evaluation():
    assert evaluation_hash(drawn(KO, exclude_territory_adjacent_to_atari=True)) == evaluation_hash(drawn(KO))
    assert evaluation_hash(drawn(KO, pass_alive_under_suicide_rules=True)) == evaluation_hash(drawn(KO))
    assert evaluation_hash(drawn(KO, komi=0.5), draw=0.9) == evaluation_hash(drawn(KO, komi=0.5))


@pytest.mark.parametrize(("rep_bound", "merged"), [(2, True), (3, False)])
def test_paths_merge_only_after_a_move_that_no_short_cycle_can_undo(rep_bound, merged):
    board = "....X..... XXXXX..... .........."  # the last stone and the empty points beside it are 3
    paths = ("A3 K3 D3", "D3 K3 A3")
    assert (len({graph_hash(drawn(board, to_move=WHITE), path, rep_bound) for path in paths}) == 1) == merged


def test_a_pattern_covers_the_last_move_and_the_5x5_square_with_its_ataris():
    def pattern(stones, last="J9"):
        empty = Position(9, 9, Rules(), 0)
        placed = [(".XO".index(name[0]), move(empty, name[1:])) for name in stones.split()]
        return shape(played(Position(9, 9, Rules(), 0, stones=placed, to_move=WHITE), last), "C3").pattern

    assert pattern("XE5") == pattern("XE5 OF5 OH1")
    different = [pattern(""), pattern("XE5"), pattern("OE5"), pattern("XE4"), pattern("XE5", last="J8")]
    different += [pattern("XE5 OD5 OF5"), pattern("XE5 OD5 OF5 OE6")]
    assert len(set(different)) == len(different)


def test_captures_contact_and_kos_are_seen():
    assert shape(drawn(KO), "C2")[1:] == (True, True, False, False)
    assert shape(drawn(KO), "E2")[1:] == (False, True, False, False)
    assert shape(drawn(KO, moves="C2"), "G2")[1:] == (False, False, False, True)


def test_a_connection_counts_only_between_chains_that_need_it():
    assert shape(drawn(KO), "A1").connects
    assert shape(drawn("X.. ... X.."), "A2").connects
    assert not shape(drawn("XX. X.. ..."), "B2").connects
    assert not shape(drawn(".XX X.X XX."), "B2").connects
