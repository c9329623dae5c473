"""Job records. Each change is a new, create-only revision, so writers that race never undo each other."""

import logging
import re
import secrets
import threading
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

from katafleet import configs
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
    """A store's jobs. It remembers the records that it has read, so keep one rather than make many."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[int, Job] = {}
        self._lock = threading.Lock()
        self.damaged: dict[int, JobSummary] = {}
        """By id, the jobs whose latest record was found damaged or missing, as far as they are known without it."""

    @cached_property
    def ended(self) -> dict[int, JobSummary]:
        """By id, the jobs that the store's cache knew to be over when it was first asked."""
        return read_ended(self._store)

    def overview(self) -> list[JobSummary]:
        """Every job, oldest first, damaged ones too. Only those in `ended` have their totals, and they are not read."""
        revisions = self._revisions()
        jobs = self._read_each({job_id: last for job_id, last in revisions.items() if job_id not in self.ended})
        found = {job.id: job.summary() for job in jobs} | self.ended | self.damaged
        return [found[job_id] for job_id in revisions]

    def list(self, skip: Container[int] = ()) -> list[Job]:
        """Every job whose record is sound, oldest first, but for the ids in `skip`. The others go to `damaged`."""
        return [*self._read_each({job_id: last for job_id, last in self._revisions().items() if job_id not in skip})]

    def get(self, job_id: int) -> Job:
        if not (revision := self._last_revision(job_id)):
            if any(self._store.list(keys.heads(job_id))):
                return self._at_least(job_id, 1)  # which names the record as missing
            raise NotThere(f"{self._store.url} has no job with the id {job_id}")
        return self._at_least(job_id, revision)

    def last_read(self, job_id: int) -> Job | None:
        """With no request."""
        return self._known.get(job_id)

    def find(self, name: str) -> Job:
        jobs = self.overview()
        if job := _named(jobs, name):
            return self.get(job.id)
        raise InputError(f"{self._store.url} has no job named {name!r}: `katafleet job list` shows its {len(jobs)}")

    def unfinished_run(self) -> Job | None:
        """The job that `run` would resume, given no name."""
        return self._unfinished_run(self._revisions())

    def submit(self, spec: JobSpec) -> Job:
        """Raises `NameTaken` if a job has the name, whatever its state."""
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
        """The unfinished job of `run` and True, or a new one and False. `edit_job` gives it other settings first."""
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
        """A job that is over stays as it is."""
        while True:
            job = self.get(job_id)
            if revised := job if job.is_over else self.revise(job, state=state):
                return revised

    def finish(self, judged: Job) -> Job:
        """Mark a job finished, unless it is over or has been given another end since it was seen to reach its own."""
        while True:
            job = self.get(judged.id)
            if revised := job if job.is_over or job.end != judged.end else self.revise(job, state="finished"):
                return revised

    def give_up(self, job_id: int, broken_net: BrokenNet) -> Job:
        """Cancel a match and say why, in one step, so that all who see it over agree. An ended one stays as it is."""
        while True:
            job = self.get(job_id)
            if revised := job if job.is_over else self.revise(job, state="cancelled", broken_net=broken_net):
                return revised

    def revise(self, job: Job, **changes: object) -> Job | None:
        """Write the revision after this one, unless nothing changes. None if another came first."""
        if (revised := job.replace(**changes)) == job:
            return job
        return self._write(revised.replace(revision=job.revision + 1, changed=time.time()))

    def _revisions(self) -> dict[int, int]:
        """By id, in order, each job's latest revision in a listing, or 0 for a job that the listing leaves out."""
        latest = dict.fromkeys(self._with_work | self._known.keys(), 0)
        for entry in [*self._store.list(keys.JOBS)] or self._store.list(keys.JOBS):
            if found := keys.parse_job_record(entry.key):
                latest[found[0]] = max(found[1], latest.get(found[0], 0))
        # A listing may miss a job that was made while it ran, but ids have no gaps.
        ids = range(1, max(latest, default=0) + 1)
        return {job_id: latest.get(job_id, 0) for job_id in ids if job_id in latest or job_id not in self.ended}

    @cached_property
    def _with_work(self) -> set[int]:
        """A job whose record is gone must be named, and its commits must not pass to a new job with its id."""
        return numbers_in(self._store.folders(keys.WORK))

    def _next_id(self, ids: Iterable[int]) -> int:
        return max((0, *ids, *self.ended)) + 1

    def _read_each(self, revisions: dict[int, int]) -> Iterator[Job]:
        """The jobs whose records are sound, in the order given."""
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
        """Only the latest job with no name can be unfinished, since none is added before the last one is over."""
        ended_run = max((job.id for job in self.ended.values() if job.is_unnamed), default=0)
        later = [item for item in reversed(revisions.items()) if item[0] > ended_run and item[0] not in self.ended]
        for part in (later[:1], later[1:]):  # it is nearly always the newest
            for job in self._read_each(dict(part)):
                if job.spec.name is None:
                    return None if job.is_over else job
        return None

    def _at_least(self, job_id: int, revision: int) -> Job:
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
        now = time.time()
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
        """Its saved games were played under its settings, and its tickets were counted for its end."""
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
