"""One worker, from its start to its last commit.

The thread that calls `run` makes no request to the store and compiles nothing, so it can always pause play when the
spool is full, and always return in time after `stop`.
"""

import logging
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from katafleet.common import clock
from katafleet.common.errors import KatafleetError
from katafleet.configs import parse_config
from katafleet.storage import Fenced, Holder, Job, Lane, Store, StoreUnavailable, engine_seed, net_to_play, open_job
from katafleet.storage.positions import read_positions
from katafleet.worker.lane.faults import DeviceWatch
from katafleet.worker.lane.status import CommitStep, LaneSpec, LaneStatus, Outcome, Phase, SharedStatus, outcome_of
from katafleet.worker.lane.stopping import StopDeadline
from katafleet.worker.lane.store_retry import TICK_SECONDS, StoreRetry
from katafleet.worker.lane.wakeup import Wakeup

if TYPE_CHECKING:
    from katafleet.worker.lane.committer import Committer
    from katafleet.worker.lane.engine_host import EngineHost

log = logging.getLogger(__name__)

_HANG_SECONDS = 15.0


class LaneWorker:
    """Plays one job on one device. It supervises an `EngineHost`, which plays, and a `Committer`, which stores."""

    def __init__(self, spec: LaneSpec, watch: DeviceWatch | None = None) -> None:
        self._spec, self._watch = spec, watch
        self._holder = Holder.new(spec.node)
        self._shared = SharedStatus()
        self._deadline = StopDeadline()
        self._retry = StoreRetry(self._shared, self._deadline)
        self._supervisor_wakeup, self._committer_wakeup = Wakeup(), Wakeup()
        self._net_wakeup = Wakeup()
        self._store: Store | None = None
        self._job: Job | None = None
        self._host: EngineHost | None = None
        self._committer: Committer | None = None
        self._lane_is_left = False
        self._outcome: Outcome | None = None
        self._blocked = False
        self._supervised_at = clock.monotonic()
        self._seconds_held: defaultdict[CommitStep, float] = defaultdict(float)

    def run(self) -> Outcome:
        """Plays until the job no longer needs this worker, or `stop` is called. It waits out store outages.

        If play fails, the live games are saved before the error is raised.
        """
        threading.Thread(target=self._hold_lane, name="lane-committer", daemon=True).start()
        threading.Thread(target=self._watch_nets, name="lane-net-watcher", daemon=True).start()
        while not (self._lane_is_left or self._deadline.has_passed):
            try:
                self._supervisor_wakeup.wait(TICK_SECONDS)
                self.supervise()
            except BaseException as error:  # KeyboardInterrupt too
                self._deadline.fail(error)
        return self.finish()

    def finish(self) -> Outcome:
        """Halts play, and returns the worker's outcome or raises its failure. It is the last step of `run`."""
        failure = self._deadline.failure
        if self._host:
            self._host.halt(wait=not self._deadline.has_passed)
            failure = self._host.device_fault or failure
        if self._committer and self._outcome is None and not self._committer.is_saved:
            is_packing = self._committer.spool.is_packing
            late = "its games were not packed in time" if is_packing else "the store did not answer in time"
            failure = failure or StoreUnavailable(late)
        outcome = self._outcome or "stopped"
        if isinstance(failure, StoreUnavailable):
            failure = KatafleetError(
                f"the last commit failed: {self._retry.error or failure}. "
                "Nothing committed is lost, and the play since then will be repeated"
            )
        if failure:
            self._shared.update(phase="ended", error=str(failure) or type(failure).__name__)
            raise failure
        self._shared.update(phase="ended", outcome=outcome)
        return outcome

    def stop(self) -> None:
        """Makes `run` commit, save the live games and return within 20 s. Safe in a signal handler."""
        self._deadline.stop()
        self._wake()

    def status(self) -> LaneStatus:
        """Returns the current status. It is cheap and thread-safe, and never waits for the store."""
        status, host, committer = self._shared.status, self._host, self._committer
        if host is None or committer is None:
            return status
        games, rows = committer.spool.size()
        counters = host.counters()
        has_evaluated = counters is not None and counters.evals > 0
        phase = self._phase(host, committer, has_evaluated) if status.phase == "starting" else status.phase
        return replace(
            status,
            phase=phase,
            store_error=status.store_error or (self._hang(committer) if phase in ("idle", "blocked") else None),
            counters=counters or status.counters,
            boards=host.boards(),
            spool_games=games,
            spool_rows=rows,
            seconds_held=self._seconds_held.copy(),
            seconds_since_commit=clock.monotonic() - committer.spool.committed_at,
        )

    def _hang(self, committer: "Committer") -> str | None:
        """Describes a request that the store leaves unanswered. A lost NFS server hangs without raising an error."""
        began, spool = self._retry.began_at, committer.spool
        if began is None or spool.is_packing or clock.monotonic() - max(began, spool.prepared_at) <= _HANG_SECONDS:
            return None
        return f"{self._spec.store_url} has not answered for over {_HANG_SECONDS:g} s"

    def _phase(self, host: "EngineHost", committer: "Committer", has_evaluated: bool) -> Phase:
        if self._deadline.is_stopping:
            return "stopping"
        if host.is_timing or not (committer.may_play and host.net):
            return "compiling" if host.wanted else "waiting"
        if self._blocked:
            return "blocked"
        if committer.awaits_net or not committer.unfinished():
            return "idle"
        # The engine's own kernels compile as they are first called.
        return "playing" if has_evaluated else "compiling"

    def _wake(self) -> None:
        self._supervisor_wakeup.wake()
        self._committer_wakeup.wake()

    def _hold_lane(self) -> None:
        while self.step_lane():
            self._committer_wakeup.wait(TICK_SECONDS)

    def _watch_nets(self) -> None:
        """Looks for new nets on a thread of its own, so that no commit can delay one."""
        while not self._lane_is_left:
            self._net_wakeup.wait(self._host.config.fleet.store_poll_seconds if self._host else TICK_SECONDS)
            self.poll_net()

    def poll_net(self) -> None:
        store, job, host = self._store, self._job, self._host
        if store and job and host and self._committer and not self._lane_is_left:
            try:
                with suppress(StoreUnavailable):  # the committing thread reports outages
                    if (net := net_to_play(store, job, host.wanted)) != host.wanted:
                        open_job(self._spec.store_url, job.id, job.uid)  # raises if the net is from another store
                        host.want(net)
            except Exception as error:
                self._deadline.fail(error)

    def step_lane(self) -> bool:
        """Does what is due on the store's side. Returns False once the worker has left its lane."""
        try:
            if self._committer is None:
                self._outcome = "stopped" if self._deadline.is_stopping else self._retry.once(self._open)
            if self._host and self._committer and (reason := self._committer.step()):
                self._shared.update(phase="stopping")
                self._host.halt(wait=True)
                self._outcome = self._committer.close(reason)
            if self._outcome is None:
                return True
        except Fenced as error:
            log.warning("%s", error)
            self._outcome = "fenced"
        except BaseException as error:
            if not (isinstance(error, StoreUnavailable) and self._committer and self._committer.is_saved):
                self._deadline.fail(error)
        self._lane_is_left = True
        self._net_wakeup.wake()
        self._supervisor_wakeup.wake()
        return False

    def _open(self) -> Outcome | None:
        """Opens the job, takes a lane and builds the worker's parts. Returns an outcome if the job is not playable."""
        spec, shared = self._spec, self._shared
        store, job = open_job(spec.store_url, spec.job_id, spec.job_uid)
        if not job.is_playable:
            return outcome_of(job)
        from katafleet.worker.games.forks import ForkPool
        from katafleet.worker.games.start_positions import StartPositions, load_start_positions, with_room_for
        from katafleet.worker.lane.committer import Committer
        from katafleet.worker.lane.config_revisions import with_config_revisions
        from katafleet.worker.lane.engine_host import EngineHost
        from katafleet.worker.lane.fork_exchange import ForkExchange
        from katafleet.worker.lane.ticket_queue import TicketQueue

        self._store = store
        job = self._job = self._job or job  # the committer notices a change since an earlier attempt
        config, stored = parse_config(job.spec.config_text), job.spec.positions
        take_lane = cache(partial(Lane.take, store, job, self._holder, config.fleet.lane_timeout_seconds))
        # Create the host first, so that the net loads while the lane is being taken. With earlier config revisions
        # the lane must come first, since its saved games decide the frame.
        if self._host is None:
            starts = (
                StartPositions.from_bytes(read_positions(store, stored)) if stored else load_start_positions(config)
            )
            config = with_config_revisions(
                with_room_for(config, starts), job, take_lane().saves.values() if job.earlier else ()
            )
            self._host = EngineHost(spec, store, job, config, starts, shared, self._wake, self._watch)
        host, config = self._host, self._host.config
        host.want(net_to_play(store, job, host.wanted))
        lane = take_lane()
        lane.date_by_store()
        shared.update(
            lane=lane.number, holder=self._holder.token, earlier_games=lane.last.games, earlier_rows=lane.last.rows
        )
        seed = engine_seed(job, lane.number, lane.last.number)
        tickets = TicketQueue(job, lane, spec.workers, {earlier.revision for earlier in config.earlier})
        pool = ForkPool.empty(config, seed)
        host.connect(tickets.next_ticket, pool, seed)
        self._committer = Committer(
            spec,
            store,
            job,
            config,
            lane,
            tickets,
            ForkExchange(store, config.revisions[0], pool, spec.workers),
            host,
            shared=shared,
            retry=self._retry,
            deadline=self._deadline,
            wakeup=self._committer_wakeup,
            on_ready=self._supervisor_wakeup.wake,
        )
        return None

    def supervise(self) -> None:
        host, committer = self._host, self._committer
        if host is None:
            return
        if host.must_end and not self._deadline.is_stopping:
            self.stop()
        if self._deadline.is_stopping:
            host.halt(wait=False)
        host.check()
        if committer is None:
            return
        blocked = committer.is_spool_full()
        if blocked and not self._blocked and self._retry.error:
            log.warning("the spool is full: play pauses until the store takes the finished games")
        self._blocked = blocked
        before, self._supervised_at = self._supervised_at, clock.monotonic()
        step: CommitStep = "packing" if committer.spool.is_packing else "upload"
        self._seconds_held[step] += (self._supervised_at - before) * (blocked or committer.idle_share())
        host.set_paused(blocked or committer.awaits_net or host.is_timing)
        if committer.may_play:
            host.start()
