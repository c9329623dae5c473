"""Submits, controls and monitors the jobs that `serve` plays. Every call goes through the store."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from katafleet import configs
from katafleet.api.arguments import (
    GATE_WIN_PROP,
    MAX_PRIORITY,
    MAX_SEED,
    RATE_SHARE,
    Location,
    override_texts,
    whole_number,
)
from katafleet.common.errors import InputError
from katafleet.coordinator.jobs import (
    JobInfo,
    cancel_job,
    checked_source,
    describe_job,
    describe_jobs,
    job_history,
    spec_changes,
)
from katafleet.coordinator.matches.specs import gate_spec, rate_spec, read_match
from katafleet.coordinator.positions import ready_positions, same_positions
from katafleet.storage import (
    Jobs,
    JobSpec,
    JobState,
    ProgressReader,
    Store,
    check_spec,
    open_store,
    submit_match,
)
from katafleet.storage.job_edits import edit_job
from katafleet.storage.recovery import end_drain

if TYPE_CHECKING:
    from katafleet.coordinator.dashboard.overview import Overview

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobDetails(JobInfo):
    """A job with its config and its history, as `katafleet job show --json` prints it."""

    config: str = ""
    """The config for new games, as the text of a `.cfg` file."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """The job's changes, oldest first. Each entry has a `time`, and its `changes` in words."""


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
    gate: Location | None = None,
    gate_win_prop: float | None = None,
    rate: bool = False,
    rate_config: Location | None = None,
    rate_share: float | None = None,
) -> JobInfo:
    """Add a job, creating the store if necessary. Raises `NameTaken` if any job has the name, even an ended one.

    A config with `numGamesTotal` makes the job a match.
    """
    loaded = configs.load_config(os.fspath(config), override_texts(overrides), kind=None)
    if loaded.kind == "gatekeeper":
        raise InputError(f"--config {config} is a gatekeeper's config: give it as --gate, beside a selfplay config")
    if gate_win_prop is not None and gate is None:
        raise InputError("--gate-win-prop needs --gate: add that, or leave it out")
    loaded.log_notices()
    games, match = whole_number("--games", games), None
    if loaded.match:
        games = loaded.match.games if games is None else games
        match = read_match(configs.with_games(loaded, games))
    win_prop = GATE_WIN_PROP if gate_win_prop is None else gate_win_prop
    rating = None
    if rate or rate_config is not None or rate_share is not None:
        source = None if rate_config is None else os.fspath(rate_config)
        rating = rate_spec(source, loaded, RATE_SHARE if rate_share is None else rate_share)
    spec = JobSpec(
        name=name,
        config_text=(match.config if match else loaded).to_text(),
        model=None
        if match and model is None
        else checked_source(None if model is None else os.fspath(model), os.fspath(store)),
        priority=whole_number("--priority", priority, (-MAX_PRIORITY, MAX_PRIORITY)) or 0,
        max_gpus=whole_number("--gpus", gpus),
        games=games,
        rows=whole_number("--rows", rows),
        rows_per_net=whole_number("--rows-per-net", rows_per_net),
        seed=whole_number("--seed", seed, (0, MAX_SEED)),
        match=match.spec if match else None,
        gate=None if gate is None else gate_spec(os.fspath(gate), loaded, win_prop),
        rate=rating,
    )
    check_spec(spec)
    positions = ready_positions(loaded, plays_elsewhere="://" in os.fspath(store))
    spec = spec.replace(positions=positions.sha256)
    opened = open_store(os.fspath(store), create=True)
    positions.put(opened)
    job = submit_match(opened, spec, match.net_files) if match else Jobs(opened).submit(spec)
    return describe_job(opened, job)


def get_job(store: Location, name: str) -> JobInfo:
    """Return the job with this name, whatever its state."""
    opened = open_store(os.fspath(store))
    return describe_job(opened, Jobs(opened).find(name))


def show_job(store: Location, name: str) -> JobDetails:
    """Return the job with this name, with its config and its history of changes."""
    opened = open_store(os.fspath(store))
    job = Jobs(opened).find(name)
    return JobDetails(**vars(describe_job(opened, job)), config=job.spec.config_text, history=job_history(opened, job))


def list_jobs(store: Location) -> list[JobInfo]:
    """Return every job, oldest first."""
    return describe_jobs(open_store(os.fspath(store)))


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
    config: Location | None = None,
    overrides: Sequence[str] = (),
    model: Location | None = None,
    games: int | Literal["all"] | None = None,
    rows: int | Literal["all"] | None = None,
    rows_per_net: int | Literal["all"] | None = None,
) -> JobInfo:
    """Change an open job's settings. Its live games finish under the settings that they began with.

    `overrides` apply to `config` if it is given, and otherwise to the job's own config. `"all"` removes a limit. Giving
    either `games` or `rows` replaces both of the job's targets.
    """
    opened = open_store(os.fspath(store))
    before, texts = Jobs(opened).find(name), override_texts(overrides)
    changes: dict[str, object] = {}
    if games is not None or rows is not None:
        changes |= {"games": _limit("--games", games), "rows": _limit("--rows", rows)}
    if rows_per_net is not None:
        changes["rows_per_net"] = _limit("--rows-per-net", rows_per_net)
    if gpus is not None:
        changes["max_gpus"] = _limit("--gpus", gpus)
    if priority is not None:
        changes["priority"] = whole_number("--priority", priority, (-MAX_PRIORITY, MAX_PRIORITY))
    if model is not None:
        changes["model"] = checked_source(os.fspath(model), opened.url)

    @cache
    def config_fields(spec: JobSpec) -> dict[str, object]:
        return _config_fields(opened, spec, config, texts) if config is not None or texts else {}

    job = edit_job(opened, before.id, lambda it: it.spec.replace(**changes | config_fields(it.spec)))
    if job.is_over:
        raise InputError(f"{job.name} is {job.state}, and cannot be changed: submit a new job")
    log.info("%s changes %s", job.name, "; ".join(spec_changes(before.spec, job.spec)) or "nothing")
    return describe_job(opened, job)


def _limit(flag: str, value: int | Literal["all"] | None) -> int | None:
    return None if value == "all" else whole_number(flag, value)


def _config_fields(store: Store, spec: JobSpec, source: Location | None, overrides: list[str]) -> dict[str, object]:
    old = configs.parse_config(spec.config_text)
    if source is None:
        new = configs.parse_config(spec.config_text, overrides, kind=old.kind)
        given = [override.partition("=")[0].strip().lower() for override in overrides]
        new = replace(new, notices=tuple(it for it in new.notices if any(key in it.lower() for key in given)))
    else:
        new = configs.load_config(os.fspath(source), overrides, kind=old.kind)
    new.log_notices()
    if source is None and same_positions(old, new):  # keep the stored positions, whose folders this machine may lack
        return {"config_text": new.to_text()}
    positions = ready_positions(new, plays_elsewhere="://" in store.url)
    positions.put(store)
    return {"config_text": new.to_text(), "positions": positions.sha256}


def status(store: Location) -> "Overview":
    """Return the fleet's jobs, nodes and speed, as its coordinator last wrote them to the store."""
    from katafleet.coordinator.dashboard.terminal import read_overview

    return read_overview(open_store(os.fspath(store)))


def _set_state(store: Location, name: str, state: JobState) -> JobInfo:
    opened = open_store(os.fspath(store))
    jobs = Jobs(opened)
    job = jobs.find(name)
    job = cancel_job(opened, job) if state == "cancelled" else jobs.set_state(job.id, state)
    if job.state != state:
        raise InputError(f"{job.name} is already {job.state}, and stays so: submit a new job for more games")
    if state == "draining":
        job = end_drain(jobs, job, ProgressReader(opened, job.id).read_whole())
    return describe_job(opened, job)
