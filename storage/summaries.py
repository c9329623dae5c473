"""A line about each job, and the one object that keeps those of ended jobs, so that a start need not read them all.

That object is only a cache. Writers may overwrite each other's additions, and what it lacks is worked out again.
"""

from collections.abc import Iterable
from typing import Literal

from storage import keys
from storage.base import Store
from storage.documents import Count, Document, DocumentPart, Time
from storage.errors import DamagedObject

JobState = Literal["active", "paused", "finished", "cancelled"]


class JobSummary(DocumentPart):
    """What a job is and how far it has come, without its config."""

    id: Count
    uid: str
    name: str
    is_run: bool
    state: JobState
    changed: Time
    games_wanted: int | None = None
    rows_wanted: int | None = None
    games: Count = 0
    rows: Count = 0
    saved_games: Count = 0
    problem: str = ""
    """Names the object that is damaged."""

    @property
    def is_over(self) -> bool:
        return self.state in ("finished", "cancelled")


class _Ended(Document):
    jobs: tuple[JobSummary, ...]


def read_ended(store: Store) -> dict[int, JobSummary]:
    """By id, jobs that are over and whose lanes are all released and published, so that they never change again."""
    try:
        ended = _Ended.find(store, keys.ENDED_JOBS)
    except DamagedObject:
        return {}
    return {job.id: job for job in ended.jobs} if ended else {}


def save_ended(store: Store, jobs: Iterable[JobSummary]) -> None:
    saved = read_ended(store)
    merged = saved | {job.id: job for job in jobs}
    if merged != saved:
        store.put(keys.ENDED_JOBS, _Ended(jobs=tuple(merged.values())).to_bytes())
