"""Plays one job from start to end, for `run`, `selfplay` and `match`."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace

from katafleet.common import clock
from katafleet.common.errors import InputError, KatafleetError
from katafleet.common.logs import FILE_ONLY
from katafleet.configs import Config
from katafleet.coordinator.control.core import Coordinator
from katafleet.coordinator.control.job_watch import JobView
from katafleet.coordinator.hosts.hosting import Hosting
from katafleet.coordinator.hosts.signals import StopRequest
from katafleet.coordinator.jobs import describe_job
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.coordinator.nets.sources import absolute_source
from katafleet.coordinator.positions import ready_positions
from katafleet.coordinator.reporting.events import EventLog
from katafleet.coordinator.reporting.status_source import StatusSource
from katafleet.coordinator.reporting.store_log import logging_beside
from katafleet.coordinator.resuming import job_for
from katafleet.coordinator.run_summary import RunSummary
from katafleet.coordinator.status import FleetStatus, Totals
from katafleet.storage import (
    Job,
    JobSpec,
    MatchSpec,
    Store,
    StoreUnavailable,
    check_spec,
    finish_job,
    keys,
    open_store,
    repair_net,
)
from katafleet.storage.audit import confirm_games
from katafleet.worker.lane.wakeup import Wakeup

log = logging.getLogger(__name__)

_CONFIRM_SECONDS = 300.0
"""How long the final check of a finished job waits for an unreachable store."""


@dataclass(frozen=True)
class RunRequest:
    """The arguments of `run`, `selfplay` or `match`."""

    config: Config
    store: str
    model: str | None = None
    random_if_empty: bool = False
    """If true, play a random net while the model source is empty."""
    games: int | None = None
    seed: int | None = None
    backend: str = "auto"
    workers: int | None = None
    address: str | None = None
    no_ray: bool = False
    dashboard: str | None = None
    match: MatchSpec | None = None
    net_files: Sequence[bytes] = ()
    """The contents of the match's net files."""
    name: str | None = None
    """The job's name. A named job is played only once: repeating the command resumes it, or reports its result."""


def play_job(
    request: RunRequest,
    stopping: AbstractContextManager[StopRequest],
    display: AbstractContextManager[Callable[[FleetStatus, JobView | None], None]],
) -> RunSummary:
    """Start or resume the requested job, play it until it ends or a stop is requested, and return its summary.

    `stopping` is entered once there is a job whose games need saving, and `display` once play can begin.
    """
    began, config, events = clock.monotonic(), request.config, EventLog()
    with ExitStack() as logging_stack, ExitStack() as stack:
        stack.enter_context(events.listening())
        # Validate all that can be validated before creating a job or starting a process.
        hosting = Hosting.choose(request.backend, config.evaluator, request.address, request.no_ray)
        settings = hosting.settings(total_workers=request.workers)
        model = None if request.model is None else absolute_source(request.model)
        spec = JobSpec(
            name=request.name,
            named_run=request.name is not None,
            config_text=config.to_text(),
            model=model,
            games=request.games,
            seed=request.seed,
            match=request.match,
        )
        check_spec(spec)
        positions = ready_positions(config, plays_elsewhere=request.address is not None)
        spec = spec.replace(positions=positions.sha256)
        feed = None if request.match else NetFeed(model, random_if_empty=request.random_if_empty)
        if feed:
            feed.poll()
        source = StatusSource(request.store, events)
        if request.dashboard is not None:
            stack.enter_context(source.serve_at(request.dashboard))
        store = open_store(request.store, create=True)
        make_log_file = logging_stack.enter_context(logging_beside(store))
        config.log_notices()
        for data in request.net_files:
            repair_net(store, data)
        positions.put(store)

        job, resumed = job_for(store, spec)
        if request.match is None:
            make_log_file()
        if not job.is_playable:
            return _confirmed(_stored_summary(store, job, clock.monotonic() - began), store, job)
        if feed and feed.source != job.spec.model:
            feed = NetFeed(job.spec.model, random_if_empty=request.random_if_empty)
            feed.poll()
        stop = stack.enter_context(stopping)
        if feed:
            feed.announce(store, job)
        wakeup = Wakeup()
        cluster = stack.enter_context(hosting.start(store.url, outlive=False, on_worker_end=wakeup.wake))
        coordinator = source.coordinator = Coordinator(store, cluster, settings, events, (job.id, feed), wakeup.wake)
        stack.callback(coordinator.close)
        with display as show:
            while not (stop or coordinator.blame(job.id) or _has_ended(coordinator, job)):
                wakeup.wait(coordinator.step())
                show(coordinator.status(), coordinator.views.get(job.id))
            if stop:
                log.info("stopping: saving the live games, which takes up to 20 s")
            coordinator.dismiss_all()
        stack.close()
        summary = _summary(coordinator.status(), store, job, resumed, clock.monotonic() - began)
        if summary.state == "stopped":
            _raise_any_failure(coordinator, job)
        return _confirmed(summary, store, coordinator.views[job.id].job)


def _confirmed(summary: RunSummary, store: Store, job: Job) -> RunSummary:
    if summary.state == "finished":
        games, rows = _confirm(store, job)
        summary = replace(summary, games=games, rows=rows)
    log.info("%s", summary.text(), extra=FILE_ONLY)
    return summary


def _confirm(store: Store, job: Job) -> tuple[int, int]:
    """Return the numbers of games and rows that the store is confirmed to hold, retrying while it is unreachable."""
    deadline, warned = clock.monotonic() + _CONFIRM_SECONDS, False
    while True:
        try:
            return confirm_games(store, job)
        except StoreUnavailable as error:
            if clock.monotonic() > deadline:
                raise KatafleetError(
                    f"{job.name} has played its games, but they could not be checked: {error}. "
                    f"Check them with `katafleet verify {store.url}`"
                ) from error
            if not warned:
                log.warning("%s. Trying again", error)
            warned = True
            clock.sleep(1)


def _has_ended(coordinator: Coordinator, job: Job) -> bool:
    view = coordinator.views.get(job.id)
    return view is not None and (view.job.is_over or view.job.state == "drained" or bool(view.problem))


def _raise_any_failure(coordinator: Coordinator, job: Job) -> None:
    view, blame = coordinator.views.get(job.id), coordinator.blame(job.id)
    if view and view.problem:
        raise KatafleetError(view.problem)
    if blame:
        raise (InputError if blame.bad_input else KatafleetError)(blame.reason)
    if coordinator.unsaved:
        raise KatafleetError(
            f"the live games were not saved ({coordinator.unsaved[0]}). The same command resumes from the last commit"
        )


def _summary(status: FleetStatus, store: Store, job: Job, resumed: bool, seconds: float) -> RunSummary:
    if not status.jobs:
        raise KatafleetError(status.store_problem or f"{store.url} could not be read")
    (shown,) = status.jobs
    return RunSummary(
        job=job.name,
        state=shown.state if shown.state in ("finished", "cancelled", "drained") else "stopped",
        resumed=resumed,
        games=shown.games,
        rows=shown.rows,
        saved_games=shown.live_games,
        net=shown.net,
        store=store.url,
        data=_rows_folder(store, job, shown.net),
        seconds=round(seconds, 1),
        evals=sum((worker.totals for node in status.nodes for worker in node.workers), Totals()).evals,
    )


def _stored_summary(store: Store, job: Job, seconds: float) -> RunSummary:
    """Return the summary of a job that needs no play, from the store alone."""
    if job.is_over:
        finish_job(store, job)  # the process that ended it may have been killed before it finished
    stored = describe_job(store, job)
    return RunSummary(
        job=job.name,
        state=stored.state,
        resumed=True,
        games=stored.games,
        rows=stored.rows,
        saved_games=stored.saved_games,
        net=stored.net or "",
        store=store.url,
        data=_rows_folder(store, job, stored.net or ""),
        seconds=round(seconds, 1),
        evals=0,
    )


def _rows_folder(store: Store, job: Job, net: str) -> str:
    return f"{store.url}/{job.folder}{keys.rows_folder(keys.folder_for(net))}"
