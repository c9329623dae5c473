"""The fleet's history and its log of events."""

import os

from katafleet.api.arguments import Location, whole_number
from katafleet.common.errors import InputError
from katafleet.common.moments import Moment, span_of
from katafleet.coordinator.history.archive import Archive
from katafleet.coordinator.history.reading import MAX_STEPS, read_events, read_history
from katafleet.coordinator.history.records import History
from katafleet.coordinator.status import Event
from katafleet.storage import open_store

_MOST_STEPS = 1000


def history(
    store: Location,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    node: str | None = None,
    steps: int = MAX_STEPS,
) -> History:
    """Return each node's speed and faults over a span, by default the last day, in at most about `steps` steps.

    With `node`, it returns that node alone, with its devices, its peers' speed and its events.
    """
    span, count = span_of(since, until), whole_number("steps", steps, (1, _MOST_STEPS))
    found = read_history(Archive(open_store(os.fspath(store))), *span, () if node is None else [node], count or 1)
    if node is None:
        return found
    if not (chosen := [it for it in found.nodes if it.name == node]):
        others = ", ".join(repr(it.name) for it in found.nodes[:3])
        remedy = f"give one such as {others}" if others else "give an earlier --since"
        raise InputError(f"nothing is recorded of a node {node!r:.80} in that time: {remedy}")
    return found.replace(nodes=chosen, unlisted_nodes=0)


def events(
    store: Location, *, since: Moment | None = None, until: Moment | None = None, node: str | None = None
) -> list[Event]:
    """Return the events of a span, by default the last day, oldest first. With `node`, only those about it."""
    found = read_events(Archive(open_store(os.fspath(store))), *span_of(since, until))
    return [event for event in found if node in (None, event.node)]
