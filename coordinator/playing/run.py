"""Plays one job from start to end, with its gates and rating matches, for every command but `serve`."""

import logging
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from katafleet.common import clock
from katafleet.common.errors import InputError, KatafleetError
from katafleet.common.logs import FILE_ONLY
from katafleet.configs import RANDOM_NET_NAME
from katafleet.coordinator.control.core import Coordinator
from katafleet.coordinator.jobs.drafts import Draft
from katafleet.coordinator.jobs.resuming import job_for
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.coordinator.playing.hosting import Hosting
from katafleet.coordinator.playing.run_summary import RunSummary
from katafleet.coordinator.playing.session import open_session
from katafleet.coordinator.playing.signals import StopRequest
from katafleet.coordinator.status import FleetStatus
from katafleet.storage import Job, JobReader, JobSnapshot, Store, StoreUnavailable, keys, reconcile
from katafleet.storage.data.audit import confirm_games

log = logging.getLogger(__name__)

Display = Callable[[FleetStatus, JobSnapshot], None]
Beside = Callable[[Store, Job, StopRequest], AbstractContextManager[None]]

_CONFIRM_SECONDS = 300.0
"""How long the final check of a finished job waits for an unreachable store."""
_NICENESS_BESIDE_TRAINER = 10
"""On a GPU, a small net's trainer is limited by its one thread, and selfplay's threads would take turns with that."""


@dataclass(frozen=True)
class RunOptions:
    """Where and on what a command plays."""

    store: str
    backend: str = "auto"
    workers: int | None = None
    address: str | None = None
    no_ray: bool = False
    dashboard: str | None = None
    random_if_empty: bool = False
    """If true, play a random net while the model source is empty, unless the job's folder has had a real one."""
    has_trainer: bool = False
    """True if a trainer runs on this machine too."""


def play_job(
    command: Draft,
    options: RunOptions,
    stopping: AbstractContextManager[StopRequest],
    display: AbstractContextManager[Display],
    beside: Beside = lambda store, job, stop: nullcontext(),
) -> tuple[RunSummary, JobSnapshot]:
    """Start or resume the command's job, and play it until it ends or a stop is requested.

    `stopping` is entered once there is a job whose games need saving, and `display` once play can begin. `beside`
    is work that goes on while the job plays, and may request the stop.
    """
    began = clock.monotonic()
    # Validate all that can be validated before creating a job or starting a process.
    hosting = Hosting.choose(options.backend, command.config.evaluator, options.address, options.no_ray)
    settings = hosting.settings(total_workers=options.workers)
    if options.has_trainer and hosting.gpus:
        settings = replace(settings, niceness=_NICENESS_BESIDE_TRAINER)
    command = replace(command, spec=command.spec.replace(named_run=command.spec.name is not None))
    feed = None if command.spec.match else NetFeed(command.source, random_if_empty=options.random_if_empty)
    if feed:
        feed.poll()
    with open_session(options.store, options.dashboard) as session:
        store, coordinator = session.store, None
        command.config.log_notices()
        if feed and command.source and not feed.newest:
            _check_only_random_so_far(store, command)
        with job_for(store, command) as (job, resumed):
            if not job.spec.match:
                session.make_log_file()
            if job.is_over:
                reconcile(store, job.id)  # the process that ended it may have been killed before it had closed it
            family = JobReader(store).read_all(lambda it: job.id in (it.id, it.spec.parent))
            if not _is_done(family, blocked=lambda _: False) or family[0].problem:
                end = f"{job.spec.games:,} games" if job.spec.games else "until it is stopped"
                end = f"{job.spec.rows:,} rows" if job.spec.rows else end
                with stopping as stop, beside(store, job, stop), display as show:
                    log.info("%s %s in %s: %s", "resuming" if resumed else "starting", job.name, store.url, end)
                    feed = _first_feed(store, family[0], feed) if feed and not job.is_over else None
                    coordinator = session.coordinate(hosting, settings, stop, (job.id, feed), _watcher(job, show))
                assert coordinator is not None
                family = _after_play(coordinator, job)
        summary = _summary(store, family, resumed, coordinator, clock.monotonic() - began)
        log.info("%s", summary.text(), extra=FILE_ONLY)
        return summary, family[0]


def _check_only_random_so_far(store: Store, command: Draft) -> None:
    """Raise `InputError` if the job's folder has had a real net. An empty model source is then a fault."""
    folder = "" if command.spec.name is None else keys.undated(keys.folder_for(command.spec.name))
    jobs = JobReader(store).read_all(lambda job: job.folder == folder and not job.spec.match)
    nets = [it.net.name for it in jobs if it.net]
    # KataGo's own data has folders, and no jobs.
    nets += [it[len(folder) : -1] for it in store.folders(folder) if keys.rows_folder(it) in store.folders(it)]
    if real := next((name for name in nets if name != RANDOM_NET_NAME), None):
        raise InputError(
            f"there is no net in {command.spec.model}, and {store.url} has had the net {real}, so a random one would "
            "spoil its data. Mount or restore the nets, or use another output folder"
        )


def _first_feed(store: Store, snapshot: JobSnapshot, feed: NetFeed) -> NetFeed:
    """Return the job's feed. Unless it must pass a gate, its net is announced now, so that no poll is waited for."""
    if not feed.is_for(snapshot.job.spec):  # `job set` has given it another source
        feed = NetFeed.of(store, snapshot.job)
        feed.poll()
    if not snapshot.job.spec.gate:
        feed.announce(store, snapshot.job, snapshot.progress)
    return feed


def _watcher(job: Job, show: Display) -> Callable[[Coordinator], bool]:
    def is_done(coordinator: Coordinator) -> bool:
        if job.id not in (jobs := coordinator.jobs):
            return False
        show(coordinator.status(), jobs[job.id])
        return _is_done(jobs.values(), lambda job_id: coordinator.blame(job_id) is not None)

    return is_done


def _is_done(family: Collection[JobSnapshot], blocked: Callable[[int], bool]) -> bool:
    """True if a run can do no more for its job, which comes first in `family`, or for the job's children."""
    first = next(iter(family))
    if first.problem or blocked(first.job.id) or first.state == "drained":
        return True
    return first.job.is_over and all(it.job.is_over or it.problem or blocked(it.job.id) for it in family)


def _after_play(coordinator: Coordinator, job: Job) -> list[JobSnapshot]:
    """Return the job and its children as they have ended up, or raise the failure that stopped the job."""
    if job.id not in coordinator.jobs:
        raise KatafleetError(coordinator.status().store_problem or f"{coordinator.store.url} could not be read")
    snapshot, *children = coordinator.jobs.values()
    if snapshot.job.is_over:
        for place, child in enumerate(children):
            if not child.job.is_over and (child.problem or coordinator.blame(child.job.id)):
                log.warning("%s cannot be played, and is cancelled", child.job.name)
                children[place] = reconcile(coordinator.store, child.job.id, "cancelled")
    elif snapshot.problem:
        raise KatafleetError(snapshot.problem)
    elif snapshot.state != "drained" and (blame := coordinator.blame(job.id)):
        raise (InputError if blame.bad_input else KatafleetError)(blame.reason)
    elif snapshot.state != "drained" and coordinator.unsaved:
        raise KatafleetError(
            f"the live games were not saved ({coordinator.unsaved[0]}). The same command resumes from the last commit"
        )
    return [snapshot, *children]


def _summary(
    store: Store, family: list[JobSnapshot], resumed: bool, coordinator: Coordinator | None, seconds: float
) -> RunSummary:
    job, net = family[0].job, family[0].net
    has_ended = job.state == "drained" or all(it.job.is_over for it in family)
    games, rows = _confirm(store, job) if job.state == "finished" else (family[0].games, family[0].rows)
    nodes = coordinator.status().nodes if coordinator else []
    return RunSummary(
        job=job.name,
        state=job.state if has_ended else "stopped",
        resumed=resumed,
        games=games,
        rows=rows,
        saved_games=sum(it.progress.saved_games for it in family),
        net=net.name if net else "",
        store=store.url,
        data=f"{store.url}/{job.folder}{keys.rows_folder(keys.net_folder('', net.name)) if net else ''}",
        seconds=round(seconds, 1),
        evals=sum(worker.totals.evals for node in nodes for worker in node.workers),
    )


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
