"""Job summaries, and the object that caches those of ended jobs so that a start-up need not read every job.

That object is only a cache. Writers may overwrite each other's additions, and missing entries are recomputed.
"""

from collections.abc import Iterable
from typing import Literal

from katafleet.storage import keys
from katafleet.storage.base import Store
from katafleet.storage.documents import Count, Document, DocumentPart, Time
from katafleet.storage.errors import DamagedObject
from katafleet.storage.match_specs import BrokenNet, MatchSpec, gate_verdict
from katafleet.storage.results import Tally, Verdict

JobState = Literal["active", "paused", "draining", "drained", "finished", "cancelled"]
"""A `draining` job finishes its live games and starts no more. It is then `drained`, which acts like `paused`."""


class JobSummary(DocumentPart):
    """A job's identity, state and totals, without its config."""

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
    """An error message that names the job's damaged object, or empty."""
    match: MatchSpec | None = None
    broken_net: BrokenNet | None = None
    tally: Tally = Tally()
    device_seconds: float = 0.0

    @property
    def parent(self) -> int | None:
        return self.match.parent if self.match else None

    @property
    def is_unnamed(self) -> bool:
        return self.is_run and self.name == f"run-{self.id}"

    @property
    def parent_name(self) -> str:
        return "" if self.parent is None else self.name.rpartition("/")[0]

    @property
    def verdict(self) -> Verdict | None:
        """A gate's verdict, if decided. It is only meaningful once the totals are filled in."""
        return gate_verdict(self.match, self.games_wanted, self.tally, self.broken_net)

    @property
    def min_games(self) -> int:
        """The minimum number of games that the job must have played, by its record alone. A gate may end early."""
        is_gate = self.match is not None and self.match.purpose == "gate"
        return 0 if self.state != "finished" else 1 if is_gate else self.games_wanted or 0

    @property
    def is_over(self) -> bool:
        return self.state in ("finished", "cancelled")


class _Ended(Document):
    jobs: tuple[JobSummary, ...]


def read_ended(store: Store) -> dict[int, JobSummary]:
    """Returns the cached ended jobs by id. All their lanes are released and published, so they never change again."""
    try:
        ended = _Ended.find(store, keys.ENDED_JOBS)
    except DamagedObject:
        return {}
    return {job.id: job for job in ended.jobs} if ended else {}


def save_ended(store: Store, jobs: Iterable[JobSummary]) -> None:
    """Adds jobs to the cache of ended jobs."""
    saved = read_ended(store)
    merged = saved | {job.id: job for job in jobs}
    if merged != saved:
        store.put(keys.ENDED_JOBS, _Ended(jobs=tuple(merged.values())).to_bytes())
