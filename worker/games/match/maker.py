"""Creates and restores an engine's match games."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from katafleet.configs import Config
from katafleet.worker.games.match.game import MatchGame
from katafleet.worker.games.match.pairing import pair_of
from katafleet.worker.games.match.record import MatchRecord
from katafleet.worker.games.restoring import read_match_record
from katafleet.worker.go import AreaModes

if TYPE_CHECKING:
    from katafleet.worker.games.start_positions import StartPositions


class MatchGameMaker:
    """Makes all of one engine's games between two bots."""

    def __init__(
        self, config: Config, pairing_seed: int, area_modes: Sequence[AreaModes], starts: StartPositions | None = None
    ) -> None:
        """`area_modes` has one entry for each bot. A game is scored in a mode only if both its bots use it."""
        assert config.match is not None
        self._config, self._pairs, self._pairing_seed = config, config.match.pairs, pairing_seed
        self._distinct_pairs, self._area_modes = frozenset(self._pairs), area_modes
        self._starts = starts

    def new(self, seed: int, number: int) -> MatchGame:
        """Start a game. The 128-bit `seed` fixes its RNGs and its hash, and `number` decides which bots play."""
        return self._game(MatchRecord(seed), pair_of(self._pairs, self._pairing_seed, number))

    def restore(self, saved: bytes) -> MatchGame:
        """Resume a game from `MatchGame.save`. Raises `BadSave`."""
        record = read_match_record(saved, self._config, self._distinct_pairs)
        assert record.match_start is not None
        return self._game(record, (record.match_start.black, record.match_start.white))

    def _game(self, record: MatchRecord, pair: tuple[int, int]) -> MatchGame:
        modes = AreaModes(*map(all, zip(*(self._area_modes[bot] for bot in pair), strict=True)))
        return MatchGame(self._config, record, pair, modes, self._starts)
