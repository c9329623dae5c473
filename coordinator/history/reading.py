"""Answers questions about a span of time from the archive. N counts series, T steps, and F the `FIELDS`."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from katafleet.common import clock
from katafleet.coordinator.events import identity
from katafleet.coordinator.history.archive import Archive, PageId
from katafleet.coordinator.history.levels import LEVELS, LONGEST_SECONDS, SLOTS_PER_PAGE, Level
from katafleet.coordinator.history.pages import FIELDS, LIMITS, SECONDS, Name, Table, by_importance
from katafleet.coordinator.history.records import FleetSeries, History, Mark, Series, Summary, Values
from katafleet.coordinator.status import Event, Kind

MAX_STEPS = 120
MAX_NODES = 256
NOTABLE_SECONDS = 20.0
"""A node that is slow for less than this, as when its net changes, is not in trouble."""
_MAX_SLOTS = 900
_MAX_EVENTS, _MAX_NODE_EVENTS = 200, 50
_SLOW = [FIELDS.index(f"slow_{limit}") for limit in LIMITS]
_MARKED: tuple[Kind, ...] = ("net", "change", "start", "retraction")


def read_history(
    archive: Archive, since: float, until: float, chosen: Collection[str] = (), steps: int = MAX_STEPS
) -> History:
    """Return a span's history in about `steps` steps or fewer, with the details of the `chosen` nodes."""
    since, until = _within_reach(since, until)
    level = _level_for(since, until)
    kinds = ("nodes", "events", "devices") if chosen else ("nodes", "events")
    pages = archive.read([PageId(kind, level, start) for kind in kinds for start in level.pages(since, until)])
    tables = {kind: {page.start: it for page, it in pages.items() if page.kind == kind} for kind in kinds}
    events = [it for page in tables["events"].values() for it in page.events if since <= it.time <= until]
    grid = _Grid.of(level, since, until, tables["nodes"], steps)

    # Pods come and go, so a month may have far more names than are listed. Only the listed ones get all their steps.
    ranked = _most_troubled_first(grid, tables["nodes"])
    listed = [name for rank, name in enumerate(ranked) if rank < MAX_NODES or name[0] in chosen]
    sums = grid.sums(tables["nodes"], listed)
    nodes = [sums.series(row, name, in_detail=name in chosen) for row, (name, _) in enumerate(listed)]
    return History(
        since=since,
        until=until,
        step_seconds=grid.step,
        times=list(grid.times),
        fleet=_fleet(grid, tables["nodes"]),
        nodes=[_with_details(it, grid, tables["devices"], events) if it.name in chosen else it for it in nodes],
        unlisted_nodes=len(ranked) - len(listed),
        marks=_marks(events, grid),
        events=_most_important(events, _MAX_EVENTS),
        notices=[f"A part of the history is damaged, and is left out: {key}" for key in sorted(archive.damaged)[:3]],
    )


def read_events(archive: Archive, since: float, until: float) -> list[Event]:
    """Return all of a span's events that any level still has, oldest first."""
    since, until = _within_reach(since, until)
    places = (PageId("events", level, start) for level in LEVELS for start in level.pages(since, until))
    pages = archive.read([it for it in places if not it.level.has_expired(it.start, clock.now())])
    found = {identity(event): event for page in pages.values() for event in page.events}
    return [found[key] for key in sorted(found) if since <= found[key].time <= until]


def _within_reach(since: float, until: float) -> tuple[float, float]:
    """Cut a span to what a store can hold. Its end may be long ago, since only a coordinator deletes old pages."""
    until = max(0.0, min(until, clock.now()))
    return max(0.0, min(since, until), until - LONGEST_SECONDS), until


def _level_for(since: float, until: float) -> Level:
    """Return the finest level that still has the whole span, and in few enough slots."""
    fitting = (it for it in LEVELS if clock.now() - since <= it.keep and until - since <= _MAX_SLOTS * it.step)
    return next(fitting, LEVELS[-1])


@dataclass(frozen=True)
class _Grid:
    """The steps of an answer, each of which joins a whole number of a level's slots."""

    level: Level
    times: range

    @classmethod
    def of(cls, level: Level, since: float, until: float, nodes: dict[int, Table], steps: int) -> "_Grid":
        slots = (
            start + level.step * int(slot)
            for start, table in nodes.items()
            for slot in np.flatnonzero(table.sums[..., SECONDS].any(axis=0))
        )
        first = max(since, min(slots, default=until))
        step = level.step * max(1, math.ceil((until - first) / steps / level.step))
        return cls(level, range(int(first // step) * step, int(until) + 1, step))

    @property
    def step(self) -> int:
        return self.times.step

    def window(self, page: int) -> slice:
        """Return the slots of a page that lie in the steps."""
        start, end = ((time - page) // self.level.step for time in (self.times.start, self.times[-1] + self.step))
        return slice(min(max(start, 0), SLOTS_PER_PAGE), min(max(end, 0), SLOTS_PER_PAGE))

    def sums(self, tables: dict[int, Table], names: Sequence[Name]) -> "_Sums":
        per_step = self.step // self.level.step
        slots = np.zeros((len(names), len(self.times) * per_step, len(FIELDS)), np.float32)
        for page, table in tables.items():
            part, first = table.sums_of(names)[:, self.window(page)], max(0, page - self.times.start) // self.level.step
            slots[:, first : first + part.shape[1]] = part
        return _Sums(slots, per_step, self.level.step)


class _Sums:
    """The sums of some series in each step. Indexing it by a field gives [N, T]."""

    def __init__(self, slots: NDArray[np.float32], per_step: int, slot_seconds: int) -> None:
        # Where two coordinators watched one node at once, their speeds add up and their seconds do not.
        slots[..., SECONDS] = np.minimum(slots[..., SECONDS], slot_seconds)
        by_slot = dict(zip(FIELDS, slots.transpose(2, 0, 1), strict=True))
        self._hottest = np.fmax.reduce(_ratio(by_slot["celsius"], by_slot["measured"]), axis=1)
        steps = slots.shape[1] // per_step
        joined = slots.reshape(len(slots), steps, per_step, len(FIELDS)).sum(axis=2, dtype=np.float64)
        self._fields = dict(zip(FIELDS, joined.transpose(2, 0, 1), strict=True))
        self._fields["slow"] = sum(self[f"slow_{limit}"] for limit in LIMITS)
        self._notable = min(NOTABLE_SECONDS, per_step * slot_seconds / 2)

    def __getitem__(self, field: str) -> NDArray[np.float64]:
        found: NDArray[np.float64] = self._fields[field]
        return found

    def series(self, row: int, name: str, *, in_detail: bool) -> Series:
        own = {field: sums[row] for field, sums in self._fields.items()}
        total = {field: sums.sum(keepdims=True) for field, sums in own.items()}
        troubles = {"failed": own["failures"] > 0, "silent": own["silent"] > 0, "slow": own["slow"] >= self._notable}
        series = Series(
            name=name,
            summary=Summary(
                evals_per_s=round(_ratio(total["evals"], total["seconds"]).item(), 1),
                pace=_values(_ratio(total["pace"], total["compared"]), 2)[0],
                limit=self._limits(total)[0],
                slow_seconds=round(total["slow"].item()),
                silent_seconds=round(total["silent"].item()),
                failures=round(total["failures"].item()),
                throttled_seconds=round(total["throttled"].item()),
                max_celsius=_values(self._hottest[row : row + 1], 0)[0],
                corrected_errors=round(total["corrected_errors"].item()),
                uncorrected_errors=round(total["uncorrected_errors"].item()),
            ),
            evals_per_s=_values(_ratio(own["evals"], own["seconds"]), 1),
            pace=_values(_ratio(own["pace"], own["compared"]), 2),
            trouble=_first_of(troubles),
        )
        if not in_detail:
            return series
        return series.replace(
            peers_evals_per_s=_values(_ratio(own["peer_evals"], own["seconds"] * (own["compared"] > 0)), 1),
            limit=self._limits(own),
            celsius=_values(_ratio(own["celsius"], own["measured"]), 0),
            throttled=_values(np.minimum(_ratio(own["throttled"], own["seconds"]), 1), 2),
        )

    def _limits(self, own: dict[str, NDArray[np.float64]]) -> list[Any]:
        """Return what limited a series for longest in each step, counting only its slow time if it had enough."""
        slow, overall = (np.stack([own[f"{state}_{limit}"] for limit in LIMITS]) for state in ("slow", "limit"))
        seconds = np.where(own["slow"] >= self._notable, slow, overall)
        return _first_of({it: (seconds.argmax(axis=0) == at) & (seconds[at] > 0) for at, it in enumerate(LIMITS)})


def _first_of(holds: dict[Any, NDArray[np.bool_]]) -> list[Any]:
    """Return the first key whose condition [T] holds in each step, or None."""
    choices = [*holds, None]
    return [choices[at] for at in np.select(list(holds.values()), list(range(len(holds))), len(holds)).tolist()]


def _ratio(top: NDArray[Any], bottom: NDArray[Any]) -> NDArray[np.float64]:
    ratio: NDArray[np.float64] = np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)
    return ratio


def _values(array: NDArray[np.float64], digits: int) -> Values:
    return [value if math.isfinite(value) else None for value in array.round(digits).tolist()]


def _most_troubled_first(grid: _Grid, tables: dict[int, Table]) -> list[Name]:
    """Return the nodes that were seen, by roughly how many seconds they were in trouble."""
    lost: Counter[Name] = Counter()
    for page, table in tables.items():
        sums = table.sums[:, grid.window(page)].sum(axis=1)
        slow, silent, failures = (
            sums[:, _SLOW].sum(axis=1),
            *(sums[:, FIELDS.index(it)] for it in ("silent", "failures")),
        )
        seconds = slow * (slow >= NOTABLE_SECONDS) + silent + NOTABLE_SECONDS * failures
        lost.update({table.names[row]: round(seconds[row]) for row in np.flatnonzero(sums[:, SECONDS]).tolist()})
    return sorted(lost, key=lambda name: (-lost[name], name))


def _fleet(grid: _Grid, tables: dict[int, Table]) -> FleetSeries:
    totals, names = {}, [("", "")]
    for page, table in tables.items():
        totals[page] = Table(names, table.sums.sum(axis=0, keepdims=True))
        totals[page].sums[..., SECONDS] = table.sums[..., SECONDS].max(axis=0, initial=0)
    sums = grid.sums(totals, names)
    return FleetSeries(
        evals_per_s=_values(_ratio(sums["evals"], sums["seconds"])[0], 1),
        rows=_values(np.where(sums["seconds"] > 0, sums["rows"].cumsum(axis=1), np.nan)[0], 0),
        device_busy=_values(_ratio(sums["device_busy"], sums["playing"])[0], 2),
        host_busy=_values(_ratio(sums["host_busy"], sums["playing"])[0], 2),
    )


def _with_details(node: Series, grid: _Grid, tables: dict[int, Table], events: Iterable[Event]) -> Series:
    own = {name for table in tables.values() for name in table.names if name[0] == node.name}
    names = sorted(own, key=lambda name: (len(name[1]), name[1]))
    sums = grid.sums(tables, names)
    return node.replace(
        devices=[sums.series(row, it[1], in_detail=True) for row, it in enumerate(names) if sums["seconds"][row].any()],
        events=_most_important((event for event in events if event.node == node.name), _MAX_NODE_EVENTS),
    )


def _most_important(events: Iterable[Event], count: int) -> list[Event]:
    return sorted(by_importance(events)[:count], key=identity)


def _marks(events: Iterable[Event], grid: _Grid) -> list[Mark]:
    found: defaultdict[tuple[int, Kind], list[Event]] = defaultdict(list)
    for event in events:
        if event.kind in _MARKED:  # one before the first record, such as the first start, goes on the first step
            found[max(0, int(event.time - grid.times.start) // grid.step), event.kind].append(event)
    return [Mark(index=at, kind=kind, count=len(it), text=it[-1].text) for (at, kind), it in found.items()]
