"""Job records. Each change is a new, create-only revision, so writers that race never undo each other."""

import re
import secrets
import threading
import time
from collections.abc import Sequence
from typing import Literal

import configs
from configs.errors import InputError
from storage import keys
from storage.base import Store
from storage.board_len import check_board_len
from storage.documents import Count, Document, Record, Time, last_in_log
from storage.errors import NameTaken

JobState = Literal["active", "paused", "finished", "cancelled"]

MAX_NAME_LENGTH = 100
MAX_CONFIG_LENGTH = 1 << 20
MAX_AMOUNT = 10**15


class JobSpec(Record):
    """What the user asked for."""

    name: str | None = None
    """None for a job of `run`, whose data goes to the store's root."""
    config_text: str
    model: str | None = None
    """Where nets come from. None for a random net."""
    priority: int = 0
    """Higher goes first."""
    max_gpus: int | None = None
    games: int | None = None
    rows: int | None = None
    rows_per_net: int | None = None
    seed: int | None = None


class Job(Document):
    id: Count
    """Counts a store's jobs from 1."""
    revision: Count
    uid: str
    """Random, to tell this job from one with the same id in another store."""
    spec: JobSpec
    seed: int
    """The spec's, or a random one."""
    state: JobState
    created: Time
    changed: Time

    @property
    def is_run(self) -> bool:
        return self.spec.name is None

    @property
    def is_over(self) -> bool:
        return self.state in ("finished", "cancelled")

    @property
    def name(self) -> str:
        return f"run-{self.id}" if self.spec.name is None else self.spec.name

    @property
    def folder(self) -> str:
        """What the keys of its data start with."""
        return "" if self.spec.name is None else keys.folder_for(self.spec.name)


class Jobs:
    """A store's jobs. It remembers the records that it has read, so keep one rather than make many."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[int, Job] = {}
        self._lock = threading.Lock()

    def list(self) -> list[Job]:
        """Every job, oldest first."""
        latest: dict[int, int] = {}
        for entry in self._store.list(keys.JOBS):
            if found := keys.parse_job_record(entry.key):
                latest[found[0]] = max(found[1], latest.get(found[0], 0))
        # A listing may miss a job that was made while it ran, but ids have no gaps.
        return [self._at_least(job_id, latest.get(job_id, 1)) for job_id in range(1, max(latest, default=0) + 1)]

    def get(self, job_id: int) -> Job:
        known = self._known[job_id].revision if job_id in self._known else 0
        revision = last_in_log(self._store, lambda number: keys.job_record(job_id, number), known)
        if revision == 0:
            raise InputError(f"{self._store.url} has no job with the id {job_id}")
        return self._at_least(job_id, revision)

    def find(self, name: str) -> Job:
        jobs = self.list()
        if job := _named(jobs, name):
            return job
        raise InputError(f"{self._store.url} has no job named {name!r}: `katafleet job list` shows its {len(jobs)}")

    def submit(self, spec: JobSpec) -> Job:
        """Raises `NameTaken` if a job has the name, whatever its state."""
        check_spec(spec)
        while True:
            jobs = self.list()
            if spec.name is not None and _named(jobs, spec.name):
                raise NameTaken(f"{self._store.url} already has a job named {spec.name!r}: choose another name")
            if job := self._add(len(jobs) + 1, spec):
                return job

    def resume_or_start(self, spec: JobSpec) -> tuple[Job, bool]:
        """The unfinished job of `run` and True, or a new one and False."""
        check_spec(spec)
        while True:
            jobs = self.list()
            unfinished = next((job for job in jobs if job.is_run and not job.is_over), None)
            if unfinished is None:
                job = self._add(len(jobs) + 1, spec)
            else:
                self._check_same_games(unfinished, spec)
                job = self._revise(unfinished, "active", spec.model_copy(update={"seed": unfinished.spec.seed}))
            if job:
                return job, unfinished is not None

    def set_state(self, job_id: int, state: JobState) -> Job:
        """A job that is over stays as it is."""
        while True:
            job = self.get(job_id)
            if revised := job if job.is_over else self._revise(job, state, job.spec):
                return revised

    def change(self, job_id: int, **settings: int | None) -> Job:
        """Give an open job another `priority` or `max_gpus`, which its games do not depend on."""
        while True:
            job = self.get(job_id)
            spec = job.spec.model_copy(update=settings)
            check_spec(spec)
            if revised := job if job.is_over else self._revise(job, job.state, spec):
                return revised

    def _at_least(self, job_id: int, revision: int) -> Job:
        job = self._known.get(job_id)
        if job is None or job.revision < revision:
            return self._remember(Job.read(self._store, keys.job_record(job_id, revision)))
        return job

    def _remember(self, job: Job) -> Job:
        with self._lock:
            if job.id not in self._known or self._known[job.id].revision < job.revision:
                self._known[job.id] = job
        return job

    def _write(self, job: Job) -> Job | None:
        won = self._store.create(keys.job_record(job.id, job.revision), job.to_bytes())
        return self._remember(job) if won else None

    def _add(self, job_id: int, spec: JobSpec) -> Job | None:
        now = time.time()
        seed = secrets.randbits(63) if spec.seed is None else spec.seed
        uid = secrets.token_hex(8)
        job = Job(id=job_id, revision=1, uid=uid, spec=spec, seed=seed, state="active", created=now, changed=now)
        check_board_len(self._store, job.folder, configs.parse_config(spec.config_text).output.data_board_len)
        return self._write(job)

    def _revise(self, job: Job, state: JobState, spec: JobSpec) -> Job | None:
        if (job.state, job.spec) == (state, spec):
            return job
        changes = {"revision": job.revision + 1, "state": state, "spec": spec, "changed": time.time()}
        return self._write(job.model_copy(update=changes))

    def _check_same_games(self, job: Job, spec: JobSpec) -> None:
        """Its saved games were played under its settings, and its tickets were counted for its end."""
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
                f"({'; '.join(changes[:5])}{more}). Repeat its settings to finish it, use another store, or give up "
                f"its live games with `katafleet job cancel {job.name} --store {self._store.url}`"
            )


def _named(jobs: Sequence[Job], name: str) -> Job | None:
    # Case is ignored, as it is by some disks that the data may be mirrored to.
    return next((job for job in jobs if job.name.casefold() == name.casefold()), None)


def _game_settings(spec: JobSpec) -> dict[str, str]:
    from configs.config import all_keys
    from configs.values import to_words

    sections = configs.parse_config(spec.config_text).settings().values()
    settings = {key: to_words(value) for part in sections for key, value in part.items() if all_keys()[key].shapes_data}
    flags = {"--games": spec.games, "--rows": spec.rows, "--seed": spec.seed}
    return {flag: "not set" if value is None else str(value) for flag, value in flags.items()} | settings


def check_spec(spec: JobSpec) -> None:
    """Raises `InputError` for a name or an amount that no job may have."""
    if spec.name is not None:
        if not (0 < len(spec.name) <= MAX_NAME_LENGTH and spec.name.isprintable() and spec.name == spec.name.strip()):
            raise InputError(f"a job's name needs 1 to {MAX_NAME_LENGTH} printable characters, with no space at an end")
        if re.fullmatch(r"run-\d+", spec.name.casefold()):
            raise InputError(f"names such as {spec.name!r} are kept for the jobs of `katafleet run`: choose another")
    amounts = {"--games": spec.games, "--rows": spec.rows, "--rows-per-net": spec.rows_per_net, "--gpus": spec.max_gpus}
    for flag, amount in amounts.items():
        if amount is not None and not 1 <= amount <= MAX_AMOUNT:
            raise InputError(f"{flag} is {amount}: give a number from 1 to {MAX_AMOUNT:,}, or leave it out")
    if spec.games is not None and spec.rows is not None:
        raise InputError("a job ends by --games or by --rows: give only one")
    if len(spec.config_text) > MAX_CONFIG_LENGTH:
        raise InputError(f"the job's config is over {MAX_CONFIG_LENGTH >> 20} MiB")
    for text in (spec.config_text, spec.model or ""):
        if re.search(r"[\ud800-\udfff]", text):
            raise InputError("a path in the job's config or model source is not UTF-8: rename it")
