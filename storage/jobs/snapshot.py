"""A job at one instant: its record, progress and net, and everything that follows from them. It uses no store."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from katafleet import configs
from katafleet.configs.schema.fleet import FleetConfig
from katafleet.storage.lanes.progress import Progress
from katafleet.storage.lanes.retractions import Retracted, Retractions
from katafleet.storage.nets.announcements import NetRef
from katafleet.storage.records.job import Job, JobState
from katafleet.storage.records.results import CANDIDATE, Verdict, verdict
from katafleet.storage.records.trainer import TrainerRecord


@lru_cache(maxsize=256)
def config_of(text: str) -> configs.Config:
    """Parses a stored config. The result is cached, since every poll of a job needs it."""
    return configs.parse_config(text)


@dataclass(frozen=True)
class JobSnapshot:
    """What workers, coordinators, commands and the dashboard all know about a job."""

    job: Job
    progress: Progress
    net: NetRef | None = None
    parent: Job | None = None
    """For an open gate or rating match, the record of its selfplay job."""
    problem: str = ""
    """Why the job cannot be played or fully read, or empty."""
    read_at: float = 0.0
    """When the read began, on the monotonic clock. The snapshot reflects everything before that time."""
    retractions: Retractions = Retractions()  # noqa: RUF009 (it is immutable)
    trainer: TrainerRecord | None = None
    """For an open job that takes its nets from a trainer, what that trainer last wrote."""

    @cached_property
    def retracted(self) -> Retracted:
        return self.retractions.totals_of(self.job.id)

    @property
    def games(self) -> int:
        """The job's committed games, without the retracted ones."""
        return max(0, self.progress.games - self.retracted.games)

    @property
    def rows(self) -> int:
        """The job's committed rows, without the retracted ones."""
        return max(0, self.progress.rows - self.retracted.rows)

    @property
    def net_rows(self) -> int:
        """The rows that the job's net has made, without the retracted ones."""
        if self.net is None:
            return 0
        return max(0, self.progress.rows_of(self.net) - self.retracted.net_rows.get(self.net.tag, 0))

    @property
    def device_seconds(self) -> float:
        """The GPU time of the job's own games, and of its trainer."""
        return self.progress.device_seconds + (self.trainer.learning.seconds if self.trainer else 0.0)

    @property
    def games_to_replace(self) -> int:
        """What the record's `replaced_games` should be."""
        return self.retracted.games if self.job.spec.games else self.job.replaced_games

    @property
    def awaits_retraction(self) -> bool:
        """True while a retraction may still change the job's totals or its end."""
        if self.job.spec.match:
            return False
        return self.games_to_replace != self.job.replaced_games or not self.retractions.is_settled_for(self.job.name)

    @cached_property
    def state(self) -> JobState | Literal["capped"]:
        """The record's state, except that an active job may be paused with its parent, or have enough rows."""
        if self.job.state != "active":
            return self.job.state
        if self.parent and self.parent.state in ("paused", "drained"):
            return "paused"
        return "capped" if self.rows_to_cap <= 0 else "active"

    @property
    def config(self) -> configs.Config | None:
        """The config of new games. None if the job is over, or has a problem."""
        return None if self.job.is_over or self.problem else config_of(self.job.spec.config_text)

    @property
    def fleet(self) -> FleetConfig:
        return config.fleet if (config := self.config) else FleetConfig()

    @property
    def priority(self) -> int:
        return (self.parent if self.parent and not self.job.spec.has_own_priority else self.job).spec.priority

    @cached_property
    def verdict(self) -> Verdict | None:
        """A gate's verdict, once it is decided. A broken candidate fails, and a broken baseline leaves no verdict."""
        spec, broken = self.job.spec, self.job.broken_net
        if spec.required_share is None or spec.games is None:
            return None
        if broken:
            return "failed" if CANDIDATE in broken.bots else None
        return verdict(self.progress.tally, spec.games, spec.required_share)

    @property
    def has_all_games(self) -> bool:
        """True if the job has its `--games`, or is a gate with a verdict. Any live games are then not needed."""
        return self.games >= (self.job.spec.games or math.inf) or self.verdict is not None

    @property
    def has_all_rows(self) -> bool:
        return self.rows >= (self.job.spec.rows or math.inf)

    @property
    def is_draining(self) -> bool:
        """True if the job finishes its live games, and starts no more.

        A job with all its rows does so too. If it dropped them, short games would make up too much of its data.
        """
        return self.job.state == "draining" or self.has_all_rows

    @property
    def is_closed(self) -> bool:
        """True if the job is over and nothing more can be committed to it."""
        return self.job.is_over and self.progress.is_closed and not self.problem

    @property
    def row_cap(self) -> float:
        """How many rows the job wants from its net. Infinite if it has no cap."""
        if self.net is None or (rows := self.job.spec.rows_per_net) is None:
            return math.inf
        allowance = self.job.allowance
        return rows + (allowance.above_rows if allowance and allowance.net_tag == self.net.tag else 0)

    @property
    def rows_to_cap(self) -> float:
        """How many more rows the job may make before it waits for a net or its trainer. A draining job never does."""
        if self.net is None or self.is_draining:
            return math.inf
        of_net = self.row_cap - self.net_rows
        if self.trainer and self.trainer.phase == "waiting":  # the next net needs these rows, whatever the cap is
            of_net = max(of_net, self.rows_to_next_epoch)
        return min(of_net, self.rows_to_trainer_limit)

    @property
    def rows_to_next_epoch(self) -> int:
        """How many rows the job's trainer lacks. 0 if it lacks none, or if there is no trainer."""
        return max(0, self.trainer.rows_needed - self.progress.rows) if self.trainer else 0

    @property
    def rows_to_trainer_limit(self) -> float:
        """How many more rows the job's trainer can use. It is 0 until the trainer has first started."""
        if not self.job.spec.has_trainer:
            return math.inf
        return self.trainer.row_limit - self.progress.rows if self.trainer else 0

    def games_for_rows(self, live_games: int, more_games: int = 0, more_rows: int = 0) -> int:
        """Returns how many games, the live ones included, should give the rows that a job with `--rows` lacks.

        `more_games` and `more_rows` are finished, and not yet committed. Short games end first, so the finished ones
        alone would understate a game's rows. A live game therefore counts for at least the config's estimate.
        """
        assert self.job.spec.rows is not None
        games, rows = self.games + more_games, self.rows + more_rows
        estimate = config_of(self.job.spec.config_text).expected_rows_per_game
        rows_per_game = (rows + estimate * (live_games + 1)) / (games + live_games + 1)
        lacking = self.job.spec.rows - rows - live_games * max(estimate, rows_per_game)
        return live_games + max(0, math.ceil(lacking / rows_per_game))

    @cached_property
    def games_left(self) -> int | None:
        """How many games are still to be finished, which is an estimate with `--rows`. None if the job has no end."""
        spec, progress = self.job.spec, self.progress
        if spec.rows:
            return self.games_for_rows(progress.saved_games)
        return spec.games and max(0, spec.games - self.games)

    @cached_property
    def useful_workers(self) -> int | None:
        """The most workers that could each have a game to play, or None if there is no limit."""
        if self.state not in ("active", "draining") or self.job.needs_count or self.net is None or self.problem:
            return 0
        if self.has_all_games and self.awaits_retraction:
            return 0
        if self.is_draining:
            return self.progress.lanes_with_live_games
        if self.games_left is None:
            return None
        held = [head.open_tickets for head in self.progress.held_lanes() if head.open_tickets]
        return max(1, len(held) + max(0, self.games_left - sum(held)))
