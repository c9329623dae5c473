"""Positions from folders of SGF files, for games to start from."""

import hashlib
import logging
import os
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from configs import Config
from configs.errors import InputError
from configs.system.text import decode_text, split_lines
from worker.games.sgf_positions import StartPosition, walk_game
from worker.games.sgf_reader import BadSgf, Tree, board_size, read_games

__all__ = ["StartPosition", "StartPositions", "load_start_positions"]

log = logging.getLogger(__name__)

MOST_FILE_BYTES = 256 << 20
MOST_POSITIONS = 2_000_000
"""Every worker holds those that are kept."""
FAULTS_NAMED = 5


class Chance(Protocol):
    """A source of random numbers."""

    def random(self) -> float:
        """Uniform on [0, 1)."""


class StartPositions:
    """Distinct positions, weighted by their turn."""

    def __init__(self, packed: Sequence[bytes], turns: Sequence[int], turn_weight_lambda: float, skipped: int) -> None:
        self._packed = packed
        exponents = -turn_weight_lambda * np.array(turns, np.float64)
        self._cumulative_weights = np.exp(exponents - exponents.max()).cumsum()
        self.skipped = skipped
        """Games that could not be used, or not to their end."""

    def __len__(self) -> int:
        return len(self._packed)

    def __iter__(self) -> Iterator[StartPosition]:
        return map(StartPosition.unpack, self._packed)

    def draw(self, rng: Chance) -> StartPosition:
        index = np.searchsorted(self._cumulative_weights, rng.random() * self._cumulative_weights[-1], side="right")
        return StartPosition.unpack(self._packed[min(int(index), len(self) - 1)])


def load_start_positions(config: Config) -> StartPositions | None:
    """The config's start positions, the same in every process, or None if it uses none. Raises `InputError`."""
    setup = config.setup
    if setup.start_poses_prob == 0:
        return None
    gatherer = _Gatherer(config, _read_excludes(setup.start_poses_sgf_excludes))
    paths = [path for folder in setup.start_poses_from_sgf_dir for path in _sgf_files(Path(folder))]
    for path in paths:
        gatherer.add_file(path)

    counts = (
        f"{len(paths):,} SGF files; games skipped or cut short: {gatherer.skipped:,}, excluded: {gatherer.excluded:,}"
    )
    faults = "".join(f"\n  {fault}" for fault in gatherer.first_faults)
    if not gatherer.packed:
        remedy = "raise startPosesLoadProb, or add games" if setup.start_poses_load_prob < 1 else "add some games"
        folders = ", ".join(setup.start_poses_from_sgf_dir)
        raise InputError(f"startPosesFromSgfDir gives no position from {folders} ({counts}): {remedy}{faults}")
    level = logging.WARNING if gatherer.skipped else logging.INFO
    log.log(level, "%s start positions from %s%s", f"{len(gatherer.packed):,}", counts, faults)
    packed = list(gatherer.packed.values())
    return StartPositions(packed, gatherer.turns, setup.start_poses_turn_weight_lambda, gatherer.skipped)


class _Gatherer:
    def __init__(self, config: Config, excludes: set[str]) -> None:
        self._frame, self._full_frame = config.frame, config.full_frame
        self._kept_below = config.setup.start_poses_load_prob * 2**64
        self._excludes = excludes
        self.packed: dict[int, bytes] = {}
        self.turns: list[int] = []
        self.skipped = self.excluded = 0
        self.first_faults: list[str] = []

    def add_file(self, path: Path) -> None:
        try:
            if not path.is_file() or path.stat().st_size > MOST_FILE_BYTES:
                self._skip(str(path), f"it is not a plain file of at most {MOST_FILE_BYTES >> 20} MiB")
                return
            data = path.read_bytes()
        except OSError as error:
            self._skip(str(path), f"it cannot be read: {error.strerror}")
            return
        # With one game to a line, a line that is cut short costs only its own game.
        if path.suffix.lower() == ".sgfs" and re.match(rb"\(;[^\n]*\)\r?\n", data):
            for number, line in enumerate(re.finditer(rb"[^\n]*\n?", data), 1):
                if text := line[0].strip():
                    self._add_text(text, f"{path} line {number}")
        else:
            self._add_text(data, str(path))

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
                self._skip(place, str(fault))

    def _add_game(self, game: Tree) -> None:
        width, height = board_size(game.sequence[0])
        if max(width, height) > self._frame or (self._full_frame and min(width, height) < self._frame):
            raise BadSgf(f"its {width}x{height} board does not fit bSizes, where a size may have the weight 0")
        for walk in walk_game(game):
            # Choosing by hash gives a position one chance however many games reach it, with no list of those dropped.
            digest = hashlib.blake2b(struct.pack("<Qii", *walk.situation), digest_size=8).digest()
            key = int.from_bytes(digest)
            if key < self._kept_below and key not in self.packed:
                if len(self.packed) >= MOST_POSITIONS:
                    raise InputError(
                        f"startPosesFromSgfDir gives over {MOST_POSITIONS:,} positions: lower startPosesLoadProb"
                    )
                self.packed[key] = walk.pack()
                self.turns.append(walk.turn_number)

    def _skip(self, place: str, reason: str) -> None:
        self.skipped += 1
        if len(self.first_faults) < FAULTS_NAMED:
            self.first_faults.append(f"{place}: {reason}")


def _sgf_files(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"startPosesFromSgfDir: cannot read the folder {error.filename}: {error.strerror}")

    found = (Path(parent, name) for parent, _, names in os.walk(folder, onerror=refuse) for name in names)
    return sorted(path for path in found if path.suffix.lower() in (".sgf", ".sgfs"))


def _read_excludes(files: Sequence[str]) -> set[str]:
    hashes = set()
    for name in files:
        try:
            with Path(name).open("rb") as file:
                data = file.read(MOST_FILE_BYTES + 1)
        except OSError as error:
            raise InputError(f"startPosesSgfExcludes: cannot read {name}: {error.strerror}") from None
        if len(data) > MOST_FILE_BYTES:
            raise InputError(f"startPosesSgfExcludes: {name} is larger than {MOST_FILE_BYTES >> 20} MiB")
        for number, line in enumerate(split_lines(decode_text(data)), 1):
            if digits := line.partition("#")[0].strip().lower():
                if not re.fullmatch("[0-9a-f]{32}", digits):
                    raise InputError(f"startPosesSgfExcludes: {name} line {number} is not a hash of 32 hex digits")
                hashes.add(digits)
    return hashes
