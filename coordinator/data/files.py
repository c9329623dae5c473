"""Lists a store's training files, and retracts or restores them."""

from dataclasses import dataclass, field
from functools import cache

from katafleet.storage import Job, Store, keys
from katafleet.storage.lanes.data_files import config_stem
from katafleet.storage.lanes.retraction import restore, retract, retracted_keys
from katafleet.storage.selection import Found, Selection, Shard, select


@dataclass(frozen=True, slots=True)
class DataEntry:
    """One shard: games that were committed together, and their files. Paths are relative to the store."""

    file: str | None
    """The file of training rows, or None if the games produced no rows."""
    records: str
    config: str
    """The file with the config that the games were played under."""
    job: str
    net: str
    node: str
    gpu: str
    """The node's device that finished the games. This and the next three are empty if the commit lacks them."""
    device: str
    backend: str
    precision: str
    time: float
    """The time of the commit, in seconds since 1970."""
    games: int
    rows: int
    retracted: bool


@dataclass
class DataChange:
    """What `data retract` or `data restore` has moved or, if `done` is false, would move."""

    done: bool
    files: int = 0
    """The number of shards. A training file and its game records count as one."""
    games: int = 0
    rows: int = 0
    jobs: dict[str, int] = field(default_factory=dict)
    nets: dict[str, int] = field(default_factory=dict)
    nodes: dict[str, int] = field(default_factory=dict)
    """`jobs`, `nets` and `nodes` map each name to its number of games."""
    first_time: float | None = None
    last_time: float | None = None
    unchanged_files: int = 0
    """The number of selected shards that were already in the requested state."""


def is_retracted(shard: Shard, retracted: set[str]) -> bool:
    return any(file.key in retracted for file in shard.files)


def list_entries(store: Store, selection: Selection) -> list[DataEntry]:
    """Return an entry for each selected shard, oldest first."""
    retracted, entries = retracted_keys(store), []

    @cache
    def first_config(job_id: int) -> str:
        """Return the stem of the job's first config file.

        Commits of version 0.1.0 name no config, and that version could not change a job's game settings.
        """
        first = Job.read(store, keys.job_record(job_id, 1))
        return config_stem(first, first.config_revision)

    for job, commit, shards, _ in select(store, selection):
        for shard in shards:
            stem = shard.record.config if shard.record else first_config(job.id)
            entries.append(
                DataEntry(
                    file=shard.rows.key if shard.rows else None,
                    records=shard.records.key,
                    config=keys.config_beside(shard.records.key, stem),
                    job=job.name,
                    net=shard.records.net,
                    node=commit.node,
                    gpu=commit.gpu,
                    device=commit.device,
                    backend=commit.backend,
                    precision=commit.precision,
                    time=commit.time,
                    games=shard.records.games,
                    rows=shard.rows.rows if shard.rows else 0,
                    retracted=is_retracted(shard, retracted),
                )
            )
    return sorted(entries, key=lambda entry: entry.time)


def change_files(store: Store, selection: Selection, *, retracts: bool, acts: bool) -> DataChange:
    """Retract or restore the selected files, and count them. If `acts` is false, only count them.

    Files that already seem to be retracted are retracted again, which completes a command that was killed.
    """
    retracted, change, shards = retracted_keys(store), DataChange(done=acts), []
    for found in select(store, selection):
        for shard in found.shards:
            was_retracted = is_retracted(shard, retracted)
            if was_retracted == retracts:
                change.unchanged_files += 1
            else:
                _count(change, found, shard)
            if acts and (retracts or was_retracted):
                shards.append(found.committed(shard))
    if acts and (change.files or change.unchanged_files):
        (retract if retracts else restore)(store, shards)
    return change


def _count(change: DataChange, found: Found, shard: Shard) -> None:
    games, time = shard.records.games, found.commit.time
    change.files += 1
    change.games += games
    change.rows += shard.rows.rows if shard.rows else 0
    change.first_time, change.last_time = min(time, change.first_time or time), max(time, change.last_time or time)
    for counts, name in (
        (change.jobs, found.job.name),
        (change.nets, shard.records.net),
        (change.nodes, found.commit.node),
    ):
        counts[name] = counts.get(name, 0) + games
