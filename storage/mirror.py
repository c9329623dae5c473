"""`sync`: a folder with a store's committed data, for KataGo's shuffler."""

import fcntl
import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from configs.errors import InputError
from configs.system.paths import user_path
from storage import keys
from storage.base import Store
from storage.commits import DataFile, read_commit
from storage.documents import Count, Document, Time, sha256_of
from storage.errors import DamagedObject, StoreUnavailable
from storage.jobs import Jobs
from storage.local import LocalStore
from storage.prefetch import prefetched
from storage.progress import ProgressReader, last_commit_numbers
from storage.summaries import JobSummary

log = logging.getLogger(__name__)

MOST_PROBLEMS = 1000
RETRIES_PER_PASS = 8
_TIME_TOLERANCE = 2.0
"""Some disks keep a file's time no finer than this many seconds."""


@dataclass
class MirrorReport:
    """What one pass of `sync` found and did."""

    games: int = 0
    rows: int = 0
    files: int = 0
    """What the mirror holds. Only training files count as files."""
    new_games: int = 0
    new_rows: int = 0
    new_files: int = 0
    """What this pass copied."""
    problems: list[str] = field(default_factory=list)


class _Entry(Document):
    """A line of the mirror's journal. It only spares reading the commit again, so a lost line does no harm."""

    job: str
    lane: Count
    commit: Count
    time: Time
    files: tuple[DataFile, ...]


class Mirror:
    """Made by `open_mirror`."""

    def __init__(self, store: Store, target: LocalStore, journal: BinaryIO, job_name: str | None) -> None:
        self._store, self._target, self._journal, self._job_name = store, target, journal, job_name
        self._jobs = Jobs(store)
        self._ids: dict[str, int] = {}
        self._cursors: dict[tuple[str, int], int] = {}
        self._games_read: Counter[str] = Counter()
        self._settled: set[str] = set()
        self._failed: deque[_Entry] = deque()
        self._report = MirrorReport()
        self._unrecorded: _Entry | None = None
        self._restored = self._line_is_cut = False

    def update(self) -> MirrorReport:
        """Copy what is new. The first pass also restores files that were deleted or changed in the mirror."""
        self._check_folder()
        if self._unrecorded:  # so that a full disk fails every pass, and not only those with a new commit
            self._record(self._unrecorded)
        jobs = [self._jobs.find(self._job_name).summary()] if self._job_name else self._jobs.overview()
        self._ids |= {job.uid: job.id for job in jobs}
        if self._restored:
            self._try_again()
        else:
            self._cursors, self._games_read, self._failed, self._report = {}, Counter(), deque(), MirrorReport()
            self._settled.clear()
            self._copy(self._journalled(), record=False)
            self._restored = True
        for job in jobs:
            ended = self._jobs.ended.get(job.id)
            if job.uid not in self._settled and not (ended and ended.games == self._games_read[job.uid]):
                self._update_job(job)
        self._check_folder()
        report = self._report
        self._report = replace(report, new_games=0, new_rows=0, new_files=0, problems=[])
        return report

    def watch(self, interval: float, show: Callable[[MirrorReport], None]) -> None:
        """Update for ever. An outage or a full disk gets one message, however long it lasts.

        Shows the first pass, and each that copied something or met a problem.
        """
        first, failing = True, False
        while True:
            try:
                report = self.update()
            except StoreUnavailable as error:
                if not failing:
                    log.warning("%s. Trying again until it works", error)
                failing = True
            else:
                if failing:
                    log.info("copying works again")
                if first or report.new_games or report.new_files or report.problems:
                    show(report)
                first = failing = False
            time.sleep(interval)

    def _check_folder(self) -> None:
        """A mirror whose volume is unmounted is not made anew on the mount point. One that was deleted goes on."""
        with self._using_journal("read"):
            journal, path = os.fstat(self._journal.fileno()), self._target.root / keys.MIRROR_JOURNAL
            is_there = not journal.st_nlink or (path.exists() and os.path.samestat(journal, path.stat()))
        if not is_there:
            self._restored = False  # it may have gone in the middle of a pass
            raise StoreUnavailable(f"the mirror {self._target.url} is gone: mount it again, or restart `sync`")

    def _update_job(self, job: JobSummary) -> None:
        is_closed = False
        if job.is_over:
            with suppress(DamagedObject):  # named below, as its commit is read
                is_closed = ProgressReader(self._store, job.id).read_whole().is_closed
        # A marker lags only until its lane's next holder comes, and a job that is over may never have one.
        lasts = last_commit_numbers(self._store, job.id, trust_markers=not (job.is_over or job.problem))
        places = (
            (lane, number)
            for lane, last in lasts.items()
            for number in range(self._cursors.get((job.uid, lane), 0) + 1, last + 1)
        )
        self._copy((entry for _, entry in prefetched(lambda place: self._read(job.uid, *place), places)), record=True)
        if is_closed:
            self._settled.add(job.uid)
            self._name_lost_games(job)

    def _name_lost_games(self, job: JobSummary) -> None:
        """Where whole logs are gone, only the job's record tells of them."""
        wanted = job.games or job.fewest_games
        if self._games_read[job.uid] < wanted and not any(entry.job == job.uid for entry in self._failed):
            self._report.problems.append(
                f"{job.name} ended with {wanted:,} games, and its commits hold {self._games_read[job.uid]:,}: "
                f"restore {self._store.url}/{keys.commits(job.id)} from a backup"
            )

    def _read(self, job: str, lane: int, number: int) -> tuple[_Entry, str | None]:
        try:
            commit = read_commit(self._store, self._ids[job], lane, number)
        except DamagedObject as error:
            return _Entry(job=job, lane=lane, commit=number, time=0.0, files=()), str(error)
        return _Entry(job=job, lane=lane, commit=number, time=commit.time, files=commit.files), None

    def _journalled(self) -> Iterator[tuple[_Entry, None]]:
        """Each lane's entries up to its first gap. What follows a gap is read from the store again."""
        last: dict[tuple[str, int], int] = {}
        with self._using_journal("read"), (self._target.root / keys.MIRROR_JOURNAL).open("rb") as lines:
            for line in lines:
                self._line_is_cut = not line.endswith(b"\n")
                try:
                    entry = _Entry.from_bytes(line, f"{self._target.url}/{keys.MIRROR_JOURNAL}")
                except DamagedObject:
                    continue
                if entry.job in self._ids and entry.commit == last.get((entry.job, entry.lane), 0) + 1:
                    last[entry.job, entry.lane] = entry.commit
                    yield entry, None

    def _record(self, entry: _Entry) -> None:
        line = b"\n" * self._line_is_cut + entry.to_bytes()
        self._line_is_cut, self._unrecorded = True, entry
        with self._using_journal("write"):
            while line:
                line = line[os.write(self._journal.fileno(), line) :]
        self._line_is_cut, self._unrecorded = False, None

    @contextmanager
    def _using_journal(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnavailable(
                f"cannot {verb} {self._target.url}/{keys.MIRROR_JOURNAL}: {error.strerror}"
            ) from error

    def _copy(self, entries: Iterable[tuple[_Entry, str | None]], *, record: bool) -> None:
        report = self._report
        for (entry, damage), results in prefetched(lambda item: self._fetch_all(item[0]), entries):
            problems = [problem for problem in (damage, *results) if isinstance(problem, str)]
            report.problems += problems[: MOST_PROBLEMS - len(report.problems)]
            self._count(entry, damage, results)
            self._games_read[entry.job] += sum(file.games for file in entry.files)
            self._cursors[entry.job, entry.lane] = entry.commit
            if record and not damage:
                self._record(entry)

    def _try_again(self) -> None:
        """A few of the commits and files that failed, in turn. They have been reported once."""
        for _ in range(min(len(self._failed), RETRIES_PER_PASS)):
            entry = self._failed[0]
            entry, damage = (entry, None) if entry.files else self._read(entry.job, entry.lane, entry.commit)
            self._count(entry, damage, self._fetch_all(entry))
            self._failed.popleft()

    def _count(self, entry: _Entry, damage: str | None, results: list[bool | str]) -> None:
        report, failed = self._report, []
        for file, result in zip(entry.files, results, strict=True):
            if isinstance(result, str):
                failed.append(file)
                continue
            report.games += file.games
            report.rows += file.rows
            report.files += file.rows > 0
            if result:
                report.new_games += file.games
                report.new_rows += file.rows
                report.new_files += file.rows > 0
        if damage or failed:
            self._failed.append(entry.model_copy(update={"files": tuple(failed)}))

    def _fetch_all(self, entry: _Entry) -> list[bool | str]:
        return [self._fetch(file, entry) for file in entry.files]

    def _fetch(self, file: DataFile, entry: _Entry) -> bool | str:
        """Whether the file had to be copied, or what is wrong with it."""
        path = self._target.root / file.key
        if path.is_file():
            found = path.stat()
            is_config = not (file.games or file.rows)  # which every lane commits, each at its own time
            if found.st_size == file.size and (is_config or abs(found.st_mtime - entry.time) <= _TIME_TOLERANCE):
                return False
        staged_key = file.staged_key(self._ids[entry.job], entry.lane, entry.commit)
        for _ in range(2):  # the damage may have happened on the way
            # The second look for it is for a file that was published in between.
            data = (
                self._store.get(file.key) or self._store.get_expected(staged_key) or self._store.get_expected(file.key)
            )
            if data is None:
                return f"{file.key} is committed, but missing from {self._store.url}"
            if sha256_of(data) == file.sha256:
                self._target.put(file.key, data, modified=entry.time)
                return True
        return f"{file.key} does not match the hash in its commit, and was not copied"


@contextmanager
def open_mirror(store: Store, folder: Path, job_name: str | None = None) -> Iterator[Mirror]:
    """Only one process at a time may write a mirror."""
    folder = Path(os.path.realpath(user_path(folder)))  # unlike `resolve`, it does not raise on a loop of links
    if isinstance(store, LocalStore):
        source = store.root.resolve()
        if folder.is_relative_to(source) or source.is_relative_to(folder):
            raise InputError(f"{folder} overlaps the store, so a shuffler would see each game twice: use another")
    if job_name:
        Jobs(store).find(job_name)  # a mistyped name must not leave a folder behind
    target = LocalStore(folder, scratch=keys.MIRROR_SCRATCH)
    path = folder / keys.MIRROR_JOURNAL
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        journal = path.open("ab", buffering=0)  # a buffer would fail again on a full disk, as it is closed
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Give a folder that you can write to") from error
    with journal:
        try:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"another `katafleet sync` is writing to {folder}: let it finish, or stop it") from error
        target.remove_stale_scratch()
        yield Mirror(store, target, journal, job_name)
