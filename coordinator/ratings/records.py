"""Reads the players and results of games from SGF files."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from katafleet.common.sgf import BadSgf, read_headers, sgf_text, split_records
from katafleet.coordinator.ratings.elo import BLACK_POINTS
from katafleet.coordinator.ratings.names import WrittenNames, written_names

MAX_FILE_BYTES = 1 << 30
MAX_NAME_BYTES = 4000

_WIN = re.compile(r"(B|BLACK|W|WHITE)(?:\s*+\+.*|\s++(?:WINS|WON)\b.*)?", re.DOTALL)
_NO_WINNER = {"0", "DRAW", "JIGO", "VOID"}


class RecordedGame(NamedTuple):
    """A game whose record names both players and says how it ended."""

    place: str
    names: WrittenNames
    black_points: float


class Unread(NamedTuple):
    """A record that cannot be rated, with a message that names its place and the cause."""

    message: str
    lacks_result: bool = False


def read_recorded_games(name: str, data: bytes) -> Iterator[RecordedGame | Unread]:
    """Yield each game in an .sgf or .sgfs file, or the reason why it cannot be rated."""
    for place, content, is_unicode in split_records(name, data):
        for header in read_headers(content):
            if isinstance(header, BadSgf):
                yield Unread(f"{place}: {header}")
                continue
            names = written_names(header, is_unicode=is_unicode)
            result = sgf_text(header.get("RE", b""), names.encoding, "replace").strip()
            if max(len(names.black), len(names.white)) > MAX_NAME_BYTES:
                yield Unread(f"{place}: a player's name is over {MAX_NAME_BYTES:,} bytes long")
            elif not all(names.decoded(names.encoding, "replace")):
                yield Unread(f"{place}: it does not name both players in PB and PW")
            elif (points := _black_points(result)) is not None:
                yield RecordedGame(place, names, points)
            elif result:
                problem = f"its result {result[:40]!r} is not in SGF's form, such as B+R, W+2.5 or 0"
                yield Unread(f"{place}: {problem}", lacks_result=True)
            else:
                yield Unread(f"{place}: it has no result in RE", lacks_result=True)


def _black_points(result: str) -> float | None:
    """Return Black's points, or None if the result is unknown. A first letter is not enough: `Black resigned`."""
    result = unicodedata.normalize("NFKC", result).upper()  # East Asian keyboards type full-width letters and signs
    if win := _WIN.fullmatch(result):
        return BLACK_POINTS[win[1][0]]
    return BLACK_POINTS[None] if result in _NO_WINNER else None
