"""Reads a job's progress from one listing.

After publishing a commit, a lane writes a marker whose *name* summarizes the commit, and deletes its older markers. So
one page of a listing covers a thousand lanes, however many commits they have. A marker may lag behind its lane but is
never ahead, and any decision is confirmed against the commits. A lane with no marker is read from its commits. A
match's tally does not fit in a name, so it is read from the last commit of each lane that has new games.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from katafleet.common import clock
from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Count, Document, numbers_in, wrap_blob
from katafleet.storage.errors import DamagedObject
from katafleet.storage.lanes.commits import NO_TAG, Commit, commit_log, has_ended, read_commit
from katafleet.storage.nets.announcements import NetRef
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.records.results import Tally

_MARKER = re.compile(r"(\d+)/((?:\d+-){9})([0-9a-f]{8})-([0-9a-f]{8})-([0-9a-f]{16}|)(?:-(\d+)-(results|))?")


@dataclass(frozen=True)
class LaneHead:
    """A summary of a lane's last commit. The fields from `commit` to `has_results` make up the marker's name."""

    lane: int
    commit: int
    games: int
    rows: int
    open_tickets: int
    saved_games: int
    received_below: int
    net_rows: int
    expires: int
    """The end of the lease, or 0 if the lane is released."""
    pid: int
    machine: str
    net_tag: str
    holder: str
    """The holder's token, or empty if the lane is released."""
    device_ms: int = 0
    has_results: bool = False
    tally: Tally = field(default_factory=Tally)

    @classmethod
    def of(cls, commit: Commit) -> Self:
        holder = commit.holder
        return cls(
            lane=commit.lane,
            commit=commit.number,
            games=commit.games,
            rows=commit.rows,
            open_tickets=len(commit.saved) + len(commit.unstarted),
            saved_games=len(commit.saved),
            received_below=commit.received_below,
            net_rows=commit.net_rows,
            expires=math.ceil(commit.expires),
            pid=holder.pid if holder else 0,
            machine=holder.machine if holder else NO_TAG,
            net_tag=commit.net_tag,
            holder=holder.token if holder else "",
            device_ms=commit.device_ms,
            has_results=bool(commit.tally),
            tally=commit.tally,
        )

    @property
    def marker_name(self) -> str:
        parts = [self.commit, self.games, self.rows, self.open_tickets, self.saved_games, self.received_below]
        parts += [self.net_rows, self.expires, self.pid]
        name = "-".join([*map(str, parts), self.machine, self.net_tag, self.holder])
        if self.device_ms or self.has_results:
            return f"{name}-{self.device_ms}-{'results' if self.has_results else ''}"
        return name

    @property
    def is_released(self) -> bool:
        return self.expires == 0

    def is_held(self, trust_leases: bool = True) -> bool:
        """True if the lane's worker may be alive.

        Pass `trust_leases=False` just after an outage, during which nobody could renew a lease.
        """
        lapsed = trust_leases and self.expires < clock.now()
        return not (self.is_released or lapsed or has_ended(self.machine, self.pid))


class _UsedLane(Document):
    """Records a lane's last commit number, so that no game is replayed if that commit and its marker are lost."""

    commit: Count


def _markers(store: Store, job_id: int, lane: int | None = None) -> Iterator[tuple[str, LaneHead]]:
    start = len(keys.heads(job_id))
    for entry in store.list(keys.heads(job_id, lane)):
        if found := _MARKER.fullmatch(entry.key, start):
            commit, games, rows, tickets, saved, below, net_rows, expires, pid = map(int, found[2].split("-")[:-1])
            numbers = (int(found[1]), commit, games, rows, tickets, saved, below, net_rows, expires, pid)
            yield entry.key, LaneHead(*numbers, found[3], found[4], found[5], int(found[6] or 0), bool(found[7]))


def marked_commit(store: Store, job_id: int, lane: int) -> int:
    """Returns the commit number in the lane's marker, which is at or near the end of its log, or 0 with no marker."""
    return max((head.commit for _, head in _markers(store, job_id, lane)), default=0)


def marked_commits(store: Store, job_id: int) -> dict[int, int]:
    """Returns the commit number in each lane's marker, for the lanes that have one."""
    return dict(sorted((head.lane, head.commit) for _, head in _markers(store, job_id)))


def used_lanes(store: Store, job_id: int) -> set[int]:
    """Returns the lanes that have, or once had, a commit. It does not use the markers."""
    recorded = (entry.key for entry in store.list(keys.used_lanes(job_id)))
    return numbers_in(store.folders(keys.commits(job_id))) | numbers_in(recorded)


def last_commit_number(store: Store, job_id: int, lane: int, marked: int = 0) -> int:
    """Returns the number of a lane's last commit, or 0 if it has none. A known commit counts even if it is lost."""
    known = marked or _last_unmarked(store, job_id, lane)
    return commit_log(store, job_id, lane).end(known, thorough=True)


def _last_unmarked(store: Store, job_id: int, lane: int) -> int:
    try:
        used = _UsedLane.find(store, keys.used_lane(job_id, lane)) or _UsedLane(commit=0)
    except DamagedObject:
        used = _UsedLane(commit=1)
    return max({used.commit} | numbers_in(entry.key for entry in store.list(keys.commits(job_id, lane))))


def last_commit_numbers(store: Store, job_id: int, *, trust_markers: bool = False) -> dict[int, int]:
    """Returns each lane's last commit number. With `trust_markers` a marked lane costs no request, but may lag."""
    marked = marked_commits(store, job_id)
    lanes = used_lanes(store, job_id) - marked.keys() if trust_markers else used_lanes(store, job_id) | marked.keys()
    found = prefetched(
        lambda lane: last_commit_number(store, job_id, lane, marked.get(lane, 0)), lanes, SMALL_REQUESTS_AT_ONCE
    )
    return dict(sorted((marked | dict(found)).items()))


def mark(store: Store, job_id: int, commit: Commit) -> None:
    """Writes the marker that says that this commit and all before it are published, and deletes older markers."""
    store.put(keys.used_lane(job_id, commit.lane), _UsedLane(commit=commit.number).to_bytes())
    store.put(keys.heads(job_id, commit.lane) + LaneHead.of(commit).marker_name, wrap_blob(b""))
    markers = list(_markers(store, job_id, commit.lane))
    latest = max((head.commit for _, head in markers), default=0)
    for key, head in markers:
        if head.commit < latest:
            store.delete(key)


@dataclass(frozen=True)
class Progress:
    """What a job has committed and published."""

    lanes: dict[int, LaneHead]

    @classmethod
    def closed(cls, games: int, rows: int, device_seconds: float, tally: Tally) -> Self:
        """Returns the progress of an ended job with these totals, as one released lane."""
        commit = Commit(lane=0, number=0, time=0.0, games=games, rows=rows, tally=tally)
        return cls({0: replace(LaneHead.of(commit), device_ms=round(1000 * device_seconds))})

    @cached_property
    def games(self) -> int:
        return sum(head.games for head in self.lanes.values())

    @cached_property
    def rows(self) -> int:
        return sum(head.rows for head in self.lanes.values())

    @cached_property
    def tally(self) -> Tally:
        return Tally.sum(head.tally for head in self.lanes.values())

    @property
    def device_seconds(self) -> float:
        """The total time for which workers have held the job's lanes, each up to its last commit."""
        return sum(head.device_ms for head in self.lanes.values()) / 1000

    @property
    def open_tickets(self) -> int:
        return sum(head.open_tickets for head in self.lanes.values())

    @property
    def saved_games(self) -> int:
        return sum(head.saved_games for head in self.lanes.values())

    @property
    def is_closed(self) -> bool:
        """Whether every lane is released and has nothing left to play."""
        return len(self.released_lanes) == len(self.lanes) and not self.orphans

    @property
    def lanes_with_live_games(self) -> int:
        """The number of lanes that may have live games. A held lane counts, as it may have begun some."""
        return sum(bool(head.saved_games) or not head.is_released for head in self.lanes.values())

    def rows_of(self, net: NetRef) -> int:
        """Returns the rows that the net has made, in the lanes that have not moved on to another net."""
        return self._rows_by_net[net.tag]

    @cached_property
    def _rows_by_net(self) -> Counter[str]:
        rows: Counter[str] = Counter()
        for head in self.lanes.values():
            rows[head.net_tag] += head.net_rows
        return rows

    @cached_property
    def released_lanes(self) -> list[LaneHead]:
        return [head for head in self.lanes.values() if head.is_released]

    @cached_property
    def orphans(self) -> list[LaneHead]:
        """The released lanes that have tickets to adopt."""
        return [head for head in self.released_lanes if head.open_tickets]

    def held_lanes(self) -> list[LaneHead]:
        return [head for head in self.lanes.values() if head.is_held()]


class ProgressReader:
    """Reads a job's progress. Not thread-safe.

    Its totals never decrease, even if a listing falls between a lane's old marker and its new one. Given the job's
    `lease_seconds`, a lease ends that long after the reader saw it renewed, whatever the holder's clock says.
    """

    def __init__(self, store: Store, job_id: int, lease_seconds: float | None = None) -> None:
        self._store, self._job_id, self.lease_seconds = store, job_id, lease_seconds
        self._lanes: dict[int, LaneHead] = {}
        self._known: Progress | None = None
        self._listed_at = 0.0

    def read(self) -> Progress:
        """Reads the progress with one listing. If that shows no lane at all, it reads the commits instead."""
        self._read_markers()
        return self.known() if self._lanes else self._read_unmarked(set())

    def read_whole(self) -> Progress:
        """Like `read`, but also finds the lanes that have lost their markers, at the cost of two more listings."""
        return self._read_unmarked(self._read_markers())

    def _read_markers(self) -> set[int]:
        began, heads = clock.now(), [head for _, head in _markers(self._store, self._job_id)]
        newer = [head for head in heads if self._is_newer(head)]
        if any(head.has_results for head in newer):
            newer = [head for _, head in prefetched(self._with_tally, newer, SMALL_REQUESTS_AT_ONCE)]
        for head in newer:
            self.note(head)
        self._listed_at = began
        return {head.lane for head in heads}

    def _with_tally(self, head: LaneHead) -> LaneHead:
        if (before := self._lanes.get(head.lane)) and before.games == head.games:
            return replace(head, tally=before.tally)
        return LaneHead.of(read_commit(self._store, self._job_id, head.lane, head.commit)) if head.has_results else head

    def _is_newer(self, head: LaneHead) -> bool:
        return head.lane not in self._lanes or self._lanes[head.lane].commit < head.commit

    def _read_unmarked(self, marked: set[int]) -> Progress:
        store, job_id = self._store, self._job_id
        for lane in used_lanes(store, job_id) - marked:
            if number := last_commit_number(store, job_id, lane):
                self.note(LaneHead.of(read_commit(store, job_id, lane, number)))
        return self.known()

    def note(self, head: LaneHead) -> None:
        """Takes in a lane's head that was read elsewhere, if it is newer than the one known."""
        if self._is_newer(head):
            self._lanes[head.lane] = self._on_our_clock(head)
            self._known = None

    def _on_our_clock(self, head: LaneHead) -> LaneHead:
        """Converts a new head's lease to our clock, given that it was written since the previous listing began."""
        if self.lease_seconds is None or head.is_released:
            return head
        earliest, latest = self._listed_at, clock.now()
        renewed = min(max(head.expires - self.lease_seconds, earliest), latest)
        return replace(head, expires=math.ceil(renewed + self.lease_seconds))

    def known(self) -> Progress:
        """Returns the progress that was read or noted so far, without a request."""
        self._known = self._known or Progress(dict(self._lanes))
        return self._known
