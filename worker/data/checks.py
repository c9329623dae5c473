"""Checks of training files and game records, run before each is published and again by `verify`.

KataGo's shuffler crashes on a wrong shape, and passes a wrong value straight to the trainer.
"""

import io
import math
import re
import struct
import tokenize
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import numpy as np

from katafleet.worker.channels import (
    CHANNELS,
    HASH_PIECES,
    INPUTS,
    MAPS,
    MAX_SIDE,
    Q_VALUES,
    TARGETS,
    Layout,
    row_layout,
)
from katafleet.worker.data.older_rows import OLDER_TARGETS, in_current_format, older_layout
from katafleet.worker.data.row_faults import Array, RowChecker, game_faults

CHUNK_ROWS = 512
"""Rows are checked this many at a time, which bounds memory use and keeps them in the CPU's cache."""
MAX_EXPANSION = 500
"""The limit on a file's compression ratio, against zip bombs. Deflate allows 1,032.

Real files have about 10, and those of tiny boards in a large frame about 100.
"""
MAX_SGF_PROBLEMS = 10

_FLOAT_ARRAYS = (INPUTS, TARGETS)
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError, OverflowError),  # of the zip
    *(ValueError, TypeError, SyntaxError, tokenize.TokenError),  # of an array's header, which is Python text
)

_VALUE = rb"\[(?:[^\\\]]++|\\.)*+\]"
_RECORD = re.compile(rb"\((?:;(?:[A-Z]++(?:%b)++)*+)++\)" % _VALUE)
_PROPERTY = re.compile(rb"([A-Z]++)((?:%b)++)" % _VALUE)


@dataclass(frozen=True)
class NpzReport:
    """What a training file holds, and what is wrong with it."""

    rows: int = 0
    board_len: int | None = None
    game_hashes: frozenset[str] = frozenset()
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SgfsReport:
    """What a file of game records holds, and what is wrong with it."""

    games: int
    game_hashes: list[str]
    """The hash of each valid record, in the file's order."""
    problems: list[str]


def row_game_hashes(global_targets: Array) -> list[str]:
    """Return each row's game hash, as the 32 hex digits that its SGF record has after `gameHash=`."""
    distinct, which = np.unique(global_targets[:, CHANNELS["game_hash"].at], axis=0, return_inverse=True)
    shifts = [first_bit for first_bit, _ in HASH_PIECES]
    names = [f"{sum(int(part) << by for part, by in zip(parts, shifts, strict=True)):032X}" for parts in distinct]
    return [names[index] for index in which.ravel()]


def check_rows(arrays: Mapping[str, Array]) -> list[str]:
    """Check a file's arrays, and return one line for each kind of problem. The list is empty if they are valid."""
    layout: Layout = {name: (array.dtype, array.shape) for name, array in arrays.items()}
    if problems := _layout_problems(layout):
        return problems
    starts = range(0, len(arrays[INPUTS]), CHUNK_ROWS)
    return _check_chunks({name: array[at : at + CHUNK_ROWS] for name, array in arrays.items()} for at in starts)[1]


def check_npz(data: bytes) -> NpzReport:
    """Check a training file's bytes, unpacking a little at a time. Damage is reported, never raised."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            streams = _open_members(archive, len(data))
            layout = {name: _read_header(name, stream) for name, stream in streams.items()}
            if problems := _layout_problems(layout, may_be_older=True):
                return NpzReport(problems=problems)
            rows, _, board_len, _ = layout[MAPS][1]
            return NpzReport(rows, board_len, *_check_chunks(_read_chunks(streams, layout, rows)))
    except _CORRUPTION_ERRORS as error:
        return NpzReport(problems=[f"not a readable .npz file: {str(error)[:200] or type(error).__name__}"])


def check_sgfs(data: bytes) -> SgfsReport:
    """Check a file of selfplay's game records, one to a line. Damage is reported, never raised."""
    games, hashes = 0, []
    problems: list[str] = []
    for number, line in enumerate(io.BytesIO(data), 1):
        if record := line.strip():
            games += 1
            try:
                hashes.append(_record_hash(record))
            except ValueError as error:
                if len(problems) < MAX_SGF_PROBLEMS:
                    problems.append(f"line {number}: {error}")
    if unlisted := games - len(hashes) - len(problems):
        problems.append(f"{unlisted} more records are damaged")
    return SgfsReport(games, hashes, problems)


def _layout_problems(layout: Layout, *, may_be_older: bool = False) -> list[str]:
    layout_for: Callable[[int, int], Layout] = row_layout
    if may_be_older and TARGETS in layout and layout[TARGETS][1][1:] == (OLDER_TARGETS,):
        layout_for = partial(older_layout, has_q_values=Q_VALUES in layout)
    names = layout_for(0, 0).keys()
    if layout.keys() != names:
        missing = [f"the array {name} is missing" for name in names if name not in layout]
        return missing + [f"the array {name!r:.60} does not belong" for name in layout if name not in names]
    shape = layout[MAPS][1]
    if len(shape) != 4 or shape[0] < 1 or not 2 <= shape[3] <= MAX_SIDE:
        return [f"{MAPS} has the shape {shape}, not (rows, 5, L, L) with some rows and L from 2 to {MAX_SIDE}"]
    return [
        f"{name} is {layout[name][0]} {layout[name][1]}, not {dtype} {wanted}"
        for name, (dtype, wanted) in layout_for(shape[0], shape[3]).items()
        if layout[name] != (dtype, wanted)
    ]


def _open_members(archive: zipfile.ZipFile, size: int) -> dict[str, IO[bytes]]:
    members = archive.infolist()
    if len(members) > 2 * len(row_layout(0, 0)):
        raise ValueError(f"it has {len(members)} arrays")
    if sum(member.file_size for member in members) > MAX_EXPANSION * size:
        raise ValueError(f"it would expand over {MAX_EXPANSION} times, which no real rows do")
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise ValueError("it is not compressed by deflate")
    streams = {member.filename.removesuffix(".npy"): archive.open(member) for member in members}  # KataGo omits .npy
    if len(streams) < len(members):
        raise ValueError("it has an array twice")
    return streams


def _read_header(name: str, stream: IO[bytes]) -> tuple[np.dtype[Any], tuple[int, ...]]:
    if np.lib.format.read_magic(stream) != (1, 0):
        raise ValueError(f"{name!r} is not in version 1.0 of NumPy's format")
    shape, column_major, dtype = np.lib.format.read_array_header_1_0(stream)
    if column_major:
        raise ValueError(f"{name!r} is not stored row by row")
    return dtype, shape


def _read_chunks(streams: Mapping[str, IO[bytes]], layout: Layout, rows: int) -> Iterator[dict[str, Array]]:
    for start in range(0, rows, CHUNK_ROWS):
        count, chunk = min(CHUNK_ROWS, rows - start), {}
        for name, (dtype, (_, *row_shape)) in layout.items():
            size = count * math.prod(row_shape) * dtype.itemsize
            if len(data := streams[name].read(size)) < size:
                raise ValueError(f"{name} is cut short")
            chunk[name] = np.frombuffer(data, dtype).reshape(count, *row_shape)
        yield chunk
    for name, stream in streams.items():
        if stream.read(1):  # reaching the end is also what makes zipfile test the checksum
            raise ValueError(f"{name} has data beyond its shape")


def _check_chunks(chunks: Iterable[Mapping[str, Array]]) -> tuple[frozenset[str], list[str]]:
    """Check a file's rows chunk by chunk. Returns its game hashes and its problems."""
    bad_rows: dict[str, list[Array]] = defaultdict(list)

    def note(faults: Iterable[tuple[str, Array]], numbers: Array) -> None:
        for message, bad in faults:
            if bad.any():
                bad_rows[message].append(numbers[bad])

    start, hashes, kept = 0, set(), []
    for chunk in chunks:
        numbers = np.arange(start, start + len(chunk[INPUTS]))
        start += len(numbers)
        unusable = np.array([~np.isfinite(chunk[name]).all(axis=1) for name in _FLOAT_ARRAYS])
        note(zip((f"{name} is not finite" for name in _FLOAT_ARRAYS), unusable, strict=True), numbers)
        if (dropped := np.asarray(unusable.any(axis=0))).any():
            numbers, chunk = numbers[~dropped], {name: array[~dropped] for name, array in chunk.items()}
        if len(numbers):
            hashes.update(row_game_hashes(chunk[TARGETS]))
        if len(numbers) and (current := in_current_format(chunk)):
            rows = RowChecker(current)
            note(rows.faults(), numbers)
            kept.append((numbers, *rows.game_columns()))
    if kept:
        numbers, *columns = (np.concatenate(column) for column in zip(*kept, strict=True))
        note(game_faults(*columns), numbers)
    return frozenset(hashes), [f"{text}: {_name_rows(np.concatenate(parts))}" for text, parts in bad_rows.items()]


def _name_rows(numbers: Array) -> str:
    first = ", ".join(map(str, numbers[:3]))
    return f"row{'s' * (len(numbers) > 1)} {first}" + (f" and {len(numbers) - 3} more" if len(numbers) > 3 else "")


def _record_hash(record: bytes) -> str:
    """Check an SGF record and return its game hash. Raises `ValueError` with the reason if it is invalid."""
    if not _RECORD.fullmatch(record):
        raise ValueError("not one whole SGF game")
    properties = _PROPERTY.findall(record)
    firsts = dict(reversed(properties))
    size = re.fullmatch(rb"\[(\d\d?)(?::(\d\d?))?\]", firsts.get(b"SZ", b""))
    width, height = (int(size[1]), int(size[2] or size[1])) if size else (0, 0)
    if not (2 <= width <= MAX_SIDE and 2 <= height <= MAX_SIDE):
        raise ValueError(f"no board size from 2 to {MAX_SIDE}")
    moves = [name + value for name, value in properties if name in (b"B", b"W")]
    point = rb"\[(?:[a-%c][a-%c]|tt|)\]" % (ord("a") + width - 1, ord("a") + height - 1)
    if not re.fullmatch(rb"(?:W%b)?(?:B%bW%b)*+(?:B%b)?" % ((point,) * 4), b"".join(moves)):
        raise ValueError("a move is off the board or out of turn")
    if not (found := re.search(rb"[\[,]gameHash=([0-9A-F]{32})[,\]]", firsts.get(b"C", b""))):
        raise ValueError("no gameHash in the first comment")
    return found[1].decode()
