"""Shows a job's progress on standard error: as one live line on a terminal, and otherwise as occasional lines."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from katafleet.common import clock
from katafleet.common.logs import FILE_ONLY, stamped
from katafleet.coordinator.reporting.job_status import job_status
from katafleet.coordinator.status import FleetStatus
from katafleet.storage import JobSnapshot, LaneHead

log = logging.getLogger(__name__)

_PLAIN_SECONDS = (5.0, 60.0)
"""The first and the longest gap between plain lines. A run can last for weeks, so the gap grows."""


def describe(status: FleetStatus, snapshot: JobSnapshot) -> tuple[str, str]:
    """Return two texts about a run's job: what it is doing, and its figures."""
    activity = {it.name: it for it in status.activity}
    job = job_status(snapshot, activity.pop(snapshot.job.name, None))
    workers = [it for node in status.nodes for it in node.workers if it.phase != "stopped" and it.job == job.name]
    phases = {worker.phase for worker in workers}
    doing = next((phase for phase in ("playing", "paused", "compiling", "stopping") if phase in phases), "starting")
    awaited = _lanes_of_others(snapshot, len(workers)) if phases == {"waiting"} else []
    if not workers and (match := next((it.name for it in activity.values() if it.workers), None)):
        doing = f"playing {match}"
    elif job.state == "capped" and job.trainer:
        doing = "waiting for the trainer"
    elif job.state not in ("running", "waiting"):
        doing = "at its row cap, until there is a newer net" if job.state == "capped" else job.state
    elif status.store_problem or doing == "paused":
        doing = "playing, but the store is out of reach" if doing == "playing" else "waiting for the store"
    elif doing == "compiling":  # the engine logs its own notice when it compiles
        doing = "preparing the engine and the net"
    elif phases == {"silent"}:
        doing = "the worker gives no answer"
    elif awaited:
        doing = "waiting for games that another worker holds"
    games, rows = job.finished_games, job.finished_rows
    wanted = f" of {job.games_wanted:,}" if job.games_wanted else ""
    rows_wanted = f" of {job.rows_wanted:,}" if job.rows_wanted else ""
    figures = [f"{min(games, job.games_wanted or games):,}{wanted} games", f"{rows:,}{rows_wanted} rows"]
    if job.bots:
        figures[1:] = [f"score {job.bots[0].points:g} to {job.bots[1].points:g}"] if len(job.bots) == 2 else []
    if "playing" in phases:
        in_play = job.live_games - job.saved_games
        figures += [f"{in_play:,} in play", f"{sum(worker.evals_per_s for worker in workers):,.0f} evals/s"]
    if job.trainer:
        figures.append(f"nets trained: {job.trainer.nets:,}, trainer: {job.trainer.state}")
    if job.workers > 1:
        figures.append(f"{job.workers} workers")
    if awaited:
        seconds = max(0, max(head.expires for head in awaited) - clock.now())
        figures.append(f"the rest to be taken over in {seconds:,.0f} s if it stays silent (laneTimeoutSeconds)")
    return doing, ", ".join(figures)


def _lanes_of_others(snapshot: JobSnapshot, idle_workers: int) -> list[LaneHead]:
    """Return the held lanes that probably belong to workers other than our idle ones.

    Each of our workers holds one lane, which seldom has an open ticket and was renewed later than a dead worker's.
    """
    held = sorted(snapshot.progress.held_lanes(), key=lambda head: (not head.open_tickets, head.expires))
    return held[:-idle_workers]


@contextmanager
def progress_display() -> Iterator[Callable[[FleetStatus, JobSnapshot], None]]:
    """Yield a function that shows progress. Call it with each new status and the job's snapshot."""
    lines = _PlainLines()
    if not sys.stderr.isatty():
        yield lines.show
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        task = progress.add_task("starting", total=None)

        def show(status: FleetStatus, snapshot: JobSnapshot) -> None:
            progress.update(task, description=": ".join(filter(None, describe(status, snapshot))))
            lines.show(status, snapshot)

        yield show


class _PlainLines:
    def __init__(self) -> None:
        self._doing, self._gap, self._due = "starting", _PLAIN_SECONDS[0], clock.monotonic() + _PLAIN_SECONDS[1]

    def show(self, status: FleetStatus, snapshot: JobSnapshot) -> None:
        doing, figures = describe(status, snapshot)
        has_changed = doing not in (self._doing, "starting", "stopping", "finished")
        if has_changed or clock.monotonic() > self._due:
            log.info("%s: %s", doing, figures, extra=FILE_ONLY)
            with suppress(OSError):  # a closed pipe is no reason to stop playing
                if not sys.stderr.isatty():
                    print(stamped(f"{doing}: {figures}", clock.now()), file=sys.stderr, flush=True)
            self._gap = min(self._gap * 1.3, _PLAIN_SECONDS[1])
            self._doing, self._due = doing, clock.monotonic() + self._gap
