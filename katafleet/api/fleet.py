"""Submits, controls and monitors the jobs that `serve` plays. Every call goes through the store."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Literal

from katafleet import configs
from katafleet.api.arguments import Configs, Location, job_options
from katafleet.common import clock
from katafleet.common.errors import InputError, KatafleetError
from katafleet.coordinator.jobs.describing import JobDetails, JobInfo, job_details, job_info, spec_changes
from katafleet.coordinator.jobs.drafts import changed_draft, new_draft, with_checked_source
from katafleet.storage import JobReader, Jobs, JobSpec, StoreUnavailable, open_store, reconcile
from katafleet.storage.jobs.edits import edit_job

if TYPE_CHECKING:
    from katafleet.coordinator.dashboard.overview import Overview

log = logging.getLogger(__name__)


def submit(
    store: Location,
    name: str,
    *,
    config: Configs = configs.DEFAULT_PRESET,
    overrides: Sequence[str] = (),
    model: Location | None = None,
    games: int | None = None,
    rows: int | None = None,
    rows_per_net: int | None = None,
    gpus: int | None = None,
    priority: int = 0,
    seed: int | None = None,
    gate: Configs | None = None,
    gate_win_prop: float | None = None,
    rate: bool = False,
    rate_config: Configs | None = None,
    rate_share: float | None = None,
    positions_on_nodes: bool = False,
    anchor: Location | None = None,
) -> JobInfo:
    """Add a job, creating the store if necessary. Raises `NameTaken` if any job has the name, even an ended one.

    A config with `numGamesTotal` makes the job a match.
    """
    options = job_options(
        config=config,
        overrides=overrides,
        positions_on_nodes=positions_on_nodes,
        model=model,
        games=games,
        rows=rows,
        rows_per_net=rows_per_net,
        gpus=gpus,
        priority=priority,
        seed=seed,
        gate=gate,
        gate_win_prop=gate_win_prop,
        rate=rate or None,
        rate_config=rate_config,
        rate_share=rate_share,
        anchor=anchor,
    )
    draft = with_checked_source(new_draft(name, options, kind=None), os.fspath(store))
    draft.config.log_notices()
    if not (draft.spec.model or draft.spec.match):
        log.info("no --model was given, so the job plays a random, untrained net")
    reader = JobReader(open_store(os.fspath(store), create=True))
    draft.put_files(reader.store)
    return job_info(reader.store, reader.snapshot(reader.jobs.submit(draft.spec)))


def get_job(store: Location, name: str) -> JobInfo:
    """Return the job with this name, whatever its state."""
    opened = open_store(os.fspath(store))
    return job_info(opened, JobReader(opened).find(name))


def show_job(store: Location, name: str) -> JobDetails:
    """Return the job with this name, with its configs and its history of changes."""
    opened = open_store(os.fspath(store))
    return job_details(opened, JobReader(opened).find(name))


def list_jobs(store: Location) -> list[JobInfo]:
    """Return every job, oldest first. A job whose record is damaged is left out, with a warning."""
    reader = JobReader(open_store(os.fspath(store)))
    return [job_info(reader.store, it) for it in reader.read_all(lambda job: job.id not in reader.jobs.problems)]


def wait(store: Location, name: str, *, timeout: float | None = None) -> JobInfo:
    """Wait until a job is finished, cancelled or drained, and its workers have left. It outlasts store outages.

    Raises `TimeoutError` after `timeout` seconds.
    """
    if timeout is not None and not timeout >= 0:
        raise InputError(f"--timeout is {timeout}: give a number of seconds, or leave it out")
    reader, began, failing = JobReader(open_store(os.fspath(store))), clock.monotonic(), False
    snapshot = reader.find(name)
    while not ((snapshot.job.is_over or snapshot.state == "drained") and not snapshot.progress.held_lanes()):
        if snapshot.problem:
            raise KatafleetError(f"{snapshot.job.name} cannot be played: {snapshot.problem}")
        left = float("inf") if timeout is None else began + timeout - clock.monotonic()
        if left <= 0:
            raise TimeoutError(f"{snapshot.job.name} is still {snapshot.state} after {timeout:g} s")
        clock.sleep(min(left, snapshot.fleet.store_poll_seconds))
        try:
            snapshot, failing = reader.read(snapshot.job.id), False
        except StoreUnavailable as error:
            if not failing:
                log.warning("%s. Trying again until it works", error)
            failing = True
    return job_info(reader.store, snapshot)


def pause(store: Location, name: str) -> JobInfo:
    """Pause a job. Its workers save their live games and free their GPUs."""
    return _set_state(store, name, "paused")


def resume(store: Location, name: str) -> JobInfo:
    """Resume a job that is paused, draining or drained."""
    return _set_state(store, name, "active")


def cancel(store: Location, name: str) -> JobInfo:
    """End a job permanently. Its finished games are kept, and its live games are discarded."""
    return _set_state(store, name, "cancelled")


def drain(store: Location, name: str) -> JobInfo:
    """Let a job finish its live games but start no more. It is then `drained` until it is resumed or cancelled."""
    return _set_state(store, name, "draining")


def change(
    store: Location,
    name: str,
    *,
    gpus: int | Literal["all"] | None = None,
    priority: int | None = None,
    config: Configs | None = None,
    overrides: Sequence[str] = (),
    model: Location | None = None,
    games: int | Literal["all"] | None = None,
    rows: int | Literal["all"] | None = None,
    rows_per_net: int | Literal["all"] | None = None,
    gate: Configs | Literal[False] | None = None,
    gate_win_prop: float | None = None,
    rate: bool | None = None,
    rate_config: Configs | None = None,
    rate_share: float | None = None,
    positions_on_nodes: bool = False,
    anchor: Location | Literal[False] | None = None,
) -> JobInfo:
    """Change an open job's settings. Its live games finish under the settings that they began with.

    `overrides` apply to `config` if it is given, and otherwise to the job's own config. `"all"` removes a limit. Giving
    either `games` or `rows` replaces both of the job's targets. `False` removes `gate`, `rate` or `anchor`.
    """
    options = job_options(
        config=config,
        overrides=overrides,
        positions_on_nodes=positions_on_nodes,
        model=model,
        games=games,
        rows=rows,
        rows_per_net=rows_per_net,
        gpus=gpus,
        priority=priority,
        gate=gate,
        gate_win_prop=gate_win_prop,
        rate=rate,
        rate_config=rate_config,
        rate_share=rate_share,
        anchor=anchor,
    )
    opened = open_store(os.fspath(store))
    before = Jobs(opened).find(name)

    @cache
    def changed(spec: JobSpec) -> JobSpec:
        draft = with_checked_source(changed_draft(spec, options), opened.url)
        draft.config.log_notices()
        draft.put_files(opened)
        return draft.spec

    job = edit_job(opened, before.id, lambda latest: changed(latest.spec))
    log.info("%s changes %s", job.name, "; ".join(spec_changes(before.spec, job.spec)) or "nothing")
    return job_info(opened, JobReader(opened).snapshot(job))


def status(store: Location) -> "Overview":
    """Return the fleet's jobs, nodes and speed, as its coordinator last wrote them to the store."""
    from katafleet.coordinator.dashboard.terminal import read_overview

    return read_overview(open_store(os.fspath(store)))


def _set_state(store: Location, name: str, state: Literal["active", "paused", "draining", "cancelled"]) -> JobInfo:
    opened = open_store(os.fspath(store))
    before = Jobs(opened).find(name)
    snapshot = reconcile(opened, before.id, state)
    if before.is_over and before.state != state:
        raise InputError(f"{before.name} is already {before.state}, and stays so: submit a new job for more games")
    return job_info(opened, snapshot)
