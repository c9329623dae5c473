"""Creates and restores an engine's selfplay games."""

from __future__ import annotations

from typing import TYPE_CHECKING

from katafleet.configs import Config
from katafleet.worker.games.game import Game
from katafleet.worker.games.journal import BadSave
from katafleet.worker.games.record import Fork, GameRecord, config_revision_of
from katafleet.worker.games.restoring import read_record

if TYPE_CHECKING:
    from katafleet.worker.games.start_positions import StartPositions


class GameMaker:
    """Makes an engine's games, under the job's config or, for a saved game, under an earlier revision of it."""

    def __init__(self, config: Config, starts: StartPositions | None = None) -> None:
        self._config, *earlier = config.revisions
        self._earlier = {it.revision: it for it in earlier}
        self._starts = starts

    def new(self, seed: int, fork: Fork | None = None) -> Game:
        """Start a game, from `fork` if one is given. The 128-bit `seed` fixes its RNGs and its hash."""
        record = GameRecord(seed, self._config.revision)
        if fork:
            record.add_fork(fork)
        return Game(self._config, record, self._starts)

    def restore(self, saved: bytes) -> Game:
        """Resume a game from `Game.save`, under the config revision that it began with. Raises `BadSave`."""
        if (revision := config_revision_of(saved)) == self._config.revision:
            return Game(self._config, read_record(saved, self._config), self._starts)
        if (config := self._earlier.get(revision)) is None:
            raise BadSave("it began under settings that this worker does not have")
        return Game(config, read_record(saved, config), None)
