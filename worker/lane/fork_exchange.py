"""Moves forks and sekis between a worker's pool and the store. `docs/data.md` says when, and what a kill loses."""

import hashlib
import logging
import math

from katafleet.configs import Config
from katafleet.storage import Store, StoredPositions, StoreUnavailable
from katafleet.storage.lanes.retractions import Retractions
from katafleet.worker.games import BadSave
from katafleet.worker.games.forks import ForkPool, WaitingFork, fork_chance
from katafleet.worker.games.restoring import read_fork

log = logging.getLogger(__name__)


class ForkExchange:
    """Loads and stores a pool's positions, on the committing thread. A store failure only loses some positions."""

    def __init__(self, store: Store, config: Config, pool: ForkPool, workers: int) -> None:
        self.pool = pool
        self._config = config
        self._forks, self._sekis = (
            StoredPositions(store, _settings_hash(config), kind, workers) for kind in ("forks", "sekis")
        )

    def take_for(self, games: int, retractions: Retractions) -> None:
        """Fills the pool from the store for the first `games` games, which start before any has left a fork."""
        forks, sekis = games * fork_chance(self._config), games * self._config.play.seki_fork_hack_prob
        try:
            # Every fork in the pool is played, so take few enough that a large job's forks cannot fill a small job.
            self._take(self._forks, math.ceil(forks + math.sqrt(forks)), retractions)
            # Sekis are drawn by chance, so taking too many does no harm.
            self._take(self._sekis, math.ceil(sekis + 4 * math.sqrt(sekis)), retractions)
        except StoreUnavailable as error:
            log.warning("the first games start with fewer forks: %s", error)

    def hand_over(self) -> None:
        """Stores the positions that committed games have left and that no game has used."""
        positions = self.pool.take_committed()
        try:
            for stored, from_seki in ((self._forks, False), (self._sekis, True)):
                stored.put([fork.model_dump_json().encode() for fork in positions if fork.from_seki == from_seki])
        except StoreUnavailable as error:
            log.warning("some forks are not kept for later games: %s", error)

    def _take(self, stored: StoredPositions, count: int, retractions: Retractions) -> None:
        for position in stored.take(count) if count else ():
            try:
                fork = read_fork(position, self._config)
            except BadSave as error:
                log.warning("%s", error)
                continue
            # A fork of format 1 has no stints, so any retraction may have been meant for its game.
            if not (retractions.spoiled_by(fork.stints) if fork.stints else retractions.rules):
                self.pool.add(WaitingFork(fork))


def _settings_hash(config: Config) -> str:
    """Returns a hash that is the same for all configs that make the same data."""
    lines = [f"{key}={text}" for key, text in config.game_settings().items()]
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()[:16]
