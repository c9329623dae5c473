"""Options that several commands share."""

from typing import Annotated

import typer

DEFAULT_STORE = "katafleet-data"

ConfigOption = Annotated[str, typer.Option("--config", metavar="CFG", help="A KataGo .cfg file, or a preset's name.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one config key. May be repeated.")
]
StoreOption = Annotated[str, typer.Option("--store", metavar="STORE", help="A folder, or s3://BUCKET/PREFIX.")]
BackendOption = Annotated[
    str, typer.Option("--backend", metavar="B", help="The back end: auto, migraphx, torch or onnxruntime.")
]
NoRayOption = Annotated[bool, typer.Option("--no-ray", help="Run one worker in this process.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
