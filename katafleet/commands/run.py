"""`katafleet run`"""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated

import typer

from katafleet.api.arguments import MAX_SEED
from katafleet.configs import DEFAULT_PRESET
from katafleet.coordinator.jobs.options import JobOptions
from katafleet.options import (
    DEFAULT_STORE,
    AddressOption,
    AnchorOption,
    BackendOption,
    ConfigOption,
    DashboardOption,
    GateOption,
    JsonOption,
    NoRayOption,
    PositionsOnNodesOption,
    RateConfigOption,
    RateOption,
    RateShareOption,
    RowCapOption,
    RowsOption,
    SetOption,
    StoreOption,
    WinPropOption,
    WorkersOption,
)

if TYPE_CHECKING:
    from katafleet.coordinator.playing.run import RunOptions

TRIAL_GAMES = 32


def run(
    config: ConfigOption = None,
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
    rows: RowsOption = None,
    rows_per_net: RowCapOption = None,
    gate: GateOption = None,
    gate_win_prop: WinPropOption = None,
    rate: RateOption = False,
    rate_config: RateConfigOption = None,
    rate_share: RateShareOption = None,
    anchor: AnchorOption = None,
    positions_on_nodes: PositionsOnNodesOption = False,
    backend: BackendOption = "auto",
    workers: WorkersOption = None,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=MAX_SEED,
            help="The random seed. With one CPU worker and one thread, a run repeats exactly.",
        ),
    ] = None,
    address: AddressOption = None,
    no_ray: NoRayOption = False,
    dashboard: DashboardOption = None,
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
    from katafleet.coordinator.playing.run import RunOptions

    is_trial = config in (None, [DEFAULT_PRESET]) and rows is None
    job = JobOptions(
        config=config,
        overrides=overrides or [],
        positions_on_nodes=positions_on_nodes,
        model=model,
        games=games or (TRIAL_GAMES if is_trial else None),
        rows=rows,
        rows_per_net=rows_per_net,
        seed=seed,
        gate=gate,
        gate_win_prop=gate_win_prop,
        rate=rate or None,
        rate_config=rate_config,
        rate_share=rate_share,
        anchor=anchor,
    )
    play(name, job, RunOptions(store, backend, workers, address, no_ray, dashboard), as_json)


def play(name: str | None, job: JobOptions, where: "RunOptions", as_json: bool) -> None:
    """Play a job in this process until it ends or a signal stops it, showing progress, and print its summary."""
    from katafleet.coordinator.jobs.drafts import new_draft
    from katafleet.coordinator.playing.progress import progress_display
    from katafleet.coordinator.playing.run import play_job
    from katafleet.coordinator.playing.signals import stop_request

    summary, _ = play_job(new_draft(name, job), where, stop_request(), progress_display())
    print(json.dumps(dataclasses.asdict(summary)) if as_json else summary.text())
