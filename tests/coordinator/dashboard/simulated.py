"""Statuses of fleets that do not exist, for what one small machine cannot show."""

import random
import time

from katafleet import __version__
from katafleet.coordinator.status import (
    Board,
    Event,
    FleetStatus,
    GateStatus,
    JobStatus,
    NetRating,
    NodeStatus,
    Totals,
    TrainerStatus,
    WorkerStatus,
)

MARKUP = "<img src=x onerror=alert(1)><b>\"'&amp;[red]x[/]\\n</td>"


def worker(index=0, **changes):
    totals = Totals(
        evals=9_000_000, moves=20_000, bucket_evals={64: 60, 256: 9_000}, bucket_batches={64: 1, 256: 36}, games=5
    )
    fields = {
        "job": "main",
        "gpu": str(index),
        "phase": "playing",
        "backend": "torch",
        "device": "Simulated GPU",
        "threads": 2,
        "net": "net-1",
        "net_announced_at": time.time() - 900,
        "live_games": 512,
        "totals": totals,
        "evals_per_s": 20_000,
        "moves_per_s": 40,
        "device_busy": 0.97,
        "host_busy": 0.4,
        "last_commit_at": time.time() - 20,
        "gpu_load": 0.99,
        "gpu_watts": 640,
        "gpu_celsius": 68,
        "gpu_throttle": "power cap",
        "gpu_corrected_errors": 0,
        "gpu_uncorrected_errors": 0,
    }
    return WorkerStatus(**fields | changes)


def node(name, gpus=8, state="alive", **changes):
    """`changes` are to each of its workers."""
    workers = [worker(gpu, **changes) for gpu in range(gpus)]
    return NodeStatus(name=name, state=state, accelerator="Simulated", gpus=gpus, cores=64, workers=workers)


def dead_node(name):
    return node(name, state="dead", phase="stopped", evals_per_s=0, moves_per_s=0, live_games=0, restarts=1)


def job(name="main", **changes):
    fields = {
        "state": "running",
        "workers": 8,
        "games_wanted": 1_000_000,
        "games": 250_000,
        "rows": 17_000_000,
        "live_games": 4096,
        "net": "net-1",
        "net_announced_at": time.time() - 900,
        "board_areas": {81: 0.25, 361: 0.75},
    }
    return JobStatus(name=name, **fields | changes)


def learning(net="net", points=12):
    """The fields of a job with gates and ratings."""
    curve = [
        NetRating(
            name=f"{net}-{n}",
            rows=n * 10**6,
            gpu_hours=n**1.5,
            games=600,
            elo=300 * n**0.5 - 350 * (n == 1),
            elo_error=15 * n**0.5,
        )
        for n in range(points)
    ]
    same = {"baseline": f"{net}-0", "games_wanted": 200, "required_share": 0.5, "time": time.time() - 600}
    gates = [
        GateStatus(job=f"main/gate-{n}", candidate=f"{net}-{n}", games=games, points=won, verdict=verdict, **same)
        for n, (games, won, verdict) in enumerate([(171, 100, "passed"), (180, 79.5, "failed"), (20, 9, "open")], 1)
    ]
    return {"elo_curve": curve, "gates": gates, "gates_failed": 1, "rating_share": 0.05, "rating_share_used": 0.04}


def trainer(net="net", **changes):
    fields = {
        "state": "training",
        "time": time.time(),
        "net": f"{net}-11",
        "nets": 11,
        "samples": 2_600_000,
        "samples_per_s": 14_200,
        "policy_loss": 2.3456,
        "value_loss": 0.7891,
        "window_rows": 80_000,
        "data_age_nets": 2.25,
        "data_age_seconds": 150,
    }
    return TrainerStatus(**fields | changes)


def board(job_name="main", width=19, height=19):
    chance = random.Random(width * height)
    rows = ["".join(chance.choices("XO.", (1, 1, 3), k=width)) for _ in range(height)]
    return Board(node="node-000", gpu="0", job=job_name, rows=rows, moves=120)


def fleet(nodes, jobs=None, **changes):
    fields = {
        "time": time.time(),
        "started_at": time.time() - 3600,
        "store": "s3://bucket/simulated",
        "version": __version__,
        "events": [Event(time=time.time(), level="info", text="serving")],
    }
    return FleetStatus(nodes=nodes, jobs=[job()] if jobs is None else jobs, **fields | changes)


def large_fleet():
    """128 nodes, of which three are slow, each for another reason."""
    slow = {
        40: {"evals_per_s": 9_000},
        77: {"evals_per_s": 8_000, "device_busy": 0.39, "host_busy": 0.99},
        101: {"evals_per_s": 0, "device_busy": 0, "phase": "paused", "store_problem": "timed out", "spool_rows": 9000},
    }
    nodes = [node(f"node-{number:03}", **slow.get(number, {})) for number in range(128)]
    return fleet(nodes, [job(workers=1024)], boards=[board(), board(width=13, height=9), board(width=9, height=9)])


def fleet_named(text):
    """Everything that a user or a driver can name is `text`."""
    named = node(text, gpus=1, job=text, net=text, device=text, store_problem=text)
    events = [Event(time=time.time(), level="error", text=text)]
    jobs = [job(text, net=text, problem=text, trainer=trainer(text, state="failed", problem=text), **learning(text))]
    return fleet([named], jobs, store=text, store_problem=text, events=events, boards=[board(text)])
