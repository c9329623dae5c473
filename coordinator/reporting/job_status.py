"""Derives the status of jobs from their snapshots, and from what their coordinators say of their workers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile

from katafleet.coordinator.matches.scores import bot_scores, gate_status
from katafleet.coordinator.reporting.merging import is_current
from katafleet.coordinator.status import FleetStatus, JobActivity, JobStatus
from katafleet.storage import JobSnapshot

GATES_SHOWN = 10


def with_jobs(status: FleetStatus, snapshots: Collection[JobSnapshot], now: float) -> FleetStatus:
    """Return the status with these jobs, in the order of their last changes, which for an ended job is its end."""
    activity, is_live = {it.name: it for it in status.activity}, is_current(status, now)
    children: defaultdict[int | None, list[JobSnapshot]] = defaultdict(list)
    for snapshot in sorted(snapshots, key=lambda it: it.job.id):
        children[snapshot.job.spec.parent].append(snapshot)
    jobs = [
        # A job that was paused or ended after its coordinator fell silent has lost its workers since.
        job_status(it, activity.get(it.job.name) if is_live or it.job.is_playable else None, children[it.job.id])
        for it in sorted(snapshots, key=lambda it: it.job.changed)
    ]
    return status.replace(jobs=jobs)


def job_status(snapshot: JobSnapshot, activity: JobActivity | None, children: Sequence[JobSnapshot] = ()) -> JobStatus:
    """Return a job's status. `activity` is None if no coordinator knows the job, and `children` are oldest first."""
    job, spec, progress, state = snapshot.job, snapshot.job.spec, snapshot.progress, snapshot.state
    live = activity or JobActivity(name=job.name)
    announced = (snapshot.net.name, snapshot.net.announced) if snapshot.net else ("", None)
    net, net_announced_at = (live.net, live.net_announced_at) if live.workers else announced
    saved = {number: head.saved_games for number, head in progress.lanes.items()}
    board_areas: defaultdict[int, float] = defaultdict(float)
    for (width, height), chance in snapshot.config.setup.board_chances.items() if snapshot.config else ():
        board_areas[width * height] += chance
    status = JobStatus(
        name=job.name,
        state=("running" if live.workers else "waiting") if state == "active" else state,
        problem=snapshot.problem or ("" if job.is_over else live.problem),
        waits_for=None if activity or state not in ("active", "draining") else "run" if job.is_run else "serve",
        priority=snapshot.priority,
        workers=live.workers,
        gpu_limit=spec.max_gpus,
        games_wanted=spec.games,
        rows_wanted=spec.rows,
        rows_per_net=spec.rows_per_net,
        commit_seconds=snapshot.fleet.commit_seconds,
        board_areas=board_areas,
        games=snapshot.games,
        rows=snapshot.rows,
        live_games=sum((saved | live.live_games).values()),
        net=net,
        net_announced_at=net_announced_at,
        next_net="" if announced[0] == net else announced[0],
        rejected_nets=live.rejected_nets,
        nets_rejected=live.nets_rejected,
        bots=bot_scores(snapshot),
        parent=job.parent_name,
        rating_share=spec.rate.share if spec.rate else None,
    )
    return status.replace(**_learning_fields(snapshot, children)) if children else status


def _learning_fields(snapshot: JobSnapshot, children: Sequence[JobSnapshot]) -> dict[str, object]:
    """Return the `JobStatus` fields about a selfplay job's gates and ratings."""
    gates, ratings = ([it for it in children if it.job.spec.purpose == purpose] for purpose in ("gate", "rating"))
    judged = (it.verdict for it in reversed(gates) if it.job.is_over)
    fields: dict[str, object] = {
        "gates": [gate_status(gate) for gate in gates[-GATES_SHOWN:]],
        "gates_failed": sum(1 for _ in takewhile(lambda verdict: verdict != "passed", judged)),
    }
    if ratings:
        from katafleet.coordinator.ratings.curve import elo_curve  # imported late, since it loads NumPy

        finished = (it for it in ratings if it.job.state == "finished")
        fields["elo_curve"] = elo_curve(tuple((it.job.spec.match, it.progress.tally) for it in finished))
        seconds = sum(it.progress.device_seconds for it in (snapshot, *children))
        fields["rating_share_used"] = sum(it.progress.device_seconds for it in ratings) / seconds if seconds else 0.0
    return fields
