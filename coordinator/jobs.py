"""What `katafleet job` checks before it submits a job, and what it tells of one. It needs only the store."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from katafleet.common.errors import KatafleetError
from katafleet.common.tables import plain_table
from katafleet.configs import parse_config
from katafleet.coordinator.nets.feed import NetFeed
from katafleet.coordinator.nets.sources import absolute_source, public_source
from katafleet.coordinator.reporting.matches import bot_scores
from katafleet.storage import DamagedObject, Job, Jobs, JobSpec, ProgressReader, Store, finish_job, keys, net_to_play
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.summaries import save_ended
from katafleet.storage.totals import with_totals

log = logging.getLogger(__name__)


def checked_source(model: str | None, store: str) -> str | None:
    if model is None:
        log.info("no --model was given, so the job plays a random, untrained net")
        return None
    source = absolute_source(model)
    try:
        NetFeed(source).look()
    except KatafleetError as error:
        # A folder may be filled later, and a cluster's coordinator may see what this machine does not.
        is_path = "://" not in source
        if is_path and (Path(source).is_file() or not (Path(source).is_dir() or "://" in store)):
            raise
        log.warning("%s. The job waits until the coordinator finds a net there", error)
    return source


def describe_jobs(store: Store) -> list[dict[str, Any]]:
    """A job whose record is damaged is named in a warning, and left out."""
    described = prefetched(lambda job: describe_job(store, job), Jobs(store).list(), SMALL_REQUESTS_AT_ONCE)
    return [fields for _, fields in described]


def cancel_job(store: Store, job: Job) -> Job:
    """End a job, and publish what its workers committed. A job that is over keeps its state."""
    job = Jobs(store).set_state(job.id, "cancelled")
    try:
        finish_job(store, job)
        if (progress := ProgressReader(store, job.id).read_whole()).is_closed:
            save_ended(store, [with_totals(job.summary(), progress)])
    except DamagedObject as error:  # cancelling is the way out of such damage
        log.warning("%s", error)
    return job


def describe_job(store: Store, job: Job) -> dict[str, Any]:
    reader, net, spec = ProgressReader(store, job.id), None, job.spec
    try:
        reader.read_whole()
        net = net_to_play(store, job)
    except DamagedObject as error:
        log.warning("%s", error)
    progress = reader.known()
    return {
        "name": job.name,
        "id": job.id,
        "state": job.state,
        "capped": job.state == "active" and progress.capped(job, net),
        "games": progress.games,
        "rows": progress.rows,
        "saved_games": progress.saved_games,
        "workers": len(progress.held_lanes()),
        "games_wanted": spec.games,
        "rows_wanted": spec.rows,
        "rows_per_net": spec.rows_per_net,
        "gpus": spec.max_gpus,
        "priority": spec.priority,
        "model": spec.model and public_source(spec.model),
        "net": net and net.name,
        "seed": job.seed,
        "created": job.created,
        "data": f"{store.url}/{job.folder}",
        "bots": [bot.model_dump() for bot in bot_scores(spec.match, progress.tally)],
        "verdict": progress.verdict(job) if job.is_over else None,
    }


def spec_changes(old: JobSpec, new: JobSpec) -> list[str]:
    """In words, with no secret."""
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
    """Each change to its record, oldest first: its `time`, and its `changes` in words."""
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


def jobs_table(jobs: list[dict[str, Any]]) -> str:
    def out_of(done: int, wanted: int | None) -> str:
        return f"{done:,} of {wanted:,}" if wanted else f"{done:,}"

    rows = [
        (
            job["name"],
            "at row cap" if job["capped"] else job["verdict"] or job["state"],
            out_of(job["games"], job["games_wanted"]),
            out_of(job["rows"], job["rows_wanted"]),
            out_of(job["workers"], job["gpus"]),
            str(job["priority"]),
            job["net"] or "-",
        )
        for job in jobs
    ]
    return plain_table(("NAME", "STATE", "GAMES", "ROWS", "WORKERS", "PRIORITY", "NET"), rows)
