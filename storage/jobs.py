"""Reads and writes job records. Each change is a new create-only revision, so racing writers never undo each other."""

import logging
import re
import secrets
import threading
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

from katafleet import configs
from katafleet.common import clock
from katafleet.common.errors import InputError
from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.board_len import check_board_len
from katafleet.storage.documents import last_in_log, numbers_in, read_expected
from katafleet.storage.errors import DamagedObject, NameTaken, NotThere, StoreUnavailable
from katafleet.storage.job_record import Job, JobSpec, check_spec
from katafleet.storage.match_specs import BrokenNet
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.summaries import JobState, JobSummary, read_ended

log = logging.getLogger(__name__)

_CHILD_NAME = re.compile(r"(.*)/(?:gate|rating)-\d+", re.IGNORECASE)


class Jobs:
    """The jobs of a store. It caches the records that it has read, so reuse one instance."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[int, Job] = {}
        self._lock = threading.Lock()
        self.damaged: dict[int, JobSummary] = {}
        """By id, what is still known about each job whose latest record was found damaged or missing."""

    @cached_property
    def ended(self) -> dict[int, JobSummary]:
        """By id, the ended jobs in the store's cache of them, which is read once, on first use."""
        return read_ended(self._store)

    def overview(self) -> list[JobSummary]:
        """Returns a summary of every job, oldest first, including damaged ones.

        Only the jobs in `ended` have totals, and their records are not read.
        """
        revisions = self._revisions()
        jobs = self._read_each({job_id: last for job_id, last in revisions.items() if job_id not in self.ended})
        found = {job.id: job.summary() for job in jobs} | self.ended | self.damaged
        return [found[job_id] for job_id in revisions]

    def list(self, skip: Container[int] = ()) -> list[Job]:
        """Returns every job whose id is not in `skip`, oldest first. Damaged jobs go to `damaged` instead."""
        return [*self._read_each({job_id: last for job_id, last in self._revisions().items() if job_id not in skip})]

    def get(self, job_id: int) -> Job:
        """Returns the job's latest record. Raises `NotThere` if there is no such job."""
        if not (revision := self._last_revision(job_id)):
            if any(self._store.list(keys.heads(job_id))):
                return self._at_least(job_id, 1)  # raises an error that names the missing record
            raise NotThere(f"{self._store.url} has no job with the id {job_id}")
        return self._at_least(job_id, revision)

    def last_read(self, job_id: int) -> Job | None:
        """Returns the job's cached record, if any, without a request to the store."""
        return self._known.get(job_id)

    def find(self, name: str) -> Job:
        """Returns the job with this name, ignoring case. Raises `InputError` if there is none."""
        jobs = self.overview()
        if job := _named(jobs, name):
            return self.get(job.id)
        raise InputError(f"{self._store.url} has no job named {name!r}: `katafleet job list` shows its {len(jobs)}")

    def unfinished_run(self) -> Job | None:
        """Returns the job that `run` would resume if it is given no name."""
        return self._unfinished_run(self._revisions())

    def submit(self, spec: JobSpec) -> Job:
        """Adds a job. Raises `NameTaken` if a job in any state already has the name."""
        check_spec(spec)
        while True:
            jobs = self.overview()
            if spec.name is not None and _named(jobs, spec.name):
                raise NameTaken(f"{self._store.url} already has a job named {spec.name!r}: choose another name")
            child = _CHILD_NAME.fullmatch(spec.name or "")
            if child and spec.parent is None and _named(jobs, child[1]):
                raise InputError(f"names such as {spec.name!r} are kept for the matches of {child[1]}: choose another")
            if job := self._add(self._next_id(job.id for job in jobs), spec):
                return job

    def resume_or_start(self, spec: JobSpec) -> tuple[Job, bool]:
        """Resumes the unfinished job of `run`, or starts a new one. Returns the job and whether it was resumed.

        To resume with other game settings, change the job with `edit_job` first.
        """
        check_spec(spec)
        while True:
            revisions = self._revisions()
            if (unfinished := self._unfinished_run(revisions)) is None:
                job = self._add(self._next_id(revisions), spec)
            else:
                self._check_same_games(unfinished, spec)
                spec_with_seed = spec.replace(seed=unfinished.spec.seed)
                job = self.revise(unfinished, state="active", spec=spec_with_seed)
            if job:
                return job, unfinished is not None

    def set_state(self, job_id: int, state: JobState) -> Job:
        """Sets the job's state and returns the new record. A job that is over is not changed."""
        while True:
            job = self.get(job_id)
            if revised := job if job.is_over else self.revise(job, state=state):
                return revised

    def finish(self, judged: Job) -> Job:
        """Marks a job finished, unless it is already over or its limits have changed since the record `judged`."""
        while True:
            job = self.get(judged.id)
            if revised := job if job.is_over or job.end != judged.end else self.revise(job, state="finished"):
                return revised

    def give_up(self, job_id: int, broken_net: BrokenNet) -> Job:
        """Cancels a match because of a broken net. A match that is already over is not changed.

        The state and the reason go into one revision, so that every reader that sees the end also sees why.
        """
        while True:
            job = self.get(job_id)
            if revised := job if job.is_over else self.revise(job, state="cancelled", broken_net=broken_net):
                return revised

    def revise(self, job: Job, **changes: object) -> Job | None:
        """Writes the revision after `job` with these changes, and returns it, or None if another writer came first.

        If nothing would change, it writes nothing and returns `job`.
        """
        if (revised := job.replace(**changes)) == job:
            return job
        return self._write(revised.replace(revision=job.revision + 1, changed=clock.now()))

    def _revisions(self) -> dict[int, int]:
        """Returns each job's latest revision number in a listing, in order of id, or 0 if the listing missed it."""
        latest = dict.fromkeys(self._with_work | self._known.keys(), 0)
        for entry in [*self._store.list(keys.JOBS)] or self._store.list(keys.JOBS):
            if found := keys.parse_job_record(entry.key):
                latest[found[0]] = max(found[1], latest.get(found[0], 0))
        # A listing may miss a job that was made while it ran, but ids have no gaps.
        ids = range(1, max(latest, default=0) + 1)
        return {job_id: latest.get(job_id, 0) for job_id in ids if job_id in latest or job_id not in self.ended}

    @cached_property
    def _with_work(self) -> set[int]:
        """The ids that have a work folder. A job whose record is lost must be reported, and its id never reused."""
        return numbers_in(self._store.folders(keys.WORK))

    def _next_id(self, ids: Iterable[int]) -> int:
        return max((0, *ids, *self.ended)) + 1

    def _read_each(self, revisions: dict[int, int]) -> Iterator[Job]:
        """Yields the jobs whose records are intact, in the order given."""
        unknown = [item for item in revisions.items() if not self._is_known(*item)]
        reading = prefetched(lambda item: self._try_to_read(*item), unknown, SMALL_REQUESTS_AT_ONCE)
        unread = dict(unknown)
        for job_id in revisions:
            if job := next(reading)[1] if job_id in unread else self._known[job_id]:
                yield job

    def _try_to_read(self, job_id: int, revision: int) -> Job | None:
        try:
            job = self._at_least(job_id, revision or self._last_revision(job_id) or 1)
        except DamagedObject as error:
            if job_id not in self.damaged:
                log.warning("%s. That job is left alone, and the others go on", error)
                self.damaged[job_id] = self._describe_damaged(job_id, revision, str(error))
            return None
        self.damaged.pop(job_id, None)
        return job

    def _describe_damaged(self, job_id: int, revision: int, problem: str) -> JobSummary:
        if job_id in self.ended:
            return self.ended[job_id].replace(problem=problem)
        for earlier in range(revision - 1, 0, -1):
            with suppress(DamagedObject):
                job = Job.read(self._store, keys.job_record(job_id, earlier))
                return job.summary().replace(state="paused", problem=problem)
        name = f"(job {job_id})"
        return JobSummary(id=job_id, uid=name, name=name, is_run=False, state="paused", changed=0.0, problem=problem)

    def _last_revision(self, job_id: int) -> int:
        known = self._known[job_id].revision if job_id in self._known else 0
        return last_in_log(self._store, partial(keys.job_record, job_id), known)

    def _unfinished_run(self, revisions: dict[int, int]) -> Job | None:
        """Returns the latest unnamed job if it is not over. No earlier one can be unfinished, as they run in turn."""
        ended_run = max((job.id for job in self.ended.values() if job.is_unnamed), default=0)
        later = [item for item in reversed(revisions.items()) if item[0] > ended_run and item[0] not in self.ended]
        for part in (later[:1], later[1:]):  # it is nearly always the newest
            for job in self._read_each(dict(part)):
                if job.spec.name is None:
                    return None if job.is_over else job
        return None

    def _at_least(self, job_id: int, revision: int) -> Job:
        """Returns the job's record at this revision, or a later one if that is cached."""
        if self._is_known(job_id, revision):
            return self._known[job_id]
        key = keys.job_record(job_id, revision)
        data = read_expected(self._store, key)
        job = Job.from_bytes(data, f"{self._store.url}/{key}")
        if (job.id, job.revision) != (job_id, revision):
            raise DamagedObject(f"{self._store.url}/{key} holds another record. Restore it from a backup")
        if job.uid != self._known.get(job_id, job).uid:
            raise StoreUnavailable(f"{self._store.url}/{key} is the record of another store's job")
        self._store.add_sentinel(key, data)
        return self._remember(job)

    def _is_known(self, job_id: int, revision: int) -> bool:
        job = self._known.get(job_id)
        return job is not None and (job.is_over or 0 < revision <= job.revision)

    def _remember(self, job: Job) -> Job:
        with self._lock:
            if job.id not in self._known or self._known[job.id].revision < job.revision:
                self._known[job.id] = job
        return job

    def _write(self, job: Job) -> Job | None:
        key, data = keys.job_record(job.id, job.revision), job.to_bytes()
        if not self._store.create(key, data):
            return None
        self._store.add_sentinel(key, data)
        return self._remember(job)

    def _add(self, job_id: int, spec: JobSpec) -> Job | None:
        now = clock.now()
        seed = secrets.randbits(63) if spec.seed is None else spec.seed
        uid = secrets.token_hex(8)
        job = Job(id=job_id, revision=1, uid=uid, spec=spec, seed=seed, state="active", created=now, changed=now)
        if spec.match is None:
            others = {keys.MATCHES, *(other.folder for other in self._known.values() if not other.spec.match)}
            others |= {keys.folder_for(other.name) for other in self.ended.values()}
            board_len = configs.parse_config(spec.config_text).output.data_board_len
            check_board_len(self._store, job.folder, board_len, others)
        return self._write(job)

    def _check_same_games(self, job: Job, spec: JobSpec) -> None:
        """Raises `InputError` if `spec` would play other games than the job does.

        The job's saved games were played under its settings, and its tickets were counted for its limit on games.
        """
        give_up = f"give up its live games with `katafleet job cancel {job.name} --store {self._store.url}`"
        if (kind := _kind(job.spec)) != _kind(spec):
            raise InputError(
                f"{self._store.url} holds the unfinished {kind} {job.name}. Repeat its command to finish it, use "
                f"another folder, or {give_up}"
            )
        old, new = _game_settings(job.spec), _game_settings(spec)
        if spec.seed is None:
            new["--seed"] = old["--seed"]
        changes = [
            f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
            for key in {**old, **new}
            if old.get(key) != new.get(key)
        ]
        if changes:
            more = f"; and {len(changes) - 5} more" if len(changes) > 5 else ""
            raise InputError(
                f"{self._store.url} holds the unfinished job {job.name}, with saved games from another config "
                f"({'; '.join(changes[:5])}{more}). Repeat its settings to finish it, use another store, or {give_up}"
            )


def _named(jobs: Sequence[JobSummary], name: str) -> JobSummary | None:
    # Case is ignored, as it is by some disks that the data may be mirrored to.
    return next((job for job in jobs if job.name.casefold() == name.casefold()), None)


def _kind(spec: JobSpec) -> str:
    return spec.match.purpose if spec.match else "selfplay job"


def _game_settings(spec: JobSpec) -> dict[str, str]:
    settings = configs.parse_config(spec.config_text).game_settings()
    flags = {"--games": spec.games, "--rows": spec.rows, "--seed": spec.seed}
    if spec.match:
        settings |= {f"bot {bot}'s net": f"{it.name} ({it.sha256[:12]})" for bot, it in enumerate(spec.match.nets)}
        settings["the required share"] = str(spec.required_share)
    return {flag: "not set" if value is None else str(value) for flag, value in flags.items()} | settings
