"""One worker, from its start to its last commit.

The thread that calls `run` makes no request to the store and compiles nothing, so it can always pause play when the
spool is full, and always return in time after `stop`.
"""

import logging
import threading
import time
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

from configs import parse_config
from configs.errors import KatafleetError
from storage import Fenced, Holder, Lane, StoreUnavailable, engine_seed, open_job
from worker.lane.status import LaneSpec, LaneStatus, Outcome, Phase, SharedStatus
from worker.lane.stopping import StopDeadline
from worker.lane.store_retry import TICK_SECONDS, StoreRetry

if TYPE_CHECKING:
    from worker.lane.committer import Committer
    from worker.lane.engine_host import EngineHost

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Halves:
    host: "EngineHost"
    committer: "Committer"


class LaneWorker:
    """Plays one job on one device. It alone starts, pauses and halts its `EngineHost`, beside its `Committer`."""

    def __init__(self, spec: LaneSpec) -> None:
        self._spec = spec
        self._holder = Holder.new(spec.node)
        self._shared = SharedStatus()
        self._deadline = StopDeadline()
        self._retry = StoreRetry(self._shared, self._deadline)
        self._halves: _Halves | None = None
        self._outcome: Outcome | None = None
        self._blocked = False

    def run(self) -> Outcome:
        """Play until the job needs this worker no more, or `stop` is called. Outages are waited out.

        If play fails, the live games are saved before the error is raised.
        """
        thread = threading.Thread(target=self._hold_lane, name="lane-committer", daemon=True)
        thread.start()
        while thread.is_alive() and not self._deadline.has_passed:
            try:
                thread.join(TICK_SECONDS)
                self._supervise()
            except BaseException as error:  # KeyboardInterrupt too
                self._deadline.fail(error)
        failure = self._deadline.failure
        if self._halves:
            self._halves.host.halt(wait=not self._deadline.has_passed)
            if self._outcome is None and not self._halves.committer.is_saved:
                failure = failure or StoreUnavailable("the store did not answer in time")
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
        """Have `run` commit, save the live games and return within 20 s. Safe in a signal handler."""
        self._deadline.stop()

    def status(self) -> LaneStatus:
        """Cheap, for any thread, and never waits for the store."""
        status, halves = self._shared.status, self._halves
        if halves is None:
            return status
        games, rows = halves.committer.spool()
        counters = halves.host.counters()
        return replace(
            status,
            phase=self._phase(halves, counters.evals if counters else 0)
            if status.phase == "starting"
            else status.phase,
            counters=asdict(counters) if counters else {},
            boards=[asdict(board) for board in halves.host.boards()],
            spool_games=games,
            spool_rows=rows,
            seconds_since_commit=time.monotonic() - halves.committer.committed_at,
        )

    def _phase(self, halves: _Halves, evals: int) -> Phase:
        if self._deadline.is_stopping:
            return "stopping"
        if not halves.committer.may_play:
            return "compiling" if halves.host.wanted else "waiting"
        if self._blocked:
            return "blocked"
        if halves.committer.awaits_net or not halves.committer.unfinished():
            return "idle"
        # The engine's own kernels compile as they are first called.
        return "playing" if evals else "compiling"

    def _hold_lane(self) -> None:
        try:
            while self._halves is None and self._outcome is None:
                self._outcome = "stopped" if self._deadline.is_stopping else self._retry.once(self._open)
            if self._halves:
                reason = self._halves.committer.run()
                self._shared.update(phase="stopping")
                self._halves.host.halt(wait=True)
                self._outcome = self._halves.committer.close(reason)
        except Fenced as error:
            log.warning("%s", error)
            self._outcome = "fenced"
        except BaseException as error:
            if not (isinstance(error, StoreUnavailable) and self._halves and self._halves.committer.is_saved):
                self._deadline.fail(error)

    def _open(self) -> Outcome | None:
        spec, shared = self._spec, self._shared
        store, job = open_job(spec.store_url, spec.job_id, spec.job_uid)
        if job.state != "active":
            return job.state
        from worker.lane.committer import Committer
        from worker.lane.engine_host import EngineHost
        from worker.lane.ticket_queue import TicketQueue

        config = parse_config(job.spec.config_text)
        lane = Lane.take(store, job, self._holder, config.fleet.lane_timeout_seconds, spec.lane)
        shared.update(lane=lane.number, holder=self._holder.token)
        tickets = TicketQueue(job, lane, spec.workers)
        seed = engine_seed(job, lane.number, lane.last.number)
        host = EngineHost(spec, store, config, tickets.next_ticket, seed, shared)
        committer = Committer(
            spec, store, job, config, lane, tickets, host, shared=shared, retry=self._retry, deadline=self._deadline
        )
        self._halves = _Halves(host, committer)
        return None

    def _supervise(self) -> None:
        if self._halves is None:
            return
        host, committer = self._halves.host, self._halves.committer
        if self._deadline.is_stopping:
            host.halt(wait=False)
        elif committer.may_play:
            host.start()
        host.check()
        blocked = committer.is_spool_full()
        if blocked and not self._blocked and self._retry.error:
            log.warning("the spool is full: play pauses until the store takes the finished games")
        self._blocked = blocked
        host.set_paused(blocked or committer.awaits_net)
