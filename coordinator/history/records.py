"""A span of the fleet's past, as the dashboard, `katafleet status --since` and `katafleet.history` give it.

Each list of values has one for each of `History.times`, which is None where nothing was recorded.
"""

from typing import Literal

from katafleet.common.frozen import Frozen
from katafleet.coordinator.status import Event, Kind, Limit

Values = list[float | None]
PastTrouble = Literal["failed", "silent", "slow"]


class Summary(Frozen):
    """A node or a device over the whole span."""

    evals_per_s: float
    pace: float | None
    """Its slowest worker's speed as a fraction of that worker's peers', on average. None if it had no peers."""
    limit: Limit | None
    """What limited it for longest while it was slow or, if it never was, overall."""
    slow_seconds: float
    silent_seconds: float
    failures: int
    throttled_seconds: float
    max_celsius: float | None
    """The highest of the slots' mean temperatures."""
    corrected_errors: int
    """This and the next count the ECC errors that came within the span."""
    uncorrected_errors: int


class Series(Frozen):
    """The past of a node or of one of its devices. The fields with defaults are filled only for a chosen node."""

    name: str
    summary: Summary
    evals_per_s: Values
    pace: Values
    trouble: list[PastTrouble | None]
    peers_evals_per_s: Values = []
    """What it would have made at its peers' median speed."""
    limit: list[Limit | None] = []
    celsius: Values = []
    throttled: Values = []
    """The fraction of the time."""
    devices: "list[Series]" = []
    events: list[Event] = []


class FleetSeries(Frozen):
    """The sums and means over all nodes."""

    evals_per_s: Values
    rows: Values
    """The rows of the games that have finished since the span began."""
    device_busy: Values
    host_busy: Values


class Mark(Frozen):
    """The events of one kind at one of `History.times`."""

    index: int
    kind: Kind
    count: int
    text: str
    """That of the latest one."""


class History(Frozen):
    """The nodes' speeds and faults, and the events, between two times in Unix seconds."""

    format: Literal[1] = 1
    since: float
    until: float
    step_seconds: int
    times: list[int]
    """The start of each step. Steps before the first record are left out."""
    fleet: FleetSeries
    nodes: list[Series]
    """The nodes, with those that had the most trouble first."""
    unlisted_nodes: int
    marks: list[Mark]
    """New nets, changes to jobs, starts of coordinators, and retractions."""
    events: list[Event]
    """The most important events, oldest first. `katafleet log` has the rest."""
    notices: list[str]
