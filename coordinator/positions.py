"""Reads a job's start positions on the submitting machine, so that they can be put in the store."""

import logging
from typing import NamedTuple

from katafleet.configs import Config
from katafleet.storage import Store
from katafleet.storage.documents import sha256_of
from katafleet.storage.positions import put_positions

log = logging.getLogger(__name__)


class ReadyPositions(NamedTuple):
    """Serialised start positions that have been read and checked. `data` is None if there are none to store."""

    data: bytes | None = None

    @property
    def sha256(self) -> str | None:
        return sha256_of(self.data) if self.data else None

    def put(self, store: Store) -> None:
        if self.data:
            put_positions(store, self.data)


def ready_positions(config: Config, *, plays_elsewhere: bool) -> ReadyPositions:
    """Read the config's start positions, if it has any.

    With `plays_elsewhere`, a missing folder is only a warning, since the cluster's nodes may have it.
    """
    if not config.setup.has_start_positions:
        return ReadyPositions()
    from katafleet.worker.games.position_sources import NoSuchFolder
    from katafleet.worker.games.start_positions import load_start_positions

    try:
        starts = load_start_positions(config)
    except NoSuchFolder as error:
        if not plays_elsewhere:
            raise
        log.warning("%s. No positions are stored, so every worker must be able to read them itself", error)
        return ReadyPositions()
    return ReadyPositions(None if starts is None else starts.to_bytes())


def same_positions(old: Config, new: Config) -> bool:
    """Return whether two configs would load the same start positions from the same folders."""
    return _sources(old) == _sources(new)


def _sources(config: Config) -> tuple[object, ...]:
    settings = {name: value for name, value in config.setup if name.startswith(("start_poses", "hint_poses"))}
    settings |= {name: bool(settings[name]) for name in ("start_poses_prob", "hint_poses_prob")}
    return (settings, config.frame, config.full_frame) if config.setup.has_start_positions else ()
