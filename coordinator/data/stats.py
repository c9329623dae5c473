"""`data stats`: summarises the games of a store or a mirror by net, node, job and config, in one pass."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar, get_args

from katafleet.coordinator.data.peers import Measures, differing_nodes
from katafleet.storage import DamagedObject, Store
from katafleet.storage.data.index import DataIndex, Found
from katafleet.storage.data.shards import Shard
from katafleet.storage.lanes.game_sums import GameSums, Moments, Result
from katafleet.storage.mirror.manifest import read_bundles
from katafleet.storage.prefetch import prefetched
from katafleet.storage.records.origins import Origin, Selection

log = logging.getLogger(__name__)

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class GroupStats:
    """The statistics of one net, node, job or config, or of all the data. A mean is None if it has no samples."""

    name: str
    games: int
    rows: int
    moves: float | None
    """The mean length of a game, including its opening."""
    moves_stdev: float
    results: dict[Result, int]
    """The number of games with each result: `black` or `white` won, `draw`, `no_result` or `move_limit`."""
    komi: float | None
    policy_entropy: float | None
    """The mean entropy of the rows' policy targets, in nats."""
    gpu_hours: float
    """The time for which workers held their devices."""
    rows_per_gpu_hour: float | None
    retracted_games: int
    retracted_rows: int
    """Retracted games and rows count in no other figure."""
    differs: list[str]
    """For a node, the ways in which its games differ from its peers'."""
    pruned_games: int
    pruned_rows: int
    """Pruned games and rows still count in the other figures."""
    sha256: str
    """For a net, its hash."""


@dataclass(frozen=True)
class DataStats:
    """The result of `katafleet data stats`, as `--json` prints it."""

    total: GroupStats
    nets: list[GroupStats]
    """The nets, in the order in which they first played."""
    nodes: list[GroupStats]
    jobs: list[GroupStats]
    configs: list[GroupStats]
    """Each config is named by the hash in its file's name."""


@dataclass
class _Sums:
    games: int = 0
    rows: int = 0
    seconds: float = 0.0
    retracted_games: int = 0
    retracted_rows: int = 0
    pruned_games: int = 0
    pruned_rows: int = 0
    first_time: float = float("inf")
    results: Counter[Result] = field(default_factory=Counter)
    measures: Measures = field(default_factory=lambda: defaultdict(Moments))

    def add(self, shard: Shard, sums: GameSums | None, *, retracted: bool, pruned: bool) -> None:
        games, rows = shard.games, shard.row_count
        self.first_time = min(self.first_time, shard.time)
        if retracted:
            self.retracted_games += games
            self.retracted_rows += rows
        else:
            self.games += games
            self.rows += rows
            self.pruned_games += games * pruned
            self.pruned_rows += rows * pruned
        if sums:
            self.results.update(sums.results)
            _add_measures(self.measures, sums)

    def stats(self, name: str, differs: list[str], sha256: str = "") -> GroupStats:
        hours, measures = self.seconds / 3600, self.measures
        return GroupStats(
            name=name,
            games=self.games,
            rows=self.rows,
            moves=measures["length"].mean,
            moves_stdev=measures["length"].variance ** 0.5,
            results={result: self.results[result] for result in get_args(Result)},
            komi=measures["komi"].mean,
            policy_entropy=measures["policy entropy"].mean,
            gpu_hours=hours,
            rows_per_gpu_hour=self.rows / hours if hours else None,
            retracted_games=self.retracted_games,
            retracted_rows=self.retracted_rows,
            differs=differs,
            pruned_games=self.pruned_games,
            pruned_rows=self.pruned_rows,
            sha256=sha256,
        )


class _Groups:
    """The sums of every group. A game counts for the net and the node that finished it."""

    def __init__(self) -> None:
        self._total = _Sums()
        self._nets: defaultdict[tuple[str, str], _Sums] = defaultdict(_Sums)
        self._nodes: defaultdict[str, _Sums] = defaultdict(_Sums)
        self._jobs: defaultdict[str, _Sums] = defaultdict(_Sums)
        self._configs: defaultdict[str, _Sums] = defaultdict(_Sums)
        self._alike: defaultdict[Hashable, dict[str, Measures]] = defaultdict(dict)
        self.max_live: Counter[tuple[str, int, int]] = Counter()
        """The most live games of each node, job and lane."""

    def _of(self, origin: Origin, job: str, config: str) -> Iterator[_Sums]:
        yield from (self._total, self._nodes[origin.node], self._jobs[job])
        yield from [self._nets[origin.net, origin.net_sha256]] if origin.net else ()
        yield from [self._configs[config]] if config else ()

    def add_time(self, origin: Origin, job: str, config: str, time: float, seconds: float) -> None:
        for sums in self._of(origin, job, config):
            sums.seconds += seconds
            sums.first_time = min(sums.first_time, time)

    def add(self, shard: Shard, game_sums: GameSums | None, *, retracted: bool = False, pruned: bool = False) -> None:
        last = shard.origins[-1]
        for sums in self._of(last, shard.job, shard.config):
            sums.add(shard, game_sums, retracted=retracted, pruned=pruned)
        if game_sums:
            group = self._alike[shard.job_id, last.net, last.net_sha256, shard.config]
            _add_measures(group.setdefault(last.node, defaultdict(Moments)), game_sums)

    def stats(self) -> DataStats:
        live: Counter[str] = Counter()
        for (node, *_), games in self.max_live.items():
            live[node] += games
        nodes = self._nodes
        marked = differing_nodes(self._alike, {node: live[node] / max(1, sums.games) for node, sums in nodes.items()})
        return DataStats(
            total=self._total.stats("all", []),
            nets=[sums.stats(name, [], sha256) for (name, sha256), sums in _by_time(self._nets)],
            nodes=[nodes[name].stats(name, [it.text() for it in marked.get(name, ())]) for name in sorted(nodes)],
            jobs=[sums.stats(name, []) for name, sums in _by_time(self._jobs)],
            configs=[sums.stats(name, []) for name, sums in _by_time(self._configs)],
        )


def _by_time(groups: dict[_Key, _Sums]) -> list[tuple[_Key, _Sums]]:
    return sorted(groups.items(), key=lambda item: item[1].first_time)


def store_stats(store: Store, selection: Selection) -> DataStats:
    """Compute the statistics of a store's selected data."""
    index, groups = DataIndex(store), _Groups()
    for found, selected in prefetched(partial(_selected, index, selection), index.select(selection)):
        job, commit = found.job, found.commit
        for origin, share in index.workers_of(found).items() if found.seconds else ():
            if selection.takes_origin(origin):
                config = commit.config or next((it.config for it in found.shards if it.config), None)
                groups.add_time(
                    origin, job.name, config or index.first_config(job.id), commit.time, share * found.seconds
                )
        lane = commit.node, job.id, commit.lane
        groups.max_live[lane] = max(groups.max_live[lane], len(commit.saved))
        for shard, sums in selected:
            groups.add(shard, sums, retracted=index.is_retracted(shard), pruned=index.is_pruned(shard))
    return groups.stats()


def mirror_stats(folder: Store, selection: Selection) -> DataStats:
    """Compute the statistics of a mirror's selected data from its manifest, which has no GPU-hours."""
    groups = _Groups()
    for bundle in read_bundles(folder):
        with_rows = set(bundle.rows.shards if bundle.rows else ())
        for place, shard in enumerate(bundle.shards):
            if shard.is_selfplay and shard.is_in(selection) and (place in with_rows or not shard.rows):
                groups.add(shard, shard.sums)
    return groups.stats()


def _add_measures(measures: Measures, sums: GameSums) -> None:
    results, games = Counter(sums.results), sum(sums.results.values())

    def share(count: int) -> Moments:
        return Moments(games, games, count, count)

    for name, moments in (
        ("length", sums.moves),
        ("komi", sums.komi),
        ("policy entropy", sums.policy_entropy),
        ("Black's wins", share(results["black"])),
        ("unscored games", share(results["no_result"] + results["move_limit"])),
    ):
        measures[name] = Moments.sum((measures[name], moments))


def _selected(index: DataIndex, selection: Selection, found: Found) -> list[tuple[Shard, GameSums | None]]:
    shards = (shard for shard in found.shards if shard.is_in(selection))
    return [(it, None if index.is_retracted(it) else it.sums or _read_sums(index, it)) for it in shards]


def _read_sums(index: DataIndex, shard: Shard) -> GameSums | None:
    """Compute a shard's sums from its files, if its commit has none. None if they cannot be read."""
    from katafleet.worker.data.sums import game_sums  # imported late, since it loads NumPy

    try:
        sgfs, *npz = (index.fetch(shard, file) for file in shard.files)
    except DamagedObject as error:
        log.warning("%s. Its games are counted, and are in no mean", error)
        return None
    return game_sums(sgfs, next(iter(npz), None)) if sgfs else None
