import contextlib
import hashlib
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.common import sgf
from katafleet.common.errors import InputError
from katafleet.common.sgf import BadSgf, read_games
from katafleet.configs import parse_config
from katafleet.worker.games import start_positions
from katafleet.worker.games.packed_positions import StartPosition
from katafleet.worker.games.sgf_positions import walk_game
from katafleet.worker.games.start_positions import load_start_positions
from katafleet.worker.go import BLACK, PASS, WHITE, Position, Rules, move_at
from tests.support import DATA

GAME = "(;GM[1]FF[4]PB[name]SZ[9];B[cc]C[note];W[gg];B[];W[cg];B[gc];W[ee];B[ed])"
KO = "(;SZ[9]AB[ba][ab][bc]AW[ca][db][cc][bb];B[cb]"


def point(letters):
    return move_at(*(ord(letter) - ord("a") for letter in letters))


@pytest.fixture
def load(tmp_path):
    def load_files(*texts, suffix=".sgf", settings=""):
        folder = tmp_path / str(len(list(tmp_path.iterdir()))) / "deeper"
        folder.mkdir(parents=True)
        for number, text in enumerate(texts):
            (folder / f"{number}{suffix}").write_bytes(text if isinstance(text, bytes) else text.encode())
        text = f"bSizes=5,9\nstartPosesProb=0.5\nstartPosesFromSgfDir={folder.parent}"
        return load_start_positions(parse_config(text, settings.split()))

    return load_files


def test_each_position_comes_with_its_last_five_moves(load):
    starts = list(load("(;SZ[9:7];B[aa];W[ba];B[cc];W[ab];B[dd];W[ee];B[ff];W[gg];B[ha];W[hb])"))
    assert [start.initial_turn_number + len(start.moves) for start in starts] == list(range(11))
    assert starts[0] == StartPosition(9, 7, (), (0, 0), BLACK, (), 0)
    stones = ((BLACK, point("cc")), (BLACK, point("dd")), (WHITE, point("ba")), (WHITE, point("ab")))
    moves = tuple(map(point, ("ee", "ff", "gg", "ha", "hb")))
    assert starts[-1] == StartPosition(9, 7, stones, (1, 0), WHITE, moves, 5)


def test_variations_are_followed_and_transpositions_count_once(load):
    tree = "(;SZ[9](;B[aa];W[bb](;B[cc])(;B[dd]))(;B[cc];W[bb];B[aa]))"
    assert len(load(tree)) == len(load(tree, tree)) == 7


def test_a_variation_with_no_node_costs_nothing(load):
    starts = load("(;GM[1]FF[4]SZ[9];B[ee];W[cc](;B[gg];W[gc])()((;B[aa])()))")
    assert (len(starts), starts.skipped) == (6, 0)


@pytest.mark.parametrize(
    ("root", "stones"),
    [
        ("HA[4]AP[GNU Go:3.8]RE[W+R]AP[foxwq]", "dd pd dp pp"),
        ("HA[2]AP[foxwq]GN[名人戦]", "pd dp"),
        ("HA[3]GN[]AP[GNU Go:3.8]", "dd pd dp"),
        ("HA[5]AP[foxwq]", "dd pd dp pp jj"),
        ("HA[6]AP[foxwq]DT[2018-01-01]", "dd pd dp pp dj pj"),
        ("HA[7]AP[foxwq]DT[2017-12-31]", "dd pd dp pp jd jp jj"),
        ("HA[9]AP[foxwq]DT[2017-12-31]", "dd pd dp pp jd jp dj pj jj"),
        ("HA[2]AP[foxwq]AB[aa][bb]", "aa bb"),
        ("HA[4]AP[GNU Go:3.8]", ""),
        ("HA[4]AP[CGoban:3]GN[]", ""),
        ("HA[1]AP[foxwq]", ""),
    ],
)
def test_a_fox_game_gets_its_handicap_stones_and_keeps_its_colours(load, root, stones):
    *_, last = load(f"(;GM[1]SZ[19]{root};W[qf];B[nc])", settings="bSizes=19")
    assert sorted(last.stones) == sorted((BLACK, point(it)) for it in stones.split())
    assert (last.to_move, last.moves) == (WHITE if stones else BLACK, (point("qf"), point("nc")))


def test_set_up_stones_restart_the_history(load):
    first, _, edited, last = load("(;SZ[9]AB[aa:ba][ii]PL[W];W[ee];AE[ii]AW[ff]PL[W];W[gg])")
    assert (len(first.stones), first.to_move, first.initial_turn_number) == (3, WHITE, 3)
    assert (len(edited.stones), edited.to_move, edited.moves, edited.initial_turn_number) == (4, WHITE, (), 4)
    assert (last.stones, last.moves) == (edited.stones, (point("gg"),))


def test_a_move_out_of_turn_restarts_the_history(load):
    last = list(load("(;SZ[9];B[cc];B[gg];W[ee])"))[-1]
    assert (last.stones, last.to_move, last.moves) == (((BLACK, point("cc")),), BLACK, (point("gg"), point("ee")))


def test_colours_are_swapped_when_white_takes_the_first_move(load):
    assert list(load("(;SZ[9];W[cc])"))[-1].to_move == BLACK
    after_pass = list(load("(;SZ[9];B[tt];W[cc])"))[-1]
    assert (after_pass.to_move, after_pass.moves) == (WHITE, (PASS, point("cc")))


def test_finished_positions_are_left_out(load):
    assert len(load("(;SZ[9];B[cc];W[];B[])")) == 3


def test_a_long_cycle_is_played_through_but_a_retaken_ko_ends_the_game(load):
    cycle = load("(;SZ[2];B[aa];W[bb];B[ba];W[ab];B[aa];W[ba];B[aa];W[bb];B[ab])")
    assert (cycle.skipped, list(cycle)[-1].moves) == (0, tuple(map(point, ("aa", "bb", "ab"))))
    retaken = load(KO + ";W[bb];B[ee])")
    assert (retaken.skipped, len(retaken)) == (1, 2)


@pytest.mark.parametrize(
    "data",
    [
        *(GAME.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        GAME.replace("name", "表").replace("note", "ｱ").encode("shift_jis"),
        GAME.replace("name", "功").replace("note", "也好").encode("big5"),
        GAME.replace("name", "乗").replace("note", "乚x").encode("gbk"),
        *(GAME.replace("name", "José").replace("note", "é").encode(encoding) for encoding in ("latin-1", "utf-8")),
        GAME.replace("name", "(展望)ルール").replace("note", "[三段\\] の表").encode("shift_jis"),
        GAME.lower(),
        GAME.upper(),
        GAME.replace(";", "\r\n ; ").replace("[", " ["),
        GAME.replace(";B", "\\r\\n;B"),
        GAME.replace("B[]", "B[tt]").replace("SZ[9]", "SiZe[ 9:9 ]").replace(";W", ";White"),
        GAME.replace("note", "a \\] (;B[aa\\]) \\\\"),
        GAME.replace(";B", "(;B").replace(";W", "(;W") + ")" * 7,
        f"From: a server\n\n{GAME}\n-- \nsent by (it)",
    ],
)
def test_files_as_servers_and_editors_save_them_read_the_same(load, data):
    starts = load(data, suffix=".SGF")
    assert (list(starts), starts.skipped) == (list(load(GAME)), 0)


@pytest.mark.parametrize("suffix", [".sgf", ".sgfs"])
def test_a_broken_game_in_a_collection_costs_only_itself(load, suffix):
    starts = load(f"{GAME}\n(;GM[1]SZ[9];B[ab]?(;W[bb]))\n(;SZ[5];B[cc])\n", suffix=suffix)
    assert (len(starts), starts.skipped) == (len(load(GAME)) + 2, 1)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "no SGF game"),
        ("<html>Not found</html>", "no SGF game"),
        (GAME[:-9], "cut short"),
        ("(;GM[3]SZ[9])", "not a game of Go"),
        ("(;SZ[25])", "not from 2 to 19"),
        ("(;B[aa])", "19x19 board does not fit"),
        ("(;SZ[9];B[jj])", "not on the board"),
        ("(;SZ[9];B[cc];W[cc])", "move 2, C7, is illegal"),
        ("(;SZ[9]AB[aa]AW[ab][ba])", "no liberties"),
        ("(;SZ[9]AB[aa]AW[aa])", "two ways"),
        ("(;SZ[9]AB" + "[aa]" * 3000 + ")", "too long"),
        ("(;" * 100_000, "nest over 2,000"),
        ("(;SZ[9]" + ";" * 9000 + ")", "over 8,000 nodes"),
        ("(;GM[" * 50_000, "cut short"),
    ],
    ids=lambda text: text[:24],
)
def test_an_unusable_game_is_skipped_counted_and_named(load, monkeypatch, text, reason):
    monkeypatch.setattr(sgf, "MAX_TOKENS", 8000)
    warnings = []
    monkeypatch.setattr(start_positions.log, "log", lambda _, text, *parts: warnings.append(text % parts))
    starts = load(GAME, text)
    assert starts.skipped >= 1
    assert set(starts) == set(load(GAME))
    assert "1.sgf: " in warnings[0]
    assert reason in warnings[0]


def test_boards_must_fill_the_frame_if_all_others_do(load):
    assert load(GAME, "(;SZ[7];B[aa])").skipped == 0
    assert load(GAME, "(;SZ[7];B[aa])", settings="bSizes=9").skipped == 1


def test_having_nothing_to_start_from_is_an_error(load, monkeypatch):
    assert load(settings="startPosesProb=0") is None
    with pytest.raises(InputError, match="cannot read the folder /no/such"):
        load(settings="startPosesFromSgfDir=/no/such")
    with pytest.raises(InputError, match=r"(?s)gives no position.*0\.sgf: it holds no SGF game"):
        load("junk")
    monkeypatch.setattr(start_positions, "MAX_POSITIONS", 3)
    with pytest.raises(InputError, match="lower startPosesLoadProb"):
        load(GAME)
    monkeypatch.setattr(start_positions, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="plain file of at most"):
        load(GAME)


def test_excluded_files_are_left_out(load, tmp_path):
    excludes = tmp_path / "excludes.txt"
    excludes.write_text(f"# bad games\r\n{hashlib.sha256(GAME.encode()).hexdigest()[:32].upper()} # this\r\n")
    assert len(load(GAME, "(;SZ[5])", settings=f"startPosesSgfExcludes={excludes}")) == 1
    excludes.write_text("\n0.sgf")
    with pytest.raises(InputError, match="line 2 is not a hash"):
        load(GAME, settings=f"startPosesSgfExcludes={excludes}")


def test_draws_follow_the_turn_weights(load):
    starts, rng = load("(;SZ[9];B[aa];W[bb])", settings="startPosesTurnWeightLambda=0.693147"), random.Random(0)
    counts = Counter(len(starts.draw(rng).moves) for _ in range(2100))
    assert [counts[turn] for turn in range(3)] == pytest.approx([1200, 600, 300], abs=70)


def test_katagos_own_records_replay_and_are_thinned_alike_every_time(load):
    records = (DATA / "selfplay/games.sgfs").read_bytes()
    whole = load(records, suffix=".sgfs")
    thinned = [list(load(records, suffix=".sgfs", settings="startPosesLoadProb=0.2")) for _ in range(2)]
    assert thinned[0] == thinned[1]
    assert set(thinned[0]) < set(whole)
    assert len(thinned[0]) == pytest.approx(0.2 * len(whole), rel=0.3)
    for start in thinned[0]:
        position = Position(start.width, start.height, Rules("SIMPLE"), 0, stones=start.stones, to_move=start.to_move)
        for move in start.moves:
            position.play(move)
        assert position.turn == len(start.moves)


_PIECES = b"( ) ; (; ;B[aa] ;W[ab] ;W[ba] ;B[] ;W[] AB[aa:bb] AE[aa] AW[ PL[W] SZ[2] B[ ] \\ \x95\\".split()


@given(st.lists(st.sampled_from(_PIECES) | st.binary(max_size=2), max_size=25))
def test_any_bytes_give_positions_or_a_reason(pieces):
    games = list(read_games(b"(;" + b"".join(pieces) + b")"))
    assert games
    for game in games:
        with contextlib.suppress(BadSgf):
            for walk in () if isinstance(game, BadSgf) else walk_game(game):
                assert StartPosition.unpack(walk.pack()).width == walk.position.width
