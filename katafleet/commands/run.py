"""`katafleet run`"""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated

import typer

from katafleet.api.arguments import MAX_SEED, MAX_WORKERS
from katafleet.configs import DEFAULT_PRESET
from katafleet.options import DEFAULT_STORE, BackendOption, JsonOption, NoRayOption, SetOption, StoreOption

if TYPE_CHECKING:
    from katafleet.coordinator.run import RunRequest

TRIAL_GAMES = 32


def run(
    config: Annotated[
        str | None,
        typer.Option(metavar="CFG", help=f"A KataGo .cfg file, or a preset's name. Default: {DEFAULT_PRESET}."),
    ] = None,
    overrides: SetOption = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="A net file, https URL, folder or s3:// prefix, watched for newer nets. Default: a random net.",
        ),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    games: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help=f"Games to play. Default: {TRIAL_GAMES} with the default config, else until stopped.",
        ),
    ] = None,
    backend: BackendOption = "auto",
    workers: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=MAX_WORKERS,
            help="The number of workers. Default: one for each GPU, or one on all CPU cores.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=MAX_SEED,
            help="The random seed. With one CPU worker and one thread, a run repeats exactly.",
        ),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="RAY", help="Join this Ray cluster (HOST:PORT or auto). Default: a private one."),
    ] = None,
    no_ray: NoRayOption = False,
    dashboard: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve the dashboard and /metrics here.")
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="Name the job, so that it is played only once even if the command is repeated.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Play one job from start to end. The same command resumes an unfinished job."""
    from katafleet.configs import load_config
    from katafleet.coordinator.run import RunRequest

    request = RunRequest(
        config=load_config(DEFAULT_PRESET if config is None else config, overrides or ()),
        store=store,
        model=model,
        games=games or (TRIAL_GAMES if config in (None, DEFAULT_PRESET) else None),
        seed=seed,
        backend=backend,
        workers=workers,
        address=address,
        no_ray=no_ray,
        dashboard=dashboard,
        name=name,
    )
    play(request, as_json)


def play(request: "RunRequest", as_json: bool = False) -> None:
    """Play a job in this process until it ends or a signal stops it, showing progress, and print its summary."""
    from katafleet.coordinator.hosts.signals import stop_request
    from katafleet.coordinator.reporting.progress import progress_display
    from katafleet.coordinator.run import play_job

    summary = play_job(request, stop_request(), progress_display())
    print(json.dumps(dataclasses.asdict(summary)) if as_json else summary.text())
