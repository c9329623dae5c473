"""Implements `sync`, which mirrors a store's committed data to a folder for KataGo's shuffler."""

import fcntl
import logging
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from katafleet.common.errors import InputError
from katafleet.common.paths import user_path
from katafleet.storage import keys
from katafleet.storage.backends.local import LocalStore
from katafleet.storage.base import Store
from katafleet.storage.data.index import DataIndex
from katafleet.storage.errors import StoreUnavailable
from katafleet.storage.jobs.reader import JobReader
from katafleet.storage.jobs.registry import Jobs
from katafleet.storage.mirror.adoption import adopt, recall
from katafleet.storage.mirror.catalog import Catalog
from katafleet.storage.mirror.following import Follower
from katafleet.storage.mirror.report import MirrorReport
from katafleet.storage.mirror.upkeep import Upkeep
from katafleet.storage.records.job import MAX_AMOUNT, Job
from katafleet.storage.watching import passes

log = logging.getLogger(__name__)

_WHY_NO_DATA = {
    "capped": "is at its row cap: no more data comes until it has a newer net, or its trainer has caught up",
    "paused": "is paused: no more data comes until it is resumed",
    "drained": "is drained: no more data comes until it is resumed",
    "finished": "has ended with all that it was asked for: no more data comes from it",
    "cancelled": "has ended, since it was cancelled: no more data comes from it",
}


class Mirror:
    """A folder that is kept up to date with a store's data. Create one with `open_mirror`."""

    def __init__(self, store: Store, folder: Path, job_name: str | None, *, with_matches: bool) -> None:
        self._store, self._job_name, self._with_matches = store, job_name, with_matches
        self._folder = LocalStore(folder, scratch=keys.MIRROR_SCRATCH)
        self._lock = _locked(folder)
        self._reader = JobReader(store)
        self._index: DataIndex | None = None
        self._catalog: Catalog | None = None
        self.arrange()
        self._checked_up_to: str | None = None
        """The last bundle whose files were checked. None until a pass has checked them all."""
        self._states: dict[str, str] = {}
        self._reported: set[str] = set()

    def arrange(
        self, join_rows: int | None = None, keep_rows: int | None = None, *, default_join_rows: int | None = None
    ) -> None:
        """Changes the layout from the next pass on, for later runs too. An option that is not given keeps its value."""
        self._join_rows, self._keep_rows, self._default_join_rows = join_rows, keep_rows, default_join_rows

    def close(self) -> None:
        self._close_catalog()
        self._lock.close()

    def update(self) -> MirrorReport:
        """Copies new files, removes retracted ones and restores lost ones. A problem is reported only once."""
        try:
            report = self._update()
        except BaseException as error:
            self._close_catalog()  # which undoes what was not saved
            if not isinstance(error, sqlite3.DatabaseError):
                raise
            path = self._folder.root / keys.MIRROR_INDEX
            if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                log.warning("%s is damaged, and is made again from the mirror's files", path)
                path.unlink()
                return self._update()
            raise StoreUnavailable(f"cannot write {path}: {error}") from error
        report.problems = [it for it in dict.fromkeys(report.problems) if it not in self._reported]
        self._reported.update(report.problems)
        return report

    def mean_age(self, rows: int, now: float) -> tuple[float, float]:
        """Returns the mean age of the newest `rows` rows: in the nets that have made rows since, and in seconds."""
        assert self._catalog is not None
        newer_nets: dict[str, int] = {}
        counted, nets, seconds = 0, 0.0, 0.0
        for run, time, count in self._catalog.query(
            "select run, time, rows from bundles where rows order by time desc"
        ):
            nets += count * newer_nets.setdefault(run, len(newer_nets))
            seconds += count * max(0.0, now - time)
            if (counted := counted + count) >= rows:
                break
        return nets / max(1, counted), seconds / max(1, counted)

    def watch(self, interval: float, show: Callable[[MirrorReport], None], joining_interval: float = 0.0) -> None:
        """Updates the mirror forever, and logs when a job stops producing data.

        Calls `show` for the first pass, and for each one that changed the mirror, met a problem or saw a job's state
        change.
        """
        shown: MirrorReport | None = None
        for report in passes(self.update, lambda: max(interval, joining_interval if self._join_rows else 0.0)):
            if report != shown:
                show(report)
            for name, state in report.jobs.items():
                if state in _WHY_NO_DATA and not (shown and shown.jobs.get(name) == state):
                    log.info("%s %s", name, _WHY_NO_DATA[state])
            shown = _with_nothing_new(report)

    def _update(self) -> MirrorReport:
        self._check_folder()
        jobs = self._reader.jobs.all()
        followed = self._followed(jobs)
        if (index := self._index) and not index.retractions.has_gone_back():
            index.refresh()
        else:
            index = self._index = DataIndex(self._store, self._reader.jobs)
        catalog, report = self._catalog or self._open_catalog(index), MirrorReport(jobs=self._states_of(followed))
        is_first = self._checked_up_to is None or not self._folder.exists(keys.MANIFEST)
        follower = Follower(catalog, index, self._reader, self._folder.url, report, is_first=is_first)
        upkeep, keep_rows_before = Upkeep(catalog, index, self._folder, report), catalog.state.keep_rows

        unread = follower.check_history(jobs, followed)
        if self._apply_changes(catalog, index, upkeep):
            unread = follower.check_history(jobs, followed)
        follower.read(unread, jobs)
        if was_adopting := catalog.state.is_adopting:
            catalog.swap_all(adopt(catalog, self._folder, index))
            upkeep.remove_retracted()
            catalog.change(is_adopting=False)
            follower.forget_unwanted()
        catalog.save()
        if is_first or was_adopting:
            upkeep.repair_all()
        self._checked_up_to = "" if is_first else upkeep.repair_some(self._checked_up_to or "")
        if catalog.state.must_merge:
            upkeep.merge()
        upkeep.place_waiting()
        upkeep.drop_old(at_once=was_adopting or catalog.state.keep_rows != keep_rows_before)
        upkeep.write_manifest(whole=is_first)
        for key in (keys.MIRROR_JOURNAL_1, keys.MIRROR_LAYOUT_1) if is_first else ():
            self._folder.delete(key)
        state, self._states = catalog.state, report.jobs
        self.arrange(state.join_rows, state.keep_rows)  # for the folder that is made if this one is deleted
        return replace(report, games=state.games, rows=state.rows, files=state.files, dropped_rows=state.dropped_rows)

    def _followed(self, jobs: list[Job]) -> list[Job]:
        if self._job_name is None:
            return jobs
        job = self._reader.jobs.find(self._job_name)
        return [job, *(it for it in jobs if self._with_matches and it.spec.parent == job.id)]

    def _apply_changes(self, catalog: Catalog, index: DataIndex, upkeep: Upkeep) -> bool:
        """Takes in a new layout and new retractions. Returns True if the store must be read again from its start.

        That is so when the mirror may now want rows that it has dropped or left out.
        """
        state, rules = catalog.state, index.retractions.known.rules
        join_rows = self._join_rows or state.join_rows or self._default_join_rows
        keep_rows = self._keep_rows or state.keep_rows
        new_rules = [rule for rule in rules if rule.number > (state.last_rule[0] if state.last_rule else -1)]
        if new_rules:
            upkeep.remove_retracted()
        is_unpruned = state.last_pruning not in (None, *(it.time for it in index.prunings))  # by a restored backup
        wants_more = bool(new_rules) or is_unpruned or (keep_rows or 0) > (state.keep_rows or MAX_AMOUNT)
        if rereads := (wants_more and state.dropped_rows > 0) or any(rule.restores for rule in new_rules):
            for sql in ("update lanes set read = 0", "update jobs set games_read = 0, ended = null, is_due = 1"):
                catalog.query(sql)
            catalog.query("delete from gaps")
            catalog.change(dropped_rows=0)
        catalog.change(
            join_rows=join_rows,
            keep_rows=keep_rows,
            last_pruning=index.prunings[-1].time if index.prunings else None,
            must_merge=state.must_merge or (join_rows is not None and state.join_rows is None),
            last_rule=(rules[-1].number, rules[-1].time) if rules else None,
        )
        return rereads

    def _open_catalog(self, index: DataIndex) -> Catalog:
        self._checked_up_to = None
        catalog = self._catalog = Catalog(self._folder)
        if catalog.is_new:
            recall(catalog, self._folder, index)
        catalog.finish_moves()
        for folder in (keys.MIRROR_STAGED, keys.MIRROR_SCRATCH):  # a killed or failed pass left these
            for entry in self._folder.list(folder):
                self._folder.delete(entry.key)
        return catalog

    def _close_catalog(self) -> None:
        if catalog := self._catalog:
            self._catalog = None
            catalog.close()

    def _check_folder(self) -> None:
        """Starts the mirror anew if it was deleted. Raises `StoreUnavailable` if its volume is unmounted."""
        root = self._folder.root
        with suppress(OSError):
            held, path = os.fstat(self._lock.fileno()), root / keys.MIRROR_LOCK
            if not held.st_nlink or (path.parent.exists() and not path.exists()):  # NFS only renames an open file
                log.warning("%s has been deleted, and is made again", root)
                lock = _locked(root)
                self.close()
                self._lock = lock
                return
            if os.path.samestat(held, path.stat()):
                return
        raise StoreUnavailable(f"the mirror {root} is gone: mount it again, or restart `sync`")

    def _states_of(self, jobs: Sequence[Job]) -> dict[str, str]:
        """Returns the job states to report, by name. An ended job is reported only once, unless it is the newest."""
        jobs = [job for job in jobs if not job.spec.match or (self._job_name and job is jobs[0])]
        was_open = {name for name, state in self._states.items() if state not in ("finished", "cancelled")}
        return {
            job.name: "capped" if self._is_capped(job) else job.state
            for job in jobs
            if job is jobs[-1] or job.name in was_open or not job.is_over
        }

    def _is_capped(self, job: Job) -> bool:
        has_cap = bool(job.spec.rows_per_net) or job.spec.has_trainer
        return job.state == "active" and has_cap and self._reader.snapshot(job).state == "capped"


def _with_nothing_new(report: MirrorReport) -> MirrorReport:
    return replace(report, new_games=0, new_rows=0, new_files=0, problems=[])


def _locked(folder: Path) -> BinaryIO:
    """Creates the mirror's folder if needed, and returns its open lock file."""
    path = folder / keys.MIRROR_LOCK
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("ab")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Give a folder that you can write to") from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        lock.close()
        raise InputError(f"another `katafleet sync` is writing to {folder}: let it finish, or stop it") from error
    return lock


@contextmanager
def open_mirror(
    store: Store, folder: Path, job_name: str | None = None, *, with_matches: bool = False
) -> Iterator[Mirror]:
    """Opens and locks a mirror folder, creating it if needed. Only one process at a time may write a mirror.

    Given a job's name, it follows only that job, and `with_matches` its gates and rating matches too.
    """
    folder = Path(os.path.realpath(user_path(folder)))  # unlike `resolve`, it does not raise on a loop of links
    if isinstance(store, LocalStore):
        source = store.root.resolve()
        if folder.is_relative_to(source) or source.is_relative_to(folder):
            raise InputError(f"{folder} overlaps the store, so a shuffler would see each game twice: use another")
    if job_name:
        Jobs(store).find(job_name)  # a mistyped name must not leave a folder behind
    with closing(Mirror(store, folder, job_name or None, with_matches=with_matches)) as mirror:
        yield mirror
