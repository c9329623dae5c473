"""Position files, and the games that start from them."""

import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.worker import channels as c
from katafleet.worker.data.checks import check_rows
from katafleet.worker.data.rows import build_rows
from katafleet.worker.data.sgf import to_sgf_line
from katafleet.worker.games import BadSave, GameMaker, max_search_visits
from katafleet.worker.games.packed_positions import StartPosition
from katafleet.worker.games.position_lines import read_position_line
from katafleet.worker.games.setup import Kind
from katafleet.worker.games.start_positions import StartPositions, load_start_positions, with_room_for
from katafleet.worker.go import BLACK, NO_MOVE, PASS, WHITE, Position, Rules, move_at
from katafleet.worker.search.requests import SearchRequest
from tests.position_files import position_line
from tests.worker.games.fake_search import fake_result, finish, play_games, small_config

A1, C3, D4 = move_at(0, 4), move_at(2, 2), move_at(3, 1)
STONES = ((BLACK, move_at(1, 1)), (WHITE, move_at(3, 3)))


@pytest.fixture
def load(tmp_path):
    def load_lines(text, name="a.hintposes.txt", **keys):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        config = small_config(**{"hintPosesDir": tmp_path, "hintPosesProb": 1} | keys)
        return config, load_start_positions(config)

    return load_lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n\r\n", "\r"])
def test_a_line_is_read_however_its_file_was_saved(load, encoding, line_end):
    text = position_line(trainingWeight=0.5, metadata="碁") + position_line(hintLoc="null", moveLocs=["pass", "d4"])
    _, starts = load(text.replace("\n", line_end).encode(encoding), "a.BookPoses.txt")
    assert (
        list(starts.from_files)
        == list(StartPositions.from_bytes(starts.to_bytes()).from_files)
        == [
            StartPosition(5, 5, STONES, (0, 0), BLACK, (C3, D4), 2, A1, 0.5),
            StartPosition(5, 5, STONES, (0, 0), BLACK, (PASS, D4), 2),
        ]
    )


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (position_line()[:40] + "\n", "Invalid JSON"),
        ("[" * 100_000 + "\n", "Invalid JSON"),
        (position_line(xSize=None), "xSize"),
        (position_line(ySize=4), "4 rows of 5"),
        (position_line(board="XO.../O..../...../...../...../"), "no liberty"),
        (position_line(hintLoc="F1"), "F1"),
        (position_line(movePlas=["B"]), "differ in length"),
        (position_line(nextPla="Red"), "neither B nor W"),
        (position_line(weight=-1), "weight"),
        (position_line(trainingWeight=5), "trainingWeight"),
        (position_line(xSize=9, board="........./" * 5), "dataBoardLen = 7"),
    ],
    ids=lambda value: value[:20],
)
def test_a_line_that_cannot_be_used_is_skipped_and_counted(load, caplog, line, reason):
    assert len(load(position_line() + line + position_line())[1].from_files) == 2
    assert "skipped: 1" in caplog.text and "a.hintposes.txt line 2: " in caplog.text and reason in caplog.text


def test_a_folder_with_no_usable_line_is_an_error(load):
    with pytest.raises(InputError, match=r"hintPosesDir gives no position.*\.startposes\.txt"):
        load(position_line(), "positions.txt")


@settings(max_examples=150)
@given(width=st.integers(2, 5), points=st.lists(st.sampled_from("XXOO."), min_size=25, max_size=25))
def test_a_board_is_taken_exactly_if_the_rules_can_set_it_up(width, points):
    rows = ["".join(points[y * width : (y + 1) * width]) for y in range(3)]
    line = position_line(xSize=width, ySize=3, board="/".join(rows), moveLocs=[], movePlas=[], hintLoc="")
    colours = {"X": BLACK, "O": WHITE}
    stones = [(colours[it], move_at(x, y)) for y, row in enumerate(rows) for x, it in enumerate(row) if it != "."]
    try:
        Position(width, 3, Rules(), 0, stones=stones)
    except ValueError:
        with pytest.raises(ValueError, match="no liberty"):
            read_position_line(line)
    else:
        assert sorted(StartPosition.unpack(read_position_line(line)[1]).stones) == sorted(stones)


def test_lines_are_drawn_by_weight_and_may_widen_the_frame(load):
    wide = position_line(xSize=7, board="......./" * 5, weight=3)
    config, starts = load(position_line() + wide + position_line(weight=0, hintLoc="B1"), bSizes=5)
    chance = random.Random(0)
    drawn = Counter((it.width, it.hint_move) for it in (starts.from_files.draw(chance) for _ in range(2000)))
    assert drawn.keys() == {(5, A1), (7, A1)} and drawn[7, A1] == pytest.approx(1500, abs=70)
    roomy = with_room_for(config, starts)
    assert (config.frame, config.full_frame, roomy.frame, roomy.full_frame) == (5, True, 7, False)


@pytest.mark.parametrize("changes", [{"moveLocs": ["C3", "B4"]}, {"movePlas": ["B", "B"]}])
def test_an_illegal_move_ends_the_replay_and_drops_the_hint(load, changes):
    config, starts = load(position_line(**changes), scoringRules="AREA")
    start = play_games(config, 1, starts=starts)[0].record.start
    assert (start.kind, start.hint_move, start.line.moves) == (Kind.SGF, NO_MOVE, (C3,))


def test_a_hinted_turn_is_searched_hardest_takes_the_next_turns_values_and_leaves_a_fork(load):
    keys = {"normalAsymmetricPlayoutProb": 0, "earlyForkGameProb": 0, "forkGameProb": 0, "sekiForkHackProb": 0}
    keys["handicapAsymmetricPlayoutProb"] = 0
    config, starts = load(position_line(trainingWeight=0.25), **keys)
    maker, requests = GameMaker(config, starts), []
    game = finish(maker.new(1), respond=lambda it: requests.append(it) or fake_result(it))
    hinted = [it for it in requests if isinstance(it, SearchRequest) and it.hint_move != NO_MOVE]
    assert [(it.hint_move, it.visits, it.warm_up) for it in hinted] == [(A1, max_search_visits(config), False)]
    assert (max_search_visits(small_config(**keys)) * 4, game.record.start.line.moves) == (
        max_search_visits(config),
        (C3, D4),
    )
    np.testing.assert_array_equal(*game.summaries["white_values"][:2])

    fork = finish(maker.new(2, *game.forks))
    assert game.record.moves[0] != A1 and fork.record.start.line.moves == (C3, D4, A1)
    for played, kind, name in ((game, 5, "hintpos"), (fork, 6, "hintfork")):
        arrays = build_rows(played, 7)
        assert (check_rows(arrays), f"gtype={name}" in to_sgf_line(played)) == ([], True)
        assert (set(c.by_name(arrays)["kind"]), set(c.by_name(arrays)["row_weight"])) == ({kind}, {0.25})
        assert to_sgf_line(finish(maker.restore(played.record.save()))) == to_sgf_line(played)
    with pytest.raises(BadSave, match="no hints"):
        GameMaker(small_config()).restore(game.record.save())


def test_cheap_searches_are_half_as_likely_for_six_turns(load):
    keys = {"normalAsymmetricPlayoutProb": 0, "reduceVisits": False, "cheapSearchProb": 1, "maxMovesPerGame": 8}
    config, starts = load(position_line(), sidePositionProb=0, estimateLeadProb=0, **keys)
    games = [finish(GameMaker(config, starts).new(seed)) for seed in range(60)]
    cheap = np.mean([it.summaries["visits"] == 16 for it in games if len(it.summaries) == 8], axis=0)
    assert (cheap[0], cheap[6], cheap[7]) == (0, 1, 1) and cheap[1:6].mean() == pytest.approx(0.5, abs=0.1)
