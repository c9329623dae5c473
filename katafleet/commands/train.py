"""`katafleet train`"""

import dataclasses
import json
from typing import Annotated, Any

import typer

from katafleet.coordinator.training.options import DEFAULT_JOB_NAME, KEEP_NETS, SAMPLES_PER_ROW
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
    SetOption,
    StoreOption,
    WinPropOption,
    WorkersOption,
)


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


def train(
    katago: Annotated[str, _option("--katago", "DIR", "A checkout of KataGo 1.17 or later, for its Python scripts.")],
    trainer_flags: Annotated[
        list[str] | None, typer.Argument(metavar="[-- TRAINER FLAGS]", help="More flags for KataGo's train.py.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    config: ConfigOption = None,
    overrides: SetOption = None,
    model_kind: Annotated[
        str | None, _option("--model-kind", "KIND", "One of KataGo's architectures. Default: b6c96, or b2c16 on a CPU.")
    ] = None,
    minutes: Annotated[float | None, _option("--minutes", "N", "Stop after this long.")] = None,
    nets: Annotated[int | None, _option("--nets", "N", "Stop once this many nets have been trained in all.")] = None,
    job: Annotated[
        str | None, _option("--job", "NAME", "Play nothing here, and train for this job of a fleet.")
    ] = None,
    python: Annotated[
        str | None, _option("--python", "PROGRAM", "The Python for KataGo's scripts. Default: katafleet's own.")
    ] = None,
    dir: Annotated[
        str | None, _option("--dir", "DIR", "The folder for checkpoints, nets and rows. Default: STORE-training/JOB.")
    ] = None,
    samples_per_row: Annotated[
        float, _option("--samples-per-row", "N", "The training samples for each new row.")
    ] = SAMPLES_PER_ROW,
    min_rows: Annotated[
        int | None, _option("--min-rows", "N", "The rows for the first net. Default: more for larger boards.")
    ] = None,
    max_window: Annotated[
        int | None, _option("--max-window", "N", "Train on at most the newest N rows. Default: 500 times --min-rows.")
    ] = None,
    keep_nets: Annotated[int, _option("--keep-nets", "N", "Keep this many nets, the older the fewer.")] = KEEP_NETS,
    prune_days: Annotated[
        float | None, _option("--prune-days", "N", "Delete the job's games from the store when they are this old.")
    ] = None,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="With no checkpoint, start anew even if the job has a trained net.")
    ] = False,
    rows_per_net: RowCapOption = None,
    gate: GateOption = None,
    gate_win_prop: WinPropOption = None,
    rate: RateOption = False,
    rate_config: RateConfigOption = None,
    rate_share: RateShareOption = None,
    anchor: AnchorOption = None,
    positions_on_nodes: PositionsOnNodesOption = False,
    name: Annotated[
        str | None, _option("--name", "NAME", f"The name of the job that plays here. Default: {DEFAULT_JOB_NAME}.")
    ] = None,
    backend: BackendOption = "auto",
    workers: WorkersOption = None,
    address: AddressOption = None,
    no_ray: NoRayOption = False,
    dashboard: DashboardOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the whole training loop: play, shuffle, train and export. The same command carries on after any stop."""
    trainer_flags, overrides = trainer_flags or [], overrides or []
    arguments = dict(locals())
    del arguments["as_json"]
    from katafleet.api.requests import run_request
    from katafleet.api.training import train_request
    from katafleet.coordinator.playing.progress import progress_display
    from katafleet.coordinator.playing.signals import stop_request

    summary = run_request(train_request(**arguments), stop_request(), progress_display())
    print(json.dumps(dataclasses.asdict(summary)) if as_json else summary.text())
