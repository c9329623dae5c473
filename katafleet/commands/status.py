"""`katafleet status`"""

import json
from typing import Annotated

import typer

import katafleet
from katafleet.common.errors import InputError
from katafleet.options import DEFAULT_STORE, JsonOption, NodeOption, SinceOption, StoreOption, UntilOption


def status(
    store: StoreOption = DEFAULT_STORE,
    watch: Annotated[
        bool, typer.Option("--watch", help="Refresh until Ctrl-C. With --json, print one line each time.")
    ] = False,
    since: SinceOption = None,
    until: UntilOption = None,
    node: NodeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the fleet's jobs, nodes and speed, or the nodes' past speeds and faults."""
    if (since, until, node) == (None, None, None):
        from katafleet.coordinator.dashboard.terminal import show_status

        show_status(store, watch=watch, as_json=as_json)
    elif watch:
        raise InputError("--watch shows the present: leave it out, or leave out --since, --until and --node")
    elif as_json:
        print(json.dumps(katafleet.history(store, since=since, until=until, node=node).model_dump()))
    else:
        from katafleet.coordinator.dashboard.terminal_history import STEPS, show_history

        show_history(katafleet.history(store, since=since, until=until, node=node, steps=STEPS), node is not None)
