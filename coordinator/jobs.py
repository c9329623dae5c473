"""Helpers for `katafleet job`: they check a model source, and describe and cancel jobs, with no running coordinator."""

import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from katafleet.common.errors import KatafleetError
from katafleet.common.tables import plain_table
from katafleet.configs import parse_config
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.coordinator.nets.sources import absolute_source, public_source
from katafleet.coordinator.reporting.matches import bot_scores
from katafleet.storage import (
    DamagedObject,
    Job,
    Jobs,
    JobSpec,
    JobState,
    ProgressReader,
    Store,
    Verdict,
    finish_job,
    keys,
    net_to_play,
)
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.summaries import save_ended
from katafleet.storage.totals import with_totals

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobInfo:
    """A job's settings and progress, as `katafleet job list --json` prints them."""

    name: str
    id: int
    state: JobState
    capped: bool
    """True if the job has `rows_per_net` rows from its current net, and waits for a newer one."""
    games: int
    """`games` and `rows` count what is committed to the store."""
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
    """When the job was created, in seconds since 1970."""
    data: str
    """The folder or prefix with the job's data."""
    bots: list[dict[str, Any]] = field(default_factory=list)
    """For a match, each bot's `name`, `games`, `wins` and `points`."""
    verdict: Verdict | None = None
    """The verdict, if the job is a gate that has ended."""


def checked_source(model: str | None, store: str) -> str | None:
    """Return the model source in absolute form, after checking that it has a valid net or may get one later."""
    if model is None:
        log.info("no --model was given, so the job plays a random, untrained net")
        return None
    source = absolute_source(model)
    try:
        NetFeed(source).poll()
    except KatafleetError as error:
        # A folder may be filled later, and a cluster's coordinator may see what this machine does not.
        is_path = "://" not in source
        if is_path and (Path(source).is_file() or not (Path(source).is_dir() or "://" in store)):
            raise
        log.warning("%s. The job waits until the coordinator finds a net there", error)
    return source


def describe_jobs(store: Store) -> list[JobInfo]:
    """Describe every job, oldest first. A job whose record is damaged is left out, with a warning."""
    described = prefetched(lambda job: describe_job(store, job), Jobs(store).list(), SMALL_REQUESTS_AT_ONCE)
    return [info for _, info in described]


def cancel_job(store: Store, job: Job) -> Job:
    """Cancel a job, and publish what its workers committed. A job that has already ended keeps its state."""
    job = Jobs(store).set_state(job.id, "cancelled")
    try:
        finish_job(store, job)
        if (progress := ProgressReader(store, job.id).read_whole()).is_closed:
            save_ended(store, [with_totals(job.summary(), progress)])
    except DamagedObject as error:  # cancelling must still succeed, since it is the remedy for such damage
        log.warning("%s", error)
    return job


def describe_job(store: Store, job: Job) -> JobInfo:
    """Read a job's progress and net from the store. Damaged objects cause a warning, and are left out."""
    reader, net, spec = ProgressReader(store, job.id), None, job.spec
    try:
        reader.read_whole()
        net = net_to_play(store, job)
    except DamagedObject as error:
        log.warning("%s", error)
    progress = reader.known()
    return JobInfo(
        name=job.name,
        id=job.id,
        state=job.state,
        capped=job.state == "active" and progress.capped(job, net),
        games=progress.games,
        rows=progress.rows,
        saved_games=progress.saved_games,
        workers=len(progress.held_lanes()),
        games_wanted=spec.games,
        rows_wanted=spec.rows,
        rows_per_net=spec.rows_per_net,
        gpus=spec.max_gpus,
        priority=spec.priority,
        model=spec.model and public_source(spec.model),
        net=net.name if net else None,
        seed=job.seed,
        created=job.created,
        data=f"{store.url}/{job.folder}",
        bots=[bot.model_dump() for bot in bot_scores(spec.match, progress.tally)],
        verdict=progress.verdict(job) if job.is_over else None,
    )


def spec_changes(old: JobSpec, new: JobSpec) -> list[str]:
    """Describe each difference between two specs in words. Credentials in URLs are left out."""
    changes = parse_config(new.config_text).changes_from(parse_config(old.config_text))
    if old.positions != new.positions:
        changes.append("the start positions")
    was, now = map(_options, (old, new))
    return changes + [f"{flag} from {was[flag]} to {now[flag]}" for flag in now if was[flag] != now[flag]]


def _options(spec: JobSpec) -> dict[str, object]:
    options = {
        "--model": spec.model and public_source(spec.model),
        "--games": spec.games,
        "--rows": spec.rows,
        "--rows-per-net": spec.rows_per_net,
        "--gpus": spec.max_gpus,
        "--priority": spec.priority,
    }
    return {flag: "not set" if value is None else value for flag, value in options.items()}


def job_history(store: Store, job: Job) -> list[dict[str, Any]]:
    """Return the changes to a job's record, oldest first. Each entry has a `time`, and its `changes` in words."""
    history, before = [], None
    keys_in_order = (keys.job_record(job.id, revision + 1) for revision in range(job.revision))
    for _, after in prefetched(partial(_read_record, store), keys_in_order, SMALL_REQUESTS_AT_ONCE):
        if before and after:
            changes = spec_changes(before.spec, after.spec) if before.spec != after.spec else []
            changes += [after.state] if after.state != before.state else []
            history += [{"time": after.changed, "changes": changes}] if changes else []
        before = after or before
    return history


def _read_record(store: Store, key: str) -> Job | None:
    try:
        return Job.read(store, key)
    except DamagedObject as error:
        log.warning("%s", error)
        return None


def jobs_table(jobs: list[JobInfo]) -> str:
    def out_of(done: int, wanted: int | None) -> str:
        return f"{done:,} of {wanted:,}" if wanted else f"{done:,}"

    rows = [
        (
            job.name,
            "at row cap" if job.capped else job.verdict or job.state,
            out_of(job.games, job.games_wanted),
            out_of(job.rows, job.rows_wanted),
            out_of(job.workers, job.gpus),
            str(job.priority),
            job.net or "-",
        )
        for job in jobs
    ]
    return plain_table(("NAME", "STATE", "GAMES", "ROWS", "WORKERS", "PRIORITY", "NET"), rows)
