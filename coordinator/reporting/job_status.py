"""Derives the status of jobs from their snapshots, and from what their coordinators say of their workers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile

from katafleet.common import clock
from katafleet.coordinator.matches.scores import bot_scores, gate_status
from katafleet.coordinator.reporting.merging import is_current
from katafleet.coordinator.status import FleetStatus, JobActivity, JobStatus, TrainerStatus, WaitingSide
from katafleet.storage import JobSnapshot

GATES_SHOWN = 10
_START_SECONDS = 10.0
"""A coordinator needs up to this long after a job's change to announce its net and to start its workers."""
_TRAINER_SILENT_SECONDS = 60.0


def with_jobs(
    status: FleetStatus, snapshots: Collection[JobSnapshot], now: float, merged: Sequence[FleetStatus] = ()
) -> FleetStatus:
    """Return the status with these jobs, in the order of their last changes, which for an ended job is its end.

    `merged` are the statuses that were merged into this one.
    """
    activity, is_live = {it.name: it for it in status.activity}, is_current(status, now)
    children: defaultdict[int | None, list[JobSnapshot]] = defaultdict(list)
    for snapshot in sorted(snapshots, key=lambda it: it.job.id):
        children[snapshot.job.spec.parent].append(snapshot)
    is_served = any(is_current(it, now) and not it.of_run for it in (status, *merged))
    jobs = []
    for snapshot in sorted(snapshots, key=lambda it: it.job.changed):
        job = snapshot.job
        # A job that was paused or ended after its coordinator fell silent has lost its workers since.
        shown = job_status(snapshot, activity.get(job.name) if is_live or job.is_playable else None, children[job.id])
        has_coordinator = is_live and (job.parent_name or job.name) in activity if job.is_run else is_served
        is_new = job.name not in activity or (now - job.changed < _START_SECONDS and not status.workers_waiting)
        if has_coordinator:
            shown = shown.replace(starting=shown.state == "waiting" and is_new and not shown.problem)
        elif snapshot.state in ("active", "draining") and not shown.workers:
            shown = shown.replace(waits_for="run" if job.is_run else "serve")
        jobs.append(shown)
    return status.replace(jobs=jobs)


def job_status(snapshot: JobSnapshot, activity: JobActivity | None, children: Sequence[JobSnapshot] = ()) -> JobStatus:
    """Return a job's status. `activity` is None if no coordinator knows the job, and `children` are oldest first."""
    job, spec, progress, state = snapshot.job, snapshot.job.spec, snapshot.progress, snapshot.state
    live = activity or JobActivity(name=job.name)
    announced = (snapshot.net.name, snapshot.net.announced) if snapshot.net else ("", None)
    net, net_announced_at = (live.net, live.net_announced_at) if live.workers else announced
    saved = sum(head.saved_games for number, head in progress.lanes.items() if number not in live.live_games)
    spool_games, spool_rows = _uncommitted(snapshot, live)
    board_areas: defaultdict[int, float] = defaultdict(float)
    for (width, height), chance in snapshot.config.setup.board_chances.items() if snapshot.config else ():
        board_areas[width * height] += chance
    status = JobStatus(
        name=job.name,
        state=("running" if live.workers else "waiting") if state == "active" else state,
        problem=snapshot.problem or ("" if job.is_over else live.problem),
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
        spool_games=spool_games,
        spool_rows=spool_rows,
        live_games=saved + sum(live.live_games.values()),
        saved_games=saved,
        net=net,
        net_announced_at=net_announced_at,
        next_net="" if announced[0] == net else announced[0],
        rejected_nets=live.rejected_nets,
        nets_rejected=live.nets_rejected,
        bots=bot_scores(snapshot),
        parent=job.parent_name,
        rating_share=spec.rate.share if spec.rate else None,
        trainer=_trainer_status(snapshot),
    )
    return status.replace(**_learning_fields(snapshot, children)) if children else status


def _trainer_status(snapshot: JobSnapshot) -> TrainerStatus | None:
    if snapshot.job.is_over or not snapshot.job.spec.has_trainer:
        return None
    waiting: WaitingSide | None = "selfplay" if snapshot.state == "capped" else None
    if (record := snapshot.trainer) is None:
        return TrainerStatus(state="absent", waiting=waiting)
    is_silent = record.phase not in ("stopped", "failed") and clock.now() - record.time > _TRAINER_SILENT_SECONDS
    if record.phase == "waiting" and snapshot.rows_to_next_epoch and not is_silent:
        waiting = "trainer"
    return TrainerStatus(
        **dict(record.learning),
        state="silent" if is_silent else record.phase,
        time=record.time,
        problem=record.problem,
        net=record.net.name if record.net else "",
        rows_to_next_epoch=snapshot.rows_to_next_epoch,
        waiting=waiting,
    )


def _uncommitted(snapshot: JobSnapshot, activity: JobActivity) -> tuple[int, int]:
    """Return the games and rows that the job's workers have finished beyond those of the snapshot.

    A report and a snapshot are taken at different times, so adding the spools would miss a commit or count it twice.
    """
    games = rows = 0
    for number, (lane_games, lane_rows) in () if snapshot.job.is_over else activity.finished.items():
        head = snapshot.progress.lanes.get(number)
        games += max(0, lane_games - (head.games if head else 0))
        rows += max(0, lane_rows - (head.rows if head else 0))
    return games, rows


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
        results = tuple((it.job.spec.match, it.progress.tally) for it in finished)
        fields["elo_curve"], fields["anchor"] = elo_curve(results)
        seconds = sum(it.device_seconds for it in (snapshot, *children))
        fields["rating_share_used"] = sum(it.progress.device_seconds for it in ratings) / seconds if seconds else 0.0
    return fields
