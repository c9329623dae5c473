"""`katafleet.train`: the whole training loop. Like `katafleet.run`, it works in a child process."""

import inspect
import math
import os
import threading
from collections.abc import Sequence
from dataclasses import asdict, fields
from numbers import Real
from typing import Any

from katafleet.api.arguments import MAX_WORKERS, Configs, Location, job_options, whole_number
from katafleet.api.child import call_child
from katafleet.common.errors import InputError
from katafleet.coordinator.training.options import (
    DEFAULT_JOB_NAME,
    KEEP_NETS,
    SAMPLES_PER_ROW,
    TrainOptions,
    TrainSummary,
)

MAX_ROWS = 10**10
MAX_SAMPLES_PER_ROW = 1000
_FOR_THE_TRAINER = {"dir", *(it.name for it in fields(TrainOptions))}


def train(
    store: Location,
    *,
    katago: Location,
    python: Location | None = None,
    job: str | None = None,
    dir: Location | None = None,
    model_kind: str | None = None,
    samples_per_row: float = SAMPLES_PER_ROW,
    min_rows: int | None = None,
    max_window: int | None = None,
    minutes: float | None = None,
    nets: int | None = None,
    keep_nets: int = KEEP_NETS,
    prune_days: float | None = None,
    from_scratch: bool = False,
    trainer_flags: Sequence[str] = (),
    stop: threading.Event | None = None,
    name: str | None = None,
    config: Configs | None = None,
    overrides: Sequence[str] = (),
    rows_per_net: int | None = None,
    gate: Configs | None = None,
    gate_win_prop: float | None = None,
    rate: bool = False,
    rate_config: Configs | None = None,
    rate_share: float | None = None,
    anchor: Location | None = None,
    positions_on_nodes: bool = False,
    backend: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    no_ray: bool = False,
    dashboard: str | None = None,
) -> TrainSummary:
    """Play, shuffle, train and export until `minutes` have passed, there are `nets` nets, or `stop` is set.

    The same call carries on. With `job`, it trains for that job of a fleet, and refuses the arguments after `stop`.
    """
    arguments = dict(locals())
    del arguments["stop"]
    return TrainSummary(**call_child(train_request(**arguments), stop))


def train_request(store: Location, job: str | None, **given: Any) -> dict[str, Any]:
    """Validate the arguments of `train`, and return them as the plain data that `run_request` takes."""
    for_selfplay = {name: given.pop(name) for name in list(given) if name not in _FOR_THE_TRAINER}
    request = {"store": os.fspath(store), "train": asdict(_train_options(**given))}
    if job is not None:
        if extra := next((name for name, value in for_selfplay.items() if _is_given(name, value)), None):
            flag = "--set" if extra == "overrides" else f"--{extra.replace('_', '-')}"
            raise InputError(
                f"{flag} is for selfplay, which with --job is the fleet's: leave it out. A job's own options are "
                "given to `katafleet job submit` or `job set`"
            )
        return request | {"fleet_job": job}
    name, workers = for_selfplay.pop("name"), whole_number("--workers", for_selfplay.pop("workers"), (1, MAX_WORKERS))
    where = {key: for_selfplay.pop(key) for key in ("backend", "address", "no_ray", "dashboard")}
    options = job_options(**for_selfplay | {"rate": bool(for_selfplay["rate"]) or None})
    return request | {
        "name": DEFAULT_JOB_NAME if name is None else name,
        "job": asdict(options),
        "where": where | {"store": request["store"], "workers": workers},
    }


def _is_given(name: str, value: object) -> bool:
    """True if an argument of `train` differs from its default."""
    default = inspect.signature(train).parameters[name].default
    return bool(value) if default == () else value != default


def _train_options(**given: Any) -> TrainOptions:
    given["folder"] = given.pop("dir")
    for name in ("katago", "python", "folder"):
        given[name] = None if given[name] is None else os.fspath(given[name])
    for name in ("min_rows", "max_window", "nets", "keep_nets"):
        given[name] = whole_number(f"--{name.replace('_', '-')}", given[name], (1, MAX_ROWS))
    for name, most in (("samples_per_row", MAX_SAMPLES_PER_ROW), ("minutes", math.inf), ("prune_days", math.inf)):
        if (value := given[name]) is not None:
            if not (isinstance(value, Real) and 0 < float(value) <= most and math.isfinite(value)):
                limit = f" and at most {most:,}" if most < math.inf else ""
                raise InputError(f"--{name.replace('_', '-')} is {value!r}: give a number above 0{limit}")
            given[name] = float(value)
    if isinstance(flags := given["trainer_flags"], str):
        raise InputError(f'trainer_flags is {flags!r:.80}: give a list of texts, such as ["-lr-scale", "2"]')
    given.update(trainer_flags=list(map(str, flags)), from_scratch=bool(given["from_scratch"]))
    return TrainOptions(**given)
