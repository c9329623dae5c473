"""`katafleet.run`: plays a job."""

import os
import threading
from collections.abc import Sequence
from dataclasses import asdict

from katafleet.api.arguments import MAX_WORKERS, Configs, Location, job_options, whole_number
from katafleet.api.child import call_child
from katafleet.configs import DEFAULT_PRESET
from katafleet.coordinator.playing.run_summary import RunSummary


def run(
    store: Location,
    *,
    config: Configs = DEFAULT_PRESET,
    overrides: Sequence[str] = (),
    model: Location | None = None,
    random_if_empty: bool = False,
    games: int | None = None,
    seed: int | None = None,
    backend: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    no_ray: bool = False,
    dashboard: str | None = None,
    stop: threading.Event | None = None,
    name: str | None = None,
    rows: int | None = None,
    rows_per_net: int | None = None,
    gate: Configs | None = None,
    gate_win_prop: float | None = None,
    rate: bool = False,
    rate_config: Configs | None = None,
    rate_share: float | None = None,
    positions_on_nodes: bool = False,
    anchor: Location | None = None,
) -> RunSummary:
    """Play one job until it has its `games` or `rows`, or `stop` is set. The same call resumes an unfinished job.

    A job with a `name` is played only once, however often the call is repeated. An exception in the calling thread,
    such as `KeyboardInterrupt`, propagates once the live games are saved.
    """
    job = job_options(
        config=config,
        overrides=overrides,
        positions_on_nodes=bool(positions_on_nodes),
        model=model,
        games=games,
        rows=rows,
        rows_per_net=rows_per_net,
        seed=seed,
        gate=gate,
        gate_win_prop=gate_win_prop,
        rate=bool(rate) or None,
        rate_config=rate_config,
        rate_share=rate_share,
        anchor=anchor,
    )
    where = {
        "store": os.fspath(store),
        "backend": backend,
        "workers": whole_number("--workers", workers, (1, MAX_WORKERS)),
        "address": address,
        "no_ray": bool(no_ray),
        "dashboard": dashboard,
        "random_if_empty": bool(random_if_empty),
    }
    return RunSummary(**call_child({"name": name, "job": asdict(job), "where": where}, stop))
