"""`katafleet job`: submit, list and steer jobs through the store. `serve` plays them."""

import json
import logging
from typing import TYPE_CHECKING, Annotated

import typer

import configs
from configs.errors import InputError
from katafleet.options import ConfigOption, JsonOption, SetOption, StoreOption

if TYPE_CHECKING:
    from storage import Job, JobState, Store

log = logging.getLogger(__name__)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The job's name.")]
_PRIORITY = typer.Option(metavar="N", min=-1_000_000, max=1_000_000, help="Jobs with a higher one get GPUs first.")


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
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, max=2**63 - 1, help="Default: random.")] = None,
    if_absent: Annotated[
        bool, typer.Option("--if-absent", help="If a job has this name, leave it as it is and succeed.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Add a job. With neither --games nor --rows it goes on until it is cancelled."""
    from coordinator.jobs import checked_source
    from storage import Jobs, JobSpec, NameTaken, check_spec, open_store

    loaded = configs.load_config(config, overrides or ())
    loaded.log_notices()
    spec = JobSpec(
        name=name,
        config_text=loaded.to_text(),
        model=checked_source(model, store),
        priority=priority,
        max_gpus=gpus,
        games=games,
        rows=rows,
        rows_per_net=rows_per_net,
        seed=seed,
    )
    check_spec(spec)
    opened = open_store(store, create=True)
    try:
        job = Jobs(opened).submit(spec)
        text = f"submitted {job.name}: `katafleet serve` writes its data to {opened.url}/{job.folder}"
    except NameTaken:
        if not if_absent:
            raise
        job = Jobs(opened).find(name)
        log.info("%s was submitted before, and keeps the settings that it has", job.name)
        text = f"{job.name} is {job.state}"
    _show(opened, job, as_json, text)


def list_jobs(store: StoreOption, as_json: JsonOption = False) -> None:
    """Show every job and its progress."""
    from coordinator.jobs import describe_jobs, jobs_table
    from storage import open_store

    jobs = describe_jobs(open_store(store))
    print(json.dumps(jobs, indent=2) if as_json else jobs_table(jobs))


def pause(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """Have a job's workers save their live games and free their GPUs."""
    _set_state(name, store, "paused", as_json)


def resume(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """Carry on with a paused job."""
    _set_state(name, store, "active", as_json)


def cancel(name: Name, store: StoreOption, as_json: JsonOption = False) -> None:
    """End a job for good. Its finished games stay, and its live ones are given up."""
    _set_state(name, store, "cancelled", as_json)


def change(
    name: Name,
    store: StoreOption,
    gpus: Annotated[int | None, typer.Option(metavar="N", min=1, help="Use at most this many workers.")] = None,
    all_gpus: Annotated[bool, typer.Option("--all-gpus", help="Lift the limit.")] = False,
    priority: Annotated[int | None, _PRIORITY] = None,
    as_json: JsonOption = False,
) -> None:
    """Change a job's GPU limit or priority."""
    from storage import Jobs, open_store

    settings: dict[str, int | None] = {} if priority is None else {"priority": priority}
    if gpus or all_gpus:
        settings["max_gpus"] = gpus
    if not settings or (gpus and all_gpus):
        raise InputError("say what to change: --priority N, or one of --gpus N and --all-gpus")
    opened = open_store(store)
    jobs = Jobs(opened)
    job = jobs.change(jobs.find(name).id, **settings)
    if job.is_over:
        raise InputError(f"{job.name} is {job.state}, and cannot be changed: submit a new job")
    limit = f"a GPU limit of {job.spec.max_gpus}" if job.spec.max_gpus else "no GPU limit"
    _show(opened, job, as_json, f"{job.name} has priority {job.spec.priority} and {limit}")


def _set_state(name: str, store: str, state: "JobState", as_json: bool) -> None:
    from coordinator.jobs import cancel_job
    from storage import Jobs, open_store

    opened = open_store(store)
    jobs = Jobs(opened)
    job = jobs.find(name)
    job = cancel_job(opened, job) if state == "cancelled" else jobs.set_state(job.id, state)
    if job.state != state:
        raise InputError(f"{job.name} is already {job.state}, and stays so: submit a new job for more games")
    _show(opened, job, as_json, f"{job.name} is {job.state}")


def _show(store: "Store", job: "Job", as_json: bool, text: str) -> None:
    from coordinator.jobs import describe_job

    print(json.dumps(describe_job(store, job), indent=2) if as_json else text)


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Submit, list and steer the jobs that `serve` plays.")
    group.command()(submit)
    group.command("list")(list_jobs)
    for command in (pause, resume, cancel):
        group.command()(command)
    group.command("set")(change)
    app.add_typer(group, name="job")
