"""Lists a store's training files, and retracts or restores them."""

from dataclasses import dataclass, field

from katafleet.common.errors import InputError
from katafleet.storage import Store, keys
from katafleet.storage.data.index import DataIndex
from katafleet.storage.data.retracting import settle
from katafleet.storage.data.shards import Shard
from katafleet.storage.records.origins import Selection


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
    pruned: bool
    net_sha256: str
    origins: list[dict[str, str]]
    """The `net`, `net_sha256`, `node`, `gpu` and `device` of all that searched the games. The last finished them."""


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
    """`jobs`, `nets` and `nodes` map each name to the number of games that it finished."""
    first_time: float | None = None
    last_time: float | None = None
    unchanged_files: int = 0
    """The number of selected shards that were already in the requested state."""


def list_entries(store: Store, selection: Selection) -> list[DataEntry]:
    """Return an entry for each selected shard, oldest first."""
    index = DataIndex(store)
    shards = (shard for found in index.select(selection) for shard in found.shards if shard.is_in(selection))
    return sorted((_entry(index, shard) for shard in shards), key=lambda entry: entry.time)


def _entry(index: DataIndex, shard: Shard) -> DataEntry:
    return DataEntry(
        file=shard.rows.key if shard.rows else None,
        records=shard.records.key,
        config=keys.config_beside(shard.records.key, shard.config),
        job=shard.job,
        **shard.origins[-1].model_dump(),
        backend=shard.backend,
        precision=shard.precision,
        time=shard.time,
        games=shard.games,
        rows=shard.row_count,
        retracted=index.is_retracted(shard),
        pruned=index.is_pruned(shard),
        origins=[origin.model_dump() for origin in shard.origins],
    )


def change_files(store: Store, selection: Selection, *, retracts: bool, acts: bool) -> DataChange:
    """Retract or restore the selected games, and count the committed ones. If `acts` is false, only count them."""
    index, change, has_played, seen = DataIndex(store), DataChange(done=acts), False, 0
    for found in index.select(selection):
        seen = max(seen, found.commit.retractions_seen)
        # A node or net that has finished no game may still have begun some.
        if found.commit.saved and not has_played:
            has_played = any(map(selection.takes_origin, index.workers_of(found)))
        for shard in (it for it in found.shards if it.is_in(selection)):
            has_played = True
            if index.is_retracted(shard) == retracts:
                change.unchanged_files += 1
            else:
                _count(change, shard)
    if not has_played:
        raise InputError(f"no file is selected: `katafleet data stats {store.url}` shows the nets and the nodes")
    if acts:
        index.retractions.add(selection, restores=not retracts, above=seen)
        settle(store)
    return change


def _count(change: DataChange, shard: Shard) -> None:
    time, last = shard.time, shard.origins[-1]
    change.files += 1
    change.games += shard.games
    change.rows += shard.row_count
    change.first_time, change.last_time = min(time, change.first_time or time), max(time, change.last_time or time)
    for counts, name in ((change.jobs, shard.job), (change.nets, last.net), (change.nodes, last.node)):
        counts[name] = counts.get(name, 0) + shard.games
