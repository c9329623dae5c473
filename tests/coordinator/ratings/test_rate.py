"""Ratings from records."""

import codecs
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import katafleet
from katafleet.common.errors import InputError
from katafleet.coordinator.ratings.elo import Pairing, fit_elo
from katafleet.coordinator.ratings.names import identify_players
from katafleet.coordinator.ratings.records import Unread, read_recorded_games
from katafleet.coordinator.ratings.table import rate_players
from tests.support import DATA, in_process

GAMES = DATA / "ratings" / "games.sgfs"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [466.02, 132.00, 180.79, 60.87, -15.30, 34.39, -199.72, 34.47, -371.15, 76.66]),
        (
            {"prior_games": 0.5, "black_advantage": True},
            [575.77, 163.73, 204.38, 65.42, -24.27, 35.21, -218.67, 35.28, -428.58, 80.09, 17.59, 31.05],
        ),
    ],
)
def test_ratings_and_errors_are_those_of_summarize_sgfs(options, expected):
    rated = rate_players([str(GAMES)], **options)
    found = [number for player in rated.players for number in (player.elo, player.error)]
    found += [rated.black_advantage, rated.black_advantage_error] if options else []
    assert [player.name for player in rated.players] == list("dcbae")
    assert found == pytest.approx(expected, abs=0.05)


def test_files_as_people_save_them_count_once_and_damage_is_named(tmp_path, caplog):
    first, *lines = GAMES.read_text().splitlines()
    (tmp_path / "old").mkdir()
    (tmp_path / "old/ONE.SGF").write_text("A game:\n" + first.replace("]", "]\r\n"), encoding="utf-16")
    rest = "\r\n".join([*lines, "", first.replace("PW[b]", "PW[a]"), first.replace("PW[b]", ""), first[:-5]])
    (tmp_path / "rest.sgfs").write_bytes(codecs.BOM_UTF8 + rest.encode())
    rated = rate_players([str(tmp_path), str(tmp_path / "old")])
    assert (rated.players, rated.unread_records) == (pytest.approx(rate_players([str(GAMES)]).players), 2)
    assert f"rest.sgfs line {len(lines) + 4}: it is cut short" in caplog.text


def record(black, white, result="B+R", charset=None):
    properties = {"CA": charset, "PB": black, "PW": white, "RE": result}
    root = "".join(f"{key}[{value}]" for key, value in properties.items() if value is not None)
    return f"(;GM[1]FF[4]{root}SZ[9];B[ee]C[{white}](;W[gc])(;W[cg]))"


@pytest.fixture
def rate(tmp_path):
    def rate_files(*files, suffix=".sgf"):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        for number, data in enumerate(files):
            (folder / f"{number}{suffix}").write_bytes(data if isinstance(data, bytes) else data.encode())
        return katafleet.rate(folder)

    return rate_files


def scores(rated):
    return {it.name: (it.games, it.points) for it in rated.players}


# The second bytes of 乗, 表 and 功 are backslashes, and those of 乚, 望 and 也 are `]`.
# 谢 in GBK is valid UTF-8, and so is the first of the last two Big5 names.
NAMES = [
    ("GB2312", "gbk", "青松", "白鹤"),
    ("gb2312", "gbk", "乚x乗", "乗乚"),
    ("GBK", "gbk", "谢", "pine"),
    ("Shift_JIS", "cp932", "髙尾\u3000表", "(展望)"),
    ("Big5", "big5", "成功", "也好也"),
    ("Big5", "big5", "敼墦", "柵"),
    ("EUC-KR", "cp949", "이세돌", "똠"),
    ("ISO-8859-1", "cp1252", "José", "Šárka"),
    ("windows-1251", "cp1251", "Иван", "pine"),
]


@pytest.mark.parametrize(("charset", "encoding", "black", "white"), NAMES)
def test_names_are_read_as_ca_says_unless_the_file_was_saved_again_as_unicode(rate, charset, encoding, black, white):
    game = record(black, white, charset=charset)
    for saved_as in (encoding, "utf-8", "utf-8-sig", "utf-16", "utf-16-be"):
        for text, suffix in ((game * 2, ".sgf"), (f"{game}\r\n{game}\r\n", ".sgfs"), (f"{game}\r{game}", ".sgfs")):
            rated = rate(text.encode(saved_as), suffix=suffix)
            assert (scores(rated), rated.unread_records) == ({black: (2, 2), white: (2, 0)}, 0)
    assert f"{black} " in rated.text()


@pytest.mark.parametrize("wrong", [None, "UTF-8", "ISO-8859-1", "Big5", "UTF-16", "no such", "idna"])
@pytest.mark.parametrize(("charset", "encoding", "black", "white"), NAMES[:2] + NAMES[3:])
def test_a_missing_or_wrong_ca_does_not_split_a_player(rate, caplog, wrong, charset, encoding, black, white):
    files = [record(white, "crane", charset=wrong), record(black, white, charset=wrong)]
    rated = rate(*(text.encode(encoding) for text in files), record(black, "crane"))
    assert (scores(rated), caplog.text) == ({black: (2, 2), white: (2, 1), "crane": (2, 0)}, "")


def test_a_name_that_is_utf_8_by_chance_or_has_loose_accents_is_the_known_player(rate):
    files = [record("谢", "a").encode("gbk"), record("谢", "José"), record("a", unicodedata.normalize("NFD", "José"))]
    assert sorted(scores(rate(*files)).values()) == [(2, 0), (2, 1), (2, 2)]


def test_names_in_an_unknown_encoding_are_latin_1_with_a_warning(rate, caplog):
    assert scores(rate(record("José", "a").encode("latin-1"))) == {"José": (1, 1), "a": (1, 0)}
    assert "0.sgf: its names are not UTF-8 and no CA" in caplog.text


def test_escapes_are_resolved_whether_letters_or_bytes_were_escaped(rate):
    by_bytes = b"(;CA[Big5]PB[\xa5\\\\\xa4\\]]PW[a\\]\\\\b\\\r\nc]RE[B+1])"
    assert scores(rate(by_bytes, record("功也", r"a\]\\bc"))) == {"功也": (2, 2), r"a]\bc": (2, 0)}


@pytest.mark.parametrize(
    ("points", "results"),
    [
        (1, ["B+R", "b+0.5", " B + Time", "B+", "B", "Black+Resign", "Black wins by 3", "\uff22\uff0b\uff32"]),
        (0, ["W+2.5", "w+f", "White won"]),
        (0.5, ["0", "Draw", "jigo", "Void"]),
    ],
)
def test_results_are_read_as_programs_write_them(rate, points, results):
    rated = rate(*(record("a", "b", result) for result in results))
    assert scores(rated)["a"] == (len(results), points * len(results))


def test_unknown_results_and_games_against_oneself_are_left_out_and_counted(rate, tmp_path, caplog):
    unknown = ["黑中盘胜", None, "", "?", "Black resigned", "Both lost", "Won by Black"]
    rated = rate(*(record("a", "b", result) for result in [*unknown, "B+R"]), record("a", "a"), "junk")
    assert scores(rated) == {"a": (1, 1), "b": (1, 0)}
    assert "1 games (left out: 7 with no known result, 1 unreadable, 1 of a player against itself)" in rated.text()
    with pytest.raises(InputError, match=r"no finished game.*1 with no known result"):
        rate(record("a", "b", "黑中盘胜", "GBK").encode("gbk"))
    assert "0.sgf: its result '黑中盘胜' is not in SGF's form" in caplog.text
    shown = json.loads(in_process("rate", tmp_path / "0", "--json").stdout)
    assert [shown[key] for key in ("games", "unread_records", "unknown_results", "games_against_self")] == [1, 8, 7, 1]


_PIECES = b"( ) ; (; PB[ PW[x] RE[B+R] CA[GBK] CA[Big5] CA[hex] CA[ ] \\ \x95\\ \xc3\xa9 \x81".split()


@given(st.lists(st.sampled_from(_PIECES) | st.binary(max_size=2), max_size=20), st.sampled_from(["a.sgf", "a.sgfs"]))
def test_any_bytes_give_games_or_reasons(pieces, name):
    noise = b"".join(pieces)
    found = list(read_recorded_games(name, b"(;RE[0]PB[%s]PW[x])\n%s" % (noise, noise)))
    assert found
    assert all(it.message.startswith(name) for it in found if isinstance(it, Unread))
    places = {it.names: it.place for it in found if not isinstance(it, Unread)}
    assert identify_players(places).keys() == places.keys()


@given(st.lists(st.tuples(st.integers(1, 10**6), st.floats(0, 1)), min_size=1, max_size=8))
def test_the_fit_settles_where_each_players_points_are_as_expected(links):
    pairings = [Pairing(str(n), str(n + 1), games, games * share) for n, (games, share) in enumerate(links)]
    fit = fit_elo(pairings)

    def chance(lead):
        return 1 / (1 + 10 ** (-lead / 400))

    surplus = {name: 1 - 2 * chance(fit.rating(name).elo) for name in fit.players}
    for black, white, games, points in pairings:
        extra = points - games * chance(fit.difference(black, white).elo)
        surplus[black] += extra
        surplus[white] -= extra
    assert list(surplus.values()) == pytest.approx([0] * len(surplus), abs=0.05)  # the rest centres the mean


def test_what_cannot_be_rated_is_refused(tmp_path):
    (tmp_path / "won.sgf").write_text("(;PB[a]PW[b]RE[B+R])")
    (tmp_path / "empty").mkdir()
    for source, options, message in [
        ("absent", {}, "does not exist"),
        ("empty", {}, "no finished game"),
        ("empty", {"job": "main"}, "--job names a job"),
        ("won.sgf", {"prior_games": 0}, "has no bound"),
        ("won.sgf", {"prior_games": -1}, "--prior-games"),
    ]:
        with pytest.raises(InputError, match=message):
            rate_players([str(tmp_path / source)], **options)
