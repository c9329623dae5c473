"""`data stats`: summarises a store's games by net and by node, in one pass over its commits."""

import logging
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import get_args

from katafleet.coordinator.data.files import is_retracted
from katafleet.coordinator.data.peers import Measures, differing_nodes
from katafleet.storage import Commit, DamagedObject, Store
from katafleet.storage.lanes.game_sums import GameSums, Moments, Result
from katafleet.storage.lanes.retraction import retracted_keys
from katafleet.storage.mirror.files import JustRetracted, Part, download
from katafleet.storage.nets.announcements import announced_nets
from katafleet.storage.prefetch import prefetched
from katafleet.storage.selection import Found, Selection, Shard, select

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GroupStats:
    """The statistics of one net, one node or all the data. A mean is None if it has no samples."""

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


@dataclass(frozen=True)
class DataStats:
    """The result of `katafleet data stats`, as `--json` prints it."""

    total: GroupStats
    nets: list[GroupStats]
    """The nets, in the order in which they first played."""
    nodes: list[GroupStats]


@dataclass
class _Sums:
    games: int = 0
    rows: int = 0
    seconds: float = 0.0
    retracted_games: int = 0
    retracted_rows: int = 0
    first_time: float = float("inf")
    results: Counter[Result] = field(default_factory=Counter)
    measures: Measures = field(default_factory=lambda: defaultdict(Moments))

    def add(self, shard: Shard, sums: GameSums | None, *, retracted: bool) -> None:
        games, rows = shard.records.games, shard.rows.rows if shard.rows else 0
        if retracted:
            self.retracted_games += games
            self.retracted_rows += rows
        else:
            self.games += games
            self.rows += rows
        if sums:
            self.results.update(sums.results)
            _add_measures(self.measures, sums)

    def stats(self, name: str, differs: list[str]) -> GroupStats:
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
        )


def data_stats(store: Store, selection: Selection) -> DataStats:
    """Compute the statistics of the selected data in total, by net and by node."""
    retracted, nets_in_play = retracted_keys(store), _NetsInPlay(store)
    total = _Sums()
    nets: defaultdict[str, _Sums] = defaultdict(_Sums)
    nodes: defaultdict[str, _Sums] = defaultdict(_Sums)
    alike: defaultdict[Hashable, dict[str, Measures]] = defaultdict(dict)
    max_live: Counter[tuple[str, int, int]] = Counter()
    for found, shard_sums in prefetched(partial(_sums_of, store, retracted), select(store, selection)):
        job, commit = found.job, found.commit
        net = nets_in_play.at(job.id, commit)
        if found.seconds and selection.net in (None, net):
            for sums in (total, nodes[commit.node], *([nets[net]] if net else [])):
                sums.seconds += found.seconds
                sums.first_time = min(sums.first_time, commit.time)
        lane = commit.node, job.id, commit.lane
        max_live[lane] = max(max_live[lane], len(commit.saved))
        for shard, game_sums in zip(found.shards, shard_sums, strict=True):
            for sums in (total, nets[shard.records.net], nodes[commit.node]):
                sums.add(shard, game_sums, retracted=is_retracted(shard, retracted))
                sums.first_time = min(sums.first_time, commit.time)
            if game_sums:
                group = alike[job.id, shard.records.net, shard.record and shard.record.config]
                _add_measures(group.setdefault(commit.node, defaultdict(Moments)), game_sums)
    live: Counter[str] = Counter()
    for (node, *_), games in max_live.items():
        live[node] += games
    marked = differing_nodes(alike, {node: live[node] / max(1, sums.games) for node, sums in nodes.items()})
    return DataStats(
        total=total.stats("all", []),
        nets=[sums.stats(name, []) for name, sums in sorted(nets.items(), key=lambda item: item[1].first_time)],
        nodes=[nodes[name].stats(name, [it.text() for it in marked.get(name, ())]) for name in sorted(nodes)],
    )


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


def _sums_of(store: Store, retracted: set[str], found: Found) -> list[GameSums | None]:
    return [
        None if is_retracted(shard, retracted) else shard.record.sums if shard.record else _read(store, found, shard)
        for shard in found.shards
    ]


def _read(store: Store, found: Found, shard: Shard) -> GameSums | None:
    """Compute a shard's sums from its files, since commits of version 0.1.0 have none. None if they cannot be read."""
    from katafleet.worker.data.sums import game_sums  # imported late, since it loads NumPy

    commit = found.commit
    try:
        sgfs, *npz = (download(store, Part(it, commit.staged_key(found.job.id, it), commit.time)) for it in shard.files)
    except DamagedObject as error:
        log.warning("%s. Its games are counted, and are in no mean", error)
        return None
    except JustRetracted:
        return None
    return game_sums(sgfs, next(iter(npz), None))


class _NetsInPlay:
    """Finds the net to which a commit's device time is attributed, even if the commit has no finished game."""

    def __init__(self, store: Store) -> None:
        self._store, self._job_id = store, 0
        self._names: dict[str, str] = {}
        self._announced: list[tuple[float, str]] = []

    def at(self, job_id: int, commit: Commit) -> str | None:
        if job_id != self._job_id:
            nets, self._job_id = announced_nets(self._store, job_id), job_id
            self._names, self._announced = {it.tag: it.name for it in nets}, [(it.announced, it.name) for it in nets]
        if commit.net_tag in self._names or not self._announced:
            return self._names.get(commit.net_tag) or next((file.net for file in commit.files), None)
        # The worker was still loading a net, so use the last one that was announced before the commit.
        return self._announced[max(0, bisect_right(self._announced, (commit.time, "")) - 1)][1]
