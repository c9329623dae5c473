"""Describes jobs and their changes, for `katafleet job`."""

import logging
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from katafleet.common.addresses import public_address
from katafleet.common.tables import plain_table
from katafleet.coordinator.matches.scores import bot_scores
from katafleet.coordinator.matches.specs import child_config
from katafleet.storage import JobSnapshot, JobSpec, JobState, Store, Verdict
from katafleet.storage.jobs.registry import job_log
from katafleet.storage.jobs.snapshot import config_of
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.records.match_specs import ChildSpec

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobInfo:
    """A job's settings and progress, as `katafleet job list --json` prints them."""

    name: str
    id: int
    state: JobState
    capped: bool
    """True if the job waits for a newer net at its `rows_per_net`, or waits for its trainer."""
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


@dataclass(frozen=True)
class JobDetails(JobInfo):
    """A job with its configs and its history, as `katafleet job show --json` prints it."""

    config: str = ""
    """The config for new games, as the text of a `.cfg` file."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """The job's changes, oldest first. Each entry has a `time`, and its `changes` in words."""
    gate: dict[str, Any] | None = None
    """If new nets are gated, the next gate's `games` and `config`, and the `win_prop` that a candidate needs."""
    rate: dict[str, Any] | None = None
    """If new nets are rated, the next rating match's `games` and `config`, rating's `share` and its `anchor`."""


def job_info(store: Store, snapshot: JobSnapshot) -> JobInfo:
    """Describe a job. Its problem, if it has one, is logged."""
    job, spec, progress, state = snapshot.job, snapshot.job.spec, snapshot.progress, snapshot.state
    if snapshot.problem:
        log.warning("%s", snapshot.problem)
    return JobInfo(
        name=job.name,
        id=job.id,
        state="active" if state == "capped" else state,
        capped=state == "capped",
        games=snapshot.games,
        rows=snapshot.rows,
        saved_games=progress.saved_games,
        workers=len(progress.held_lanes()),
        games_wanted=spec.games,
        rows_wanted=spec.rows,
        rows_per_net=spec.rows_per_net,
        gpus=spec.max_gpus,
        priority=snapshot.priority,
        model=spec.model and public_address(spec.model),
        net=snapshot.net.name if snapshot.net else None,
        seed=job.seed,
        created=job.created,
        data=f"{store.url}/{job.folder}",
        bots=[bot.model_dump() for bot in bot_scores(snapshot)],
        verdict=snapshot.verdict if job.is_over else None,
    )


def job_details(store: Store, snapshot: JobSnapshot) -> JobDetails:
    spec = snapshot.job.spec
    anchor = spec.anchor

    def match_of(child: ChildSpec) -> dict[str, Any]:
        config = child_config(spec, child)
        return {"games": config.match.games if config.match else 0, "config": config.to_text()}

    return JobDetails(
        **vars(job_info(store, snapshot)),
        config=spec.config_text,
        history=_history(store, snapshot),
        gate={"win_prop": spec.gate.required_share} | match_of(spec.gate) if spec.gate else None,
        rate={"share": spec.rate.share, "anchor": anchor and anchor.name} | match_of(spec.rate) if spec.rate else None,
    )


def spec_changes(old: JobSpec, new: JobSpec) -> list[str]:
    """Describe each difference between two specs in words. Credentials in URLs are left out."""
    changes = config_of(new.config_text).changes_from(config_of(old.config_text))
    if old.positions != new.positions:
        changes.append("the start positions")
    for name, before, after in (("gate", old.gate, new.gate), ("rating match", old.rate, new.rate)):
        if before and after and before != after:
            changes += [f"the {name}'s {it}" for it in child_config(new, after).changes_from(child_config(new, before))]
            changes += [f"the {name}'s start positions"] if before.positions != after.positions else []
    was, now = map(_options, (old, new))
    return changes + [f"{flag} from {was[flag]} to {now[flag]}" for flag in now if was[flag] != now[flag]]


def _options(spec: JobSpec) -> dict[str, object]:
    fixed = f" (sha256 {spec.fixed_net.sha256[:12]})" if spec.fixed_net else ""
    anchor = spec.anchor
    options = {
        "--model": spec.model and public_address(spec.model) + fixed,
        "--games": spec.games,
        "--rows": spec.rows,
        "--rows-per-net": spec.rows_per_net,
        "--gpus": spec.max_gpus,
        "--priority": spec.priority,
        "--gate": f"a win prop of {spec.gate.required_share:g}" if spec.gate else None,
        "--rate": f"a share of {spec.rate.share:g}" if spec.rate else None,
        "--anchor": f"{anchor.name} (sha256 {anchor.sha256[:12]})" if anchor else None,
    }
    return {flag: "not set" if value is None else value for flag, value in options.items()}


def _history(store: Store, snapshot: JobSnapshot) -> list[dict[str, Any]]:
    records, revisions = job_log(store, snapshot.job.id), range(1, snapshot.job.revision + 1)
    read = prefetched(lambda revision: list(records.intact([revision])), revisions, SMALL_REQUESTS_AT_ONCE)
    history = []
    for before, after in pairwise(job for _, jobs in read for job in jobs):
        changes = spec_changes(before.spec, after.spec) if before.spec != after.spec else []
        changes += ["more rows, since a candidate has not passed"] if after.allowance != before.allowance else []
        changes += [after.state] if after.state != before.state else []
        history += [{"time": after.changed, "changes": changes}] if changes else []
    return history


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
