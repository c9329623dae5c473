"""`katafleet status`"""

from typing import Annotated

import typer

from katafleet.options import DEFAULT_STORE, JsonOption, StoreOption


def status(
    store: StoreOption = DEFAULT_STORE,
    watch: Annotated[
        bool, typer.Option("--watch", help="Refresh until Ctrl-C. With --json, print one line each time.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the fleet's jobs, nodes and speed, as its coordinator last wrote them to the store."""
    from katafleet.coordinator.dashboard.terminal import show_status

    show_status(store, watch=watch, as_json=as_json)
