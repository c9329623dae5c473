"""A tolerant SGF reader for files as servers and editors write them. It keeps only what start positions need."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sgfmill import sgf_grammar

from katafleet.worker.go import BLACK, EMPTY, MIN_SIDE, PASS, SIDE, WHITE, move_at

MAX_TOKENS = 500_000
"""The limit on nodes, properties and brackets in one game, including its variations."""
MAX_NESTING = 2000
"""The limit on the depth of variations. It is high because some servers open a new variation for every move."""
MAX_FAULTS = 100
"""The limit on broken games in one collection, since each can cost a scan to the end of the file."""
MAX_VALUE_BYTES = 8192
"""The size limit of one property that we use. Listing every point of the board takes 1,444 bytes."""

Node = dict[str, list[bytes]]
Tree = Any
"""An sgfmill game tree: `.sequence` is a list of nodes, and `.children` has the variations that follow them."""

_USED = {"GM", "SZ", "AB", "AW", "AE", "PL", "B", "W"}
_GAME_INFO = {"AP", "GN", "HA", "DT"}
"""The properties that identify games in need of repair. Only short ASCII values matter in them."""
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
    """A game, or the rest of it, cannot be used. The message says why."""


def read_games(data: bytes) -> Iterator[Tree | BadSgf]:
    """Yield each game in a file, or a `BadSgf` in place of a broken one. Text around the games is skipped."""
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
    """Yield each game as strict SGF with only the properties that we use, or a `BadSgf`.

    This pass is needed because sgfmill accepts no dialects and has no size limits.
    """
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
                if not 0 < depth <= MAX_NESTING:
                    problem = f"its variations nest over {MAX_NESTING:,} deep" if depth else None
                    break
                continue
            if (name := _short_name(name)) in _USED:
                if len(values) > MAX_VALUE_BYTES:
                    problem = f"its {name} property is too long"
                    break
                kept.append(name + re.sub(_GAP, "", values).lower())
            elif name in _GAME_INFO:
                values = re.sub(_GAP, "", values[:MAX_VALUE_BYTES]).lower()
                kept.append(name + (values if _PLAIN_VALUES.fullmatch(values) else "[?]"))
        yield BadSgf(problem) if problem else "".join(kept).encode("ascii", "replace")
        faults += problem is not None
        if faults >= MAX_FAULTS:
            yield BadSgf(f"the rest of the file, after {MAX_FAULTS} broken games")
            return
        # After an error, look for a root node, so that a variation of the broken game is not taken for a game.
        start = (_ROOT_START if problem else _GAME_START).search(text, at)


def _short_name(name: str) -> str:
    """Normalize a property's name: `AB`, `ab` and the `AddBlack` of old files all become `AB`."""
    return name.upper() if len(name) <= 2 else re.sub("[a-z]", "", name)


def board_size(root: Node) -> tuple[int, int]:
    """Return the board's width and height. Raises `BadSgf` if the game is not Go or the size is unsupported."""
    if root.get("GM", [b"1"])[0] not in (b"1", b""):
        raise BadSgf("it is not a game of Go")
    size = re.fullmatch(rb"(\d{1,3})(?:[:x](\d{1,3}))?", root.get("SZ", [b"19"])[0])
    width, height = (int(size[1]), int(size[2] or size[1])) if size else (0, 0)
    if not (MIN_SIDE <= width <= SIDE and MIN_SIDE <= height <= SIDE):
        raise BadSgf(f"its board size is not from {MIN_SIDE} to {SIDE}")
    return width, height


def player_to_move(node: Node) -> int | None:
    """The player that the node's PL property names, or None."""
    players = {b"b": BLACK, b"black": BLACK, b"1": BLACK, b"w": WHITE, b"white": WHITE, b"2": WHITE}
    return players.get(node.get("PL", [b""])[0])


def placements(node: Node, width: int, height: int) -> dict[int, int]:
    """Map each point that the node sets up to its colour, or to EMPTY."""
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
    """Yield the node's (player, move) pairs. Only a few unusual files have more than one in a node."""
    for name in filter({"B", "W"}.__contains__, node):
        for value in node[name]:
            move = PASS if value in (b"", b"tt", b"pass") else move_at(*_point(value, width, height))
            yield (BLACK if name == "B" else WHITE), move


def _point(value: bytes, width: int, height: int) -> tuple[int, int]:
    x, y = (letter - ord("a") for letter in value) if len(value) == 2 else (-1, -1)
    if not (0 <= x < width and 0 <= y < height):
        raise BadSgf(f"it names a point that is not on the board, {value[:10].decode('latin-1')!a}")
    return x, y
