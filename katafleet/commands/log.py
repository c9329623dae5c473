"""`katafleet log`"""

import json

import katafleet
from katafleet.options import DEFAULT_STORE, JsonOption, NodeOption, SinceOption, StoreOption, UntilOption


def log(
    store: StoreOption = DEFAULT_STORE,
    since: SinceOption = None,
    until: UntilOption = None,
    node: NodeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the messages that the store's coordinators and workers have logged, by default in the last day."""
    from katafleet.coordinator.dashboard.terminal_history import log_line

    events = katafleet.events(store, since=since, until=until, node=node)
    for line in [json.dumps([event.model_dump() for event in events])] if as_json else map(log_line, events):
        print(line)
