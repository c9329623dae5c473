"""The SGF reader, for files as servers and editors write them. It keeps only what start positions and ratings need."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from sgfmill import sgf_grammar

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
Header = dict[str, bytes]
"""A game's PB, PW, RE and CA as they were written. `sgf_text` turns them into text."""

_HEADER = {"PB", "PW", "RE", "CA"}
_USED = {"GM", "SZ", "AB", "AW", "AE", "PL", "B", "W"}
_GAME_INFO = {"AP", "GN", "HA", "DT"}
"""The properties that identify games in need of repair. Only short ASCII values matter in them."""
_PLAIN_VALUES = re.compile(r"(?:\[[!-Z^-~]{0,64}\]){1,8}")
_GAP = r"(?:\s|\\r|\\n)*+"  # one server writes its line ends as the text \r\n
_NAME = r"[A-Za-z]{1,64}"
_UNICODE_VALUE = r"\[(?:[^\\\]\udc80-\udcff\ufffd]++|\\.)*+\]"
# In Shift JIS, GBK and Big5 a letter's second byte can be `]` or `\`, and CA[] is often missing or wrong.
# So in a value that is not Unicode, a `]` after such a letter ends it only where the game goes on.
_GAME_GOES_ON = rf"{_GAP}(?:(?:[;()]{_GAP})*+{_NAME}{_GAP}\[|[;\s]*+\)[^\]]*?(?:\(\s*+;|\Z))"
_LEGACY_VALUE = rf"\[(?:[^\x00-\x7f]\\*+(?:\](?!{_GAME_GOES_ON}))?|[^\\\]]|\\.)*+\]"
_VALUE = rf"(?>{_UNICODE_VALUE}|{_LEGACY_VALUE})"
_TOKEN = re.compile(rf"{_GAP}(?:([;()])|({_NAME}){_GAP}(({_VALUE})(?:{_GAP}{_VALUE})*+))", re.ASCII | re.DOTALL)
_GAME_START = re.compile(r"\(\s*+;", re.ASCII)
_ROOT_START = re.compile(r"\(\s*+;\s*+(?:GM|FF|SZ|CA|AP|PB|PW)\[", re.ASCII | re.IGNORECASE)
_A_GAME_ON_EACH_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\(;[^\r\n]*+(?:(?<=\))|\s*+\(;)")
_LINE = re.compile(rb"(?:\xef\xbb\xbf|\x1a)*+([^\r\n]*+)(?:\r{0,2}\n|\r)?")  # without the marks of joined files


class BadSgf(Exception):
    """A game, or the rest of it, cannot be used. The message says why."""


class Record(NamedTuple):
    """A file, or a line of an .sgfs file. It may hold several games."""

    place: str
    data: bytes
    """The bytes as they were written, except that UTF-16 and UTF-32 have become UTF-8."""
    is_unicode: bool
    """True if the file is marked as Unicode, which outranks a CA that an editor left unchanged."""


def split_records(name: str, data: bytes) -> Iterator[Record]:
    """Yield each line of an .sgfs file, so that one which is cut short costs only its own game, or else the whole."""
    encoding = json.detect_encoding(data)
    if not encoding.startswith("utf-8"):
        data = data.decode(encoding, "replace").encode()
    is_unicode = encoding != "utf-8"
    if name.lower().endswith(".sgfs") and (not data or _A_GAME_ON_EACH_LINE.match(data)):
        for number, line in enumerate(_LINE.finditer(data), 1):
            if content := line[1].strip():
                yield Record(f"{name} line {number}", content, is_unicode)
    else:
        yield Record(name, data, is_unicode)


def read_games(data: bytes) -> Iterator[Tree | BadSgf]:
    """Yield each game in a record's data, or a `BadSgf` in place of a broken one. Text around the games is skipped."""
    for game in _scan(data, needs_moves=True):
        try:
            yield game if isinstance(game, BadSgf) else sgf_grammar.parse_sgf_game(game.plain)
        except ValueError as error:
            yield BadSgf(f"it is not valid SGF: {error}")


def read_headers(data: bytes) -> Iterator[Header | BadSgf]:
    """Yield the header of each game in a record's data, or a `BadSgf` in place of a broken game."""
    for game in _scan(data, needs_moves=False):
        yield game if isinstance(game, BadSgf) else game.header


def sgf_text(value: bytes, encoding: str, errors: str = "strict") -> str:
    """Decode a header's value, and then resolve its escapes, since a letter's second byte can be a backslash."""
    # Some writers escape bytes and not letters, and so split a letter whose second byte is `]`.
    text = value.replace(rb"\]", b"]").decode(encoding, errors)
    return re.sub(r"\\(?:\r\n?|\n\r?|(.?))", r"\1", text)


class _Game(NamedTuple):
    plain: bytes
    """The game as strict SGF, with only the properties that start positions use."""
    header: Header


def _scan(data: bytes, *, needs_moves: bool) -> Iterator[_Game | BadSgf]:
    """Yield each game, or a `BadSgf`. This pass is needed because sgfmill accepts no dialects and has no limits."""
    try:
        text = data.decode()
    except UnicodeDecodeError:  # then no part counts as UTF-8, which some double-byte letters are by chance
        text = data.decode("ascii", "surrogateescape")
    start, faults = _GAME_START.search(text), 0
    if not start:
        yield BadSgf("it holds no SGF game")
    # The moves take a hundred times as long as the header, and show only where the game ends.
    elif not needs_moves and text.rstrip().endswith(")") and not _GAME_START.search(text, start.end()):
        yield _scan_game(text, start.start(), root_only=True)[0]
        return
    while start:
        game, end = _scan_game(text, start.start(), root_only=False)
        yield game
        faults += isinstance(game, BadSgf)
        if faults >= MAX_FAULTS:
            yield BadSgf(f"the rest of the file, after {MAX_FAULTS} broken games")
            return
        # After an error, look for a root node, so that a variation of the broken game is not taken for a game.
        start = (_ROOT_START if isinstance(game, BadSgf) else _GAME_START).search(text, end)


def _scan_game(text: str, at: int, *, root_only: bool) -> tuple[_Game | BadSgf, int]:
    """Scan the game that opens at index `at`, and return it with the index at which the scan stopped."""
    kept: list[str] = []
    header: Header = {}
    depth = nodes = 0
    for _ in range(MAX_TOKENS):
        if not (token := _TOKEN.match(text, at)):
            return BadSgf("it is cut short, or is not valid SGF"), at
        at, (mark, name, values, first_value) = token.end(), token.groups()
        if mark:
            if kept[-1:] == ["("] and mark != ";":  # editors leave variations that have no node
                kept.append(";")
            kept.append(mark)
            depth += (mark == "(") - (mark == ")")
            nodes += mark == ";"
            if depth > MAX_NESTING:
                return BadSgf(f"its variations nest over {MAX_NESTING:,} deep"), at
            if not depth or (root_only and nodes > 1):
                return _Game("".join(kept).encode("ascii", "replace"), header), at
        elif (name := _short_name(name)) in _USED:
            if len(values) > MAX_VALUE_BYTES:
                return BadSgf(f"its {name} property is too long"), at
            kept.append(name + re.sub(_GAP, "", values).lower())
        elif name in _GAME_INFO:
            values = re.sub(_GAP, "", values[:MAX_VALUE_BYTES]).lower()
            kept.append(name + (values if _PLAIN_VALUES.fullmatch(values) else "[?]"))
        elif name in _HEADER and nodes == 1:
            header.setdefault(name, first_value[1:-1][:MAX_VALUE_BYTES].encode(errors="surrogateescape"))
    return BadSgf(f"it has over {MAX_TOKENS:,} nodes and properties"), at


def _short_name(name: str) -> str:
    """Normalize a property's name: `AB`, `ab` and the `AddBlack` of old files all become `AB`."""
    return name.upper() if len(name) <= 2 else re.sub("[a-z]", "", name)
