"""Selects selfplay commits and files by job, net, node, device and time, without holding them all in memory."""

import logging
import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from katafleet.common.errors import InputError
from katafleet.storage.base import Store
from katafleet.storage.errors import DamagedObject
from katafleet.storage.jobs.registry import Jobs
from katafleet.storage.lanes.commits import Commit, DataFile, ShardRecord, read_commit
from katafleet.storage.lanes.progress import last_commit_numbers
from katafleet.storage.lanes.retraction import CommittedShard
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.records.job import Job

log = logging.getLogger(__name__)

CLOCK_SKEW_SECONDS = 3600.0
"""How far out of order a lane's commit times may be. The binary search by time allows for this much."""


@dataclass(frozen=True)
class Selection:
    """A filter on selfplay data. A field that is None matches everything."""

    job: str | None = None
    net: str | None = None
    node: str | None = None
    device: str | None = None
    """A device's number on its node, or whole words of its name."""
    since: float = -math.inf
    until: float = math.inf

    def takes(self, commit: Commit) -> bool:
        """True if the commit's device, node and time match. The net is checked separately, for each shard."""
        words = rf"(?i)(?<!\w){re.escape(self.device or '')}(?!\w)"
        is_device = self.device in (None, commit.gpu) or re.search(words, commit.device) is not None
        return is_device and self.node in (None, commit.node) and self.since <= commit.time < self.until


class Shard(NamedTuple):
    """Games that were committed together, with their files."""

    records: DataFile
    rows: DataFile | None
    record: ShardRecord | None
    """The shard's config and statistics. None in commits that the first release wrote."""

    @property
    def files(self) -> tuple[DataFile, ...]:
        return (self.records, self.rows) if self.rows else (self.records,)


class Found(NamedTuple):
    """A commit that matches a selection, with those of its shards that match."""

    job: Job
    commit: Commit
    shards: list[Shard]
    seconds: float
    """How long its worker had the device since the lane's previous commit."""

    def committed(self, shard: Shard) -> CommittedShard:
        return CommittedShard(self.job.id, self.commit.place, self.commit.time, shard.files)


def select(store: Store, selection: Selection) -> Iterator[Found]:
    """Yields the matching commits, job by job and lane by lane. A damaged commit is skipped with a warning."""
    jobs = Jobs(store)
    for job in jobs.all() if selection.job is None else [jobs.find(selection.job)]:
        if job.spec.match and selection.job is not None:
            raise InputError(f"{job.name} is a match, and has no training data: `katafleet rate` reads its results")
        if not job.spec.match:
            yield from _select_in(store, job, selection)


def _select_in(store: Store, job: Job, selection: Selection) -> Iterator[Found]:
    lanes = last_commit_numbers(store, job.id).items()
    spans = prefetched(lambda lane: _span(store, job.id, *lane, selection), lanes, SMALL_REQUESTS_AT_ONCE)
    places = ((lane, number) for (lane, _), numbers in spans for number in numbers)
    before: Commit | None = None
    for _, commit in prefetched(partial(_read, store, job.id), places, SMALL_REQUESTS_AT_ONCE):
        if commit and commit.node and selection.takes(commit):
            shards = [shard for shard in _shards(commit) if selection.net in (None, shard.records.net)]
            yield Found(job, commit, shards, _seconds_between(before, commit))
        before = commit


def _span(store: Store, job_id: int, lane: int, last: int, selection: Selection) -> range:
    """Returns the numbers of the lane's commits that may be in the selected time, and of the one before them."""
    numbers = range(1, last + 1)

    def first_at(time: float, if_damaged: float) -> int:
        def time_of(number: int) -> float:
            return commit.time if (commit := _read(store, job_id, (lane, number))) else if_damaged

        return bisect_left(numbers, time, key=time_of) if math.isfinite(time) else 0 if time < 0 else last

    start = first_at(selection.since - CLOCK_SKEW_SECONDS, math.inf)
    return numbers[max(0, start - 1) : first_at(selection.until + CLOCK_SKEW_SECONDS, -math.inf)]


def _read(store: Store, job_id: int, place: tuple[int, int]) -> Commit | None:
    try:
        return read_commit(store, job_id, *place)
    except DamagedObject as error:
        log.warning("%s. Its games are left out", error)
        return None


def _shards(commit: Commit) -> Iterator[Shard]:
    records = iter(commit.shards)
    for file, after in zip(commit.files, (*commit.files[1:], None), strict=False):
        if file.games:
            yield Shard(file, after if after and after.rows else None, next(records, None))


def _seconds_between(before: Commit | None, commit: Commit) -> float:
    """Returns the time between two consecutive commits of one worker, and 0 for any other pair.

    A worker's last commit has no holder, and a commit that takes the lane over has a different one.
    """
    if before is None or before.holder is None or commit.holder not in (None, before.holder):
        return 0.0
    return (
        max(0.0, commit.time - before.time) if (before.lane, before.number + 1) == (commit.lane, commit.number) else 0.0
    )
