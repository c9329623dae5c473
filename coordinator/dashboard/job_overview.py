"""A job's line on the dashboard: its progress, its forecast, and what it is waiting for."""

from collections.abc import Sequence
from dataclasses import asdict

from katafleet.coordinator.dashboard.forecast import Forecast, forecast
from katafleet.coordinator.dashboard.wording import duration
from katafleet.coordinator.status import JobStatus, TrainerStatus, WorkerStatus

_WAITS_FOR_STORE = "waits for the store"
_WHY_NOT_PLAYING = {
    "paused": _WAITS_FOR_STORE,
    "compiling": "compiling",
    "silent": "its workers are silent",
    "stopping": "saving its live games",
}


class JobOverview(JobStatus):
    """A job's status, with its speed and forecast."""

    evals_per_s: float
    progress: float | None
    """The fraction finished, committed or not, from 0 to 1. None if the job has no target of games or rows."""
    first_rows_seconds: float | None
    seconds_left: float | None
    games_per_hour: float | None
    rows_per_hour: float | None
    outlook: str
    training: str
    """What the job's trainer is doing, in words. Empty if it has none."""
    note: str


def job_overview(job: JobStatus, workers: Sequence[WorkerStatus], now: float, *, in_outage: bool) -> JobOverview:
    """Return the overview of a job that has these workers. `in_outage` means that the store is out of reach."""
    ahead = forecast(job, workers, now)
    targets = (job.finished_games, job.games_wanted), (job.finished_rows, job.rows_wanted)
    shares = [done / wanted for done, wanted in targets if wanted]
    if job.bots and job.state == "finished":  # a gate ends early once its verdict is certain
        shares = [1.0]
    rejected = {net.name: net.reason for net in job.standing_rejections if net.reason != job.problem}
    notes = [job.problem, *(_rejection_note(name, reason) for name, reason in rejected.items())]
    training = _training(job.trainer, now) if job.trainer else ""
    if job.trainer and job.trainer.state in ("failed", "silent"):
        notes.append(training)
    if job.waits_for_gate:
        failed = "its last candidate has" if job.gates_failed == 1 else f"its last {job.gates_failed} candidates have"
        notes.append(f"it waits at its row cap, since {failed} not passed the gate")
    return JobOverview(
        **dict(job),
        **asdict(ahead),
        evals_per_s=sum(worker.evals_per_s for worker in workers),
        progress=min(1.0, max(shares)) if shares else None,
        outlook=_outlook(job, ahead, workers, in_outage),
        training=training,
        note="; ".join(filter(None, notes)),
    )


def _training(trainer: TrainerStatus, now: float) -> str:
    ago = duration(now - (trainer.time or now))
    doing = {
        "absent": "has never started",
        "waiting": f"waits for {trainer.rows_to_next_epoch:,} more rows" if trainer.waiting == "trainer" else "",
        "stopped": f"stopped {ago} ago",
        "silent": f"has been silent for {ago}",
        "failed": f"failed {ago} ago: {trainer.problem.partition(chr(10))[0]}",
    }.get(trainer.state, f"is {trainer.state}")
    return f"its trainer {doing or 'is about to shuffle'}"


def _rejection_note(name: str, reason: str) -> str:
    """Return the note for a rejected net. A reason from a worker already names the net, and is used as it is."""
    return reason if reason.startswith(f"the net {name} ") else f"the net {name} was rejected: {reason}"


def _outlook(job: JobStatus, ahead: Forecast, workers: Sequence[WorkerStatus], in_outage: bool) -> str:
    """Describe in a few words what the job is waiting for, or how long it has left."""
    if job.state == "capped" and job.trainer:
        return "waits for its trainer" if job.trainer.is_running else "waits for `katafleet train`"
    if job.state == "capped":
        return "waits for a net that passes its gate" if job.gates else "waits for a newer net"
    if job.waits_for == "run" and job.bots:
        # The status does not say whether `run`, `train`, `match` or `gatekeeper` started this match.
        return "waits for the command that started it"
    if job.waits_for:
        return f"waits for `katafleet {'train' if job.trainer and job.waits_for == 'run' else job.waits_for}`"
    is_playing = any(worker.phase == "playing" for worker in workers)
    is_cut_off = in_outage or any(worker.store_problem for worker in workers)
    if job.state in ("waiting", "running", "draining") and is_cut_off and not (is_playing or job.problem):
        return _WAITS_FOR_STORE
    if job.starting:
        return "starting"
    if job.state == "draining" or (job.state == "running" and job.rows_wanted and job.rows >= job.rows_wanted):
        return "finishes its live games"
    if job.state == "waiting" and not job.problem:
        return "waits for a worker" if job.net else "waits for a net"
    if job.state != "running":
        return ""
    if not is_playing:
        return _why_not_playing(job, workers)
    parts = []
    if ahead.first_rows_seconds is not None:
        parts.append(f"first rows in about {duration(max(1, ahead.first_rows_seconds))}")
    if ahead.seconds_left is not None:
        parts.append(f"about {duration(max(1, ahead.seconds_left))} left")
    if parts:
        return ", ".join(parts)
    return "measuring its speed" if job.games_wanted or job.rows_wanted or not job.rows else "runs until stopped"


def _why_not_playing(job: JobStatus, workers: Sequence[WorkerStatus]) -> str:
    phases = {worker.phase for worker in workers}
    if words := next((words for phase, words in _WHY_NOT_PLAYING.items() if phase in phases), ""):
        return words
    if "waiting" not in phases:
        return "starting"
    if any(worker.spool_games for worker in workers):  # a worker claims no game during a commit
        return "commits its finished games"
    return "loads its next net" if job.next_net else "no game is free to take"
