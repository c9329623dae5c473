"""Finds selfplay's commits and files by who made them and when, in memory that does not grow with them."""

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
from katafleet.storage.commits import Commit, DataFile, ShardRecord, read_commit
from katafleet.storage.errors import DamagedObject
from katafleet.storage.jobs import Jobs
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.progress import last_commit_numbers
from katafleet.storage.retraction import CommittedShard
from katafleet.storage.summaries import JobSummary

log = logging.getLogger(__name__)

CLOCK_SKEW_SECONDS = 3600.0
"""A lane's log is searched by time, so its commits may be out of order by no more than this."""


@dataclass(frozen=True)
class Selection:
    """What is None selects all."""

    job: str | None = None
    net: str | None = None
    node: str | None = None
    device: str | None = None
    """A device's number on its node, or whole words of its name."""
    since: float = -math.inf
    until: float = math.inf

    def takes(self, commit: Commit) -> bool:
        """Whatever its nets."""
        words = rf"(?i)(?<!\w){re.escape(self.device or '')}(?!\w)"
        is_device = self.device in (None, commit.gpu) or re.search(words, commit.device) is not None
        return is_device and self.node in (None, commit.node) and self.since <= commit.time < self.until


class Shard(NamedTuple):
    """Games that were committed together, with their files."""

    records: DataFile
    rows: DataFile | None
    record: ShardRecord | None
    """None in the first release's commits."""

    @property
    def files(self) -> tuple[DataFile, ...]:
        return (self.records, self.rows) if self.rows else (self.records,)


class Found(NamedTuple):
    """A commit that a selection takes, and those of its shards that it takes."""

    job: JobSummary
    commit: Commit
    shards: list[Shard]
    seconds: float
    """How long its worker had the device since its last."""

    def committed(self, shard: Shard) -> CommittedShard:
        return CommittedShard(self.job.id, self.commit.place, self.commit.time, shard.files)


def select(store: Store, selection: Selection) -> Iterator[Found]:
    """Job by job and lane by lane. A damaged commit is named in a warning."""
    jobs = Jobs(store)
    for job in jobs.overview() if selection.job is None else [jobs.find(selection.job).summary()]:
        if job.match and selection.job is not None:
            raise InputError(f"{job.name} is a match, and has no training data: `katafleet rate` reads its results")
        if not job.match:
            yield from _select_in(store, job, selection)


def _select_in(store: Store, job: JobSummary, selection: Selection) -> Iterator[Found]:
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
    """The numbers of the lane's commits that may be in the selection's time, and of the one before them."""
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
    """A worker's last commit has its node and no holder, and one that takes a lane over has a new holder."""
    if before is None or before.holder is None or commit.holder not in (None, before.holder):
        return 0.0
    return (
        max(0.0, commit.time - before.time) if (before.lane, before.number + 1) == (commit.lane, commit.number) else 0.0
    )
