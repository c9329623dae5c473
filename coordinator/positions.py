"""Reads a job's start positions where it is submitted, for the store."""

import logging
from typing import NamedTuple

from katafleet.configs import Config
from katafleet.storage import Store
from katafleet.storage.documents import sha256_of
from katafleet.storage.positions import put_positions

log = logging.getLogger(__name__)


class ReadyPositions(NamedTuple):
    """Positions that have been read and checked, or none."""

    data: bytes | None = None

    @property
    def sha256(self) -> str | None:
        return sha256_of(self.data) if self.data else None

    def put(self, store: Store) -> None:
        if self.data:
            put_positions(store, self.data)


def ready_positions(config: Config, *, plays_elsewhere: bool) -> ReadyPositions:
    """A cluster's nodes may have a folder that this machine lacks."""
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
    """Whether the two would read the same from the same folders."""
    return _sources(old) == _sources(new)


def _sources(config: Config) -> tuple[object, ...]:
    settings = {name: value for name, value in config.setup if name.startswith(("start_poses", "hint_poses"))}
    settings |= {name: bool(settings[name]) for name in ("start_poses_prob", "hint_poses_prob")}
    return (settings, config.frame, config.full_frame) if config.setup.has_start_positions else ()
