"""Ratings from records."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from katafleet.common.errors import InputError
from katafleet.coordinator.ratings.elo import Pairing, fit_elo
from katafleet.coordinator.ratings.records import read_pairings
from katafleet.coordinator.ratings.table import rate_players
from tests.support import DATA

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
    assert f"rest.sgfs line {len(lines) + 4} is not one whole SGF game" in caplog.text


@given(st.text("(;)[]\\PBWRE+ \né", max_size=60), st.sampled_from(["a.sgf", "a.sgfs"]))
def test_any_text_gives_games_or_reasons(text, name):
    for found in read_pairings(name, f"(;PB[{text}]PW[x])\n{text}".encode()):
        assert found.startswith(name) if isinstance(found, str) else found.black and found.white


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
