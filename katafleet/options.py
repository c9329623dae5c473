"""Options that several commands share."""

from typing import Annotated

import typer

from katafleet.api.arguments import MAX_WORKERS
from katafleet.configs import DEFAULT_PRESET
from katafleet.coordinator.jobs.options import GATE_WIN_PROP

DEFAULT_STORE = "katafleet-data"

ConfigOption = Annotated[
    list[str] | None,
    typer.Option(
        "--config",
        metavar="CFG",
        help=f"A KataGo .cfg file, or a preset's name. If repeated, later ones override. Default: {DEFAULT_PRESET}.",
    ),
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one config key. May be repeated.")
]
StoreOption = Annotated[str, typer.Option("--store", metavar="STORE", help="A folder, or s3://BUCKET/PREFIX.")]
BackendOption = Annotated[
    str, typer.Option("--backend", metavar="B", help="The back end: auto, migraphx, torch or onnxruntime.")
]
NoRayOption = Annotated[bool, typer.Option("--no-ray", help="Run one worker in this process.")]
WorkersOption = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        max=MAX_WORKERS,
        help="The number of workers. Default: one for each GPU, or one on all CPU cores.",
    ),
]
AddressOption = Annotated[
    str | None, typer.Option(metavar="RAY", help="Join this Ray cluster (HOST:PORT or auto). Default: a private one.")
]
DashboardOption = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Serve the dashboard and /metrics here.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

# The options of a job, for `run`, `job submit` and `job set`.
RowsOption = Annotated[
    int | None, typer.Option(metavar="N", help="Start games until this many rows are in sight, and finish them all.")
]
RowCapOption = Annotated[
    int | None, typer.Option(metavar="N", help="After this many rows from a net, wait for a newer one.")
]
GateOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CFG",
        help="Test each new net against the one in play, with this gatekeeper config or the preset `gate`. "
        "If repeated, later ones override.",
    ),
]
WinPropOption = Annotated[
    float | None, typer.Option(metavar="P", help=f"The share of the points needed to pass. Default: {GATE_WIN_PROP}.")
]
RateOption = Annotated[bool, typer.Option("--rate", help="Measure each new net's Elo against a few earlier nets.")]
RateConfigOption = Annotated[
    list[str] | None,
    typer.Option(metavar="CFG", help="A gatekeeper config for rating matches. Default: the job's boards and rules."),
]
RateShareOption = Annotated[
    float | None,
    typer.Option(
        metavar="P",
        help="The share of the job's GPU time that rating may use. Default: 0.05, or 0.1 with `train` on small boards.",
    ),
]
AnchorOption = Annotated[
    str | None, typer.Option(metavar="NET", help="Rate the new nets, and put this fixed net on their Elo curve.")
]
PositionsOnNodesOption = Annotated[
    bool,
    typer.Option("--positions-on-nodes", help="Do not store the start positions: each node reads its own folders."),
]

# The options of a span of the fleet's history, for `status` and `log`.
SinceOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Show the past since this time or age, such as 2026-03-01T22:00 or 12h."),
]
UntilOption = Annotated[str | None, typer.Option(metavar="TIME", help="Show the past up to this time or age.")]
NodeOption = Annotated[str | None, typer.Option(metavar="NAME", help="Show the past of this node alone.")]
