"""A worker's spec and the status that it reports. Both are plain data, so that they can pass between processes."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from katafleet.storage import Job
from katafleet.worker.counters import BoardView, Counters

Outcome = Literal["finished", "cancelled", "paused", "drained", "capped", "stopped", "fenced"]
Phase = Literal["starting", "waiting", "compiling", "playing", "idle", "blocked", "stopping", "ended"]
"""`waiting` means that the job has no net yet, `idle` that there is no game to play, and `blocked` a full spool."""
CommitStep = Literal["packing", "upload"]


def outcome_of(job: Job) -> Outcome:
    """Returns why a worker leaves a job that is not playable. An open job stops for its games to be counted."""
    return "stopped" if job.state == "active" or job.state == "draining" else job.state


@dataclass(frozen=True)
class LaneSpec:
    """The job that a worker is to play, and the resources that it may use."""

    store_url: str
    job_id: int
    backend: str = "auto"
    cores: int | None = None
    workers: int = 1
    """How many workers the job is meant to have. A job of N games gives each at most N / workers at a time."""
    node: str = ""
    """The node's name, as recorded in commits. If empty, the host name is used."""
    job_uid: str = ""
    """The job's uid. If it is given, a store that lacks the job counts as an outage, and the worker waits."""
    has_own_process: bool = False
    """True if a new process replaces the worker when it ends. Only then can it change its back end."""
    gpu: str = ""
    """Which of the node's devices the worker has, as recorded in commits."""


@dataclass(frozen=True)
class Rejection:
    """A net that a worker refuses to play, and why."""

    name: str
    sha256: str
    reason: str
    damaged: bool = False
    """True if the stored net file is missing or corrupt. The worker then retries."""


@dataclass(frozen=True)
class LaneStatus:
    """What a worker reports about itself."""

    phase: Phase = "starting"
    outcome: Outcome | None = None
    error: str | None = None
    lane: int | None = None
    holder: str | None = None
    """The worker's token as the holder of its lane."""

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
    """`committed_games` and `committed_rows` count only what this worker has committed."""
    earlier_games: int = 0
    earlier_rows: int = 0
    """`earlier_games` and `earlier_rows` count what the lane held when this worker took it."""
    resumed_games: int = 0

    net: str | None = None
    net_announced: float | None = None
    rejections: tuple[Rejection, ...] = ()
    """The nets that the worker has rejected most recently."""

    spool_games: int = 0
    spool_rows: int = 0
    """`spool_games` and `spool_rows` count what is finished but not yet committed."""
    seconds_held: Mapping[CommitStep, float] = field(default_factory=dict)
    """The playing time that has been lost to each step of commits."""
    upload_errors: int = 0
    store_error: str | None = None
    """The store's latest error while it is failing, and otherwise None."""
    seconds_since_commit: float | None = None

    @property
    def work_done(self) -> int:
        """A counter that grows for as long as play goes on, even if every position comes from the cache."""
        return self.counters.evals + self.counters.cache_hits + self.counters.moves


class SharedStatus:
    """Holds the status that a worker's threads update, which is only for reporting. Reading it never blocks."""

    def __init__(self) -> None:
        self.status = LaneStatus()
        self._lock = threading.Lock()

    def update(self, **changes: Any) -> None:
        with self._lock:
            self.status = replace(self.status, **changes)
