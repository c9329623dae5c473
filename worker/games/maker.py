"""Where an engine gets its games."""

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
    """Makes all of one engine's games, so that a game can start from a position that another has left."""

    def __init__(
        self, config: Config, seed: int, starts: StartPositions | None = None, forks: ForkPool | None = None
    ) -> None:
        """Without a pool of `forks`, it makes one, and `seed` decides which waiting fork is played next."""
        self._config, *earlier = config.revisions
        self._earlier = {it.revision: it for it in earlier}
        self._seed = seed
        self._starts = starts
        self._pool = forks or ForkPool.empty(config, seed)

    def new(self, seed: int) -> Game:
        """The 128 bits of `seed` fix the game's random draws and its hash."""
        record = GameRecord(seed, self._config.revision)
        if fork := self._pool.take():
            record.add_fork(fork)
        return Game(self._config, record, self._pool, self._starts)

    def restore(self, saved: bytes) -> Game:
        """Take up a game from `Game.save`, under the settings that it began with. Raises `BadSave`."""
        if (revision := config_revision_of(saved)) == self._config.revision:
            return Game(self._config, read_record(saved, self._config), self._pool, self._starts)
        if (config := self._earlier.get(revision)) is None:
            raise BadSave("it began under settings that this worker does not have")
        # Its forks have its own board and rules, so no new game may start from them.
        return Game(config, read_record(saved, config), ForkPool.empty(config, self._seed), None)
