"""`katafleet job`: submits, lists and controls jobs through the store. `serve` plays them."""

import json
import logging
from dataclasses import asdict
from typing import Annotated, Literal

import typer

import katafleet
from katafleet import configs
from katafleet.api.arguments import GATE_WIN_PROP, MAX_PRIORITY, MAX_SEED, RATE_SHARE
from katafleet.common.errors import InputError
from katafleet.common.tables import plain_table, time_text
from katafleet.options import ConfigOption, JsonOption, SetOption, StoreOption

log = logging.getLogger(__name__)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The job's name.")]
_GAMES = typer.Option(metavar="N", help="End after exactly this many games.")
_ROWS = typer.Option(metavar="N", help="End once this many rows are committed.")
_ROWS_PER_NET = typer.Option(metavar="N", help="After this many rows from a net, wait for a newer one.")
_PRIORITY = typer.Option(
    metavar="N", min=-MAX_PRIORITY, max=MAX_PRIORITY, help="Jobs with a higher priority get GPUs first."
)


def submit(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name of the job and of its data folder.")],
    store: StoreOption,
    config: ConfigOption = configs.DEFAULT_PRESET,
    overrides: SetOption = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="A net file, https URL, folder or s3:// prefix. Default: a random net."),
    ] = None,
    games: Annotated[int | None, _GAMES] = None,
    rows: Annotated[int | None, _ROWS] = None,
    rows_per_net: Annotated[int | None, _ROWS_PER_NET] = None,
    gpus: Annotated[int | None, typer.Option(metavar="N", help="Use at most this many workers.")] = None,
    priority: Annotated[int, _PRIORITY] = 0,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=MAX_SEED, help="The random seed. Default: random.")
    ] = None,
    gate: Annotated[
        str | None,
        typer.Option(
            metavar="CFG",
            help="Test each new net against the one in play, with this gatekeeper config or the preset `gate`.",
        ),
    ] = None,
    gate_win_prop: Annotated[
        float | None,
        typer.Option(metavar="P", help=f"The share of the points needed to pass. Default: {GATE_WIN_PROP}."),
    ] = None,
    rate: Annotated[
        bool, typer.Option("--rate", help="Measure each new net's Elo against a few earlier nets.")
    ] = False,
    rate_config: Annotated[
        str | None,
        typer.Option(
            metavar="CFG", help="A gatekeeper config for rating matches. Default: the job's boards and rules."
        ),
    ] = None,
    rate_share: Annotated[
        float | None,
        typer.Option(metavar="P", help=f"The share of the job's GPU time that rating may use. Default: {RATE_SHARE}."),
    ] = None,
    if_absent: Annotated[
        bool, typer.Option("--if-absent", help="If a job has this name, leave it as it is and succeed.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Add a selfplay job or a match. With neither --games nor --rows, selfplay runs until it is cancelled."""
    try:
        job = katafleet.submit(
            store,
            name,
            config=config,
            overrides=overrides or (),
            model=model,
            games=games,
            rows=rows,
            rows_per_net=rows_per_net,
            gpus=gpus,
            priority=priority,
            seed=seed,
            gate=gate,
            gate_win_prop=gate_win_prop,
            rate=rate,
            rate_config=rate_config,
            rate_share=rate_share,
        )
        _show(job, as_json, f"submitted {job.name}: `katafleet serve` writes its data to {job.data}")
    except katafleet.NameTaken:
        if not if_absent:
            raise
        job = katafleet.get_job(store, name)
        log.info("%s was submitted before, and keeps the settings that it has", job.name)
        _show(job, as_json)


def list_jobs(store: StoreOption, as_json: JsonOption = False) -> None:
    """Show every job and its progress."""
    jobs = katafleet.list_jobs(store)
    print(json.dumps([asdict(job) for job in jobs], indent=2) if as_json else _table(jobs))


def pause(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """Pause a job. Its workers save their live games and free their GPUs."""
    _show(katafleet.pause(store, name), as_json)


def resume(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """Resume a job that is paused, draining or drained."""
    _show(katafleet.resume(store, name), as_json)


def cancel(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """End a job permanently. Its finished games are kept, and its live games are discarded."""
    _show(katafleet.cancel(store, name), as_json)


def drain(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """Let a job finish its live games, but start no more."""
    _show(katafleet.drain(store, name), as_json)


def show(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """Show a job's progress, its history of changes and its config."""
    job = katafleet.show_job(store, name)
    facts = {"model": job.model or "a random net", "row cap": job.rows_per_net, "seed": job.seed, "data": job.data}
    lines = [f"{label}: {value}" for label, value in facts.items() if value is not None]
    history = [{"time": job.created, "changes": ["started"]}, *job.history]
    past = plain_table(("TIME", "CHANGE"), ((time_text(it["time"]), text) for it in history for text in it["changes"]))
    _show(job, as_json, "\n\n".join((_table([job]), "\n".join(lines), past, job.config.rstrip())))


def change(
    name: Name,
    store: StoreOption,
    config: Annotated[
        str | None, typer.Option(metavar="CFG", help="Replace the config with this .cfg file or preset.")
    ] = None,
    overrides: SetOption = None,
    model: Annotated[str | None, typer.Option(metavar="SOURCE", help="Take nets from this model source.")] = None,
    games: Annotated[int | None, _GAMES] = None,
    rows: Annotated[int | None, _ROWS] = None,
    no_end: Annotated[bool, typer.Option("--no-end", help="Remove --games and --rows: run until cancelled.")] = False,
    rows_per_net: Annotated[int | None, _ROWS_PER_NET] = None,
    no_row_cap: Annotated[bool, typer.Option("--no-row-cap", help="Remove the --rows-per-net cap.")] = False,
    gpus: Annotated[int | None, typer.Option(metavar="N", min=1, help="Use at most this many workers.")] = None,
    all_gpus: Annotated[bool, typer.Option("--all-gpus", help="Remove the --gpus limit.")] = False,
    priority: Annotated[int | None, _PRIORITY] = None,
    as_json: JsonOption = False,
) -> None:
    """Change an open job's settings. Its live games finish under the settings that they began with."""
    given = (config, overrides or None, model, games, rows, rows_per_net, gpus, priority)
    if all(value is None for value in given) and not (no_end or no_row_cap or all_gpus):
        raise InputError(
            "say what to change: --set, --config, --model, --games, --rows, --rows-per-net, --gpus or --priority"
        )
    job = katafleet.change(
        store,
        name,
        config=config,
        overrides=overrides or (),
        model=model,
        games=_limit("--games", games, "--no-end", no_end),
        rows=_limit("--rows", rows, "--no-end", no_end),
        rows_per_net=_limit("--rows-per-net", rows_per_net, "--no-row-cap", no_row_cap),
        gpus=_limit("--gpus", gpus, "--all-gpus", all_gpus),
        priority=priority,
    )
    limit = f"a GPU limit of {job.gpus}" if job.gpus else "no GPU limit"
    is_placed = gpus or all_gpus or priority is not None
    _show(job, as_json, f"{job.name} has priority {job.priority} and {limit}" if is_placed else "")


def _limit(flag: str, value: int | None, lifting_flag: str, is_lifted: bool) -> int | Literal["all"] | None:
    if is_lifted and value is not None:
        raise InputError(f"say what to change: one of {flag} N and {lifting_flag}")
    return "all" if is_lifted else value


def _table(jobs: list["katafleet.JobInfo"]) -> str:
    from katafleet.coordinator.jobs import jobs_table

    return jobs_table(jobs)


def _show(job: "katafleet.JobInfo", as_json: bool, text: str = "") -> None:
    print(json.dumps(asdict(job), indent=2) if as_json else text or f"{job.name} is {job.state}")


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Submit, list and control the jobs that `serve` plays.")
    group.command()(submit)
    group.command("list")(list_jobs)
    for command in (show, pause, drain, resume, cancel):
        group.command()(command)
    group.command("set")(change)
    app.add_typer(group, name="job")
