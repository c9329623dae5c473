"""The store's side of a worker: follows the job, gets tickets and commits. No engine thread ever waits for it."""

import logging
import math
import random
from collections.abc import Callable
from functools import partial

from katafleet.common import clock
from katafleet.configs import Config
from katafleet.storage import (
    Job,
    Jobs,
    JobSnapshot,
    Lane,
    LaneHead,
    ProgressReader,
    Store,
    last_commit,
    reconcile,
    release_if_abandoned,
)
from katafleet.storage.lanes.retractions import RetractionLog
from katafleet.storage.records.results import games_to_verdict
from katafleet.storage.records.trainer import TrainerRecord, read_trainer
from katafleet.worker.lane.config_revisions import is_slowed_by_earlier
from katafleet.worker.lane.engine_host import EngineHost
from katafleet.worker.lane.fork_exchange import ForkExchange
from katafleet.worker.lane.spool import Spool
from katafleet.worker.lane.status import LaneSpec, Outcome, SharedStatus, outcome_of
from katafleet.worker.lane.stopping import StopDeadline
from katafleet.worker.lane.store_retry import StoreRetry
from katafleet.worker.lane.ticket_queue import TicketQueue
from katafleet.worker.lane.wakeup import Wakeup

log = logging.getLogger(__name__)

SURVEY_SECONDS_PER_LANE = 0.06
"""Each lane adds this to the time between surveys, since every worker lists all lanes: a minute with 1,000 lanes."""
RESCUES_PER_SURVEY = 8
EARLY_COMMIT_ROWS = 300
"""The fewest rows in an early commit. Those are made near a job's end, so that packing overlaps the last games."""
MIN_GAMES_FOR_TRAINER = 256
"""A worker may always play this many games while its trainer needs few rows. Fewer would not finish much sooner."""


class Committer:
    """Holds a lane for one worker. Only the thread that calls `step` may use the lane."""

    def __init__(
        self,
        spec: LaneSpec,
        store: Store,
        job: Job,
        config: Config,
        lane: Lane,
        tickets: TicketQueue,
        forks: ForkExchange,
        host: EngineHost,
        *,
        shared: SharedStatus,
        retry: StoreRetry,
        deadline: StopDeadline,
        wakeup: Wakeup,
        on_ready: Callable[[], None],
    ) -> None:
        self._spec, self._store, self._job, self._config, self._fleet = spec, store, job, config, config.fleet
        self._lane, self._tickets, self._forks, self._host = lane, tickets, forks, host
        self._shared, self._retry, self._deadline = shared, retry, deadline
        self._wakeup, self._on_ready = wakeup, on_ready
        self._jobs = Jobs(store)
        self._fixed_settings, self._is_slowed = _fixed_settings_of(job), is_slowed_by_earlier(config)
        self._reader = ProgressReader(store, job.id, self._fleet.lane_timeout_seconds)
        self._retractions = RetractionLog(store)
        self._trainer: TrainerRecord | None = None
        self._first = lane.last
        self._poll_due = self._survey_due = -math.inf
        self.spool = Spool(config, spec.gpu, lane, tickets, host, deadline)
        self._has_forks = False
        self.may_play = False
        """True once the engine is ready and has been given its first tickets."""
        self.awaits_net = False
        """True while the net in play has reached its row cap and the next net is not ready."""
        self.is_saved = False
        if self._first.saved:
            log.info(f"resuming {len(self._first.saved)} saved games")

    def unfinished(self) -> int:
        """Returns how many of the lane's games are being played or wait to start."""
        return self._lane.open_tickets - self.spool.open_tickets()

    def is_spool_full(self) -> bool:
        return self.spool.backlog.is_full(sum(self.spool.size()), store_is_failing=self._retry.error is not None)

    def idle_share(self) -> float:
        """Returns the share of the engine's games that lack a ticket, because none is claimed during a commit."""
        plan, games = self._host.plan, self._job.spec.games
        is_committing = self.spool.is_packing or self._lane.pending
        if not (plan and games and is_committing) or self._has_claimed_all() or self._tickets.is_draining:
            return 0.0
        return max(0.0, 1 - self.unfinished() / min(plan.games, math.ceil(games / max(1, self._spec.workers))))

    def step(self) -> Outcome | None:
        """Polls, gets tickets and commits, as far as each is due. Returns the reason to leave, if there is one."""
        outcome = self._retry.once(self._round)
        if self._retry.error:
            self._tickets.may_mint = True  # saved games elsewhere are out of reach, so play goes on without them
        return outcome or ("stopped" if self._deadline.is_stopping else None)

    def _round(self) -> Outcome | None:
        self._flush()
        now = clock.monotonic()
        if now >= self._poll_due:
            job = self._jobs.get(self._job.id)
            self._trainer = read_trainer(self._store, job, self._trainer) if job.spec.has_trainer else None
            self._job = job
            self._poll_due = now + self._fleet.store_poll_seconds
        self._host.recover()
        ready = self._host.net is not None
        if now >= self._survey_due or (ready and not self.may_play):
            self._survey()
        if outcome := self._reason_to_leave():
            return outcome
        self._tickets.is_draining = self._snapshot().is_draining
        if self._host.plan and not self._has_forks:
            self._has_forks = True
            self._forks.take_for(self._first_games(self._host.plan.games), self._tickets.retractions)
        if ready:
            self._refill()
            if not self.may_play:
                self.may_play = True
                self._on_ready()
            if self._is_drained():
                return "drained"
            if self._must_restart():
                return "stopped"
        if self._is_commit_due():
            self._read_retractions(thorough=True)
            self.spool.prepare(self._job)
            self._flush()
        return None

    def _snapshot(self, *, next_net: bool = False) -> JobSnapshot:
        """Returns the job as it was last read, with the net in play or with the one that is being loaded."""
        net = self._host.wanted if next_net else self._host.net
        retractions = self._tickets.retractions
        return JobSnapshot(self._job, self._reader.known(), net, retractions=retractions, trainer=self._trainer)

    def _reason_to_leave(self) -> Outcome | None:
        job, snapshot = self._job, self._snapshot(next_net=True)
        if not job.is_playable:
            return outcome_of(job)
        if snapshot.has_all_games:
            return "finished"
        if _fixed_settings_of(job) != self._fixed_settings:
            log.info(f"{job.name} has been changed, and a new worker carries on")
            return "stopped"
        self.awaits_net = self._snapshot().state == "capped"
        return "capped" if snapshot.state == "capped" else None

    def _is_drained(self) -> bool:
        tickets, progress = self._tickets, self._reader.known()
        if not tickets.is_draining or tickets.lacks_config_revision or tickets.has_saved_games:
            return False
        is_playing = self._host.started_games() > self._host.waiting()[0]
        return not (is_playing or any(head.saved_games for head in progress.orphans))

    def _must_restart(self) -> bool:
        """True if the worker must be replaced, to load just the config revisions that its saved games need."""
        return self._tickets.lacks_config_revision or (self._is_slowed and not self._tickets.has_earlier_games)

    def _survey(self) -> None:
        """Reads the job's progress, and releases the lanes of dead workers so that their games can be adopted."""
        self._read_retractions()
        progress = self._reader.read()
        trust_leases = self._retry.seconds_since_error() > self._fleet.lane_timeout_seconds
        abandoned = self._lane.abandoned_lanes(progress, trust_leases)
        # In a random order, so that after a great loss the survivors share the work.
        for lane in random.sample(abandoned, min(len(abandoned), RESCUES_PER_SURVEY)):
            release_if_abandoned(self._store, self._job, lane, trust_leases, seen=progress.lanes[lane])
        if abandoned:
            self._reader.read()
        pause = max(self._fleet.store_poll_seconds, SURVEY_SECONDS_PER_LANE * (len(progress.lanes) - 16))
        self._survey_due = clock.monotonic() + (0 if len(abandoned) > RESCUES_PER_SURVEY else pause)

    def _read_retractions(self, *, thorough: bool = False) -> None:
        if not self._job.spec.match:
            self._tickets.retractions = self._retractions.read(thorough=thorough)
            self._host.retractions_seen = self._tickets.retractions.number

    def _refill(self) -> None:
        if (plan := self._host.plan) is None:
            return
        self._tickets.take_arrivals()
        source = self._tickets.refill(
            self._reader.known(),
            capacity=plan.games,
            unfinished=self.unfinished(),
            repeatable=self._must_repeat(),
        )
        if source is not None:
            self._reader.note(LaneHead.of(last_commit(self._store, self._job, source)))
        self._tickets.limit_new_games(lambda: min(self._room_for_rows(), self._room_for_trainer()))
        self._shared.update(resumed_games=self._tickets.resumed)

    def _live_games(self) -> int:
        """Returns how many of the lane's unfinished games have begun."""
        return self.unfinished() - self._tickets.unstarted

    def _room_for_rows(self) -> float:
        """Returns how many more games this worker may start before its job is expected to reach its `--rows`."""
        if self._job.spec.rows is None:
            return math.inf
        progress, last = self._reader.known(), self._lane.last
        own = self._live_games()
        others = progress.saved_games - (head.saved_games if (head := progress.lanes.get(last.lane)) else 0)
        # Other workers' newest games are in no commit yet, so each assumes that they have as many as it has,
        # and takes only its share. At first some may lack a lane.
        held = len(progress.lanes) - len(progress.released_lanes)
        workers = max(1, held, self._spec.workers if last is self._first else 1)
        (games, rows), others = self.spool.size(), max(others, own * (workers - 1))
        wanted = self._snapshot().games_for_rows(own + others, games * workers, rows * workers)
        return min(wanted - others, math.ceil(wanted / workers)) - own

    def _room_for_trainer(self) -> float:
        """Returns how many more games this worker may start, if it is not to delay its trainer's first epochs.

        Games that begin together end together. So the job's live games are limited to the number that would make all
        the rows that its trainer has asked for so far. That total keeps growing, and soon exceeds the engine's size.
        """
        if self._trainer is None:
            return math.inf
        games = self._trainer.rows_needed / (self._config.expected_rows_per_game * max(1, self._spec.workers))
        return max(MIN_GAMES_FOR_TRAINER, math.ceil(games)) - self._live_games()

    def _must_repeat(self) -> bool:
        """True if the same command must give the same files, so that nothing may depend on timing."""
        plan, job = self._host.plan, self._job
        alone = plan is not None and plan.is_repeatable and self._spec.workers == 1
        return alone and job.is_run and job.spec.seed is not None

    def _first_games(self, capacity: int) -> int:
        """Estimates how many new games the engine will start with."""
        if games := self._job.spec.games:
            left = self._lane.open_tickets + self._lane.ledger.unclaimed
            capacity = min(capacity, left, math.ceil(games / max(1, self._spec.workers)))
        return max(0, capacity - len(self._first.saved))

    def _has_claimed_all(self) -> bool:
        return self._job.spec.games is not None and self._lane.ledger.unclaimed <= 0

    def _is_commit_due(self) -> bool:
        if clock.monotonic() - self.spool.prepared_at >= self._fleet.commit_seconds:
            return True
        if self._tickets.retractions.number > self._lane.last.retractions_seen:
            return True  # a retraction is settled only once every lane has committed that it knows of it
        games, rows = self._host.waiting()
        if games == 0:
            return False
        is_large = rows >= self._fleet.commit_rows or games + rows >= self.spool.backlog.commit_size
        if is_large or games == self._lane.open_tickets or self.is_spool_full():
            return True
        # Commit early once three quarters of the open games have finished, or a quarter of a full commit waits.
        is_early_due = games >= 3 * (self._lane.open_tickets - games) or 4 * rows >= self.spool.backlog.commit_size
        if self._has_claimed_all() and is_early_due and rows >= EARLY_COMMIT_ROWS and not self._must_repeat():
            return True
        # Assume that each worker has as much waiting, so that no verdict, end, cap or epoch is a whole interval late.
        spec, progress, snapshot = self._job.spec, self._reader.known(), self._snapshot()
        if spec.games and spec.required_share is not None:
            return games * self._spec.workers >= games_to_verdict(progress.tally, spec.games, spec.required_share)
        if snapshot.is_draining:
            return games == self._host.started_games()
        to_end, to_epoch = (spec.rows or math.inf) - snapshot.rows, snapshot.rows_to_next_epoch or math.inf
        return rows * self._spec.workers >= min(to_end, to_epoch, snapshot.rows_to_cap)

    def _flush(self) -> None:
        if self._lane.pending:
            seeds = self.spool.flush()
            self._reader.note(LaneHead.of(self._lane.last))
            if self._lane.last.finished and not self._lane.open_tickets:
                self._survey_due = -math.inf  # those may have been the job's last games
                self._wakeup.wake()
            last, first = self._lane.last, self._first
            self._shared.update(committed_games=last.games - first.games, committed_rows=last.rows - first.rows)
            self._forks.pool.note_committed(seeds)
            if last.holder and self._has_claimed_all() and self._host.started_games() >= self._lane.open_tickets:
                self._forks.hand_over()  # no new game will start here, and a kill would lose the forks

    def close(self, outcome: Outcome) -> Outcome:
        """Saves the games and releases the lane, once play has ended. Returns the final outcome."""
        self._retry.until_done(self._flush)
        self._retry.until_done(partial(self._read_retractions, thorough=True))
        while self._lane.last.holder:
            self.spool.prepare(self._job, is_closing=True)
            self._retry.until_done(self._flush)
        self.is_saved = True
        self._forks.hand_over()
        if self._job.is_over or (snapshot := self._snapshot()).has_all_games or snapshot.is_draining:
            job = self._retry.until_done(lambda: reconcile(self._store, self._job.id, quick=True)).job
            if job.is_over:
                return outcome_of(job)
            outcome = "stopped" if outcome == "finished" else outcome
        if self._lane.last.saved:
            log.info(f"saved {len(self._lane.last.saved)} live games")
        return outcome


def _fixed_settings_of(job: Job) -> tuple[object, ...]:
    """Returns the parts of a job that a worker cannot change while it runs."""
    return job.spec.config_text, job.config_revision, job.tickets, job.spec.games
