"""Reads the start positions in `hintPosesDir`."""

import io
import json
import logging
from collections.abc import Iterator
from functools import partial

from katafleet.common.errors import InputError
from katafleet.configs import Config
from katafleet.worker.games.packed_positions import PositionList, WeightedPositions
from katafleet.worker.games.position_lines import read_position_line
from katafleet.worker.games.position_sources import Faults, PositionFile, find_files

log = logging.getLogger(__name__)

SUFFIXES = (".hintposes.txt", ".startposes.txt", ".bookposes.txt")
MAX_FILE_BYTES = 8 << 30
MAX_POSITIONS = 10_000_000
"""The limit on positions, since every worker holds them all in memory."""
MAX_LINE_CHARACTERS = 1 << 20


def read_position_files(config: Config) -> WeightedPositions:
    """Read all position files, skipping and logging bad lines. Raises `InputError` if none or too many are left."""
    folders, positions, faults = config.setup.hint_poses_dir, PositionList(), Faults()
    files = find_files("hintPosesDir", folders, SUFFIXES, MAX_FILE_BYTES)
    for file in files:
        for number, text in _lines(file, faults):
            try:
                size, packed, weight = read_position_line(text)
                _check_size(size, config)
            except ValueError as error:
                faults.note(f"{file.name} line {number}", str(error))
                continue
            if weight:
                positions.add(packed, weight)
            if len(positions) > MAX_POSITIONS:
                raise InputError(f"hintPosesDir gives over {MAX_POSITIONS:,} positions: name fewer folders")
    counts = f"{len(files):,} position files; lines or files skipped: {faults.count:,}"
    if not positions:
        raise InputError(
            f"hintPosesDir gives no position with a weight from {', '.join(folders)} ({counts}): add files whose names "
            f"end in {' or '.join(SUFFIXES)}{faults}"
        )
    level = logging.WARNING if faults.count else logging.INFO
    log.log(level, "%s start positions from %s%s", f"{len(positions):,}", counts, faults)
    return WeightedPositions(positions.arrays())


def _lines(file: PositionFile, faults: Faults) -> Iterator[tuple[int, str]]:
    """Yield a file's non-blank lines with their line numbers. A read error goes to `faults`."""
    try:
        with file.open() as binary:
            encoding = json.detect_encoding(binary.read(4))
            binary.seek(0)
            text = io.TextIOWrapper(binary, encoding, "replace")
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    faults.note(
                        f"{file.name} from line {number}", f"a line is over {MAX_LINE_CHARACTERS >> 20} MiB long"
                    )
                    return
                if line := line.strip("\ufeff\x1a \t\n"):  # also BOMs of joined files, and DOS's EOF mark
                    yield number, line
    except OSError as error:
        faults.note(file.name, f"it cannot be read: {error.strerror}")


def _check_size(size: tuple[int, int], config: Config) -> None:
    if max(size) > config.output.data_board_len:
        raise ValueError(f"its board does not fit rows of dataBoardLen = {config.output.data_board_len}")
    if config.evaluator.require_max_board_size and size != (config.frame, config.frame):
        raise ValueError("its board is not the one that requireMaxBoardSize allows")
