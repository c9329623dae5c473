"""Reads the positions file of `katafleet inspect`, which has one JSON object per line."""

import difflib
import gzip
import io
import json
import reprlib
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, ValidationError
from pydantic.alias_generators import to_camel

from katafleet.common.errors import InputError
from katafleet.common.text import split_lines
from katafleet.worker.go.coordinates import BLACK, MIN_SIDE, PASS, SIDE, WHITE, from_gtp
from katafleet.worker.go.position import Position
from katafleet.worker.go.records import MAX_MOVES
from katafleet.worker.go.rules import MAX_KOMI, KoRule, Rules, ScoringRule, TaxRule

MAX_FILE_BYTES = 256 << 20
"""The size limit of the file, both before and after decompression."""
MAX_LINES = 1_000_000
MAX_LINE_CHARACTERS = 1 << 20
MAX_ID_CHARACTERS = 1000
MAX_STONES_LOST = 100_000

_PLAYERS = {"B": BLACK, "W": WHITE}
_PLAYER_NAMES = {BLACK: "Black", WHITE: "White"}
_IGNORED_FIELDS = ("expect", "looseLadders")


def _upper(value: object) -> object:
    return value.strip().upper() if isinstance(value, str) else value


def _player_letter(value: object) -> object:
    name = _upper(value)
    return name[0] if isinstance(name, str) and name in ("BLACK", "WHITE") else name


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


_Player = Annotated[Literal["B", "W"], BeforeValidator(_player_letter)]
_Integer = Annotated[int, BeforeValidator(_not_boolean)]
_Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", alias_generator=to_camel)


class QueryRules(_Model):
    """The rules of a position given to `inspect`."""

    ko: Annotated[KoRule, BeforeValidator(_upper)]
    scoring: Annotated[ScoringRule, BeforeValidator(_upper)]
    tax: Annotated[TaxRule, BeforeValidator(_upper)]
    suicide: StrictBool
    has_button: StrictBool = False


class Query(_Model):
    """One line of the file. Points are in GTP notation, such as D4."""

    id: str = Field(max_length=MAX_ID_CHARACTERS)
    board_x_size: _Integer = Field(ge=MIN_SIDE, le=SIDE)
    board_y_size: _Integer = Field(ge=MIN_SIDE, le=SIDE)
    rules: QueryRules
    komi: _Number = Field(ge=-MAX_KOMI, le=MAX_KOMI)
    initial_stones: list[tuple[_Player, str]] = Field(default=[], max_length=PASS)
    initial_player: _Player | None = None
    """The first player to move. If absent, it is the player of the first of `moves`, or else Black."""
    moves: list[tuple[_Player, str]] = Field(default=[], max_length=MAX_MOVES)
    draw_equivalent_wins_for_white: _Number = Field(default=0.5, ge=0, le=1)
    no_result_utility_for_white: _Number = Field(default=0.0, ge=-1, le=1)
    playout_doubling_advantage: _Number = Field(default=0.0, ge=-10, le=10)
    """The advantage of the player who is to move after `moves`."""
    initial_encore_phase: _Integer = Field(default=0, ge=0, le=2)
    initial_stones_lost: dict[_Player, Annotated[_Integer, Field(ge=0, le=MAX_STONES_LOST)]] = {}
    always_compute_pass_alive_under_suicide_rules: StrictBool | None = None
    """This and the next field override the area modes. If absent, the config or the net decides."""
    exclude_territory_adjacent_to_atari: StrictBool | None = None


def to_position(query: Query, default_pass_alive_mode: bool, default_atari_mode: bool = False) -> Position:
    """Set up the board and play the moves. Raises a `ValueError` that names the invalid field."""
    width, height = query.board_x_size, query.board_y_size
    pass_alive_mode = query.always_compute_pass_alive_under_suicide_rules
    atari_mode = query.exclude_territory_adjacent_to_atari
    field = "rules"
    try:
        rules = Rules(**query.rules.model_dump())
        field = "initialEncorePhase"
        if query.initial_encore_phase and rules.scoring != "TERRITORY":
            raise ValueError("only TERRITORY scoring has an encore")
        stones = []
        for index, (letter, point) in enumerate(query.initial_stones):
            field = f"initialStones[{index}]"
            stones.append((_PLAYERS[letter], from_gtp(point, width, height)))
            if stones[-1][1] == PASS:
                raise ValueError("a stone needs a point, not a pass")
        field = "initialStones"
        position = Position(
            width,
            height,
            rules,
            0,
            stones=stones,
            to_move=_PLAYERS[query.initial_player or (query.moves[0][0] if query.moves else "B")],
            encore_phase=query.initial_encore_phase,
            stones_lost=(query.initial_stones_lost.get("B", 0), query.initial_stones_lost.get("W", 0)),
            pass_alive_under_suicide_rules=default_pass_alive_mode if pass_alive_mode is None else pass_alive_mode,
            exclude_territory_adjacent_to_atari=default_atari_mode if atari_mode is None else atari_mode,
        )
        field = "komi"
        position.komi = query.komi
        for index, (letter, point) in enumerate(query.moves):
            field = f"moves[{index}]"
            if position.finished:
                raise ValueError("the game is already over: remove this move and those after it")
            if _PLAYERS[letter] != position.to_move:
                raise ValueError(f"it is {_PLAYER_NAMES[position.to_move]}'s turn: moves alternate, passes included")
            position.play(from_gtp(point, width, height))
    except ValueError as error:
        raise ValueError(f"{field}: {error}") from error
    return position


def read_queries(path: Path) -> list[Query]:
    """Read and check a whole file, plain or gzipped. The path `-` is standard input."""
    name = "standard input" if str(path) == "-" else str(path)
    queries = []
    for number, line in _lines(_read_bytes(path, name), name):
        try:
            queries.append(_parse(line))
        except ValueError as error:
            raise InputError(f"{name} line {number}: {error}") from error
    if not queries:
        raise InputError(f"{name} has no positions: write one JSON object a line")
    return queries


def _read_bytes(path: Path, name: str) -> bytes:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
        if data.startswith(b"\x1f\x8b") and len(data) <= MAX_FILE_BYTES:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is a damaged or cut-off gzip file ({error}): copy it again") from error
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name} holds more than {MAX_FILE_BYTES >> 20} MiB: split it")
    return data


def _lines(data: bytes, name: str) -> Iterator[tuple[int, str]]:
    """Decode the file, and yield its non-blank lines with their line numbers."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        number = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(f"{name} line {number} is not {error.encoding.upper()} text: save it as UTF-8") from error
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(f"{name} has more than {MAX_LINES:,} lines: split it")
    for number, line in enumerate(split_lines(text), 1):
        # Files that were joined with cat have a byte-order mark inside.
        if content := line.lstrip("\ufeff").strip():
            yield number, content


def _parse(line: str) -> Query:
    if len(line) > MAX_LINE_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_LINE_CHARACTERS:,} characters: write one position a line")
    try:
        fields = json.loads(line, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON at column {error.colno} ({error.msg}): write one whole object a line") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply to be a position") from error
    if not isinstance(fields, dict):
        raise ValueError("not a JSON object: write one {...} a line")
    try:
        query = Query.model_validate({key: value for key, value in fields.items() if key not in _IGNORED_FIELDS})
    except ValidationError as error:
        raise ValueError(_explain(error)) from error
    to_position(query, default_pass_alive_mode=False)
    return query


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"{key[:60]!r} is given twice")
        fields[key] = value
    return fields


def _explain(error: ValidationError) -> str:
    # A misspelt field is also reported as a missing one, and the spelling is the cause.
    problem = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
    place = problem["loc"]
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in place if part != "[key]")[1:]
    if problem["type"] == "missing":
        return f"{field} is missing"
    if problem["type"] == "extra_forbidden":
        known = [to_camel(name) for name in (QueryRules if len(place) > 1 else Query).model_fields]
        close = difflib.get_close_matches(to_camel(str(place[-1])[:60]), known, n=1)
        return f"unknown field {field!r}: " + (f"did you mean {close[0]}?" if close else f"use {', '.join(known)}")
    wanted = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] == "model_type":
        wanted = "should be an object with ko, scoring, tax, suicide and hasButton"
    elif problem["type"] == "tuple_type":
        wanted = 'should be a pair such as ["B", "D4"]'
    return f"{field}: {wanted} (found {reprlib.repr(problem['input'])})"
