"""`katafleet job`: submits, lists and controls jobs through the store. `serve` plays them."""

import json
import logging
from dataclasses import asdict
from typing import Annotated, Literal

import typer

import katafleet
from katafleet import configs
from katafleet.api.arguments import MAX_PRIORITY, MAX_SEED
from katafleet.common.errors import InputError, KatafleetError
from katafleet.common.tables import plain_table, time_text
from katafleet.options import (
    AnchorOption,
    ConfigOption,
    GateOption,
    JsonOption,
    PositionsOnNodesOption,
    RateConfigOption,
    RateOption,
    RateShareOption,
    RowCapOption,
    RowsOption,
    SetOption,
    StoreOption,
    WinPropOption,
)

log = logging.getLogger(__name__)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The job's name.")]
_GAMES = typer.Option(metavar="N", help="End after exactly this many games.")
_PRIORITY = typer.Option(
    metavar="N", min=-MAX_PRIORITY, max=MAX_PRIORITY, help="Jobs with a higher priority get GPUs first."
)


def submit(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name of the job and of its data folder.")],
    store: StoreOption,
    config: ConfigOption = None,
    overrides: SetOption = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="A net file, https URL, folder or s3:// prefix. Default: a random net."),
    ] = None,
    games: Annotated[int | None, _GAMES] = None,
    rows: RowsOption = None,
    rows_per_net: RowCapOption = None,
    gpus: Annotated[int | None, typer.Option(metavar="N", help="Use at most this many workers.")] = None,
    priority: Annotated[int, _PRIORITY] = 0,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=MAX_SEED, help="The random seed. Default: random.")
    ] = None,
    gate: GateOption = None,
    gate_win_prop: WinPropOption = None,
    rate: RateOption = False,
    rate_config: RateConfigOption = None,
    rate_share: RateShareOption = None,
    anchor: AnchorOption = None,
    positions_on_nodes: PositionsOnNodesOption = False,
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
            config=config or configs.DEFAULT_PRESET,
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
            anchor=anchor,
            positions_on_nodes=positions_on_nodes,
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


def wait(
    name: Name,
    store: StoreOption,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Give up after this long. Default: never.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Wait until a job is finished or drained. Exits with 1 if it is cancelled instead, or if the time runs out."""
    try:
        job = katafleet.wait(store, name, timeout=timeout)
    except TimeoutError as error:
        raise KatafleetError(str(error)) from None
    _show(job, as_json)
    if job.state == "cancelled":
        raise typer.Exit(1)


def show(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """Show a job's progress, its history of changes and its configs."""
    job = katafleet.show_job(store, name)
    facts = {"model": job.model or "a random net", "row cap": job.rows_per_net, "seed": job.seed, "data": job.data}
    if job.gate:
        facts["gate"] = f"a new net needs {job.gate['win_prop']:.4g} of the points in {job.gate['games']:,} games"
    if job.rate:
        facts["rating"] = f"{job.rate['games']:,} games for a net, in {job.rate['share']:.4g} of the GPU time"
        facts["anchor"] = job.rate["anchor"]
    matches = {"gate": job.gate, "rating match": job.rate}
    # They are comments, so that the output from the config on is still that config.
    others = [_commented(f"The next {label}'s config:\n\n{it['config']}") for label, it in matches.items() if it]
    lines = [f"{label}: {value}" for label, value in facts.items() if value is not None]
    history = [{"time": job.created, "changes": ["started"]}, *job.history]
    past = plain_table(("TIME", "CHANGE"), ((time_text(it["time"]), text) for it in history for text in it["changes"]))
    _show(job, as_json, "\n\n".join((_table([job]), "\n".join(lines), past, job.config.rstrip(), *others)))


def _commented(text: str) -> str:
    return "\n".join(f"# {line}".rstrip() for line in text.splitlines())


def change(
    name: Name,
    store: StoreOption,
    config: Annotated[
        list[str] | None, typer.Option(metavar="CFG", help="Replace the config with these .cfg files or presets.")
    ] = None,
    overrides: SetOption = None,
    model: Annotated[str | None, typer.Option(metavar="SOURCE", help="Take nets from this model source.")] = None,
    games: Annotated[int | None, _GAMES] = None,
    rows: RowsOption = None,
    no_end: Annotated[bool, typer.Option("--no-end", help="Remove --games and --rows: run until cancelled.")] = False,
    rows_per_net: RowCapOption = None,
    no_row_cap: Annotated[bool, typer.Option("--no-row-cap", help="Remove the --rows-per-net cap.")] = False,
    gpus: Annotated[int | None, typer.Option(metavar="N", min=1, help="Use at most this many workers.")] = None,
    all_gpus: Annotated[bool, typer.Option("--all-gpus", help="Remove the --gpus limit.")] = False,
    priority: Annotated[int | None, _PRIORITY] = None,
    gate: GateOption = None,
    gate_win_prop: WinPropOption = None,
    rate: RateOption = False,
    rate_config: RateConfigOption = None,
    rate_share: RateShareOption = None,
    anchor: AnchorOption = None,
    positions_on_nodes: PositionsOnNodesOption = False,
    no_gate: Annotated[bool, typer.Option("--no-gate", help="Let new nets play without a gate.")] = False,
    no_rate: Annotated[bool, typer.Option("--no-rate", help="Stop rating new nets.")] = False,
    no_anchor: Annotated[bool, typer.Option("--no-anchor", help="Rate new nets without the anchor.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Change an open job's settings. Its live games finish under the settings that they began with."""
    values = (config, overrides, model, games, rows, rows_per_net, gpus, priority, gate, gate_win_prop, rate_config)
    switches = (no_end, no_row_cap, all_gpus, no_gate, rate, no_rate, no_anchor, positions_on_nodes)
    if all(value is None for value in (*values, rate_share, anchor)) and not any(switches):
        raise InputError("say what to change, such as --set KEY=VALUE: `katafleet job set --help` lists the options")
    for flag, is_added, is_removed in (("gate", gate, no_gate), ("rate", rate, no_rate), ("anchor", anchor, no_anchor)):
        if is_added and is_removed:
            raise InputError(f"say what to change: one of --{flag} and --no-{flag}")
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
        gate=False if no_gate else gate,
        gate_win_prop=gate_win_prop,
        rate=False if no_rate else rate or None,
        rate_config=rate_config,
        rate_share=rate_share,
        anchor=False if no_anchor else anchor,
        positions_on_nodes=positions_on_nodes,
    )
    limit = f"a GPU limit of {job.gpus}" if job.gpus else "no GPU limit"
    is_placed = gpus or all_gpus or priority is not None
    _show(job, as_json, f"{job.name} has priority {job.priority} and {limit}" if is_placed else "")


def _limit(flag: str, value: int | None, lifting_flag: str, is_lifted: bool) -> int | Literal["all"] | None:
    if is_lifted and value is not None:
        raise InputError(f"say what to change: one of {flag} N and {lifting_flag}")
    return "all" if is_lifted else value


def _table(jobs: list["katafleet.JobInfo"]) -> str:
    from katafleet.coordinator.jobs.describing import jobs_table

    return jobs_table(jobs)


def _show(job: "katafleet.JobInfo", as_json: bool, text: str = "") -> None:
    print(json.dumps(asdict(job), indent=2) if as_json else text or f"{job.name} is {job.state}")


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Submit, list and control the jobs that `serve` plays.")
    group.command()(submit)
    group.command("list")(list_jobs)
    for command in (show, wait, pause, drain, resume, cancel):
        group.command()(command)
    group.command("set")(change)
    app.add_typer(group, name="job")
