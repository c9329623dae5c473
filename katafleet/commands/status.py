"""`katafleet status`"""

from typing import Annotated

import typer

from katafleet.options import JsonOption


def status(
    store: Annotated[
        str, typer.Option("--store", metavar="STORE", help="A folder, or s3://BUCKET/PREFIX.")
    ] = "katafleet-data",
    watch: Annotated[
        bool, typer.Option("--watch", help="Refresh until Ctrl-C. With --json, print one line each time.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the fleet's jobs, nodes and speed, as its coordinator last wrote them to the store."""
    from coordinator.dashboard.terminal import show_status

    show_status(store, watch=watch, as_json=as_json)


def register(app: typer.Typer) -> None:
    app.command()(status)
