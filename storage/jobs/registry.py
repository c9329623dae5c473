"""Reads and writes job records. Each change is a new entry in the job's log, so racing writers undo nothing."""

import logging
import re
import secrets
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial

from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.storage import keys
from katafleet.storage.backends.opening import open_store
from katafleet.storage.base import Store
from katafleet.storage.documents import numbers_in, read_expected
from katafleet.storage.errors import DamagedObject, NameTaken, NotThere, StoreRefused, StoreUnavailable
from katafleet.storage.jobs.board_len import check_board_len
from katafleet.storage.jobs.ended import read_ended
from katafleet.storage.jobs.snapshot import JobSnapshot, config_of
from katafleet.storage.log import Log
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.records.job import Job, JobSpec, check_spec

log = logging.getLogger(__name__)

_CHILD_NAME = re.compile(r"(.*)/(?:gate|rating)-\d+", re.IGNORECASE)


def job_log(store: Store, job_id: int) -> Log[Job]:
    return Log(store, Job, partial(keys.job_record, job_id), lambda job: keys.job_record(job.id, job.revision))


class Jobs:
    """The job records of a store. It caches those that it has read, so reuse one instance."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[int, Job] = {}
        self._stand_ins: dict[int, Job] = {}
        self._lock = threading.Lock()
        self.problems: dict[int, str] = {}
        """By id, the error message for each job whose latest record was found damaged or missing."""

    @cached_property
    def ended(self) -> dict[int, JobSnapshot]:
        """By id, the ended jobs in the store's cache of them, which is read once, on first use."""
        return read_ended(self._store)

    def all(self, *, trust_cache: bool = True) -> list[Job]:
        """Returns every job, oldest first.

        The records of the jobs in `ended` are not read, and lack their configs. A job with a damaged record is in
        `problems`, and is given as paused, with what is still known of it.
        """
        revisions, cached = self._revisions(), self.ended if trust_cache else {}
        unknown = [item for item in revisions.items() if item[0] not in cached and not self._is_known(*item)]
        read = {job.id: job for _, job in prefetched(self._read_or_stand_in, unknown, SMALL_REQUESTS_AT_ONCE)}
        return [cached[it].job if it in cached else read.get(it) or self._known[it] for it in revisions]

    def get(self, job_id: int) -> Job:
        """Returns the job's latest record. Raises `NotThere` if there is no such job."""
        return self._at_least(job_id, job_log(self._store, job_id).end(self._known_revision(job_id)))

    def find(self, name: str) -> Job:
        """Returns the job with this name, ignoring case. Raises `InputError` if there is none."""
        jobs = self.all()
        if job := named(jobs, name):
            return self.get(job.id)
        raise InputError(f"{self._store.url} has no job named {name!r}: `katafleet job list` shows its {len(jobs)}")

    def submit(self, spec: JobSpec) -> Job:
        """Adds a job. Raises `NameTaken` if a job in any state already has the name."""
        job, existed = self.find_or_add(spec, lambda jobs: named(jobs, spec.name) if spec.name else None)
        if existed:
            raise NameTaken(f"{self._store.url} already has a job named {spec.name!r}: choose another name")
        return job

    def find_or_add(self, spec: JobSpec, find: Callable[[list[Job]], Job | None]) -> tuple[Job, bool]:
        """Returns the job that `find` picks from `all`, or else adds one. The flag says whether it existed."""
        check_spec(spec)
        while True:
            jobs = self.all()
            if found := find(jobs):
                return self.get(found.id), True
            self._check_addition(spec, jobs)
            job_id, now = max((0, *self.ended, *(job.id for job in jobs))) + 1, clock.now()
            seed, uid = secrets.randbits(63) if spec.seed is None else spec.seed, secrets.token_hex(8)
            job = Job(id=job_id, revision=1, uid=uid, spec=spec, seed=seed, state="active", created=now, changed=now)
            job = job.replace(undated_folder=True)
            if job_log(self._store, job_id).create(1, job):
                return self._remember(job, job.to_bytes()), False

    def update(self, job_id: int, changed: Callable[[Job], Job]) -> Job:
        """Stores `changed(latest record)` in one write, unless nothing differs, and returns the latest record.

        If another writer comes first, `changed` is called again. The record of a job that is over never changes.
        """

        def following(revision: int) -> Job | None:
            job = self._at_least(job_id, revision)
            new = job if job.is_over else changed(job)
            return None if new == job else new.replace(revision=job.revision + 1, changed=clock.now())

        written = job_log(self._store, job_id).update(following, self._known_revision(job_id))
        return self._remember(written, written.to_bytes()) if written else self._known[job_id]

    def _check_addition(self, spec: JobSpec, jobs: list[Job]) -> None:
        child = _CHILD_NAME.fullmatch(spec.name or "")
        if child and spec.parent is None and (named(jobs, child[1]) or re.fullmatch(r"(?i)run-\d+", child[1])):
            raise InputError(f"names such as {spec.name!r} are kept for the matches of {child[1]}: choose another")
        if spec.match is None:
            others = {keys.MATCHES, *(job.folder for job in jobs if not job.spec.match)}
            folder = "" if spec.name is None else keys.undated(keys.folder_for(spec.name))
            check_board_len(self._store, folder, config_of(spec.config_text).output.data_board_len, others)

    def _revisions(self) -> dict[int, int]:
        """Returns each job's latest revision number in a listing, in order of id, or 0 if the listing missed it."""
        latest = dict.fromkeys(self._with_work | self._known.keys() | self.ended.keys(), 0)
        for entry in [*self._store.list(keys.JOBS)] or self._store.list(keys.JOBS):
            if found := keys.parse_job_record(entry.key):
                latest[found[0]] = max(found[1], latest.get(found[0], 0))
        # A listing may miss a job that was made while it ran, but ids have no gaps.
        return {job_id: latest.get(job_id, 0) for job_id in range(1, max(latest, default=0) + 1)}

    @cached_property
    def _with_work(self) -> set[int]:
        """The ids that have a work folder. A job whose record is lost must be reported, and its id never reused."""
        return numbers_in(self._store.folders(keys.WORK))

    def _read_or_stand_in(self, place: tuple[int, int]) -> Job:
        job_id, revision = place
        try:
            job = self._at_least(job_id, revision or job_log(self._store, job_id).end() or 1)
        except DamagedObject as error:
            if job_id not in self.problems:
                log.warning("%s. That job is left alone, and the others go on", error)
                self.problems[job_id], self._stand_ins[job_id] = str(error), self._stand_in(job_id, revision)
            return self._stand_ins[job_id]
        self.problems.pop(job_id, None)
        return job

    def _stand_in(self, job_id: int, revision: int) -> Job:
        """Returns what is still known of a job whose record at this revision is damaged."""
        if job_id in self.ended:
            return self.ended[job_id].job
        for earlier in range(revision - 1, 0, -1):
            with suppress(DamagedObject):
                return job_log(self._store, job_id).read(earlier).replace(state="paused")
        spec = JobSpec(name=(name := f"(job {job_id})"), config_text="")
        return Job(id=job_id, revision=0, uid=name, spec=spec, seed=0, state="paused", created=0.0, changed=0.0)

    def _at_least(self, job_id: int, revision: int) -> Job:
        """Returns the job's record at this revision, or a later one if that is cached."""
        if self._is_known(job_id, revision):
            return self._known[job_id]
        if not revision and not any(self._store.list(keys.heads(job_id))):
            raise NotThere(f"{self._store.url} has no job with the id {job_id}")
        records, revision = job_log(self._store, job_id), revision or 1
        data = read_expected(self._store, records.key(revision))
        job = records.parse(revision, data)
        if job.uid != self._known.get(job_id, job).uid:
            raise StoreUnavailable(f"{self._store.url}/{records.key(revision)} is the record of another store's job")
        return self._remember(job, data)

    def _known_revision(self, job_id: int) -> int:
        return self._known[job_id].revision if job_id in self._known else 0

    def _is_known(self, job_id: int, revision: int) -> bool:
        job = self._known.get(job_id)
        return job is not None and (job.is_over or 0 < revision <= job.revision)

    def _remember(self, job: Job, stored: bytes) -> Job:
        self._store.add_sentinel(keys.job_record(job.id, job.revision), stored)
        with self._lock:
            if self._known_revision(job.id) < job.revision:
                self._known[job.id] = job
        return job


def named(jobs: Iterable[Job], name: str) -> Job | None:
    """Returns the job with this name. Case is ignored, as it is by some disks that the data may be mirrored to."""
    return next((job for job in jobs if job.name.casefold() == name.casefold()), None)


def open_job(url: str, job_id: int, uid: str = "") -> tuple[Store, Job]:
    """Opens a store and reads a job, for a worker.

    Given the job's `uid`, a `url` that does not hold that job raises `StoreUnavailable` rather than `InputError`.
    """
    if not uid:
        store = open_store(url)
        return store, Jobs(store).get(job_id)
    try:
        store, job = open_job(url, job_id)
    except NotThere as error:
        raise StoreUnavailable(f"the store at {url} is gone, or is another: mount it again, or put it back") from error
    except InputError as error:
        if not isinstance(error.__cause__, StoreRefused):
            raise
        raise StoreUnavailable(str(error)) from error
    if job.uid != uid:
        raise StoreUnavailable(f"the store at {url} has been replaced by another: mount it again, or put it back")
    return store, job
