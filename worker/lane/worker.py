"""One worker, from its start to its last commit.

The thread that calls `run` makes no request to the store and compiles nothing, so it can always pause play when the
spool is full, and always return in time after `stop`.
"""

import logging
import threading
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from configs.errors import KatafleetError
from storage import Fenced, Holder, Jobs, StoreUnavailable, open_store
from worker.lane.patience import TICK_SECONDS, Patience
from worker.lane.status import LaneSpec, LaneStatus, Outcome, Phase, Report

if TYPE_CHECKING:
    from worker.lane.keeper import Keeper

log = logging.getLogger(__name__)


class LaneWorker:
    def __init__(self, spec: LaneSpec) -> None:
        self._spec = spec
        self._holder = Holder.new(spec.node)
        self._report = Report()
        self._patience = Patience(self._report)
        self._keeper: Keeper | None = None
        self._outcome: Outcome | None = None
        self._blocked = False

    def run(self) -> Outcome:
        """Play until the job needs this worker no more, or `stop` is called. Outages are waited out.

        If play fails, the live games are saved before the error is raised.
        """
        thread = threading.Thread(target=self._keep, name="lane-keeper", daemon=True)
        thread.start()
        while thread.is_alive() and not self._patience.is_spent:
            try:
                thread.join(TICK_SECONDS)
                self._supervise()
            except BaseException as error:  # KeyboardInterrupt too
                self._patience.fail(error)
        failure = self._patience.failure
        if self._keeper:
            self._keeper.play.halt(wait=not self._patience.is_spent)
            if self._outcome is None and not self._keeper.is_saved:
                failure = failure or StoreUnavailable("the store did not answer in time")
        outcome = self._outcome or "stopped"
        if isinstance(failure, StoreUnavailable):
            failure = KatafleetError(
                f"the last commit failed: {self._report.status.store_error or failure}. "
                "Nothing committed is lost, and the play since then will be repeated"
            )
        if failure:
            self._report.update(phase="ended", error=str(failure) or type(failure).__name__)
            raise failure
        self._report.update(phase="ended", outcome=outcome)
        return outcome

    def stop(self) -> None:
        """Have `run` commit, save the live games and return within 20 s. Safe in a signal handler."""
        self._patience.stop()

    def status(self) -> LaneStatus:
        """Cheap, for any thread, and never waits for the store."""
        status, keeper = self._report.status, self._keeper
        if keeper is None:
            return status
        games, rows = keeper.spool()
        counters, boards = keeper.play.display()
        waited = time.monotonic() - keeper.committed_at
        status = replace(
            status, counters=counters, boards=boards, spool_games=games, spool_rows=rows, seconds_since_commit=waited
        )
        return replace(status, phase=self._phase(keeper, status))

    def _phase(self, keeper: "Keeper", status: LaneStatus) -> Phase:
        if status.phase != "starting":
            return status.phase
        if self._patience.is_stopping:
            return "stopping"
        if not (keeper.is_playing and status.counters):
            return "compiling" if keeper.play.wanted else "waiting"
        if self._blocked:
            return "blocked"
        if keeper.awaits_net or not keeper.unfinished():
            return "idle"
        # The engine's own kernels compile as they are first called.
        return "playing" if status.counters["evals"] else "compiling"

    def _keep(self) -> None:
        try:
            while self._keeper is None and self._outcome is None:
                self._outcome = "stopped" if self._patience.is_stopping else self._patience.once(self._open)
            if self._keeper:
                self._outcome = self._keeper.run()
        except Fenced as error:
            log.warning("%s", error)
            self._outcome = "fenced"
        except BaseException as error:
            if not (isinstance(error, StoreUnavailable) and self._keeper and self._keeper.is_saved):
                self._patience.fail(error)

    def _open(self) -> Outcome | None:
        store = open_store(self._spec.store_url)
        job = Jobs(store).get(self._spec.job_id)
        if job.state != "active":
            return job.state
        from worker.lane.keeper import Keeper

        self._keeper = Keeper(self._spec, store, job, self._holder, self._report, self._patience)
        return None

    def _supervise(self) -> None:
        if (keeper := self._keeper) is None:
            return
        if self._patience.is_stopping:
            keeper.play.halt(wait=False)
        keeper.play.check()
        blocked = keeper.is_spool_full()
        if blocked and not self._blocked and self._report.status.store_error:
            log.warning("the spool is full: play pauses until the store takes the finished games")
        self._blocked = blocked
        if engine := keeper.play.engine:
            (engine.pause if blocked or keeper.awaits_net else engine.resume)()
