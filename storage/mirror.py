"""`sync`: a folder with a store's committed data, for KataGo's shuffler."""

import fcntl
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from configs.errors import InputError
from configs.paths import user_path
from storage import keys
from storage.base import Store
from storage.commits import DataFile, read_commit
from storage.documents import Count, Document, Time, sha256_of
from storage.errors import DamagedObject, StoreUnavailable
from storage.jobs import Job, Jobs
from storage.local import LocalStore
from storage.prefetch import prefetched
from storage.progress import ProgressReader

log = logging.getLogger(__name__)

MOST_PROBLEMS = 1000
_TIME_TOLERANCE = 2.0
"""Some disks keep a file's time no finer than this many seconds."""


@dataclass
class MirrorReport:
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
        self._cursors: dict[tuple[str, int], int] = {}
        self._settled: set[int] = set()
        self._report = MirrorReport()
        self._restored = False

    def update(self) -> MirrorReport:
        """Copy what is new. The first pass also restores files that were deleted or changed in the mirror."""
        jobs = [self._jobs.find(self._job_name)] if self._job_name else self._jobs.list()
        if not self._restored:
            self._cursors, self._report = {}, MirrorReport()
            self._copy(self._journalled({job.uid for job in jobs}), record=False)
            self._restored = True
        for job in jobs:
            if job.id not in self._settled:
                self._update_job(job)
        report = self._report
        self._report = replace(report, new_games=0, new_rows=0, new_files=0, problems=[])
        return report

    def watch(self, interval: float, show: Callable[[MirrorReport], None]) -> None:
        """Update for ever, through outages. Shows the first pass, and each that copied something or met a problem."""
        first = True
        while True:
            try:
                report = self.update()
            except StoreUnavailable as error:
                log.warning("%s. Trying again", error)
            else:
                if first or report.new_games or report.new_files or report.problems:
                    show(report)
                first = False
            time.sleep(interval)

    def _update_job(self, job: Job) -> None:
        heads = ProgressReader(self._store, job.id).read().lanes.values()
        places = (
            (head.lane, number)
            for head in heads
            for number in range(self._cursors.get((job.uid, head.lane), 0) + 1, head.commit + 1)
        )
        self._copy((entry for _, entry in prefetched(lambda place: self._read(job, *place), places)), record=True)
        if job.is_over and all(head.is_released for head in heads):
            self._settled.add(job.id)

    def _read(self, job: Job, lane: int, number: int) -> tuple[_Entry, str | None]:
        try:
            commit = read_commit(self._store, job.id, lane, number)
        except DamagedObject as error:
            return _Entry(job=job.uid, lane=lane, commit=number, time=0.0, files=()), str(error)
        return _Entry(job=job.uid, lane=lane, commit=number, time=commit.time, files=commit.files), None

    def _journalled(self, jobs: set[str]) -> Iterator[tuple[_Entry, None]]:
        """Each lane's entries up to its first gap. What follows a gap is read from the store again."""
        last: dict[tuple[str, int], int] = {}
        self._journal.seek(0)
        line = b"\n"
        for line in self._journal:
            try:
                entry = _Entry.from_bytes(line, f"{self._target.url}/{keys.MIRROR_JOURNAL}")
            except DamagedObject:
                continue
            if entry.job in jobs and entry.commit == last.get((entry.job, entry.lane), 0) + 1:
                last[entry.job, entry.lane] = entry.commit
                yield entry, None
        if not line.endswith(b"\n"):
            self._journal.write(b"\n")

    def _copy(self, entries: Iterable[tuple[_Entry, str | None]], *, record: bool) -> None:
        report = self._report
        for (entry, damage), results in prefetched(lambda item: self._fetch_all(item[0]), entries):
            problems = [damage] if damage else []
            for file, result in zip(entry.files, results, strict=True):
                if isinstance(result, str):
                    problems.append(result)
                    continue
                report.games += file.games
                report.rows += file.rows
                report.files += file.rows > 0
                if result:
                    report.new_games += file.games
                    report.new_rows += file.rows
                    report.new_files += file.rows > 0
            report.problems += problems[: MOST_PROBLEMS - len(report.problems)]
            self._cursors[entry.job, entry.lane] = entry.commit
            if record and not damage:
                self._journal.write(entry.to_bytes())
        self._journal.flush()

    def _fetch_all(self, entry: _Entry) -> list[bool | str]:
        return [self._fetch(file, entry.time) for file in entry.files]

    def _fetch(self, file: DataFile, made: float) -> bool | str:
        """Whether the file had to be copied, or what is wrong with it."""
        path = self._target.root / file.key
        if path.is_file():
            found = path.stat()
            is_config = not (file.games or file.rows)  # which every lane commits, each at its own time
            if found.st_size == file.size and (is_config or abs(found.st_mtime - made) <= _TIME_TOLERANCE):
                return False
        for _ in range(2):  # the damage may have happened on the way
            data = self._store.get(file.key)
            if data is None:
                return f"{file.key} is committed, but missing from {self._store.url}"
            if sha256_of(data) == file.sha256:
                self._target.put(file.key, data, modified=made)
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
        journal = path.open("a+b")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Give a folder that you can write to") from error
    with journal:
        try:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"another `katafleet sync` is writing to {folder}: let it finish, or stop it") from error
        target.remove_stale_scratch()
        yield Mirror(store, target, journal, job_name)
