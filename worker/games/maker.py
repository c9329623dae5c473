"""Creates and restores an engine's selfplay games."""

from __future__ import annotations

from typing import TYPE_CHECKING

from katafleet.configs import Config
from katafleet.worker.games.forks import ForkPool
from katafleet.worker.games.game import Game
from katafleet.worker.games.journal import BadSave
from katafleet.worker.games.record import GameRecord, config_revision_of
from katafleet.worker.games.restoring import read_record

if TYPE_CHECKING:
    from katafleet.worker.games.start_positions import StartPositions


class GameMaker:
    """Makes all of one engine's games. They share a fork pool, so that one can start from another's position."""

    def __init__(
        self, config: Config, seed: int, starts: StartPositions | None = None, forks: ForkPool | None = None
    ) -> None:
        """If no pool of `forks` is given, an empty one is made with `seed`."""
        self._config, *earlier = config.revisions
        self._earlier = {it.revision: it for it in earlier}
        self._seed = seed
        self._starts = starts
        self._pool = forks or ForkPool.empty(config, seed)

    def new(self, seed: int) -> Game:
        """Start a game, from a waiting fork if one is drawn. The 128-bit `seed` fixes its RNGs and its hash."""
        record = GameRecord(seed, self._config.revision)
        if fork := self._pool.take():
            record.add_fork(fork)
        return Game(self._config, record, self._pool, self._starts)

    def restore(self, saved: bytes) -> Game:
        """Resume a game from `Game.save`, under the config revision that it began with. Raises `BadSave`."""
        if (revision := config_revision_of(saved)) == self._config.revision:
            return Game(self._config, read_record(saved, self._config), self._pool, self._starts)
        if (config := self._earlier.get(revision)) is None:
            raise BadSave("it began under settings that this worker does not have")
        # Its forks have the old revision's board and rules, so they go to a pool that no new game draws from.
        return Game(config, read_record(saved, config), ForkPool.empty(config, self._seed), None)
