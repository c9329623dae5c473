"""Implements `sync`, which mirrors a store's committed data to a folder for KataGo's shuffler."""

import fcntl
import logging
import os
import sqlite3
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from katafleet.common.errors import InputError
from katafleet.common.paths import user_path
from katafleet.storage import keys
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.base import Store
from katafleet.storage.errors import DamagedObject, StoreUnavailable
from katafleet.storage.jobs.reader import JobReader
from katafleet.storage.jobs.registry import Jobs
from katafleet.storage.lanes.commits import DataFile, read_commit
from katafleet.storage.lanes.progress import last_commit_numbers
from katafleet.storage.lanes.retraction import retracted_keys
from katafleet.storage.mirror.bundles import Bundles
from katafleet.storage.mirror.files import JustRetracted, Part, download, is_in_place
from katafleet.storage.mirror.journal import Journal, JournalEntry, Layout
from katafleet.storage.mirror.report import RETRIES_PER_PASS, MirrorReport
from katafleet.storage.prefetch import prefetched
from katafleet.storage.records.job import Job
from katafleet.storage.watching import passes

log = logging.getLogger(__name__)

_WHY_NO_DATA = {
    "capped": "is at its row cap: no more data comes until it has a newer net",
    "paused": "is paused: no more data comes until it is resumed",
    "drained": "is drained: no more data comes until it is resumed",
    "finished": "has ended with all that it was asked for: no more data comes from it",
    "cancelled": "has ended, since it was cancelled: no more data comes from it",
}


class Mirror:
    """A folder that is kept up to date with a store's data. Create one with `open_mirror`."""

    def __init__(self, store: Store, target: LocalStore, journal: BinaryIO, job_name: str | None) -> None:
        self._store, self._target, self._journal, self._job_name = store, target, Journal(target, journal), job_name
        self.layout = Layout.find(target, keys.MIRROR_LAYOUT) or Layout()
        self._reader = JobReader(store)
        self._jobs = self._reader.jobs
        self._ids: dict[str, int] = {}
        self._cursors: dict[tuple[str, int], int] = {}
        self._games_read: Counter[str] = Counter()
        self._settled: set[str] = set()
        self._failed: deque[JournalEntry] = deque()
        self._report = MirrorReport()
        self._restored = False
        self._retraction_mark: bytes | None = None
        self._retracted: set[str] = set()
        self._bundles: Bundles | None = None
        self._states: dict[str, str] = {}

    def arrange(self, join_rows: int | None = None, keep_rows: int | None = None) -> None:
        """Changes the mirror's layout and saves it for later runs. An option that is not given keeps its value."""
        layout = Layout(join_rows=join_rows or self.layout.join_rows, keep_rows=keep_rows or self.layout.keep_rows)
        if layout != self.layout:
            self._target.put(keys.MIRROR_LAYOUT, layout.to_bytes())
            self.layout, self._restored = layout, False

    def close(self) -> None:
        if self._bundles:
            self._bundles.close()

    def update(self) -> MirrorReport:
        """Copies new files and removes retracted ones. The first pass also restores files that the mirror has lost."""
        try:
            return self._update()
        except sqlite3.OperationalError as error:
            self._restored = False
            raise StoreUnavailable(f"cannot write a temporary file: {error}. Make room in TMPDIR") from error

    def watch(self, interval: float, show: Callable[[MirrorReport], None]) -> None:
        """Updates the mirror forever, and logs when a job stops producing data.

        Calls `show` for the first pass, and for each one that changed the mirror, met a problem or saw a job's state
        change.
        """
        shown: MirrorReport | None = None
        for report in passes(self.update, interval):
            if report != shown:
                show(report)
            for name, state in report.jobs.items():
                if state in _WHY_NO_DATA and not (shown and shown.jobs.get(name) == state):
                    log.info("%s %s", name, _WHY_NO_DATA[state])
            shown = _with_nothing_new(report)

    def _update(self) -> MirrorReport:
        self._check_folder()
        self._journal.catch_up()
        jobs = [self._jobs.find(self._job_name)] if self._job_name else self._jobs.all()
        self._ids |= {job.uid: job.id for job in jobs}
        states = self._states_of(jobs)
        mark = self._store.get(keys.RETRACTION_MARK)
        if self._restored and mark in (None, self._retraction_mark):
            self._try_again()
        else:
            self._start_over()
            self._retraction_mark = mark
        for job in jobs:
            ended = self._jobs.ended.get(job.id)
            if job.uid not in self._settled and not (ended and ended.progress.games == self._games_read[job.uid]):
                self._update_job(job)
        report = replace(self._report, problems=[*self._report.problems], jobs=states)
        if self._bundles:
            self._bundles.write(report)
        self._check_folder()
        self._report, self._states = _with_nothing_new(self._report), states
        return report

    def _start_over(self) -> None:
        """Resets the state in memory, and checks every file that the journal lists."""
        self.close()
        self._restored, self._bundles, self._retracted = False, None, retracted_keys(self._store)
        self._cursors, self._games_read, self._failed, self._report = {}, Counter(), deque(), MirrorReport()
        self._settled.clear()
        if self.layout != Layout():
            self._bundles = Bundles(self._store, self._target, self.layout, self._retracted)
        self._copy(((entry, None) for entry in self._journal.entries() if entry.job in self._ids), record=False)
        self._restored = True

    def _states_of(self, jobs: Sequence[Job]) -> dict[str, str]:
        """Returns the job states to report, by name. An ended job is reported only once, unless it is the newest."""
        jobs = [job for job in jobs if self._job_name or not job.spec.match]
        was_open = {name for name, state in self._states.items() if state not in ("finished", "cancelled")}
        return {
            job.name: "capped" if self._is_capped(job) else job.state
            for job in jobs
            if job is jobs[-1] or job.name in was_open or not job.is_over
        }

    def _is_capped(self, job: Job) -> bool:
        return job.state == "active" and bool(job.spec.rows_per_net) and self._reader.snapshot(job).state == "capped"

    def _check_folder(self) -> None:
        """Raises `StoreUnavailable` if the mirror's volume is unmounted, so that the mount point is not written to."""
        if not self._journal.is_in_place():
            self._restored = False  # it may have gone in the middle of a pass
            raise StoreUnavailable(f"the mirror {self._target.url} is gone: mount it again, or restart `sync`")

    def _update_job(self, job: Job) -> None:
        is_closed = job.is_over and self._reader.snapshot(job).is_closed
        # A marker lags only until its lane's next holder comes, and a job that is over may never have one.
        lasts = last_commit_numbers(
            self._store, job.id, trust_markers=not (job.is_over or job.id in self._jobs.problems)
        )
        places = (
            (lane, number)
            for lane, last in lasts.items()
            for number in range(self._cursors.get((job.uid, lane), 0) + 1, last + 1)
        )
        self._copy((entry for _, entry in prefetched(lambda place: self._read(job.uid, *place), places)), record=True)
        if is_closed:
            self._settled.add(job.uid)
            self._report_lost_games(job)

    def _report_lost_games(self, job: Job) -> None:
        """Reports a problem if the commits hold fewer games than the job's record implies, as when a log is lost."""
        wanted = ended.progress.games if (ended := self._jobs.ended.get(job.id)) else job.min_games
        if self._games_read[job.uid] < wanted and not any(entry.job == job.uid for entry in self._failed):
            self._report.problems.append(
                f"{job.name} ended with {wanted:,} games, and its commits hold {self._games_read[job.uid]:,}: "
                f"restore {self._store.url}/{keys.commits(job.id)} from a backup"
            )

    def _read(self, job: str, lane: int, number: int) -> tuple[JournalEntry, str | None]:
        """Returns a commit's journal entry, and an error message if the commit is damaged."""
        try:
            commit = read_commit(self._store, self._ids[job], lane, number)
        except DamagedObject as error:
            return JournalEntry(job=job, lane=lane, commit=number, time=0.0, files=()), str(error)
        return JournalEntry(job=job, lane=lane, commit=number, time=commit.time, files=commit.files), None

    def _copy(self, entries: Iterable[tuple[JournalEntry, str | None]], *, record: bool) -> None:
        for (entry, damage), results in prefetched(lambda item: self._fetch_all(item[0]), entries):
            self._report.add_problems([it for it in (damage, *results.values()) if isinstance(it, str)])
            self._count(entry, damage, results)
            self._games_read[entry.job] += sum(file.games for file in entry.files)
            self._cursors[entry.job, entry.lane] = entry.commit
            if record and not damage:
                self._journal.record(entry)

    def _try_again(self) -> None:
        """Retries a few of the failed commits and files, in rotation, without reporting them again."""
        for _ in range(min(len(self._failed), RETRIES_PER_PASS)):
            entry = self._failed[0]
            entry, damage = (entry, None) if entry.files else self._read(entry.job, entry.lane, entry.commit)
            self._count(entry, damage, self._fetch_all(entry))
            self._failed.popleft()

    def _count(self, entry: JournalEntry, damage: str | None, results: dict[DataFile, bool | str | None]) -> None:
        report, failed = self._report, []
        for file, result in results.items():
            if isinstance(result, str):
                failed.append(file)
            elif result is not None:
                report.games += file.games
                report.rows += file.rows
                report.files += file.rows > 0
                report.new_games += file.games * result
                report.new_rows += file.rows * result
                report.new_files += file.rows > 0 and result
        if self._bundles:
            self._bundles.add(entry.job, [self._part(file, entry) for file in entry.files if file not in results])
        if damage or failed:
            self._failed.append(entry.replace(files=tuple(failed)))

    def _fetch_all(self, entry: JournalEntry) -> dict[DataFile, bool | str | None]:
        """Fetches those of the commit's files that go into no bundle. Returns `_fetch`'s result for each."""
        files = (file for file in entry.files if not (self._bundles and keys.net_folder_of(file.key)))
        return {file: self._fetch(self._part(file, entry)) for file in files}

    def _part(self, file: DataFile, entry: JournalEntry) -> Part:
        return Part(file, file.staged_key(self._ids[entry.job], entry.lane, entry.commit), entry.time)

    def _fetch(self, part: Part) -> bool | str | None:
        """Copies a file if needed. Returns whether it was copied, or an error message, or None if it is retracted."""
        if part.file.key in self._retracted:
            self._target.delete(part.file.key)
            return None
        if is_in_place(self._target, [part]):
            return False
        try:
            self._target.put(part.file.key, download(self._store, part), modified=part.time)
        except DamagedObject as error:
            return str(error)
        except JustRetracted:
            return None
        return True


def _with_nothing_new(report: MirrorReport) -> MirrorReport:
    return replace(report, new_games=0, new_rows=0, new_files=0, problems=[])


@contextmanager
def open_mirror(store: Store, folder: Path, job_name: str | None = None) -> Iterator[Mirror]:
    """Opens and locks a mirror folder, creating it if needed. Only one process at a time may write a mirror."""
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
        with closing(Mirror(store, target, journal, job_name)) as mirror:
            yield mirror
