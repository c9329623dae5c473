"""`katafleet job`: submit, list and steer jobs through the store. `serve` plays them."""

import json
import logging
from dataclasses import asdict
from typing import Annotated

import typer

import configs
import katafleet
from configs.errors import InputError
from katafleet.api.arguments import GATE_WIN_PROP, MOST_PRIORITY, MOST_SEED, RATE_SHARE
from katafleet.options import ConfigOption, JsonOption, SetOption, StoreOption

log = logging.getLogger(__name__)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The job's name.")]
_PRIORITY = typer.Option(
    metavar="N", min=-MOST_PRIORITY, max=MOST_PRIORITY, help="Jobs with a higher one get GPUs first."
)


def submit(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Names the job, and the folder of its data.")],
    store: StoreOption,
    config: ConfigOption = configs.DEFAULT_PRESET,
    overrides: SetOption = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="A net file, https URL, folder or s3:// prefix. Default: a random net."),
    ] = None,
    games: Annotated[int | None, typer.Option(metavar="N", help="End after exactly this many games.")] = None,
    rows: Annotated[int | None, typer.Option(metavar="N", help="End once this many rows are committed.")] = None,
    rows_per_net: Annotated[
        int | None, typer.Option(metavar="N", help="After this many rows from a net, wait for a newer one.")
    ] = None,
    gpus: Annotated[int | None, typer.Option(metavar="N", help="Use at most this many workers.")] = None,
    priority: Annotated[int, _PRIORITY] = 0,
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, max=MOST_SEED, help="Default: random.")] = None,
    gate: Annotated[
        str | None,
        typer.Option(
            metavar="CFG", help="A gatekeeper config, or `gate`. A new net must pass against the one in play."
        ),
    ] = None,
    gate_win_prop: Annotated[
        float | None, typer.Option(metavar="P", help=f"The share of the points that passes. Default: {GATE_WIN_PROP}.")
    ] = None,
    rate: Annotated[
        bool, typer.Option("--rate", help="Play each new net against a few earlier ones, for Elo.")
    ] = False,
    rate_config: Annotated[
        str | None,
        typer.Option(metavar="CFG", help="A gatekeeper config to rate by. Default: the job's boards and rules."),
    ] = None,
    rate_share: Annotated[
        float | None,
        typer.Option(metavar="P", help=f"Of the job's GPU time, what rating takes. Default: {RATE_SHARE}."),
    ] = None,
    if_absent: Annotated[
        bool, typer.Option("--if-absent", help="If a job has this name, leave it as it is and succeed.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Add a selfplay job, or a match. With neither --games nor --rows, selfplay goes on until it is cancelled."""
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
    from coordinator.jobs import jobs_table

    jobs = [asdict(job) for job in katafleet.list_jobs(store)]
    print(json.dumps(jobs, indent=2) if as_json else jobs_table(jobs))


def pause(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """Have a job's workers save their live games and free their GPUs."""
    _show(katafleet.pause(store, name), as_json)


def resume(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """Carry on with a paused job."""
    _show(katafleet.resume(store, name), as_json)


def cancel(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """End a job for good. Its finished games stay, and its live ones are given up."""
    _show(katafleet.cancel(store, name), as_json)


def change(
    name: Name,
    store: StoreOption,
    gpus: Annotated[int | None, typer.Option(metavar="N", min=1, help="Use at most this many workers.")] = None,
    all_gpus: Annotated[bool, typer.Option("--all-gpus", help="Lift the limit.")] = False,
    priority: Annotated[int | None, _PRIORITY] = None,
    as_json: JsonOption = False,
) -> None:
    """Change a job's GPU limit or priority."""
    if (priority is None and not (gpus or all_gpus)) or (gpus and all_gpus):
        raise InputError("say what to change: --priority N, or one of --gpus N and --all-gpus")
    job = katafleet.change(store, name, gpus="all" if all_gpus else gpus, priority=priority)
    limit = f"a GPU limit of {job.gpus}" if job.gpus else "no GPU limit"
    _show(job, as_json, f"{job.name} has priority {job.priority} and {limit}")


def _show(job: "katafleet.JobInfo", as_json: bool, text: str = "") -> None:
    print(json.dumps(asdict(job), indent=2) if as_json else text or f"{job.name} is {job.state}")


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Submit, list and steer the jobs that `serve` plays.")
    group.command()(submit)
    group.command("list")(list_jobs)
    for command in (pause, resume, cancel):
        group.command()(command)
    group.command("set")(change)
    app.add_typer(group, name="job")
