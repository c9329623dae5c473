"""SGF files as servers and editors really write them, reduced to the properties that place stones."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sgfmill import sgf_grammar

from katafleet.worker.go import BLACK, EMPTY, MIN_SIDE, PASS, SIDE, WHITE, move_at

MAX_TOKENS = 500_000
"""Nodes, properties and brackets in one game, its variations included."""
DEEPEST_NESTING = 2000
"""Some servers open a new variation for every move."""
MAX_FAULTS = 100
"""Broken games in one collection. Each can cost a search to the end of the file."""
MAX_VALUE_BYTES = 8192
"""Of one property that we use. Listing every point of the board takes 1,444."""

Node = dict[str, list[bytes]]
Tree = Any
"""sgfmill's: `.sequence` is a list of nodes, and `.children` the variations that follow them."""

_USED = {"GM", "SZ", "AB", "AW", "AE", "PL", "B", "W"}
_ABOUT_THE_GAME = {"AP", "GN", "HA", "DT"}
"""They tell which games need a repair. Only short ASCII values can matter."""
_PLAIN_VALUES = re.compile(r"(?:\[[!-Z^-~]{0,64}\]){1,8}")
_GAP = r"(?:\s|\\r|\\n)*+"  # one server writes its line ends as the text \r\n
_NAME = r"[A-Za-z]{1,64}"
_UNICODE_VALUE = r"\[(?:[^\\\]\ufffd]++|\\.)*+\]"
# In Shift JIS, GBK and Big5 a letter's second byte can be `]` or `\`, and CA[] is often missing or wrong.
# So in a value that is not Unicode, a `]` after such a letter ends it only where the game goes on.
_GAME_GOES_ON = rf"{_GAP}(?:(?:[;()]{_GAP})*+{_NAME}{_GAP}\[|[;\s]*+\)[^\]]*?(?:\(\s*+;|\Z))"
_LEGACY_VALUE = rf"\[(?:[^\x00-\x7f]\\*+(?:\](?!{_GAME_GOES_ON}))?|[^\\\]]|\\.)*+\]"
_VALUES = rf"(?:{_GAP}(?>{_UNICODE_VALUE}|{_LEGACY_VALUE}))++"
_TOKEN = re.compile(rf"{_GAP}(?:([;()])|({_NAME})({_VALUES}))", re.ASCII | re.DOTALL)
_GAME_START = re.compile(r"\(\s*+;", re.ASCII)
_ROOT_START = re.compile(r"\(\s*+;\s*+(?:GM|FF|SZ|CA|AP)\[", re.ASCII | re.IGNORECASE)


class BadSgf(Exception):
    """Why a game, or the rest of it, cannot be used."""


def read_games(data: bytes) -> Iterator[Tree | BadSgf]:
    """Each game in a file, or what is wrong with it. Text around the games is skipped."""
    found = False
    for game in _plain_games(data.decode(json.detect_encoding(data), "replace")):  # only the ASCII matters to us
        found = True
        try:
            yield game if isinstance(game, BadSgf) else sgf_grammar.parse_sgf_game(game)
        except ValueError as error:
            yield BadSgf(f"it is not valid SGF: {error}")
    if not found:
        yield BadSgf("it holds no SGF game")


def _plain_games(text: str) -> Iterator[bytes | BadSgf]:
    """Each game as strict SGF with only the properties that we use. sgfmill takes no dialects, and has no limits."""
    start, faults = _GAME_START.search(text), 0
    while start:
        kept: list[str] = []
        at, depth = start.start(), 0
        problem: str | None = f"it has over {MAX_TOKENS:,} nodes and properties"
        for _ in range(MAX_TOKENS):
            if not (token := _TOKEN.match(text, at)):
                problem = "it is cut short, or is not valid SGF"
                break
            at, (mark, name, values) = token.end(), token.groups()
            if mark:
                if kept[-1:] == ["("] and mark != ";":  # editors leave variations that have no node
                    kept.append(";")
                kept.append(mark)
                depth += (mark == "(") - (mark == ")")
                if not 0 < depth <= DEEPEST_NESTING:
                    problem = f"its variations nest over {DEEPEST_NESTING:,} deep" if depth else None
                    break
                continue
            if (name := _short_name(name)) in _USED:
                if len(values) > MAX_VALUE_BYTES:
                    problem = f"its {name} property is too long"
                    break
                kept.append(name + re.sub(_GAP, "", values).lower())
            elif name in _ABOUT_THE_GAME:
                values = re.sub(_GAP, "", values[:MAX_VALUE_BYTES]).lower()
                kept.append(name + (values if _PLAIN_VALUES.fullmatch(values) else "[?]"))
        yield BadSgf(problem) if problem else "".join(kept).encode("ascii", "replace")
        faults += problem is not None
        if faults >= MAX_FAULTS:
            yield BadSgf(f"the rest of the file, after {MAX_FAULTS} broken games")
            return
        # Past a fault, a bracket may open one of the broken game's variations, which must not pass for a game.
        start = (_ROOT_START if problem else _GAME_START).search(text, at)


def _short_name(name: str) -> str:
    """`AB` from `AB`, from `ab`, and from the `AddBlack` of old files."""
    return name.upper() if len(name) <= 2 else re.sub("[a-z]", "", name)


def board_size(root: Node) -> tuple[int, int]:
    """The width and height."""
    if root.get("GM", [b"1"])[0] not in (b"1", b""):
        raise BadSgf("it is not a game of Go")
    size = re.fullmatch(rb"(\d{1,3})(?:[:x](\d{1,3}))?", root.get("SZ", [b"19"])[0])
    width, height = (int(size[1]), int(size[2] or size[1])) if size else (0, 0)
    if not (MIN_SIDE <= width <= SIDE and MIN_SIDE <= height <= SIDE):
        raise BadSgf(f"its board size is not from {MIN_SIDE} to {SIDE}")
    return width, height


def player_named(node: Node) -> int | None:
    """Whom the node's PL property gives the turn."""
    players = {b"b": BLACK, b"black": BLACK, b"1": BLACK, b"w": WHITE, b"white": WHITE, b"2": WHITE}
    return players.get(node.get("PL", [b""])[0])


def placements(node: Node, width: int, height: int) -> dict[int, int]:
    """The colour, or EMPTY, that the node's set-up gives each point."""
    colors: dict[int, int] = {}
    for name, color in (("AB", BLACK), ("AW", WHITE), ("AE", EMPTY)):
        for value in filter(None, node.get(name, ())):
            first, _, last = value.partition(b":")
            (left, top), (right, bottom) = _point(first, width, height), _point(last or first, width, height)
            for y in range(min(top, bottom), max(top, bottom) + 1):
                for x in range(min(left, right), max(left, right) + 1):
                    if colors.setdefault(move_at(x, y), color) != color:
                        raise BadSgf("it sets up one point in two ways")
    return colors


def moves(node: Node, width: int, height: int) -> Iterator[tuple[int, int]]:
    """The node's (player, move) pairs: one, in all but a few odd files."""
    for name in filter({"B", "W"}.__contains__, node):
        for value in node[name]:
            move = PASS if value in (b"", b"tt", b"pass") else move_at(*_point(value, width, height))
            yield (BLACK if name == "B" else WHITE), move


def _point(value: bytes, width: int, height: int) -> tuple[int, int]:
    x, y = (letter - ord("a") for letter in value) if len(value) == 2 else (-1, -1)
    if not (0 <= x < width and 0 <= y < height):
        raise BadSgf(f"it names a point that is not on the board, {value[:10].decode('latin-1')!a}")
    return x, y
