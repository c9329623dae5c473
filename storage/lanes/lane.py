"""The operations of a worker on the lane that it holds: getting tickets and committing games."""

import logging
import math
import random
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from katafleet.common import clock
from katafleet.storage import keys
from katafleet.storage.base import MAX_ATTEMPTS, Entry, Store
from katafleet.storage.documents import sha256_of
from katafleet.storage.errors import DamagedObject, Fenced, StoreUnavailable
from katafleet.storage.lanes.commits import Commit, CommitRef, Holder, NetEvals, Request, Snapshot, commit_log
from katafleet.storage.lanes.data_files import BatchShard, config_stem, data_files, shard_records
from katafleet.storage.lanes.progress import LaneHead, Progress, ProgressReader, marked_commit
from katafleet.storage.lanes.recovery import (
    append,
    conclude,
    is_granted,
    last_commit,
    rebuild_claims,
    restore_markers,
    saved_games,
    succeed,
)
from katafleet.storage.lanes.snapshots import pack_snapshot
from katafleet.storage.lanes.tickets import Ledger
from katafleet.storage.nets.announcements import NetRef
from katafleet.storage.records.job import Job
from katafleet.storage.records.results import GameResult, Tally

log = logging.getLogger(__name__)

CLOCK_TOLERANCE_SECONDS = 60.0
"""A clock that is off by less than this counts as right."""


@dataclass(frozen=True)
class Batch:
    """The input to a lane's next commit: everything that has changed since the last one."""

    finished: Sequence[int] = ()
    """The tickets of the games in `shards`."""
    shards: Sequence[BatchShard] = ()
    live: Mapping[int, bytes] = field(default_factory=dict)
    """Saved games by ticket. An open ticket that is not listed keeps its previous save, if any."""
    net: NetRef | None = None
    """The net in play."""
    discarded: Sequence[int] = ()
    """Tickets that stay open but lose their saved games."""
    results: Sequence[GameResult] = ()
    """In a match, the result of each game in `finished`."""
    precision: str = ""
    backend: str = ""
    device: str = ""
    gpu: str = ""
    net_evals: Sequence[NetEvals] = ()
    retractions_seen: int = 0


@dataclass
class _Pending:
    """A commit that is prepared, and the state of its uploads."""

    commit: Commit
    uploads: dict[str, bytes]
    asked_saves: dict[int, bytes] = field(default_factory=dict)
    uploaded: set[str] = field(default_factory=set)
    seen: set[str] = field(default_factory=set)

    @property
    def unseen(self) -> list[str]:
        return [key for key in self.uploads if key not in self.seen]


class Lane:
    """A lane that this worker holds. Only `mint` is thread-safe.

    After `StoreUnavailable`, call `flush` until nothing is pending.
    """

    def __init__(self, store: Store, job: Job, last: Commit, holder: Holder, lease_seconds: float) -> None:
        self.last = last
        """The latest commit that is known to be published."""
        self.ledger = Ledger(store, job)
        self._store, self._job, self._holder, self._lease_seconds = store, job, holder, lease_seconds
        self._saves = saved_games(store, job, last)
        self._tickets = {*last.saved, *last.unstarted}
        self._received_below = last.received_below
        self._arrivals = {ticket: self._saves.get(ticket) for ticket in (*last.saved, *last.unstarted)}
        self._pending: _Pending | None = None
        self._config_keys: set[str] = set()
        self._taken_at, self._earlier_ms = clock.monotonic(), last.device_ms
        self._ticket_lock = threading.Lock()
        self._clock_error: float | None = None
        """How far this machine's clock is ahead of the store's. None unless commits are dated by the store's clock."""

    @classmethod
    def take(cls, store: Store, job: Job, holder: Holder, lease_seconds: float, lane: int | None = None) -> Self:
        """Takes a free lane, preferring one with saved games. Given `lane`, takes that one even if it is held."""
        while True:
            heads = ProgressReader(store, job.id).read().lanes
            for number in _free_lanes(heads, holder) if lane is None else (lane,):
                last = last_commit(store, job, number)
                if lane is None and last.holder != holder and LaneHead.of(last).is_held():
                    continue
                if commit := succeed(store, job, last, holder, lease_seconds):
                    taken = cls(store, job, commit, holder, lease_seconds)
                    taken._check_claims(heads.values())
                    return taken

    @property
    def number(self) -> int:
        return self.last.lane

    @property
    def open_tickets(self) -> int:
        return len(self._tickets)

    @property
    def pending(self) -> Commit | None:
        """The commit that is prepared and not yet flushed."""
        return self._pending.commit if self._pending else None

    @property
    def saves(self) -> Mapping[int, bytes]:
        """The lane's saved games, by ticket."""
        return self._saves

    def arrivals(self) -> dict[int, bytes | None]:
        """Returns the tickets received since the last call, each with its saved game or None."""
        arrivals, self._arrivals = self._arrivals, {}
        return arrivals

    def mint(self) -> int:
        """Returns a new ticket from the lane's own range, for a job with no claims. Thread-safe; makes no request."""
        with self._ticket_lock:
            ticket = self._received_below
            self._received_below += 1
            self._tickets.add(ticket)
        return ticket

    def claim(self, count: int) -> None:
        """Claims up to `count` tickets of a job with a limit on games. They appear in `arrivals`.

        A claim that loses a race gets none. Even with a count of 0, this collects grants whose reply was lost or that a
        fenced holder claimed.
        """
        self.ledger.refresh()
        missing = count - len(self.ledger.granted(self.number, self._received_below))
        if missing > 0:
            self.ledger.claim(self.number, missing, self.last.received_below)
        self._collect_grants()

    def abandoned_lanes(self, progress: Progress, trust_leases: bool = True) -> list[int]:
        """Returns the other lanes that must be released before their tickets can be adopted.

        Either their holder is gone, or they were granted tickets that a fenced holder claimed.
        """
        self._check_claims(progress.lanes.values())
        self._collect_grants()
        granted_below = self.ledger.granted_below()
        return [
            head.lane
            for head in progress.lanes.values()
            if head.lane != self.number
            and not head.is_held(trust_leases)
            and (not head.is_released or granted_below.get(head.lane, 0) > head.received_below)
        ]

    def adopt(self, lane: int, count: int) -> None:
        """Asks a released lane for up to `count` of its tickets, saved games first. They appear in `arrivals`.

        The request is first committed to this lane, with a copy of the games, so that a crash at any step loses none.
        """
        source = last_commit(self._store, self._job, lane)
        wanted = (source.saved + source.unstarted)[:count]
        if source.holder or not wanted:
            conclude(self._store, self._job, source)  # its marker was out of date
            return
        games = saved_games(self._store, self._job, source)
        saves = {ticket: games[ticket] for ticket in wanted if ticket in games}
        request = Request(
            answer=CommitRef(lane=lane, number=source.number + 1),
            saved=tuple(saves),
            unstarted=tuple(ticket for ticket in wanted if ticket not in saves),
        )
        uploads: dict[str, bytes] = {}
        snapshots = self.last.snapshots + self._snapshot(saves, uploads)
        self._propose(uploads, release=False, snapshots=snapshots, request=request).asked_saves = saves
        self.flush()

    def prepare(self, batch: Batch, *, release: bool = False, drop_open: bool = False) -> None:
        """Builds the next commit in memory, for `flush` to write.

        `release` gives up the lane. `drop_open` drops the open tickets, for a job that is over.
        """
        finished = set(batch.finished)
        if not finished <= self._tickets or sum(shard.games for shard in batch.shards) != len(finished):
            raise ValueError("a batch must hold one game for each of its tickets, and they must be the lane's")
        if len(batch.results) != (len(finished) if self._job.spec.match else 0):
            raise ValueError("a match's batch must hold one result for each of its games, and any other none")
        with self._ticket_lock:
            self._tickets = set() if drop_open else self._tickets - finished
            kept = self._tickets.difference(batch.discarded)
        saves = {ticket: saved for ticket, saved in {**self._saves, **batch.live}.items() if ticket in kept}
        uploads: dict[str, bytes] = {}
        snapshots = self.last.snapshots if saves and saves == self._saves else self._snapshot(saves, uploads)
        self._saves = saves

        files = dict(data_files(self._job, batch.shards, self._config_keys))
        net_tag, net_rows = self.last.net_tag, self.last.net_rows
        if batch.net:
            net_rows = net_rows if net_tag == batch.net.tag else 0
            net_rows += sum(shard.rows for shard in batch.shards if _is_filed_under(shard, batch.net))
            net_tag = batch.net.tag
        commit = self._propose(
            uploads,
            release=release,
            finished=tuple(batch.finished),
            files=tuple(files),
            snapshots=snapshots,
            games=self.last.games + len(finished),
            rows=self.last.rows + sum(file.rows for file in files),
            net_tag=net_tag,
            net_rows=net_rows,
            results=tuple(batch.results),
            precision=batch.precision if finished else "",
            backend=batch.backend,
            device=batch.device,
            gpu=batch.gpu,
            shards=shard_records(self._job, batch.shards),
            config=config_stem(self._job, self._job.config_revision),
            net_evals=tuple(batch.net_evals),
            retractions_seen=batch.retractions_seen,
            tally=Tally.sum([self.last.tally, Tally.of(batch.results)]),
        ).commit
        uploads |= {commit.staged_key(self._job.id, file): data for file, data in files.items()}

    def flush(self) -> None:
        """Stages, commits and publishes the pending commit. Raises `Fenced` if the lane has been taken over."""
        if (pending := self._pending) is None:
            return
        commit = pending.commit
        self._stage(pending)
        if not (self._confirm_last_commit() and append(self._store, self._job, commit)):
            raise Fenced(f"lane {self.number} of the job {self._job.name} was taken over by another worker")
        conclude(self._store, self._job, commit, pending.uploads)
        if commit.request and is_granted(self._store, self._job, commit, commit.request):
            self._saves |= pending.asked_saves
            self._receive({**pending.asked_saves, **dict.fromkeys(commit.request.unstarted)})
        self.last, self._pending = commit, None

    def commit(self, batch: Batch, *, release: bool = False, drop_open: bool = False) -> None:
        self.prepare(batch, release=release, drop_open=drop_open)
        self.flush()

    def date_by_store(self) -> None:
        """Dates the commits by the store's clock from now on, if ours differs. Call it right after taking the lane.

        Shufflers and mirrors rank files by their time, so one wrong clock could keep rows out of training.
        """
        self._clock_error = 0.0
        self._compare_clocks(self._store.list(keys.heads(self._job.id, self.number)), since=self.last.time)

    def _compare_clocks(self, written: Iterable[Entry], since: float) -> None:
        """Updates the clock's error from objects that were written between `since` and now, by our clock."""
        stored = max((entry.modified for entry in written), default=None)
        if self._clock_error is None or stored is None:
            return
        error = min(max(stored, since), clock.now()) - stored
        if abs(error - self._clock_error) > CLOCK_TOLERANCE_SECONDS:
            log.warning(f"this machine's clock is {error:+,.0f} s from the store's, which dates the data: set it")
            self._clock_error = error

    def restore_markers(self) -> None:
        """Rewrites the job's lost markers. An idle worker calls it, since the last tickets may be in such a lane."""
        restore_markers(self._store, self._job)

    def _stage(self, pending: _Pending) -> None:
        """Uploads the pending files until a listing shows them all, since a write may have gone to the wrong store."""
        for _ in range(MAX_ATTEMPTS):
            if not pending.unseen:
                break
            began, due = clock.now(), [key for key in pending.unseen if key not in pending.uploaded]
            for key in due:
                self._store.put(key, pending.uploads[key])
                pending.uploaded.add(key)
            listed = list(self._store.list(keys.staging(self._job.id, self.number)))
            self._compare_clocks((entry for entry in listed if entry.key in due), since=began)
            sizes = {entry.key: entry.size for entry in listed}
            pending.seen |= {key for key in pending.unseen if sizes.get(key) == len(pending.uploads[key])}
            pending.uploaded = set(pending.seen)
        if pending.unseen:
            raise StoreUnavailable(f"{self._store.url}/{pending.unseen[0]} was written, and yet is not found")

    def _check_claims(self, heads: Iterable[LaneHead]) -> None:
        """Reads the claims, and rebuilds them if some lane already had tickets beyond the last claim."""
        self.ledger.refresh()
        if self.ledger.is_behind(max([self.last.received_below, *(head.received_below for head in heads)])):
            rebuild_claims(self._store, self._job, self.ledger, self.number)

    def _collect_grants(self) -> None:
        if granted := self.ledger.granted(self.number, self._received_below):
            self._receive(dict.fromkeys(granted))
            self._received_below = granted[-1] + 1

    def _confirm_last_commit(self) -> bool:
        """True if the log holds our last commit. If only that commit was lost, it is written again first."""
        commits, last = commit_log(self._store, self._job.id, self.number), self.last
        try:
            return commits.read(last.number) == last
        except DamagedObject:
            if marked_commit(self._store, self._job.id, self.number) > last.number:
                return False  # the lane has gone on without us, and `data prune` may have archived its commits
            if last.number > 1:
                commits.read(last.number - 1)  # raises if that one is lost too
        if commits.has(last.number):
            commits.put(last.number, last)
        return commits.create(last.number, last)

    def _receive(self, tickets: Mapping[int, bytes | None]) -> None:
        with self._ticket_lock:
            self._tickets.update(tickets)
        self._arrivals |= tickets

    def _propose(self, uploads: dict[str, bytes], *, release: bool, **changes: object) -> _Pending:
        if self._pending or not self.last.holder:
            raise ValueError("a commit needs a lane that is held, with nothing pending")
        with self._ticket_lock:
            tickets, received_below = sorted(self._tickets), self._received_below
        now, held_ms = clock.now(), math.ceil(1000 * (clock.monotonic() - self._taken_at))
        commit = self.last.following(
            now - (self._clock_error or 0.0),
            node=self._holder.node,
            holder=None if release else self._holder,
            expires=0.0 if release else now + self._lease_seconds,
            saved=tuple(ticket for ticket in tickets if ticket in self._saves),
            unstarted=tuple(ticket for ticket in tickets if ticket not in self._saves),
            received_below=received_below,
            device_ms=self._earlier_ms + held_ms,
            **changes,
        )
        self._pending = _Pending(commit, uploads)
        return self._pending

    def _snapshot(self, saves: Mapping[int, bytes], uploads: dict[str, bytes]) -> tuple[Snapshot, ...]:
        if not saves:
            return ()
        data = pack_snapshot(saves)
        snapshot = Snapshot(commit=self.last.number + 1, sha256=sha256_of(data))
        uploads[keys.staged(self._job.id, self.number, snapshot.commit, snapshot.sha256)] = data
        return (snapshot,)


def _is_filed_under(shard: BatchShard, net: NetRef) -> bool:
    return shard.net_name == net.name and all(origin.net_sha256 == net.sha256 for origin in shard.origins[-1:])


def _free_lanes(lanes: Mapping[int, LaneHead], holder: Holder) -> Iterator[int]:
    """Yields the lanes to try, best first.

    Each miss widens the random choice, so that a thousand workers that start together spread out.
    """
    yield from (head.lane for head in lanes.values() if head.holder == holder.token)  # ours, from before an outage
    free = sorted((head for head in lanes.values() if not head.is_held()), key=lambda head: -head.saved_games)
    choices = [head.lane for head in free]
    unused = 0
    for misses in range(16):
        width = 1 << max(0, min(misses - 1, 12))
        while len(choices) < width:
            if unused not in lanes:
                choices.append(unused)
            unused += 1
        yield choices.pop(random.randrange(width))
