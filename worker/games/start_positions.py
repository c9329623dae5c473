"""Positions for games to start from: those along SGF games, and those of position files."""

import hashlib
import io
import logging
import re
import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from katafleet.common.errors import InputError
from katafleet.common.sgf import BadSgf, Tree, read_games, split_records
from katafleet.common.text import decode_text, split_lines
from katafleet.configs import Config
from katafleet.worker.games.packed_positions import PositionArrays, PositionList, WeightedPositions
from katafleet.worker.games.position_files import read_position_files
from katafleet.worker.games.position_sources import Faults, PositionFile, find_files
from katafleet.worker.games.sgf_nodes import board_size
from katafleet.worker.games.sgf_positions import walk_game

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 256 << 20
MAX_POSITIONS = 2_000_000
"""The limit on positions kept from SGF games, since every worker holds them all in memory."""


class StartPositions(WeightedPositions):
    """The distinct positions of SGF games, weighted by their turn. Those of position files are `from_files`."""

    def __init__(self, packed: Sequence[bytes], turns: Sequence[int], turn_weight_lambda: float, skipped: int) -> None:
        exponents, positions = -turn_weight_lambda * np.array(turns, np.float64), PositionList()
        for position, weight in zip(packed, np.exp(exponents - exponents.max(initial=-np.inf)), strict=True):
            positions.add(position, weight)
        super().__init__(positions.arrays())
        self.from_files = WeightedPositions(PositionList().arrays())
        self.skipped = skipped
        """The number of games that were unusable, in whole or in part."""

    def to_bytes(self) -> bytes:
        """Serialize the positions as six arrays in NumPy's format: three for SGF games, three for position files."""
        buffer = io.BytesIO()
        for array in (*self.arrays, *self.from_files.arrays):
            np.save(buffer, array)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        buffer, starts = io.BytesIO(data), cls((), (), 0, 0)
        for positions in (starts, starts.from_files):
            positions.arrays = PositionArrays(*(np.load(buffer) for _ in PositionArrays._fields))
        return starts


def with_room_for(config: Config, starts: StartPositions | None) -> Config:
    """Return the config with the position files' board sizes added. As in KataGo, they may widen the net's frame."""
    if starts is None:
        return config
    # A job's gates follow its boards, which may have changed since their SGF positions were read.
    of_sgfs = starts.boards() if config.match else frozenset()
    return replace(config, start_boards=starts.from_files.boards() | of_sgfs)


def load_start_positions(config: Config) -> StartPositions | None:
    """Read the config's start positions, or return None if it uses none. Raises `InputError`.

    The result is the same in every process.
    """
    if not config.setup.has_start_positions:
        return None
    starts = _read_sgfs(config) if config.setup.start_poses_prob else StartPositions((), (), 0, 0)
    if config.setup.hint_poses_prob:
        starts.from_files = read_position_files(config)
    return starts


def _read_sgfs(config: Config) -> StartPositions:
    setup = config.setup
    collector = _SgfCollector(config, _read_excludes(setup.start_poses_sgf_excludes))
    files = find_files("startPosesFromSgfDir", setup.start_poses_from_sgf_dir, (".sgf", ".sgfs"), MAX_FILE_BYTES)
    for file in files:
        collector.add_file(file)

    faults = collector.faults
    counts = f"{len(files):,} SGF files; games skipped or cut short: {faults.count:,}, excluded: {collector.excluded:,}"
    if not collector.packed:
        remedy = "raise startPosesLoadProb, or add games" if setup.start_poses_load_prob < 1 else "add some games"
        folders = ", ".join(setup.start_poses_from_sgf_dir)
        raise InputError(f"startPosesFromSgfDir gives no position from {folders} ({counts}): {remedy}{faults}")
    level = logging.WARNING if faults.count else logging.INFO
    log.log(level, "%s start positions from %s%s", f"{len(collector.packed):,}", counts, faults)
    packed = list(collector.packed.values())
    return StartPositions(packed, collector.turns, setup.start_poses_turn_weight_lambda, faults.count)


class _SgfCollector:
    def __init__(self, config: Config, excludes: set[str]) -> None:
        self._frame, self._full_frame = config.frame, config.full_frame
        self._kept_below = config.setup.start_poses_load_prob * 2**64
        self._excludes = excludes
        self.packed: dict[int, bytes] = {}
        self.turns: list[int] = []
        self.excluded = 0
        self.faults = Faults()

    def add_file(self, file: PositionFile) -> None:
        try:
            with file.open() as binary:
                data = binary.read()
        except OSError as error:
            self.faults.note(file.name, f"it cannot be read: {error.strerror}")
            return
        for record in split_records(file.name, data):
            self._add_text(record.data, record.place)

    def _add_text(self, text: bytes, place: str) -> None:
        if self._excludes and hashlib.sha256(text).hexdigest()[:32] in self._excludes:
            self.excluded += 1
            return
        for game in read_games(text):
            try:
                if isinstance(game, BadSgf):
                    raise game
                self._add_game(game)
            except BadSgf as fault:
                self.faults.note(place, str(fault))

    def _add_game(self, game: Tree) -> None:
        width, height = board_size(game.sequence[0])
        if max(width, height) > self._frame or (self._full_frame and min(width, height) < self._frame):
            raise BadSgf(f"its {width}x{height} board does not fit bSizes, where a size may have the weight 0")
        for walk in walk_game(game):
            # Sampling by hash gives a position one chance however many games reach it, without storing those dropped.
            digest = hashlib.blake2b(struct.pack("<Qii", *walk.situation), digest_size=8).digest()
            key = int.from_bytes(digest)
            if key < self._kept_below and key not in self.packed:
                if len(self.packed) >= MAX_POSITIONS:
                    raise InputError(
                        f"startPosesFromSgfDir gives over {MAX_POSITIONS:,} positions: lower startPosesLoadProb"
                    )
                self.packed[key] = walk.pack()
                self.turns.append(walk.turn_number)


def _read_excludes(files: Sequence[str]) -> set[str]:
    hashes = set()
    for name in files:
        try:
            with Path(name).open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InputError(f"startPosesSgfExcludes: cannot read {name}: {error.strerror}") from None
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"startPosesSgfExcludes: {name} is larger than {MAX_FILE_BYTES >> 20} MiB")
        for number, line in enumerate(split_lines(decode_text(data)), 1):
            if digits := line.partition("#")[0].strip().lower():
                if not re.fullmatch("[0-9a-f]{32}", digits):
                    raise InputError(f"startPosesSgfExcludes: {name} line {number} is not a hash of 32 hex digits")
                hashes.add(digits)
    return hashes
