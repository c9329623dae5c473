"""Reads the players and results of games from SGF files."""

import re
from collections.abc import Iterator

from sgfmill import sgf_grammar

from katafleet.common.text import decode_text, split_lines
from katafleet.coordinator.ratings.elo import BLACK_POINTS, Pairing

MAX_FILE_BYTES = 1 << 30
MAX_NAME_CHARACTERS = 1000

_ROOT = re.compile(r"\(\s*+;(?:[^;()\[]++|\[(?:[^\\\]]++|\\.)*+\])*+", re.DOTALL)


def read_pairings(name: str, data: bytes) -> Iterator[Pairing | str]:
    """Yield a `Pairing` for each game in an .sgf or .sgfs file, or an error message for one that cannot be read."""
    text = decode_text(data)
    if not name.lower().endswith(".sgfs"):
        yield from _games(name, text)
        return
    for number, line in enumerate(map(str.strip, split_lines(text)), 1):
        # Parse only the root node, since the moves take a hundred times as long as the names.
        if (root := _ROOT.match(line)) and line.endswith(")"):
            yield from _games(f"{name} line {number}", f"{root[0]})")
        elif line:
            yield f"{name} line {number} is not one whole SGF game"


def _games(place: str, text: str) -> Iterator[Pairing | str]:
    try:
        games = sgf_grammar.parse_sgf_collection(text.encode(errors="replace"))
    except ValueError as error:
        yield f"{place} is not valid SGF: {error}"
        return
    for game in games:
        values = (game.sequence[0].get(key, [b""])[0] for key in ("PB", "PW", "RE"))
        black, white, result = (sgf_grammar.simpletext_value(value).decode().strip() for value in values)
        if all(0 < len(player) <= MAX_NAME_CHARACTERS for player in (black, white)):
            yield Pairing(black, white, 1, BLACK_POINTS.get(result[:1].upper(), BLACK_POINTS[None]))
        else:
            yield f"{place} does not name both players in PB and PW, in up to {MAX_NAME_CHARACTERS:,} characters"
