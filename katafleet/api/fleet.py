"""Submits, steers and watches the jobs that `serve` plays. All of it goes through the store."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import configs
from configs.errors import InputError
from coordinator.jobs import cancel_job, checked_source, describe_job, describe_jobs
from katafleet.api.arguments import MOST_PRIORITY, MOST_SEED, Location, override_texts, whole_number
from storage import Jobs, JobSpec, JobState, check_spec, open_store

if TYPE_CHECKING:
    from coordinator.dashboard.overview import Overview


@dataclass(frozen=True)
class JobInfo:
    """A job's settings and progress, as `katafleet job list --json` prints them."""

    name: str
    id: int
    state: JobState
    capped: bool
    """It has `rows_per_net` rows from its net, and waits for a newer one."""
    games: int
    """Committed. So too `rows`."""
    rows: int
    saved_games: int
    workers: int
    games_wanted: int | None
    rows_wanted: int | None
    rows_per_net: int | None
    gpus: int | None
    priority: int
    model: str | None
    net: str | None
    seed: int
    created: float
    """Seconds since 1970."""
    data: str
    """The folder or prefix with its data."""


def submit(
    store: Location,
    name: str,
    *,
    config: Location = configs.DEFAULT_PRESET,
    overrides: Sequence[str] = (),
    model: Location | None = None,
    games: int | None = None,
    rows: int | None = None,
    rows_per_net: int | None = None,
    gpus: int | None = None,
    priority: int = 0,
    seed: int | None = None,
) -> JobInfo:
    """Add a job, and make the store if need be. Raises `NameTaken` if a job has the name, whatever its state."""
    loaded = configs.load_config(os.fspath(config), override_texts(overrides))
    loaded.log_notices()
    spec = JobSpec(
        name=name,
        config_text=loaded.to_text(),
        model=checked_source(None if model is None else os.fspath(model), os.fspath(store)),
        priority=whole_number("--priority", priority, (-MOST_PRIORITY, MOST_PRIORITY)) or 0,
        max_gpus=whole_number("--gpus", gpus),
        games=whole_number("--games", games),
        rows=whole_number("--rows", rows),
        rows_per_net=whole_number("--rows-per-net", rows_per_net),
        seed=whole_number("--seed", seed, (0, MOST_SEED)),
    )
    check_spec(spec)
    opened = open_store(os.fspath(store), create=True)
    return JobInfo(**describe_job(opened, Jobs(opened).submit(spec)))


def get_job(store: Location, name: str) -> JobInfo:
    """One job, in any state."""
    opened = open_store(os.fspath(store))
    return JobInfo(**describe_job(opened, Jobs(opened).find(name)))


def list_jobs(store: Location) -> list[JobInfo]:
    """Every job, oldest first."""
    return [JobInfo(**fields) for fields in describe_jobs(open_store(os.fspath(store)))]


def pause(store: Location, name: str) -> JobInfo:
    """Have a job's workers save their live games and free their GPUs."""
    return _set_state(store, name, "paused")


def resume(store: Location, name: str) -> JobInfo:
    """Carry on with a paused job."""
    return _set_state(store, name, "active")


def cancel(store: Location, name: str) -> JobInfo:
    """End a job for good. Its finished games stay, and its live ones are given up."""
    return _set_state(store, name, "cancelled")


def change(
    store: Location, name: str, *, gpus: int | Literal["all"] | None = None, priority: int | None = None
) -> JobInfo:
    """Change a job's GPU limit, its priority or both. `gpus="all"` lifts the limit."""
    settings: dict[str, int | None] = {}
    if gpus is not None:
        settings["max_gpus"] = None if gpus == "all" else whole_number("--gpus", gpus)
    if priority is not None:
        settings["priority"] = whole_number("--priority", priority, (-MOST_PRIORITY, MOST_PRIORITY))
    opened = open_store(os.fspath(store))
    jobs = Jobs(opened)
    job = jobs.change(jobs.find(name).id, **settings)
    if job.is_over:
        raise InputError(f"{job.name} is {job.state}, and cannot be changed: submit a new job")
    return JobInfo(**describe_job(opened, job))


def status(store: Location) -> "Overview":
    """The fleet's jobs, nodes and speed, as its coordinator last wrote them to the store."""
    from coordinator.dashboard.terminal import read_overview

    return read_overview(open_store(os.fspath(store)))


def _set_state(store: Location, name: str, state: JobState) -> JobInfo:
    opened = open_store(os.fspath(store))
    jobs = Jobs(opened)
    job = jobs.find(name)
    job = cancel_job(opened, job) if state == "cancelled" else jobs.set_state(job.id, state)
    if job.state != state:
        raise InputError(f"{job.name} is already {job.state}, and stays so: submit a new job for more games")
    return JobInfo(**describe_job(opened, job))
