"""What a worker is told, and what it tells. All plain data, so that it can pass between processes."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from katafleet.worker.counters import BoardView, Counters

Outcome = Literal["finished", "cancelled", "paused", "drained", "capped", "stopped", "fenced"]
Phase = Literal["starting", "waiting", "compiling", "playing", "idle", "blocked", "stopping", "ended"]
"""`waiting` is for the job's first net, `idle` has no game to play, and `blocked` has a full spool."""


@dataclass(frozen=True)
class LaneSpec:
    """What a worker is told to play, and with what."""

    store_url: str
    job_id: int
    backend: str = "auto"
    cores: int | None = None
    workers: int = 1
    """How many workers the job is meant to have. A job of N games gives each at most N / workers at a time."""
    node: str = ""
    """Recorded in commits. The host's name if empty."""
    job_uid: str = ""
    """Given this, a store that does not hold the job is taken to be away, and is waited for."""
    has_own_process: bool = False
    """If the worker ends, a new process takes its place. Only so can it change its back end."""
    gpu: str = ""
    """Recorded in commits: which of the node's devices it has."""


@dataclass(frozen=True)
class Rejection:
    """A net that a worker does not play."""

    name: str
    sha256: str
    reason: str
    damaged: bool = False
    """The store's copy is, so the worker tries again."""


@dataclass(frozen=True)
class LaneStatus:
    """What a worker reports about itself."""

    phase: Phase = "starting"
    outcome: Outcome | None = None
    error: str | None = None
    lane: int | None = None
    holder: str | None = None
    """The token that the worker holds its lane by."""

    backend: str = ""
    backend_reason: str = ""
    device: str = ""
    on_gpu: bool = False
    games_in_flight: int = 0
    threads: int = 0
    counters: Counters = field(default_factory=Counters)
    boards: Sequence[BoardView] = ()
    """A few live games, for display."""

    committed_games: int = 0
    committed_rows: int = 0
    """By this worker."""
    resumed_games: int = 0

    net: str | None = None
    net_announced: float | None = None
    rejections: tuple[Rejection, ...] = ()
    """The latest nets that it does not play."""

    spool_games: int = 0
    spool_rows: int = 0
    """Finished and not yet committed."""
    upload_errors: int = 0
    store_error: str | None = None
    """Set while the store fails."""
    seconds_since_commit: float | None = None

    @property
    def work_done(self) -> int:
        """Grows for as long as play goes on, even if every position comes from the cache."""
        return self.counters.evals + self.counters.cache_hits + self.counters.moves


class SharedStatus:
    """The status that a worker's threads write to, for display alone. Reading it never waits."""

    def __init__(self) -> None:
        self.status = LaneStatus()
        self._lock = threading.Lock()

    def update(self, **changes: Any) -> None:
        with self._lock:
            self.status = replace(self.status, **changes)
