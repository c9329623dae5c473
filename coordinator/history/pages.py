"""The two forms of a page of history: a table of sums, and a set of events.

`plus` adds what a coordinator has newly observed. `merged` joins two versions of one page, and changes nothing when it
is repeated, so that writers need no lock. N counts series, S a page's slots, and F the `FIELDS`.
"""

import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from typing import Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from katafleet.coordinator.events import identity
from katafleet.coordinator.history.levels import SLOTS_PER_PAGE
from katafleet.coordinator.status import Event, Limit

LIMITS: tuple[Limit, ...] = get_args(Limit)
FIELDS = (
    "seconds",  # for which the node was alive, or the device had a worker
    "evals",
    "rows",
    "peer_evals",  # what its workers would have made at their peers' median speed
    "pace",  # its slowest worker's, times the seconds
    "compared",  # the seconds in which it had a pace
    "playing",  # the seconds of its playing workers
    "device_busy",
    "host_busy",
    "silent",
    "failures",
    "throttled",
    "celsius",  # of its hottest device, times the seconds
    "measured",  # the seconds in which it had a temperature
    "corrected_errors",
    "uncorrected_errors",
    *(f"limit_{limit}" for limit in LIMITS),
    *(f"slow_{limit}" for limit in LIMITS),  # the seconds in which it was slow, by its limit then
)
"""Each is a sum, so that slots can be joined by adding them. Those that name a state count its seconds."""
SECONDS = FIELDS.index("seconds")
MAX_SERIES = 50_000
MAX_EVENT_TEXT = 300_000
"""The characters of the events in one page. Past that, the least important ones are dropped."""
_TEXT_PER_EVENT = 100
"""What an event's other fields count for."""
_EVENTS = TypeAdapter(list[Event])
_MAX_EVENT_BYTES = 20 * MAX_EVENT_TEXT

Name = tuple[str, str]
"""A node's name and one of its devices, or "" for the whole node."""


@dataclass(frozen=True)
class Table:
    """The sums of some nodes or devices in each slot of a page."""

    names: Sequence[Name] = ()
    sums: NDArray[np.float32] = field(default_factory=lambda: _zeros(0))
    """[N, S, F]"""

    @classmethod
    def of_slot(cls, names: Sequence[Name], slot: int, sums: NDArray[np.float32]) -> Self:
        """Return a table that has `sums` [N, F] in one slot."""
        table = cls(names, _zeros(len(names)))
        table.sums[:, slot] = sums
        return table

    def plus(self, other: Self) -> Self:
        names, mine, theirs = self._aligned(other)
        return type(self)(names, mine + theirs)

    def merged(self, other: Self) -> Self:
        """Take each cell from the version that has observed it for longer."""
        names, mine, theirs = self._aligned(other)
        return type(self)(names, np.where(mine[..., [SECONDS]] >= theirs[..., [SECONDS]], mine, theirs))

    def sums_of(self, names: Sequence[Name]) -> NDArray[np.float32]:
        """Return the sums [N, S, F] of these series, with zeros for those that the table lacks."""
        if names == self.names:
            return self.sums
        sums, own = _zeros(len(names)), {name: row for row, name in enumerate(self.names)}
        found = [row for row, name in enumerate(names) if name in own]
        sums[found] = self.sums[[own[names[row]] for row in found]]
        return sums

    def _aligned(self, other: Self) -> tuple[list[Name], NDArray[np.float32], NDArray[np.float32]]:
        names = list(dict.fromkeys([*self.names, *other.names]))[:MAX_SERIES]
        return names, self.sums_of(names), other.sums_of(names)

    def to_bytes(self) -> bytes:
        """A line of JSON names the fields and series. The sums follow as [F, N, S], in which they compress best."""
        head = json.dumps({"fields": FIELDS, "names": self.names}).encode()
        return head + b"\n" + zlib.compress(self.sums.transpose(2, 0, 1).astype("<f4").tobytes(), 1)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        line, _, body = data.partition(b"\n")
        head = json.loads(line)
        shape = len(head["fields"]), min(len(head["names"]), MAX_SERIES), SLOTS_PER_PAGE
        unpacked = zlib.decompressobj().decompress(body, 4 * int(np.prod(shape)) + 1)
        stored = dict(zip(head["fields"], np.frombuffer(unpacked, "<f4").reshape(shape), strict=True))
        sums = np.stack([stored.get(name, np.zeros(shape[1:], np.float32)) for name in FIELDS])
        return cls([(node, gpu) for node, gpu in head["names"]], sums.transpose(1, 2, 0))


def _zeros(series: int) -> NDArray[np.float32]:
    return np.zeros((series, SLOTS_PER_PAGE, len(FIELDS)), np.float32)


@dataclass(frozen=True)
class Events:
    """The events of a page, oldest first."""

    events: Sequence[Event] = ()

    def merged(self, other: Self) -> Self:
        ranked = by_importance([*self.events, *other.events])
        sizes = accumulate(len(event.text) + _TEXT_PER_EVENT for event in ranked)
        kept = takewhile(lambda pair: pair[1] <= MAX_EVENT_TEXT, zip(ranked, sizes, strict=True))
        return type(self)(sorted((event for event, _ in kept), key=identity))

    plus = merged

    def to_bytes(self) -> bytes:
        # Python's own encoder also takes the lone surrogates that a file's name may bring.
        return zlib.compress(json.dumps([event.model_dump(exclude_defaults=True) for event in self.events]).encode())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(_EVENTS.validate_python(json.loads(zlib.decompressobj().decompress(data, _MAX_EVENT_BYTES))))


def by_importance(events: Iterable[Event]) -> list[Event]:
    """Return the distinct events, with the rarest kinds first and the newest first within each kind.

    So a flood of one kind, such as a new net every few seconds, cannot push out the one failure of the night.
    """
    seen: dict[tuple[str, str], int] = {}
    ranked = []
    for event in sorted({identity(event): event for event in events}.values(), key=identity, reverse=True):
        seen[event.kind, event.level] = rank = seen.get((event.kind, event.level), 0) + 1
        ranked.append((rank, event))
    return [event for _, event in sorted(ranked, key=lambda pair: pair[0])]
