"""The index of a store's data: every committed shard, and whether it is retracted or pruned.

`data`, `sync`, `verify` and the check at the end of `run` all read a store through it. It streams the commits, so its
memory does not grow with them.
"""

import logging
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from katafleet.common.errors import InputError
from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.data.archive import CommitReader
from katafleet.storage.data.shards import Shard, shards_of
from katafleet.storage.documents import Document, Time, sha256_of
from katafleet.storage.errors import DamagedObject
from katafleet.storage.jobs.registry import Jobs, job_log
from katafleet.storage.lanes.commits import Commit, DataFile
from katafleet.storage.lanes.data_files import config_stem
from katafleet.storage.lanes.progress import last_commit_numbers
from katafleet.storage.lanes.retractions import RetractionLog
from katafleet.storage.log import Log
from katafleet.storage.nets.announcements import NetRef, announced_nets
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.records.job import Job
from katafleet.storage.records.origins import Origin, Selection

log = logging.getLogger(__name__)

CLOCK_SKEW_SECONDS = 3600.0
"""How far out of order a lane's commit times may be. The binary search by time allows for this much."""


class Pruning(Document):
    """One `data prune`. It is written before any file is deleted, so that nobody takes those for lost."""

    time: Time
    selection: Selection
    last_commits: dict[int, dict[int, int]]
    """By job and lane, the last commit that it applies to."""
    is_done: bool = False

    def applies(self, shard: Shard) -> bool:
        return shard.commit <= self.last_commits.get(shard.job_id, {}).get(shard.lane, 0) and shard.is_in(
            self.selection
        )


class Unread(NamedTuple):
    """A commit that is missing or damaged."""

    lane: int
    number: int
    problem: str


class Found(NamedTuple):
    """A commit with all its shards."""

    job: Job
    commit: Commit
    shards: list[Shard]
    seconds: float
    """How long its worker had the device since the lane's previous commit."""


class DataIndex:
    """Reads a store's data. Retractions and prunings are as of its making, or of the last `refresh`."""

    def __init__(self, store: Store, jobs: Jobs | None = None) -> None:
        self.store, self.jobs = store, jobs or Jobs(store)
        self.retractions, self.commits = RetractionLog(store), CommitReader(store)
        self.pruning_log = Log(store, Pruning, keys.pruning)
        self.prunings: list[Pruning] = []
        self._prunings_read = 0
        self._nets = lru_cache(maxsize=2)(partial(announced_nets, store))
        self.first_config = lru_cache(maxsize=2)(self._read_first_config)
        self.refresh()

    def refresh(self) -> None:
        self.retractions.read(thorough=True)
        known, last = self._prunings_read, self.pruning_log.end(self._prunings_read, thorough=True)
        self.prunings, self._prunings_read = (
            [*self.prunings, *self.pruning_log.intact(range(known + 1, last + 1))],
            last,
        )

    def is_retracted(self, shard: Shard) -> bool:
        return shard.is_retracted_by(self.retractions.known.rules)

    def is_pruned(self, shard: Shard) -> bool:
        return any(pruning.applies(shard) for pruning in reversed(self.prunings))

    def selfplay_jobs(self, selection: Selection) -> list[Job]:
        """Returns the selfplay jobs that a selection covers. Raises `InputError` if it names another job, or none."""
        if selection.job is None:
            return [job for job in self.jobs.all() if not job.spec.match]
        if (job := self.jobs.find(selection.job)).spec.match:
            raise InputError(f"{job.name} is a match, and has no training data: `katafleet rate` reads its results")
        return [job]

    def select(self, selection: Selection) -> Iterator[Found]:
        """Yields the selfplay commits in the selection's job and time. A damaged one is skipped with a warning."""
        for job in self.selfplay_jobs(selection):
            yield from self.select_in(job, selection, last_commit_numbers(self.store, job.id))

    def select_in(
        self, job: Job, selection: Selection, lasts: Mapping[int, int], after: Mapping[int, int] | None = None
    ) -> Iterator[Found]:
        """Like `select`, for each of a job's lanes from the commit after `after` up to the one in `lasts`."""

        def span(lane: int) -> range:
            return self._span(job.id, lane, range((after or {}).get(lane, 0) + 1, lasts[lane] + 1), selection)

        spans = prefetched(span, lasts, SMALL_REQUESTS_AT_ONCE)
        for found in self.read(job, ((lane, number) for lane, numbers in spans for number in numbers)):
            if isinstance(found, Unread):
                log.warning("%s. Its games are left out", found.problem)
            elif selection.takes_time(found.commit.time):
                yield found

    def read_all(self, job: Job) -> Iterator[Found | Unread]:
        lasts = last_commit_numbers(self.store, job.id)
        return self.read(job, ((lane, number + 1) for lane, last in lasts.items() for number in range(last)))

    def read(self, job: Job, places: Iterable[tuple[int, int]]) -> Iterator[Found | Unread]:
        """Yields a job's commits at these lanes and numbers, in that order."""
        before: Commit | None = None
        for _, commit in prefetched(lambda place: self._commit(job.id, *place), places, SMALL_REQUESTS_AT_ONCE):
            if isinstance(commit, Unread):
                yield commit
                continue
            shards = shards_of(job, commit, partial(self._hash_of, job.id, commit), partial(self.first_config, job.id))
            yield Found(job, commit, list(shards), _seconds_between(before, commit))
            before = commit

    def workers_of(self, found: Found) -> dict[Origin, float]:
        """Returns the nets that a selfplay commit's worker has used since its last one, each with its share."""
        commit = found.commit
        evals = {(it.net, it.sha256): it.evals for it in commit.net_evals if it.evals}
        if not evals:  # the commit is of format 1, or the worker was still loading a net
            net = self._net_at(found.job.id, commit)
            evals = {(net.name, net.sha256) if net else (next((file.net for file in commit.files), ""), ""): 1}
        device = {"node": commit.node, "gpu": commit.gpu, "device": commit.device}
        total = sum(evals.values())
        return {Origin(net=name, net_sha256=sha, **device): count / total for (name, sha), count in evals.items()}

    def fetch(self, shard: Shard, file: DataFile) -> bytes | None:
        """Returns one of a shard's files, checked against its hash, or None if it has been pruned.

        Raises `DamagedObject` if it is missing or damaged.
        """
        if self.is_pruned(shard):
            return None
        published, *elsewhere = shard.keys_of(file)
        for _ in range(2):  # the data may have been corrupted in transit
            # The last read finds a file that was published meanwhile.
            found = (self.store.get_expected(key, file.size) for key in (*elsewhere, published))
            if not (data := self.store.get_start(published, file.size + 1) or next(filter(None, found), None)):
                self.refresh()
                if self.is_pruned(shard):
                    return None
                raise DamagedObject(f"{file.key} is committed, but missing from {self.store.url}")
            if sha256_of(data) == file.sha256:
                return data
        raise DamagedObject(f"{file.key} does not match the hash in its commit, and was not copied")

    def _commit(self, job_id: int, lane: int, number: int) -> Commit | Unread:
        try:
            return self.commits.read(job_id, lane, number)
        except DamagedObject as error:
            return Unread(lane, number, str(error))

    def _span(self, job_id: int, lane: int, numbers: range, selection: Selection) -> range:
        """Returns those of a lane's commits that may be in the selected time, and the one before them."""

        def first_at(time: float, if_damaged: float) -> int:
            def time_of(number: int) -> float:
                return if_damaged if isinstance(it := self._commit(job_id, lane, number), Unread) else it.time

            return bisect_left(numbers, time, key=time_of)

        since, until = selection.since, selection.until
        start = 0 if since is None else max(0, first_at(since - CLOCK_SKEW_SECONDS, math.inf) - 1)
        return numbers[start : None if until is None else first_at(until + CLOCK_SKEW_SECONDS, -math.inf)]

    def _net_at(self, job_id: int, commit: Commit, name: str | None = None) -> NetRef | None:
        """Returns the announced net, of this name if one is given, that a commit's worker most likely had."""
        nets = [net for net in reversed(self._nets(job_id)) if name in (None, net.name)]
        likely = (net for net in nets if net.announced <= commit.time)
        return next((net for net in nets if net.tag == commit.net_tag), None) or next(
            likely, nets[-1] if nets else None
        )

    def _hash_of(self, job_id: int, commit: Commit, name: str) -> str:
        return net.sha256 if (net := self._net_at(job_id, commit, name)) else ""

    def _read_first_config(self, job_id: int) -> str:
        try:
            first = job_log(self.store, job_id).read(1)
        except DamagedObject:
            return ""
        return config_stem(first, first.config_revision)


def _seconds_between(before: Commit | None, commit: Commit) -> float:
    """Returns the time between two consecutive commits of one worker, and 0 for any other pair.

    A worker's last commit has no holder, and a commit that takes the lane over has a different one.
    """
    if before is None or before.holder is None or commit.holder not in (None, before.holder):
        return 0.0
    if not commit.node or (before.lane, before.number + 1) != (commit.lane, commit.number):
        return 0.0
    # A lane's first commit may be dated by a wrong clock, and format 1 may not record the device's time.
    return max(0.0, (commit.device_ms - before.device_ms) / 1000 if commit.device_ms else commit.time - before.time)
