"""What a worker is told, and what it tells. All plain data, so that it can pass between processes."""

import logging
import threading
import time
from dataclasses import dataclass, field, replace
from typing import Any, Literal

log = logging.getLogger(__name__)

KEPT_EVENTS = 50

Outcome = Literal["finished", "cancelled", "paused", "capped", "stopped", "fenced"]
Phase = Literal["starting", "waiting", "compiling", "playing", "idle", "blocked", "stopping", "ended"]
"""`waiting` is for the job's first net, `idle` has no game to play, and `blocked` has a full spool."""


@dataclass(frozen=True)
class LaneSpec:
    store_url: str
    job_id: int
    lane: int | None = None
    """A lane to take by force, from a worker that is dead or hung. With None the worker picks one that nobody holds."""
    backend: str = "auto"
    cores: int | None = None
    workers: int = 1
    """How many workers the job is meant to have. A job of N games gives each at most N / workers at a time."""
    node: str = ""
    """Recorded in commits. The host's name if empty."""


@dataclass(frozen=True)
class Event:
    number: int
    """Counts one worker's events from 1."""
    time: float
    level: Literal["info", "warning"]
    text: str


@dataclass(frozen=True)
class LaneStatus:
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
    counters: dict[str, Any] = field(default_factory=dict)
    """The fields of the engine's `Counters`. Empty before play."""
    boards: list[dict[str, Any]] = field(default_factory=list)
    """The fields of a few `BoardView`s."""

    committed_games: int = 0
    committed_rows: int = 0
    """By this worker."""
    job_games: int = 0
    job_rows: int = 0
    """By all workers, when this one last looked."""
    resumed_games: int = 0

    net: str | None = None
    net_announced: float | None = None
    loading_net: str | None = None
    rejected_nets: dict[str, str] = field(default_factory=dict)
    """Why, by name."""

    spool_games: int = 0
    spool_rows: int = 0
    """Finished and not yet committed."""
    upload_errors: int = 0
    store_error: str | None = None
    """Set while the store fails."""
    seconds_since_commit: float | None = None
    events: list[Event] = field(default_factory=list)


class Report:
    """The status that a worker's threads write to. Reading it never waits."""

    def __init__(self) -> None:
        self.status = LaneStatus()
        self._lock = threading.Lock()

    def update(self, **changes: Any) -> None:
        with self._lock:
            self.status = replace(self.status, **changes)

    def event(self, level: Literal["info", "warning"], text: str) -> None:
        log.log(logging.WARNING if level == "warning" else logging.INFO, "%s", text)
        with self._lock:
            events = self.status.events
            event = Event(events[-1].number + 1 if events else 1, time.time(), level, text)
            self.status = replace(self.status, events=[*events[1 - KEPT_EVENTS :], event])
