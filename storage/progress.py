"""A job's progress, from one listing.

After publishing a commit, a lane writes a marker whose *name* sums the commit up, and deletes its older markers. So a
listing gives a thousand lanes a page, however many commits they have. A marker may lag behind its lane but is never
ahead, and nothing is decided from one that the commits do not confirm.
"""

import math
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Self

from storage import keys
from storage.base import Store
from storage.commits import NO_TAG, Commit, has_ended
from storage.documents import wrap_blob
from storage.jobs import Job
from storage.nets import NetRef

_MARKER = re.compile(r"(\d+)/((?:\d+-){9})([0-9a-f]{8})-([0-9a-f]{8})-([0-9a-f]{16}|)")


@dataclass(frozen=True)
class LaneHead:
    """The fields are in the order of the marker's name."""

    lane: int
    commit: int
    games: int
    rows: int
    open_tickets: int
    saved_games: int
    received_below: int
    net_rows: int
    expires: int
    """0 if the lane is released."""
    pid: int
    machine: str
    net_tag: str
    holder: str
    """The token. Empty if the lane is released."""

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
        )

    @property
    def is_released(self) -> bool:
        return self.expires == 0

    def is_held(self, trust_leases: bool = True) -> bool:
        """Whether its worker may be alive. Just after an outage a lease says nothing, as nobody could renew it."""
        lapsed = trust_leases and self.expires < time.time()
        return not (self.is_released or lapsed or has_ended(self.machine, self.pid))


def _markers(store: Store, job_id: int, lane: int | None = None) -> Iterator[tuple[str, LaneHead]]:
    start = len(keys.heads(job_id))
    for entry in store.list(keys.heads(job_id, lane)):
        if found := _MARKER.fullmatch(entry.key, start):
            commit, games, rows, tickets, saved, below, net_rows, expires, pid = map(int, found[2].split("-")[:-1])
            numbers = (int(found[1]), commit, games, rows, tickets, saved, below, net_rows, expires, pid)
            yield entry.key, LaneHead(*numbers, found[3], found[4], found[5])


def marked_commit(store: Store, job_id: int, lane: int) -> int:
    """A commit of the lane that exists, at or near the end of its log; 0 if none is known."""
    return max((head.commit for _, head in _markers(store, job_id, lane)), default=0)


def mark(store: Store, job_id: int, commit: Commit) -> None:
    """Say that the commit, and so every one before it, is published."""
    name = "-".join(map(str, astuple(LaneHead.of(commit))[1:]))
    store.put(keys.heads(job_id, commit.lane) + name, wrap_blob(b""))
    markers = list(_markers(store, job_id, commit.lane))
    latest = max((head.commit for _, head in markers), default=0)
    for key, head in markers:
        if head.commit < latest:
            store.delete(key)


@dataclass(frozen=True)
class Progress:
    """What a job has committed and published."""

    lanes: dict[int, LaneHead]

    @cached_property
    def games(self) -> int:
        return sum(head.games for head in self.lanes.values())

    @cached_property
    def rows(self) -> int:
        return sum(head.rows for head in self.lanes.values())

    @property
    def open_tickets(self) -> int:
        return sum(head.open_tickets for head in self.lanes.values())

    @property
    def saved_games(self) -> int:
        return sum(head.saved_games for head in self.lanes.values())

    def rows_of(self, net: NetRef) -> int:
        """Rows from the net, in the lanes that have not moved on to another."""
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

    def reached_end(self, job: Job) -> bool:
        return self.games >= (job.spec.games or math.inf) or self.rows >= (job.spec.rows or math.inf)

    def capped(self, job: Job, net: NetRef | None) -> bool:
        """Whether the job has all the rows that it wants from this net."""
        return net is not None and self.rows_of(net) >= (job.spec.rows_per_net or math.inf)

    def held_lanes(self) -> list[LaneHead]:
        return [head for head in self.lanes.values() if head.is_held()]


class ProgressReader:
    """For one thread. Its totals never go back, even if a listing falls between a lane's old marker and its new one."""

    def __init__(self, store: Store, job_id: int) -> None:
        self._store = store
        self._job_id = job_id
        self._lanes: dict[int, LaneHead] = {}
        self._known: Progress | None = None

    def read(self) -> Progress:
        for _, head in _markers(self._store, self._job_id):
            self.note(head)
        return self.known()

    def note(self, head: LaneHead) -> None:
        if head.lane not in self._lanes or self._lanes[head.lane].commit < head.commit:
            self._lanes[head.lane] = head
            self._known = None

    def known(self) -> Progress:
        """What was read or noted so far, with no request."""
        self._known = self._known or Progress(dict(self._lanes))
        return self._known
