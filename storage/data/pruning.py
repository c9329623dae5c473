"""`data prune`: deletes selected data and unused nets, and archives the commits of ended jobs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from katafleet.common import clock
from katafleet.storage import keys
from katafleet.storage.base import Entry, Store
from katafleet.storage.data.archive import archive_lane
from katafleet.storage.data.index import DataIndex, Pruning
from katafleet.storage.data.shards import Shard
from katafleet.storage.data.unused_nets import unused_nets
from katafleet.storage.jobs.reader import JobReader
from katafleet.storage.jobs.snapshot import JobSnapshot
from katafleet.storage.lanes.progress import last_commit_numbers, marked_commits
from katafleet.storage.prefetch import SMALL_REQUESTS_AT_ONCE, prefetched
from katafleet.storage.records.origins import Selection

KINDS = ("data", "match_records", "ended_jobs", "nets", "other")


@dataclass
class Usage:
    """What one kind of object takes in a store, and how much of that is freed."""

    stored_bytes: int = 0
    freed_bytes: int = 0
    """Archived commits count in full, although they keep a small part of their size."""
    freed_files: int = 0

    def free(self, size: int) -> None:
        self.freed_bytes += size
        self.freed_files += 1


@dataclass
class PruneReport:
    """What `data prune` has freed or, if `done` is false, would free."""

    done: bool
    games: int = 0
    rows: int = 0
    """`games` and `rows` are those of the deleted training data."""
    kinds: dict[str, Usage] = field(default_factory=lambda: {kind: Usage() for kind in KINDS})
    jobs: list[str] = field(default_factory=list)
    """The ended jobs whose commits are archived."""
    nets: list[str] = field(default_factory=list)


def prune(store: Store, selection: Selection, *, acts: bool) -> PruneReport:
    """Frees what the selection covers. One that names nothing deletes no games. If `acts` is false, it only counts."""
    reader, report = JobReader(store), PruneReport(done=acts)
    index, everything = DataIndex(store, reader.jobs), reader.read_all()
    chosen = None if selection.job is None else reader.jobs.find(selection.job).id
    covered = [it for it in everything if chosen is None or chosen in (it.job.id, it.job.spec.parent)]
    ended = {it.job.id for it in everything if it.is_closed}
    for entry in store.list():
        report.kinds[_kind_of(entry.key, ended)].stored_bytes += entry.size
    if selection != Selection():
        _prune_games(index, selection, covered, report)
    if not selection.names_an_origin:
        for snapshot in (it for it in covered if it.is_closed and selection.takes_time(it.job.changed)):
            _archive_job(store, snapshot, report)
    if selection.node is None and selection.device is None:
        sizes = {entry.key: entry.size for entry in store.list(keys.NETS)}
        for sha256, name in unused_nets(reader, selection, covered).items():
            if (key := keys.net(sha256)) in sizes:
                report.kinds["nets"].free(sizes[key])
                report.nets.append(name)
                if acts:
                    store.delete(key)
    return report


def _kind_of(key: str, ended: set[int]) -> str:
    if key.startswith((keys.WORK, keys.SAFEGUARDS, keys.ARCHIVE)):
        return "ended_jobs" if keys.number_in("/".join(key.split("/")[:3])) in ended else "other"
    if key.startswith(keys.NETS):
        return "nets"
    if key.startswith(keys.RETRACTED) or keys.net_folder_of(key):
        return "data"
    return "match_records" if key.endswith(".sgfs") else "other"


def _prune_games(index: DataIndex, selection: Selection, covered: Sequence[JobSnapshot], report: PruneReport) -> None:
    jobs = [it.job.id for it in covered if not it.job.spec.match or (it.is_closed and not selection.names_an_origin)]
    lasts = dict(prefetched(partial(last_commit_numbers, index.store), jobs))
    pruning, touched = Pruning(time=clock.now(), selection=selection, last_commits=lasts), set()
    for shard in _shards_under(index, pruning, index.prunings):
        touched.add(shard.job_id)
        report.games += shard.games * shard.is_selfplay
        report.rows += shard.row_count
        for file in shard.files:
            report.kinds["data" if shard.is_selfplay else "match_records"].free(file.size)
    if not report.done:
        return
    if touched:
        index.pruning_log.update(lambda _: pruning.replace(last_commits={job: lasts[job] for job in sorted(touched)}))
    done: list[Pruning] = []
    for number in range(1, index.pruning_log.end() + 1):  # this also completes those that were killed
        for stored in index.pruning_log.intact([number]):
            if not stored.is_done:
                shards = _shards_under(index, stored, done)
                for _ in prefetched(partial(_delete, index.store), shards, SMALL_REQUESTS_AT_ONCE):
                    pass
                index.pruning_log.put(number, stored.replace(is_done=True))
            done.append(stored)


def _shards_under(index: DataIndex, pruning: Pruning, earlier: Sequence[Pruning]) -> Iterator[Shard]:
    """Yields the shards that a pruning applies to, and none of the earlier ones."""
    for job in (it for it in index.jobs.all() if it.id in pruning.last_commits):
        for found in index.select_in(job, pruning.selection, pruning.last_commits[job.id]):
            for shard in filter(pruning.applies, found.shards):
                if not any(it.applies(shard) for it in reversed(earlier)):
                    yield shard


def _delete(store: Store, shard: Shard) -> None:
    for file in reversed(shard.files):  # rows first, so that none is left without its game
        published, staged, retracted = shard.keys_of(file)
        for key in (staged, published, retracted):  # in the order in which a file may move meanwhile
            store.delete(key)


def _archive_job(store: Store, snapshot: JobSnapshot, report: PruneReport) -> None:
    """Archives a closed job's commits and deletes its claims. Its records, totals and results stay."""
    job_id, usage = snapshot.job.id, report.kinds["ended_jobs"]
    files_before = usage.freed_files
    for lane, last in marked_commits(store, job_id).items():
        before = usage.freed_files
        for entry in store.list(keys.commits(job_id, lane)):
            if (keys.number_in(entry.key) or last) < last:
                usage.free(entry.size)
        if report.done and usage.freed_files > before:
            archive_lane(store, job_id, lane, last)
    claims: Iterator[Entry] = (it for at in (keys.claims, keys.claim_copies) for it in store.list(at(job_id)))
    for entry, _ in prefetched(lambda it: store.delete(it.key) if report.done else None, claims):
        usage.free(entry.size)
    if usage.freed_files > files_before:
        report.jobs.append(snapshot.job.name)
